import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from instantforget import Bundle, Predictor
from instantforget_client import RequestRefused
from instantforget_service.serving import model as served
from tests.serving import HeldEngine, eventually, metric


@pytest.fixture
def folder(demo, tmp_path):
    return shutil.copytree(demo.bundle, tmp_path / "digits")


def score(server, content):
    return server.admin.predict(content).predictions[0].score


def test_a_reload_finishes_old_requests_on_the_old_bundle(serve_here, folder, paper_bundle, predictor, clean):
    server, content = serve_here(bundles=[folder]), clean[0][1]
    recalibrated = Bundle.load(paper_bundle)
    old, new = (
        each.predict(content)[0].score for each in (predictor, Predictor(recalibrated, engine="eager"))
    )
    engine = HeldEngine(server)

    with ThreadPoolExecutor() as threads:
        under_way = threads.submit(score, server, content)
        eventually(lambda: engine.sizes)
        recalibrated.save(folder)
        reloading = threads.submit(server.admin.reload, "digits")
        eventually(lambda: server.admin.models()[0].digest == recalibrated.digest)
        assert score(server, content) == pytest.approx(new, rel=1e-4)
        engine.go.set()

    assert under_way.result() == pytest.approx(old, rel=1e-4)
    assert reloading.result().method == "paper"
    assert [change.action for change in server.admin.changes()] == ["reload model"]


def test_a_bad_bundle_leaves_the_old_one_serving(serve_here, folder, clean):
    server = serve_here(bundles=[folder])
    before = score(server, clean[0][1])
    for file in folder.glob("*.safetensors"):
        file.write_bytes(b"overwritten in place")

    with pytest.raises(RequestRefused, match=r"old one is still serving.*truncated or altered"):
        server.admin.reload("digits")

    assert score(server, clean[0][1]) == before


def test_other_replicas_follow_a_reload_once_their_copy_arrives(
    serve_here, folder, paper_bundle, tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr("instantforget_service.serving.follower.RETRY_SECONDS", 0.1)
    copy = shutil.copytree(folder, tmp_path / "elsewhere/digits")
    asked, other = serve_here(bundles=[folder]), serve_here(bundles=[copy])
    Bundle.load(paper_bundle).save(folder)

    digest = asked.admin.reload("digits").digest

    eventually(lambda: "does not yet hold" in caplog.text)
    assert other.admin.models()[0].digest != digest
    shutil.copytree(folder, copy, dirs_exist_ok=True)
    eventually(lambda: other.admin.models()[0].digest == digest)


class FailingEngine:
    description = "failing"

    def __init__(self, server, times):
        predictor = server.service.models.get(None).predictor
        self._engine, predictor.guard.assessor = predictor.engine, self
        self._times = times

    def __call__(self, batch):
        self._times -= 1
        if self._times >= 0:
            raise RuntimeError("a secret detail")
        return self._engine(batch)


def test_one_failed_batch_fails_only_its_own_requests(server, clean):
    FailingEngine(server, times=1)

    failed, following = (server.http.post("/v1/predict", content=clean[0][1]) for _ in range(2))

    assert (failed.status_code, failed.json()["code"]) == (500, "engine_failed")
    assert "secret" not in failed.text
    assert following.json()["predictions"][0]["label"] == clean[0][0]
    assert server.http.get("/readyz").status_code == 200
    assert metric(server, "predictions_total") == 1


def test_a_dead_engine_turns_readiness_off_until_it_is_rebuilt(server, clean, monkeypatch):
    mended = threading.Event()

    def rebuild(*arguments, **options):
        assert mended.wait(60)
        return Predictor(*arguments, **options)

    monkeypatch.setattr(served, "Predictor", rebuild)
    FailingEngine(server, times=10**6)

    assert server.http.post("/v1/predict", content=clean[0][1]).status_code == 500
    eventually(lambda: server.http.get("/readyz").status_code == 503)
    assert server.http.post("/v1/predict", content=clean[0][1]).status_code == 503
    assert server.http.get("/v2/models/bundle/ready").status_code == 503
    assert server.http.get("/healthz").status_code == 200
    mended.set()
    eventually(lambda: server.http.get("/readyz").status_code == 200)
    assert server.admin.predict(clean[0][1]).predictions[0].label == clean[0][0]
