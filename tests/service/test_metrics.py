import dataclasses

import pytest

from instantforget_client import RequestRefused
from instantforget_service.metrics.counters import MOST_UNCONFIGURED_STREAMS
from tests.serving import metric, samples


@pytest.fixture
def mixed(clean, triggered):
    """One input that is flagged, then three that are not."""
    return [triggered[0], *(content for _, content in clean[:3])]


def test_counts_per_stream_and_class(server, mixed, triggered):
    server.admin.set_stream("watched", "monitor")
    server.admin.set_stream("bare", "off")
    for stream in "shop", "watched", "bare":
        server.admin.predict(mixed, stream=stream)
    server.admin.predict(triggered[:4], stream="shop")

    def per_stream(name, **labels):
        return [metric(server, name, stream=stream, **labels) for stream in ("shop", "watched", "bare")]

    assert per_stream("predictions_total") == [8, 4, 4]
    assert per_stream("flagged_total") == [5, 1, 0]
    assert per_stream("corrected_total") == [5, 0, 0]
    assert per_stream("flag_rate") == [5 / 8, 1 / 4, None]
    assert per_stream("flagged_by_class_total", **{"class": "0"}) == [5, 1, None]
    assert per_stream("score_count") == [8, 4, 0]
    assert metric(server, "batch_size_sum") == 16
    assert metric(server, "request_duration_seconds_count", route="/v1/predict") == 4
    assert metric(server, "realized_fpr") is None


def test_callers_cannot_grow_the_label_set_nor_crowd_out_a_configured_stream(server, clean):
    for number in range(MOST_UNCONFIGURED_STREAMS + 20):
        server.admin.predict(clean[0][1], stream=f"made-up-{number}")
        server.http.get(f"/made-up-{number}")
    server.admin.set_stream("shop", "enforce")
    server.admin.predict(clean[0][1], stream="shop")

    assert (
        len({s.labels["stream"] for s in samples(server, "predictions_total")})
        <= MOST_UNCONFIGURED_STREAMS + 3
    )
    assert metric(server, "predictions_total", stream="_other") == 20
    assert metric(server, "predictions_total", stream="shop") == 1
    assert not any("made-up" in sample.labels["route"] for sample in samples(server, "requests_total"))


def test_a_trusted_stream_measures_the_fpr_and_feedback_does_not_count_it_again(server, mixed):
    server.admin.set_stream("canary", trusted=True)

    answer = server.admin.predict(mixed, stream="canary")
    server.admin.feedback(answer.id, clean=True, selection="random", indices=[1])

    assert metric(server, "realized_fpr", stream="canary") == 1 / 4
    assert metric(server, "clean_inputs_total") == 4


def test_feedback_measures_the_fpr_and_counts_once(server, mixed):
    answer = server.admin.predict(mixed)

    results = [
        server.admin.feedback(answer.id, clean=True, selection="random", indices=indices)
        for indices in ([1, 1, 2], None, None)
    ]

    assert [dataclasses.astuple(result) for result in results] == [(2, 0), (2, 2), (0, 4)]
    assert metric(server, "realized_fpr") == 1 / 4
    assert metric(server, "feedback_total") == 4


@pytest.mark.parametrize("selection", ["flagged", "random"])
def test_feedback_on_flagged_inputs_alone_is_no_fpr(server, mixed, selection):
    answer = server.admin.predict(mixed)

    server.admin.feedback(answer.id, clean=True, selection=selection, indices=[0])

    assert metric(server, "feedback_total", clean="true", flagged="true") == 1
    assert metric(server, "realized_fpr") is None
    server.admin.feedback(answer.id, clean=True, selection="random")
    assert metric(server, "realized_fpr") == 1 / 4


def test_inputs_reported_as_triggered_stay_out_of_the_fpr(server, mixed):
    answer = server.admin.predict(mixed)

    server.admin.feedback(answer.id, clean=False, selection="random", indices=[0])
    server.admin.feedback(answer.id, clean=True, selection="random")

    assert metric(server, "realized_fpr") == 0
    assert metric(server, "clean_inputs_total") == 3


def test_feedback_that_fits_no_answer_is_refused(server, mixed):
    server.admin.set_stream("bare", "off")
    answer, unscored = server.admin.predict(mixed), server.admin.predict(mixed, stream="bare")
    other_request = "0" * 24 + answer.id[24:]

    for answer_id, indices, status in [
        (other_request, None, 404),
        ("", None, 404),
        (answer.id, [4], 400),
        (unscored.id, None, 409),
    ]:
        with pytest.raises(RequestRefused) as refusal:
            server.admin.feedback(answer_id, clean=True, selection="random", indices=indices)
        assert refusal.value.status == status
    assert metric(server, "feedback_total") is None
