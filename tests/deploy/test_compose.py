"""The Dockerfile and the Compose file: linted, and their commands run outside a container."""

import json
import re
import shlex
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from instantforget_cli.local_server import free_port
from tests.deploy.image import instructions
from tests.deploy.support import ROOT, prometheus_config, run, running, wait_for
from tests.programs import program
from tests.serving import metric, samples


@pytest.fixture(scope="module")
def services():
    command = program("docker-compose"), "--profile", "traffic", "config", "--format", "json"
    return json.loads(run(*command, cwd=ROOT))["services"]


def on_host(service, path):
    """The file in the repository that a service sees at `path`."""
    (mount,) = [mount for mount in service["volumes"] if Path(path).is_relative_to(mount["target"])]
    return Path(mount["source"], Path(path).relative_to(mount["target"]))


def test_hadolint_finds_nothing():
    run(program("hadolint"), "--failure-threshold", "style", ROOT / "Dockerfile")


@pytest.mark.parametrize(("device", "index"), [("cpu", "https://download.pytorch.org/whl/cpu"), ("cuda", "")])
def test_the_device_chooses_torch_s_index_and_nothing_else(device, index):
    build, final = instructions(DEVICE=device)
    (step,) = [text for kind, text in build if kind == "RUN" and "torch>=" in text]

    assert (
        run("sh", "-c", f'unset PIP_INDEX_URL; pip() {{ echo "$PIP_INDEX_URL"; }}; {step}').strip() == index
    )
    assert final == instructions(DEVICE="cpu")[1]
    assert int(dict(final)["USER"]) > 0


def test_the_gpu_file_asks_for_a_gpu_and_the_cuda_image():
    files = "-f", "docker-compose.yml", "-f", "service/deploy/compose.gpu.yml"
    config = json.loads(run(program("docker-compose"), *files, "config", "--format", "json", cwd=ROOT))

    server = config["services"]["instantforget"]
    assert server["build"]["args"] == {"DEVICE": "cuda"}
    assert server["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]


def test_ports_are_on_loopback_and_no_password_is_fixed(services):
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert [port["host_ip"] for port in ports] == ["127.0.0.1"] * 3
    variables = {
        name: value for each in services.values() for name, value in each.get("environment", {}).items()
    }
    assert not [name for name in variables if re.search("PASSWORD|TOKEN|SECRET", name)]
    assert variables["GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION"] == "true"  # or it is admin/admin
    assert variables["GF_AUTH_ANONYMOUS_ORG_ROLE"] == "Viewer"


def test_the_services_find_each_other_and_their_files(services):
    def address(name):
        return f"{name}:{services[name]['ports'][0]['target']}"

    grafana = services["grafana"]
    assert on_host(services["prometheus"], "/etc/prometheus/prometheus.yml").is_file()
    (job,) = prometheus_config("prometheus.yml")["scrape_configs"]
    assert job["static_configs"] == [{"targets": [address("instantforget")]}]
    assert f"http://{address('instantforget')}" in services["traffic"]["command"]
    (sources,) = on_host(grafana, "/etc/grafana/provisioning/datasources").iterdir()
    assert yaml.safe_load(sources.read_text())["datasources"][0]["url"] == f"http://{address('prometheus')}"
    (providers,) = on_host(grafana, "/etc/grafana/provisioning/dashboards").iterdir()
    folder = on_host(grafana, yaml.safe_load(providers.read_text())["providers"][0]["options"]["path"])
    home = on_host(grafana, grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert list(folder.iterdir()) == [home]


def test_the_image_alone_is_not_anonymous(image):
    command = [*image.entrypoint, *json.loads(image.settings["CMD"])]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **image.options())
    assert done.returncode != 0
    assert "--keys" in done.stderr


def check_demo(printed, folder):
    def row(title):
        return [float(value) for value in re.search(rf"{title} +([\d.]+)% +([\d.]+)%", printed).groups()]

    assert row("Attack success rate")[0] > 90 > 3 > row("Attack success rate")[1]
    assert min(row("Clean accuracy")) > 95
    serve, curl = (shlex.split(line) for line in printed.splitlines()[-2:])
    assert (folder / serve[2] / "manifest.json").exists()
    assert (folder / curl[2].removeprefix("@")).exists()


def test_up_with_traffic(image, services, tmp_path):
    """The image is also the package as it installs: outside the checkout and, here, with no hub."""

    def command(name):
        return [*(services[name].get("entrypoint") or image.entrypoint), *services[name]["command"]]

    port, log = free_port(), tmp_path / "server.log"
    url = f"http://127.0.0.1:{port}"
    no_hub = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub")}
    options = image.options(INSTANTFORGET_HOST="127.0.0.1", INSTANTFORGET_PORT=str(port), **no_hub)
    source = run("python", "-c", "import instantforget_cli as it; print(it.__file__)", **options)
    assert Path(source).is_relative_to(image.root)
    check_demo(run(*command("demo-bundle"), **options), image.folder)
    assert run(*command("demo-bundle"), **options) == ""  # a second start keeps the first's bundle

    assert subprocess.run(image.health_check, capture_output=True, **options).returncode == 1
    with running(command("instantforget"), log, **options) as process:
        wait_for(f"{url}/readyz", process, log)
        run(*image.health_check, **options)
        arguments = [url if argument.startswith("http:") else argument for argument in command("traffic")]
        faster = "--seconds", "4", "--cycle", "2", "--rate", "200"
        said = run(*arguments, *faster, **options)
        assert said.startswith("The attack begins.\nThe attack ends.\nThe attack begins.\n")

        server = SimpleNamespace(url=url, token="none is needed")
        assert [sample.labels["stream"] for sample in samples(server, "realized_fpr")] == ["canary"]
        assert metric(server, "predictions_total", stream="partner", mode="monitor")
        assert metric(server, "flagged_by_class_total", stream="uploads", **{"class": "0"})
        assert "canary" in run(*image.entrypoint, "streams", "list", "--url", url, **options)
