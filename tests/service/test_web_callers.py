import pytest
from pydantic import ValidationError

from instantforget_client import RequestRefused
from instantforget_service.settings import Settings

PAGE = "https://app.example.com"


def test_top_lists_the_likeliest_classes_of_the_answer_given(server, predictor, files):
    server.admin.set_stream("wary", abstain=True)
    server.admin.set_stream("public", withhold=True)

    answers = server.admin.predict(files, top=3).predictions

    for answer, expected in zip(answers, predictor.predict(files), strict=True):
        assert [each.label for each in answer.top] == (-expected.probabilities).argsort()[:3].tolist()
        assert (answer.top[0].class_name, answer.top[0].confidence) == (answer.class_name, answer.confidence)
    assert len(server.admin.predict(files[0], top=100).predictions[0].top) == 10
    assert server.admin.predict(files[1], top=3, stream="wary").predictions[0].top == []
    assert server.admin.predict(files[1], top=3, stream="public").predictions[0].top is None
    assert "top" not in server.http.post("/v1/predict", content=files[0]).json()["predictions"][0]
    for bad in 0, 101, "many", "9" * 5000:
        with pytest.raises(RequestRefused, match="from 1 to 100"):
            server.admin.predict(files[0], top=bad)


def test_only_the_pages_that_are_named_may_read_answers(serve_here, files):
    def allowed(server, origin):
        asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
        replies = [
            server.http.options("/v1/predict", headers={"Origin": origin, **asking}),
            server.http.post("/v1/predict", content=files[0], headers={"Origin": origin}),
            server.http.post("/v1/predict", content=b"bad", headers={"Origin": origin}),
        ]
        return {reply.headers.get("access-control-allow-origin") for reply in replies}

    named = serve_here(allow_origin=["HTTPS://App.example.com:443/"])

    assert allowed(named, PAGE) == {PAGE}
    assert allowed(named, f"{PAGE}.evil.test") == allowed(serve_here(), PAGE) == {None}
    with pytest.raises(ValidationError, match="not an origin"):
        Settings(bundles=["any"], allow_origin="app.example.com")


def test_a_proxy_may_keep_the_root_path_or_take_it_off(serve_here, files):
    server = serve_here(root_path="vision/")
    large = files[0] + bytes(100_000)

    for prefix in "/vision", "":
        assert server.http.post(f"{prefix}/v1/predict", content=large).status_code == 200
        assert server.http.get(f"{prefix}/v2/models/bundle/config").status_code == 200
        assert server.http.get(f"{prefix}/openapi.json").json()["servers"] == [{"url": "/vision"}]
