"""The manifests: checked against Kubernetes's schemas, and their containers' commands run as processes."""

import re
import secrets
import shutil
from collections import defaultdict
from pathlib import Path

import httpx
import kubernetes_validate
import pytest
import yaml

from instantforget_cli.local_server import free_port
from instantforget_client import Client
from tests.deploy.support import DEPLOY, prometheus_config, run, running, wait_for
from tests.programs import program
from tests.serving import eventually


@pytest.fixture(scope="module")
def objects():
    documents = yaml.safe_load_all(run(program("kustomize"), "build", DEPLOY / "kubernetes"))
    return {(each["kind"], each["metadata"]["name"]): each for each in documents}


def pod(objects, kind, name):
    spec = objects[kind, name]["spec"]["template"]["spec"]
    return spec, spec["containers"][0]


def resolve(container, secret):
    """A container's arguments and variables, as the kubelet would expand them."""
    variables = {}

    def expand(text):
        return re.sub(r"\$\((\w+)\)", lambda name: variables[name[1]], text)

    for each in container["env"]:
        match each.get("valueFrom"):
            case {"secretKeyRef": {"key": key}}:
                variables[each["name"]] = secret[key]
            case {"resourceFieldRef": {"resource": "requests.cpu"}}:
                variables[each["name"]] = container["resources"]["requests"]["cpu"]
            case _:
                variables[each["name"]] = expand(each["value"])
    return [expand(argument) for argument in container["args"]], variables


def test_every_object_fits_its_schema(objects):
    assert len(objects) == 8
    for each in objects.values():
        kubernetes_validate.validate(each, kubernetes_validate.utils.latest_version(), strict=True)


def test_the_objects_refer_to_each_other(objects):
    def labels(kind, name):
        return objects[kind, name]["spec"]["template"]["metadata"]["labels"]

    server, redis = labels("Deployment", "instantforget"), labels("StatefulSet", "instantforget-redis")
    for name, pods in (
        ("instantforget", server),
        ("instantforget-pods", server),
        ("instantforget-redis", redis),
    ):
        assert objects["Service", name]["spec"]["selector"] == pods
    assert objects["PodDisruptionBudget", "instantforget"]["spec"]["selector"]["matchLabels"] == server
    policy = objects["NetworkPolicy", "instantforget-redis"]["spec"]
    assert policy["podSelector"]["matchLabels"] == redis
    assert policy["ingress"][0]["from"] == [{"podSelector": {"matchLabels": server}}]
    scaled = objects["HorizontalPodAutoscaler", "instantforget"]["spec"]["scaleTargetRef"]
    assert "replicas" not in objects[scaled["kind"], scaled["name"]]["spec"]  # each apply would undo scaling
    (name,) = prometheus_config("kubernetes.yml")["scrape_configs"][0]["dns_sd_configs"][0]["names"]
    service, namespace, *_ = name.split(".")
    assert objects["Service", service]["spec"]["clusterIP"] == "None"
    assert objects["Service", service]["metadata"]["namespace"] == namespace


def test_a_rollout_needs_no_spare_gpu_and_threads_follow_the_request(objects):
    strategy = objects["Deployment", "instantforget"]["spec"]["strategy"]["rollingUpdate"]
    _, variables = resolve(pod(objects, "Deployment", "instantforget")[1], defaultdict(str))

    assert (
        1
        <= strategy["maxUnavailable"]
        < objects["HorizontalPodAutoscaler", "instantforget"]["spec"]["minReplicas"]
    )
    assert variables["INSTANTFORGET_THREADS"] == "2"


def test_a_pod_has_time_to_drain(objects):
    spec, server = pod(objects, "Deployment", "instantforget")
    drain = int(server["args"][server["args"].index("--drain-timeout") + 1])
    assert spec["terminationGracePeriodSeconds"] > server["lifecycle"]["preStop"]["sleep"]["seconds"] + drain


def test_the_containers_start_and_pass_their_probes(objects, image, demo, tmp_path):
    secret = {"admin-token": secrets.token_hex(), "redis-password": secrets.token_hex()}
    port, redis_port, log = free_port(), free_port(), tmp_path / "server.log"
    (redis, *redis_arguments), _ = resolve(pod(objects, "StatefulSet", "instantforget-redis")[1], secret)
    redis_command = [program(redis), *redis_arguments, "--bind", "127.0.0.1", "--port", str(redis_port)]

    _, server = pod(objects, "Deployment", "instantforget")
    arguments, variables = resolve(server, secret)
    state = variables["INSTANTFORGET_STATE"].replace("instantforget-redis:6379", f"127.0.0.1:{redis_port}")
    here = {"INSTANTFORGET_STATE": state, "INSTANTFORGET_HOST": "127.0.0.1", "INSTANTFORGET_PORT": str(port)}
    options = image.options(**variables | here, INSTANTFORGET_ENGINE="eager")
    mounts = {mount["name"]: Path(image.inside(mount["mountPath"])) for mount in server["volumeMounts"]}
    shutil.copytree(demo.bundle, mounts["bundles"] / "model")
    mounts["keys"].mkdir(parents=True)
    add_key = "keys", "add", "app", "--stream", "uploads", "--keys", mounts["keys"] / "keys.json"
    key = run(*image.entrypoint, *add_key, **options).strip()

    url = f"http://127.0.0.1:{port}"
    with (
        running(redis_command, tmp_path / "redis.log", cwd=tmp_path),
        running([*image.entrypoint, *map(image.inside, arguments)], log, **options) as process,
        Client(url, token=secret["admin-token"]) as admin,
        Client(url, token=key) as caller,
    ):
        wait_for(url + server["startupProbe"]["httpGet"]["path"], process, log)
        for probe in "readinessProbe", "livenessProbe":
            assert httpx.get(url + server[probe]["httpGet"]["path"]).status_code == 200
        assert httpx.post(f"{url}/v1/predict", content=demo.clean[0].read_bytes()).status_code == 401
        admin.set_stream("uploads", "off")
        eventually(lambda: caller.predict(demo.triggered[0]).predictions[0].score is None)
        assert any(b"uploads" in file.read_bytes() for file in tmp_path.glob("appendonlydir/*"))
