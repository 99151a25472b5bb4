"""Workers that feed one engine process. A GPU is its purpose, and nothing in it depends on one."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from instantforget import Bundle
from tests.serving import eventually


def engines(server):
    lines = map(json.loads, server.log.read_text().splitlines())
    return [line["pid"] for line in lines if line["message"] == "Engine process started"]


def score(server, content):
    """On a new connection, so from any worker."""
    with server.client() as client:
        return client.predict(content).predictions[0].score


def test_one_engine_answers_reloads_restarts_and_ends_with_the_server(
    start_server, demo, paper_bundle, predictor, clean, triggered, tmp_path
):
    folder = shutil.copytree(demo.bundle, tmp_path / "digits")
    server = start_server(folder, "--workers", 2, "--shared-engine", "--engine", "eager")
    eventually(lambda: server.log.read_text().count("Application startup complete") == 2, seconds=120)
    server.client().set_stream("watched", "monitor")
    files = [content for _, content in clean[:30]] + triggered[:10]

    def call(index):
        with server.client() as client:
            return client.predict(files[index], stream=("any", "watched")[index % 2]).predictions[0]

    with ThreadPoolExecutor(8) as threads:
        answers = list(threads.map(call, range(len(files))))

    expected = predictor.predict(files)
    assert [each.label for each in answers[::2]] == [each.label for each in expected[::2]]
    assert [each.label for each in answers[1::2]] == [each.original_label for each in expected[1::2]]
    assert [each.score for each in answers] == pytest.approx([each.score for each in expected], abs=1e-3)

    Bundle.load(paper_bundle).save(folder)
    assert server.client().reload("digits").engine.endswith("shared")
    eventually(lambda: server.log.read_text().count("Model loaded") == 4)
    reloaded = score(server, files[0])
    assert reloaded != pytest.approx(expected[0].score, abs=1e-3)

    (first,) = engines(server)
    psutil.Process(first).kill()
    eventually(lambda: len(engines(server)) == 2)
    assert [score(server, files[0]) for _ in range(6)] == pytest.approx([reloaded] * 6, rel=1e-4)

    server.process.terminate()
    server.process.wait(30)
    assert [psutil.pid_exists(pid) for pid in engines(server)] == [False, False]
