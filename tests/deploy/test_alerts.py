import re
from pathlib import Path

import numpy as np
import pytest
import yaml

from tests.deploy.support import DEPLOY, ROOT, run
from tests.programs import program

CASES = sorted(Path(__file__).with_name("alerts").glob("*.yml"))
RULES = [DEPLOY / "prometheus/recording.yml", DEPLOY / "prometheus/alerts.yml"]
ALERTS = [rule for group in yaml.safe_load(RULES[1].read_text())["groups"] for rule in group["rules"]]


@pytest.mark.parametrize("cases", CASES, ids=lambda path: path.stem)
def test_alerts_fire_when_they_should_and_not_otherwise(cases):
    run(program("promtool"), "test", "rules", cases)


@pytest.mark.parametrize("name", ["prometheus.yml", "kubernetes.yml", "ray.yml"])
def test_configurations_are_valid(name):
    run(program("promtool"), "check", "config", "--syntax-only", DEPLOY / "prometheus" / name)


@pytest.mark.parametrize("rule", ALERTS, ids=lambda rule: rule["alert"])
def test_each_alert_has_a_runbook_entry_and_a_case(rule):
    page, anchor = rule["annotations"]["runbook"].split("#")
    assert anchor in re.findall(r"^### (\w+)$", (ROOT / page).read_text().lower(), re.MULTILINE)
    assert any(f'alertname="{rule["alert"]}"' in cases.read_text() for cases in CASES)


def test_chance_alone_never_looks_like_an_attack_or_drift(tmp_path):
    """Clean streams right at their bound, with skewed classes. One attacked stream is the control."""
    random, minutes = np.random.default_rng(0), 60
    target = 'job="instantforget", instance="a"'
    series = {f"up{{{target}}}": [1] * minutes, f"instantforget_state_up{{{target}}}": [1] * minutes}
    streams = {
        f"{classes}-{volume}-{fpr}": (classes, volume, fpr)
        for classes in (2, 30)
        for volume in (3, 100, 10_000)
        for fpr in (0.01, 0.1)
    }
    for name, (classes, volume, fpr) in (streams | {"attacked": (30, 1000, 0.01)}).items():
        stream = f'{target}, model="m", stream="{name}"'
        series[f"instantforget_fpr_bound{{{stream}}}"] = [fpr] * minutes
        for label, share in enumerate(random.dirichlet([0.5] * classes)):
            scored = random.poisson(volume * share, minutes)
            flagged = random.binomial(scored, fpr)
            triggered = random.poisson(20, minutes) * (name == "attacked" and label == 0)
            for kind, counts in ("scored", scored), ("flagged", flagged):
                counter = f'instantforget_{kind}_by_class_total{{{stream}, class="{label}"}}'
                series[counter] = (counts + triggered).cumsum()
    ever_true = {
        "eval_time": f"{minutes}m",
        "expr": "group by (alertname, stream, class) (last_over_time(ALERTS[2h]))",
        "exp_samples": [
            {"labels": '{alertname="InstantForgetAttack", stream="attacked", class="0"}', "value": 1}
        ],
    }
    inputs = [{"series": name, "values": " ".join(map(str, values))} for name, values in series.items()]
    cases = {
        "rule_files": list(map(str, RULES)),
        "group_eval_order": ["instantforget-evidence", "instantforget-defence", "instantforget-service"],
        "tests": [{"interval": "1m", "input_series": inputs, "promql_expr_test": [ever_true]}],
    }
    (tmp_path / "cases.yml").write_text(yaml.safe_dump(cases))
    run(program("promtool"), "test", "rules", tmp_path / "cases.yml")
