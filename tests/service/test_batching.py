import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch

from instantforget.decision import Rule
from instantforget_service.serving.batcher import Batcher
from tests.serving import HeldEngine, eventually, metric, raw_request


@pytest.fixture
def callers():
    with ThreadPoolExecutor(16) as threads:
        yield threads


def post(server, content, stream="default"):
    return server.http.post("/v1/predict", content=content, params={"stream": stream})


def test_one_batch_mixes_streams_and_outlives_a_bad_image_and_a_disconnect(server, callers, clean, triggered):
    server.admin.set_stream("watched", "monitor")
    server.admin.set_stream("bare", "off")
    engine = HeldEngine(server)
    first = callers.submit(post, server, clean[0][1])
    eventually(lambda: engine.sizes == [1])  # a lone request waited for no other

    attacks = [callers.submit(post, server, triggered[0], stream) for stream in ("any", "watched", "bare")]
    others = [callers.submit(post, server, content) for _, content in clean[:6]]
    with raw_request(server.port, f"Content-Length: {len(triggered[1])}", triggered[1]):
        eventually(lambda: len(server.service.models.get(None)._screening._jobs) == 10)
    assert post(server, b"no image").status_code == 400
    engine.go.set()

    enforced, watched, bare = (attack.result().json()["predictions"][0] for attack in attacks)
    assert engine.sizes == [1, 10]
    assert (enforced["label"] != 0, enforced["flagged"], enforced["corrected"]) == (True, True, True)
    assert (watched["label"], watched["flagged"], watched["corrected"]) == (0, True, False)
    assert (bare["label"], bare["flagged"], bare["score"], bare["p_value"]) == (0, False, None, None)
    labels = [each.result().json()["predictions"][0]["label"] for each in [first, *others]]
    assert labels == [digit for digit, _ in clean[:1] + clean[:6]]


def test_a_full_queue_answers_429_and_stays_healthy(serve_here, callers, clean):
    server = serve_here(max_queue=3)
    engine = HeldEngine(server)
    waiting = [callers.submit(post, server, clean[0][1]) for _ in range(2)]
    eventually(lambda: metric(server, "queue_depth") == 2)
    waiting.append(callers.submit(server.http.post, "/v1/predict", files=[("a", clean[0][1])] * 2))
    eventually(lambda: metric(server, "queue_depth") == 4)

    refused = post(server, clean[0][1])

    assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
    assert server.http.get("/healthz").status_code == server.http.get("/readyz").status_code == 200
    engine.go.set()
    assert [each.result().status_code for each in waiting] == [200] * 3
    assert metric(server, "queue_depth") == 0


def test_a_request_larger_than_a_batch_keeps_its_order(serve_here, clean):
    server = serve_here(max_batch=4)
    engine = HeldEngine(server)
    engine.go.set()

    answer = server.admin.predict([content for _, content in clean[:10]])

    assert [prediction.label for prediction in answer.predictions] == [digit for digit, _ in clean[:10]]
    assert engine.sizes == [4, 4, 2]


def test_a_cancelled_caller_does_not_disturb_its_batch():
    go = threading.Event()

    def double(rows):
        go.wait()
        return [2 * row for row in rows]

    async def scenario():
        batcher = Batcher(double, max_batch=8, lanes=1)
        calls = [asyncio.create_task(batcher.submit([row, row + 10])) for row in range(4)]
        await asyncio.sleep(0)
        calls.pop(2).cancel()
        go.set()
        results = await asyncio.gather(*calls)
        batcher.close()
        return results

    assert asyncio.run(scenario()) == [[0, 20], [2, 22], [6, 26]]


def test_a_second_lane_starts_only_for_a_quarter_of_a_batch_and_no_row_is_left_behind():
    go, sizes = threading.Event(), []

    def echo(rows):
        sizes.append(len(rows))
        assert go.wait(60)
        return rows

    async def scenario():
        batcher, calls = Batcher(echo, max_batch=16, lanes=2), []
        for arrivals, started in (1, [1]), (3, [1]), (3, [1, 4]):
            calls += [asyncio.create_task(batcher.submit([len(calls) + n])) for n in range(arrivals)]
            await asyncio.sleep(0.05)
            await asyncio.to_thread(eventually, lambda started=started: sizes == started, 5)
        go.set()
        results = await asyncio.gather(*calls)
        batcher.close()
        return results

    assert asyncio.run(scenario()) == [[row] for row in range(7)]
    assert sizes == [1, 4, 2]


def test_a_slow_second_referee_holds_up_no_other_input(serve_here, callers, clean, triggered):
    server, go, seen = serve_here(max_queue=2), threading.Event(), []

    def referee(batch):
        seen.append(len(batch))
        assert go.wait(60)
        return [1000 * torch.eye(10)[[7] * len(batch)]]

    predictor = server.service.models.get(None).predictor
    first = predictor.bundle.decider.rule.first
    rule = Rule(first=first, second=first, ask_above=0)
    predictor.guard.panel, predictor.guard.decider = referee, replace(predictor.bundle.decider, rule=rule)
    server.admin.set_stream("watched", "monitor")
    referred = callers.submit(server.admin.predict, triggered[:2])
    eventually(lambda: seen)

    assert server.admin.predict(clean[0][1]).predictions[0].label == clean[0][0]
    assert server.admin.predict(triggered[0], stream="watched").predictions[0].label == 0
    overflow = server.admin.predict(triggered[0]).predictions[0]
    assert (overflow.corrected, overflow.label != 0, metric(server, "referee_skipped_total")) == (
        True,
        True,
        1,
    )
    assert not referred.done()
    go.set()
    assert [prediction.label for prediction in referred.result().predictions] == [7, 7]
    assert seen == [2]
