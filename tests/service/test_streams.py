import stat
from datetime import UTC, datetime

import httpx
import pytest

from instantforget_client import RequestRefused, Stream
from tests.serving import bearer, metric


def test_a_change_keeps_the_fields_that_it_does_not_name(server):
    server.admin.set_stream("shop", "monitor", fpr=0.2, trusted=True)
    server.admin.set_stream("shop", withhold=True)

    assert server.admin.streams() == [Stream("shop", "monitor", 0.2, False, True, True)]
    assert server.admin.delete_stream("shop") == Stream("shop", "enforce", None, False, False, False)
    assert server.admin.streams() == []
    with pytest.raises(RequestRefused, match="no stream named shop"):
        server.admin.delete_stream("shop")


def test_streams_outlive_the_server_and_so_does_their_history(serve_here):
    before = datetime.now(UTC)
    first = serve_here()
    first.http.put("/v1/streams/shop", json={"mode": "off"}, headers=bearer(first.token) | {"X-Actor": "ops"})

    second = serve_here()

    assert [(stream.name, stream.mode) for stream in second.admin.streams()] == [("shop", "off")]
    (change,) = second.admin.changes()
    assert (change.action, change.name, change.values) == ("set stream", "shop", {"mode": "off"})
    assert change.by == {"credential": "admin token", "user": "ops", "address": "127.0.0.1"}
    assert before <= datetime.fromisoformat(change.at) <= datetime.now(UTC)


def test_a_stream_sets_its_own_fpr(server, demo):
    server.admin.set_stream("strict", fpr=0.5)

    strict, usual = (
        server.admin.predict(demo.clean[:200], stream=name).predictions for name in ("strict", "usual")
    )

    assert [p.flagged for p in strict] == [p.p_value <= 0.5 for p in usual]
    assert 70 < sum(p.flagged for p in strict) < 130
    assert metric(server, "target_fpr", stream="strict") == 0.5
    with pytest.raises(RequestRefused, match=r"lowest FPR is .* needs 99,999"):
        server.admin.set_stream("strict", fpr=1e-5)


def test_an_abstaining_stream_gives_flagged_inputs_no_label(server, clean, triggered):
    server.admin.set_stream("careful", abstain=True)

    attacked, ordinary = server.admin.predict([triggered[0], clean[0][1]], stream="careful").predictions

    assert (attacked.label, attacked.class_name, attacked.confidence) == (None, None, None)
    assert (attacked.flagged, attacked.corrected) == (True, False)
    assert ordinary.label == clean[0][0]
    assert metric(server, "abstained_total") == 1


def test_a_withholding_stream_is_defended_and_counted_in_silence(server, clean, triggered):
    server.admin.set_stream("public", withhold=True)

    attacked, ordinary = (server.admin.predict(file, stream="public") for file in (triggered[0], clean[0][1]))

    for (prediction,) in attacked.predictions, ordinary.predictions:
        assert prediction.flagged is prediction.corrected is prediction.score is prediction.p_value is None
    assert attacked.predictions[0].label != 0
    assert len(attacked.id) == len(ordinary.id)
    assert metric(server, "flagged_total", stream="public") == 1


@pytest.mark.parametrize(
    "body", [{"mode": "of"}, {"mood": "off"}, {"fpr": 1}, {"trusted": "no"}, {"mode": None}]
)
def test_a_mistyped_change_is_refused_and_changes_nothing(server, body):
    response = server.http.put("/v1/streams/shop", json=body, headers=bearer(server.token))

    assert response.status_code == 400
    assert next(iter(body)) in response.json()["error"]
    assert server.admin.changes() == []


def test_without_a_token_one_is_made_for_the_owner_alone(serve_here, tmp_path):
    servers = [serve_here(admin_token=None) for _ in range(2)]
    file = tmp_path / "state" / "admin-token"

    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    for server in servers:
        url = f"{server.url}/v1/streams"
        assert httpx.get(url, headers=bearer(file.read_text().strip())).status_code == 200
        assert httpx.get(url, headers={"Authorization": "Bearer"}).status_code == 401
