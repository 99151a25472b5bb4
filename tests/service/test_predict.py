import base64
import gzip
import io
import json
import zlib

import numpy as np
import pytest
from PIL import Image

from tests.serving import eventually, metric, raw_request


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def pixels(content):
    return np.asarray(Image.open(io.BytesIO(content)))


def text(content):
    return base64.b64encode(content).decode()


BODIES = {
    "multipart": lambda files: {"files": [("any name", file) for file in files]},
    "json": lambda files: {"json": {"images": [text(file) for file in files]}},
    "json from curl": lambda files: {"content": json.dumps({"images": [text(file) for file in files]})},
    "data URLs": lambda files: {
        "json": {"images": [f"data:image/png;base64,{text(file)}" for file in files]}
    },
    "wrapped base64": lambda files: {
        "json": {"images": [base64.encodebytes(file).decode() for file in files]}
    },
    "npy": lambda files: {"content": npy([pixels(file) for file in files])},
    "chunked": lambda files: {"content": iter([(body := npy([*map(pixels, files)]))[:99], body[99:]])},
    "gzip": lambda files: {
        "content": gzip.compress(npy([*map(pixels, files)])),
        "headers": {"Content-Encoding": "gzip"},
    },
    "deflate": lambda files: {
        "content": zlib.compress(npy([*map(pixels, files)])),
        "headers": {"Content-Encoding": "deflate"},
    },
}


def test_every_body_format_gives_the_library_s_answers(server, predictor, clean, triggered):
    files = [clean[0][1], triggered[0], clean[1][1]]
    expected = [
        {
            key: pytest.approx(value, rel=1e-3) if isinstance(value, float) else value
            for key, value in fields.items()
        }
        for fields in (prediction.as_dict() for prediction in predictor.predict(files))
    ]

    for name, body in BODIES.items():
        answer = server.http.post("/v1/predict", **body(files)).raise_for_status().json()
        assert answer["predictions"] == expected, name
    answer = server.http.post("/v1/predict", content=files[1]).json()
    assert answer["predictions"] == expected[1:2]
    assert answer.keys() == {"id", "model", "predictions"}
    assert answer["model"] == "bundle"


def test_bad_requests_name_their_cause_in_one_shape(serve_here, clean):
    server = serve_here(max_images=4, max_pixels=10_000, max_request_pixels=15_000, max_body_bytes=100_000)
    good = clean[0][1]
    large, within = io.BytesIO(), io.BytesIO()
    Image.new("L", (100, 100)).save(within, "PNG")
    Image.new("L", (101, 100)).save(large, "PNG")
    gzipped, multipart = {"Content-Encoding": "gzip"}, {"Content-Type": "multipart/form-data; boundary=b"}
    cases = [
        ({"content": b""}, 400, "empty"),
        ({"content": b"plain words"}, 400, "not a readable"),
        ({"files": [("a", good), ("b", good[:60])]}, 400, "input 1"),
        ({"json": {"images": ["not base64!"]}}, 400, "images.0 is not base64"),
        ({"json": {"pictures": []}}, 400, '{"images"'),
        ({"json": {"images": []}}, 400, "no image"),
        ({"content": npy(np.full((32, 32, 3), np.nan))}, 400, "NaN"),
        ({"content": b"--b\r\n\r\n" + good, "headers": multipart}, 400, "cut short"),
        ({"content": b"--b\r\nno colon\r\n", "headers": multipart}, 400, "malformed"),
        ({"content": good, "headers": gzipped}, 400, "not compressed"),
        ({"content": gzip.compress(good)[:-9], "headers": gzipped}, 400, "cut short"),
        ({"content": good, "headers": {"Content-Encoding": "br"}}, 415, "gzip"),
        ({"content": good, "params": {"stream": 'a"} 1\n'}}, 400, "stream's name"),
        ({"content": good, "params": {"steam": "a"}}, 400, "query parameters"),
        ({"content": good, "params": {"model": "other"}}, 404, "bundle"),
        ({"files": [("a", within.getvalue())] * 2}, 413, "15,000 pixels in all"),
        ({"files": [("a", good)], "data": {"stream": "shop"}}, 400, "?stream=NAME"),
        ({"content": large.getvalue()}, 413, "10,000 pixels"),
        ({"files": [("a", good)] * 5}, 413, "4 images"),
        ({"json": {"images": [text(good)] * 5}}, 413, "4 images"),
        ({"json": {"images": [""] * 9000}}, 413, "4 images"),
        ({"content": npy([pixels(good)] * 5)}, 413, "limit of 4"),
        ({"content": bytes(100_001)}, 413, "100,000 bytes"),
        ({"content": iter([bytes(60_000)] * 2)}, 413, "100,000 bytes"),
        ({"content": gzip.compress(bytes(50_000_000)), "headers": gzipped}, 413, "100,000 bytes"),
    ]

    for request, status, cause in cases:
        response = server.http.post("/v1/predict", **request)
        error = response.json()
        assert (response.status_code, error.keys()) == (status, {"error", "code", "request_id"}), cause
        assert cause in error["error"]
        assert error["request_id"] == response.headers["x-request-id"]
    assert server.http.get("/nowhere").json().keys() == {"error", "code", "request_id"}
    assert server.http.post("/v1/predict", files=[("a", good)] * 4).status_code == 200
    assert metric(server, "errors_total") == len(cases) + 1
    assert metric(server, "queue_depth") == 0


def test_a_declared_size_is_refused_before_the_body_is_sent(server):
    with raw_request(server.port, f"Content-Length: {2**40}") as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_only_the_image_routes_take_a_large_body(server):
    assert server.http.put("/v1/streams/predict", json=[[]] * 100_000).status_code == 413


def test_a_body_that_never_finishes_gets_408(serve_here):
    with raw_request(serve_here(body_timeout=0.2).port, "Content-Length: 100", b"part") as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 408")


def test_unfinished_uploads_share_a_memory_budget_and_give_it_back(serve_here, clean):
    server = serve_here(max_body_bytes=200_000, max_buffered_bytes=400_000)

    def status():
        return server.http.post("/v1/predict", content=clean[0][1].ljust(200_000)).status_code

    with (
        raw_request(server.port, "Content-Length: 200000", bytes(70_000)),
        raw_request(server.port, "Content-Length: 200000", bytes(70_000)),
        raw_request(server.port, "Content-Length: 200000", bytes(70_000)),
    ):
        eventually(lambda: status() == 429)
    eventually(lambda: status() == 200)


def test_several_bundles_answer_under_their_names(serve_here, demo, paper_bundle, triggered):
    server = serve_here(bundles=[paper_bundle, demo.bundle])

    answers = {name: server.admin.predict(triggered[0], model=name) for name in (None, "paper", "bundle")}

    assert [answer.model for answer in answers.values()] == ["paper", "paper", "bundle"]
    assert answers[None].predictions == answers["paper"].predictions != answers["bundle"].predictions
    assert metric(server, "predictions_total", model="paper") == 2
