import time

import pytest

from instantforget_client import RequestRefused
from instantforget_service.errors import ConfigurationError
from instantforget_service.keys import add_key
from tests.serving import eventually, metric


def label(server, content, stream):
    return server.admin.predict(content, stream=stream).predictions[0].label


def test_a_switch_reaches_every_replica_within_a_second(serve_here, redis_server, triggered):
    first, second = serve_here(state=redis_server.url), serve_here(state=redis_server.url)

    for mode in "off", "enforce", "monitor":
        asked = time.monotonic()
        first.admin.set_stream("shop", mode)
        time.sleep(max(0, asked + 1 - time.monotonic()))
        assert (label(second, triggered[0], "shop") == 0) == (mode != "enforce")
    assert second.admin.changes() == first.admin.changes()


def test_feedback_counts_once_across_replicas(serve_here, redis_server, clean):
    first, second = serve_here(state=redis_server.url), serve_here(state=redis_server.url)
    answer = first.admin.predict(clean[0][1])

    results = [server.admin.feedback(answer.id, clean=True, selection="random") for server in (second, first)]

    assert [result.counted for result in results] == [1, 0]


def test_an_outage_keeps_known_modes_and_enforces_unknown_ones(serve_here, redis_server, triggered, tmp_path):
    informed = serve_here(state=redis_server.url)
    informed.admin.set_stream("shop", "off")
    redis_server.kill()
    add_key(tmp_path / "keys.json", "shop", ["shop"], [])
    late = serve_here(state=redis_server.url, keys=tmp_path / "keys.json")
    eventually(lambda: metric(informed, "state_up") == 0)

    assert label(informed, triggered[0], "shop") == 0
    (blind,) = late.admin.predict(triggered[0], stream="shop").predictions
    assert (blind.label != 0, blind.flagged) == (True, None)
    assert informed.http.get("/readyz").status_code == 200
    with pytest.raises(RequestRefused, match="HTTP 503"):
        informed.admin.set_stream("shop", "monitor")

    redis_server.start()
    eventually(lambda: label(late, triggered[0], "shop") == 0)
    late.admin.set_stream("shop", "enforce")
    eventually(lambda: label(informed, triggered[0], "shop") != 0)


def test_replicas_agree_again_after_redis_loses_everything(serve_here, redis_server):
    first, second = serve_here(state=redis_server.url), serve_here(state=redis_server.url)
    first.admin.set_stream("before", "off")
    first.admin.set_stream("public", "monitor", withhold=True)
    redis_server.kill()
    redis_server.start(persistent=False)

    second.admin.set_stream("after", "monitor")

    expected = [("after", "monitor", False), ("public", "enforce", True)]
    for server in first, second:
        eventually(
            lambda ours=server: [(s.name, s.mode, s.withhold) for s in ours.admin.streams()] == expected
        )


def test_replicas_need_a_token_to_be_set(serve_here, redis_server):
    with pytest.raises(ConfigurationError, match="INSTANTFORGET_ADMIN_TOKEN"):
        serve_here(state=redis_server.url, admin_token=None)


def test_a_malformed_url_does_not_show_its_password(serve_here):
    with pytest.raises(ConfigurationError, match="percent-encode") as refusal:
        serve_here(state="redis://:s3cr/et@127.0.0.1:1/0")

    assert "s3cr" not in str(refusal.value)
