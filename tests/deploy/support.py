import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx
import yaml

from instantforget_cli.local_server import free_port
from tests.programs import program
from tests.serving import eventually

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "service/deploy"
SCRAPE_SECONDS = 0.5


def run(*command, **options):
    """The output of a command that must succeed."""
    done = subprocess.run(command, capture_output=True, text=True, timeout=1800, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@contextmanager
def running(command, log, **options):
    with (
        log.open("wb") as output,
        subprocess.Popen(command, stdout=output, stderr=output, **options) as process,
    ):
        try:
            yield process
        finally:
            process.terminate()


def wait_for(url, process, log):
    def answers():
        assert process.poll() is None, log.read_text()
        try:
            return httpx.get(url, trust_env=False).is_success
        except httpx.TransportError:
            return False

    eventually(answers, 300)


def prometheus_config(name):
    return yaml.safe_load((DEPLOY / "prometheus" / name).read_text())


@contextmanager
def prometheus(config, folder):
    """Runs a shipped configuration, only faster. Yields a function from a query to its (labels, value)s."""
    interval = f"{SCRAPE_SECONDS * 1000:.0f}ms"
    config = config | {
        "global": {"scrape_interval": interval, "evaluation_interval": interval},
        "rule_files": [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]],
    }
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    address, log = f"127.0.0.1:{free_port()}", folder / "prometheus.log"
    with (
        running([program("prometheus"), *_prometheus_flags(folder, address)], log) as process,
        httpx.Client(base_url=f"http://{address}", trust_env=False, timeout=60) as http,
    ):
        wait_for(f"http://{address}/-/ready", process, log)

        def query(expression):
            answer = http.get("/api/v1/query", params={"query": expression}).json()
            assert answer["status"] == "success", answer
            return [(row["metric"], float(row["value"][1])) for row in answer["data"]["result"]]

        yield query
        groups = http.get("/api/v1/rules").json()["data"]["groups"]
        assert not [rule for group in groups for rule in group["rules"] if rule["health"] == "err"]


def _prometheus_flags(folder, address):
    return [
        f"--config.file={folder / 'prometheus.yml'}",
        f"--storage.tsdb.path={folder / 'prometheus'}",
        f"--web.listen-address={address}",
    ]
