"""The shipped serve.yaml on a local Ray cluster: two replicas, one Redis, and a kill under load."""

import ipaddress
import os
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import cycle
from types import SimpleNamespace

import httpx
import psutil
import pytest
import yaml

from instantforget_cli.local_server import free_port
from instantforget_client import Client, RequestRefused
from instantforget_service.errors import ConfigurationError
from instantforget_service.keys import add_key
from tests.deploy.support import DEPLOY, prometheus, prometheus_config, running, wait_for
from tests.serving import TOKEN, bearer, eventually

CALLERS = 6
LOAD_SECONDS = 240  # at most
# On a busy machine Ray's workers would starve at their usual low priority, and it would give up on its proxy.
PATIENT = {"RAY_worker_niceness": "0", "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "50"}
# With a count of TPUs given, Ray asks no metadata server about them.
CLUSTER = """
import sys, ray, ray.serve.scripts
ray.init("local", num_cpus=2, num_gpus=0, resources={"TPU": 0}, include_dashboard=False,
         object_store_memory=100 << 20, _node_ip_address="127.0.0.1", _temp_dir=sys.argv[1])
ray.serve.scripts.run([sys.argv[2]])
"""


def offline_environment(home):
    """Keeps Ray on loopback. Without the file it probes cloud metadata addresses, statistics or no."""
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    return inherited | {
        "HOME": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too; else it routes to a public address
    }


@pytest.fixture
def cluster(demo, redis_server, tmp_path):
    port, keys = free_port(), tmp_path / "keys.json"
    caller_key = add_key(keys, "caller", ["uploads"], [])
    (tmp_path / "metrics-key").write_text(add_key(keys, "prometheus", [], ["metrics"]))
    config = yaml.safe_load((DEPLOY / "ray/serve.yaml").read_text())
    config["http_options"]["port"] = port
    config["applications"][0]["args"] |= {"bundles": [str(demo.bundle)], "keys": str(keys), "engine": "eager"}
    (tmp_path / "serve.yaml").write_text(yaml.safe_dump(config))
    secrets = {"INSTANTFORGET_STATE": redis_server.url, "INSTANTFORGET_ADMIN_TOKEN": TOKEN}
    url, log = f"http://127.0.0.1:{port}", tmp_path / "ray.log"
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as sockets,  # their paths must be short
        running(
            [sys.executable, "-c", CLUSTER, sockets, tmp_path / "serve.yaml"],
            log,
            env=offline_environment(tmp_path) | PATIENT | secrets,
        ) as process,
        httpx.Client(base_url=url, headers=bearer(TOKEN), trust_env=False, timeout=60) as http,
        Client(url, token=caller_key, retries=0, trust_env=False) as caller,
    ):
        driver = psutil.Process(process.pid)
        try:
            wait_for(f"{url}/readyz", process, log)
            eventually(lambda: len(replica_names(http)) == 2, 120)
            yield SimpleNamespace(url=url, http=http, caller=caller, caller_key=caller_key, driver=driver)
        finally:
            for started in [*driver.children(recursive=True), driver]:
                with suppress(psutil.NoSuchProcess):
                    started.kill()


def replica_names(http):
    listed = http.get("/replicas")
    return {target["labels"]["instance"] for target in listed.json()} if listed.is_success else set()


