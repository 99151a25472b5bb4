"""What only a real process can show: signals, workers, logs and exit codes."""

import base64
import json
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import psutil
import pytest

from instantforget_cli.local_server import free_port
from instantforget_client import ClientError, ServerUnreachable
from tests.serving import eventually, metric, raw_request


def test_sigterm_drains_and_the_log_is_json_without_images_or_tokens(start_server, demo, triggered):
    options = "--log-level", "debug", "--engine", "eager", "--grpc-port", (grpc_port := free_port())
    server = start_server(demo.bundle, *options)
    port, content = server.port, triggered[0]
    server.client().set_stream("shop", "monitor")
    answer = server.client().predict(content)
    refused = httpx.post(f"{server.url}/v1/predict", json={"images": [base64.b64encode(content).decode(), 1]})

    def refuses_connections(port):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) != 0

    with raw_request(port, f"Content-Length: {len(content)}\r\nExpect: 100-continue") as under_way:
        assert under_way.recv(100).startswith(b"HTTP/1.1 100")
        server.process.terminate()
        eventually(lambda: refuses_connections(port) and refuses_connections(grpc_port), seconds=15)
        under_way.sendall(content)
        reply = under_way.makefile("rb").read()
    server.process.wait(30)

    assert reply.startswith(b"HTTP/1.1 200")
    assert b'"corrected":true' in reply
    log = server.log.read_text()
    lines = [json.loads(line) for line in log.splitlines()]
    assert {line["message"] for line in lines if line.get("request_id") == answer.id[:24]} == {
        "Request",
        "Flagged",
    }
    assert [line["status"] for line in lines if line.get("request_id") == refused.json()["request_id"]] == [
        400
    ]
    assert server.token not in log
    assert base64.b64encode(content).decode()[:20] not in log


def test_every_acknowledged_change_survives_kill_9(start_server, serve_here, demo):
    server = start_server(demo.bundle, "--engine", "eager")
    acknowledged = []

    def change_until_killed():
        with server.client() as client, suppress(ClientError):
            for number in range(100_000):
                acknowledged.append(client.set_stream(f"stream-{number}", "off").name)

    changing = threading.Thread(target=change_until_killed)
    changing.start()
    eventually(lambda: len(acknowledged) > 50)
    server.process.kill()
    changing.join()

    assert {stream.name for stream in serve_here().admin.streams() if stream.mode == "off"} >= set(
        acknowledged
    )


def test_workers_share_streams_feedback_and_metrics(start_server, demo, clean, triggered, tmp_path):
    folder = shutil.copytree(demo.bundle, tmp_path / "digits")
    server = start_server(folder, "--workers", 2, "--engine", "eager")
    eventually(lambda: server.log.read_text().count("Application startup complete") == 2, seconds=120)
    workers = [
        child
        for child in psutil.Process(server.process.pid).children()
        if "spawn_main" in str(child.cmdline())
    ]
    server.client().set_stream("watched", "monitor")
    answers = []

    # With one worker frozen, the other must take the connection.
    for frozen in workers:
        frozen.suspend()
        try:
            with server.client() as client, ThreadPoolExecutor(4) as threads:
                files = [triggered[0], clean[0][1]] * 10
                answers += threads.map(
                    lambda file, client=client: client.predict(file, stream="watched"), files
                )
                repeated = client.feedback(answers[1].id, clean=True, selection="random").repeated
        finally:
            frozen.resume()

    assert len(workers) == 2
    assert [answer.predictions[0].label for answer in answers] == [0, clean[0][0]] * 20
    assert repeated == 1
    assert metric(server, "predictions_total", stream="watched", mode="monitor") == 40
    assert metric(server, "flagged_total") == 20
    assert metric(server, "flag_rate") == 0.5
    assert metric(server, "queue_depth") == 0

    (folder / "model.safetensors").write_bytes(b"")
    workers[0].kill()
    eventually(lambda: server.log.read_text().count(" died") == 2, seconds=120)  # it, then its replacement
    assert server.client().predict(clean[0][1]).predictions[0].label == clean[0][0]
    assert metric(server, "predictions_total") == 41


@pytest.mark.parametrize("workers", [1, 2])
def test_a_truncated_bundle_is_refused_at_start_up(start_server, demo, tmp_path, workers):
    folder = shutil.copytree(demo.bundle, tmp_path / "cut")
    (folder / "model.safetensors").write_bytes((folder / "model.safetensors").read_bytes()[:-1])

    with pytest.raises(
        ServerUnreachable, match=r"exited with [1-9](?s:.*)model.safetensors is truncated"
    ) as failure:
        start_server(folder, "--workers", workers)

    assert "Traceback" not in str(failure.value)