def test_two_replicas_with_one_killed_under_load(cluster, demo, tmp_path):
    http, caller = cluster.http, cluster.caller
    images = [*demo.clean[:10], *demo.triggered[:10]]

    def answer(image):
        row = caller.predict(image).predictions[0]
        return row.label, row.flagged, row.corrected

    check_loopback_only(cluster.driver)
    check_access(cluster, demo)
    enforced = [answer(image) for image in images]
    assert any(corrected for *_, corrected in enforced)
    http.put("/v1/streams/uploads", json={"mode": "monitor"}).raise_for_status()
    time.sleep(1)  # by when a switch must have reached every replica
    monitored = {image: answer(image) for image in images}
    assert not any(corrected for *_, corrected in monitored.values())
    check_metrics(cluster, tmp_path, answered=2 * len(images))

    answered, refused, stop = [], [], threading.Event()

    def call(deadline):
        for image in cycle(images):
            if stop.wait(0.1) or time.monotonic() > deadline:
                return
            try:
                answered.append(answer(image) == monitored[image])
            except RequestRefused as error:
                refused.append(error)

    before = replica_names(http)
    with ThreadPoolExecutor(CALLERS) as threads:
        callers = [threads.submit(call, time.monotonic() + LOAD_SECONDS) for _ in range(CALLERS)]
        try:
            eventually(lambda: len(answered) > 50)
            assert not refused
            processes = cluster.driver.children(recursive=True)
            victim, _ = [each for each in processes if "ServeReplica" in " ".join(each.cmdline())]
            victim.kill()
            at_kill = len(answered)
            eventually(lambda: len(answered) > at_kill + 50)
            (newcomer,) = eventually(lambda: time.sleep(0.5) or replica_names(http) - before, 180)
            eventually(lambda: 'mode="monitor"' in http.get("/metrics", params={"replica": newcomer}).text)
            at_return = len(answered)
            eventually(lambda: len(answered) > at_return + 50)
        finally:
            stop.set()
        for each in callers:
            each.result()

    # Only what the victim held is lost, and its replacement knows the stream's mode.
    assert all(answered)
    assert len(refused) <= CALLERS
    assert len(replica_names(http) & before) == 1
    assert "instantforget_predictions_total{" in http.get("/metrics", params={"replica": newcomer}).text
    check_loopback_only(cluster.driver)


def check_access(cluster, demo):
    stranger = httpx.post(f"{cluster.url}/v1/predict", content=demo.clean[0].read_bytes(), trust_env=False)
    assert stranger.status_code == 401
    for route in "/replicas", "/metrics?replica=any":
        assert cluster.http.get(route, headers=bearer(cluster.caller_key)).status_code == 403
    assert "?replica=" in cluster.http.get("/metrics").json()["error"]
    assert cluster.http.get("/metrics?replica=gone").status_code == 503


def check_metrics(cluster, folder, *, answered):
    config = prometheus_config("ray.yml")
    (job,) = config["scrape_configs"]
    job["http_sd_configs"][0]["url"] = f"{cluster.url}/replicas"
    job["authorization"]["credentials_file"] = str(folder / "metrics-key")  # discovery's too, by its anchor
    with prometheus(config, folder) as query:

        def counts():
            rows = query("sum by (instance) (instantforget_predictions_total)")
            return len(rows) == 2 and {labels["instance"]: value for labels, value in rows}

        by_replica = eventually(counts, 60)
    assert by_replica.keys() == replica_names(cluster.http)
    assert sum(by_replica.values()) == answered


def check_loopback_only(driver):
    pids = {driver.pid, *(child.pid for child in driver.children(recursive=True))}
    sockets = [each for each in psutil.net_connections() if each.pid in pids]
    assert sockets
    for each in sockets:
        address = ipaddress.ip_address((each.raddr or each.laddr).ip)
        assert (getattr(address, "ipv4_mapped", None) or address).is_loopback, each


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"host": "127.0.0.1", "state": "redis://127.0.0.1"}, "--keys"),
        ({"allow_anonymous": True}, "INSTANTFORGET_STATE=redis"),
    ],
)
@pytest.mark.filterwarnings("ignore::pydantic.PydanticDeprecatedSince20")  # Ray's own, on import
def test_a_replica_refuses_to_be_open_or_alone(arguments, cause):
    from instantforget_service.ray_serve import replica_settings

    with pytest.raises(ConfigurationError, match=cause):
        replica_settings({"bundles": ["bundle"], **arguments})
