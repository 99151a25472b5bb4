import base64

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from instantforget_service.keys import add_key
from tests.serving import bearer, metric

INFER = "/v2/models/bundle/infer"


@pytest.fixture
def stock(server):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        yield client


def image(array, binary=True):
    return [
        triton.InferInput("image", array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(
            array, binary
        )
    ]


def test_tritonclient_reads_health_and_metadata(stock):
    assert stock.is_server_live()
    assert stock.is_server_ready()
    assert stock.is_model_ready("bundle", "1")
    assert not stock.is_model_ready("other")
    assert not stock.is_model_ready("bundle", "2")
    assert "binary_tensor_data" in stock.get_server_metadata()["extensions"]
    assert {"name": "probabilities", "datatype": "FP32", "shape": [-1, 10]} in stock.get_model_metadata(
        "bundle"
    )["outputs"]


def test_tritonclient_gets_the_library_s_answers_in_every_encoding(stock, predictor, files, pixels):
    expected = predictor.predict(files)
    channels_first = (pixels.transpose(0, 3, 1, 2) / 255).astype(np.float32)
    in_json = [
        triton.InferRequestedOutput(name, False) for name in ("label", "flagged", "score", "probabilities")
    ]
    calls = [
        {"inputs": image(np.array(files, object))},
        {"inputs": image(np.array([base64.b64encode(file) for file in files], object), binary=False)},
        {"inputs": image(pixels), "request_compression_algorithm": "gzip"},
        {"inputs": image(pixels, binary=False), "outputs": in_json, "priority": 1, "timeout": 10**6},
        {
            "inputs": image(channels_first),
            "outputs": [*in_json[:3], triton.InferRequestedOutput("probabilities")],
        },
        {"inputs": image(channels_first, binary=False), "request_compression_algorithm": "deflate"},
    ]

    for call in calls:
        result = stock.infer("bundle", request_id="mine", **call)
        assert result.get_response()["id"] == "mine"
        assert result.as_numpy("label").tolist() == [p.label for p in expected]
        assert result.as_numpy("flagged").tolist() == [False, True, False]
        np.testing.assert_allclose(result.as_numpy("score"), [p.score for p in expected], rtol=1e-3)
        np.testing.assert_allclose(
            result.as_numpy("probabilities"), [p.probabilities for p in expected], atol=1e-4
        )


def test_the_stream_parameter_chooses_the_stream(server, stock, pixels):
    server.admin.set_stream("bare", "off")
    server.admin.set_stream("public", abstain=True, withhold=True)

    bare, public = (
        stock.infer("bundle", image(pixels), parameters={"stream": name}) for name in ("bare", "public")
    )

    assert bare.as_numpy("label")[1] == 0
    assert np.isnan(bare.as_numpy("score")).all()
    assert public.as_numpy("label")[1] == -1
    assert [output["name"] for output in public.get_response()["outputs"]] == ["label"]
    with pytest.raises(InferenceServerException, match="withholds score"):
        stock.infer(
            "bundle",
            image(pixels),
            outputs=[triton.InferRequestedOutput("score")],
            parameters={"stream": "public"},
        )
    feedback_id = public.get_response()["parameters"]["feedback_id"]
    assert server.admin.feedback(feedback_id, clean=True, selection="random").counted == 3


def test_what_triton_s_tools_ask_for(server, stock, predictor, pixels):
    expected, alone = predictor.predict(pixels), "bundle.probabilities"
    config, metadata = stock.get_model_config(alone), stock.get_model_metadata(alone)
    named = triton.InferInput("data_0", pixels.shape, "UINT8").set_data_from_numpy(pixels)

    top = stock.infer(alone, [named], outputs=[triton.InferRequestedOutput("probabilities", class_count=2)])
    raw = {"headers": {"Inference-Header-Content-Length": "0"}}
    bare, short = (
        server.http.post(INFER, content=row.tobytes(), **raw) for row in (pixels[1], pixels[1, 1:])
    )

    assert (config["input"][0]["format"], config["input"][0]["dims"]) == ("FORMAT_NHWC", [*pixels.shape[1:]])
    assert (len(metadata["outputs"]), len(config["output"]), config["max_batch_size"]) == (1, 1, 256)
    for row, answer in zip(top.as_numpy("probabilities"), expected, strict=True):
        first, second = (text.decode().split(":") for text in row)
        assert (float(first[0]), int(first[1])) == (pytest.approx(answer.confidence, abs=1e-4), answer.label)
        assert int(second[1]) == answer.probabilities.argsort()[-2]
    length = int(bare.headers["Inference-Header-Content-Length"])
    result = stock.parse_response_body(bare.content, header_length=length)
    assert result.as_numpy("label").tolist() == [expected[1].label]
    assert f"{pixels[1].nbytes:,} bytes" in short.json()["error"]


def test_a_key_s_streams_bind_here_too(serve_here, pixels, tmp_path):
    key = add_key(tmp_path / "keys.json", "shop", ["shop"], [])
    server = serve_here(keys=tmp_path / "keys.json")

    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        client.infer("bundle", image(pixels), headers=bearer(key))
        with pytest.raises(InferenceServerException, match="not bound to stream bare"):
            client.infer("bundle", image(pixels), headers=bearer(key), parameters={"stream": "bare"})

    assert metric(server, "predictions_total", stream="shop") == metric(server, "predictions_total") == 3


def test_malformed_tensors_name_their_cause(server):
    tensor = {"name": "image", "shape": [2, 2], "datatype": "UINT8", "data": [1, 2, 3, 4]}
    cases = [
        ({"shape": [2, 3]}, "shape [2, 3]"),
        ({"shape": [-1, 2]}, "shape"),
        ({"data": [1, 2, 3, 256]}, "not UINT8"),
        ({"data": [1, 2, 3, 0.5]}, "not UINT8"),
        ({"data": [[1, 2], [3]]}, "shape [2, 2]"),
        ({"data": None}, "either data or"),
        ({"datatype": "BF16"}, "datatype"),
        ({"datatype": "BYTES"}, "base64 strings"),
        ({"data": None, "parameters": {"binary_data_size": 4}}, "0 bytes follow"),
    ]

    for change, cause in cases:
        response = server.http.post(INFER, json={"inputs": [tensor | change]})
        assert (response.status_code, response.headers["content-type"]) == (400, "application/json")
        assert cause in response.json()["error"]
    assert server.http.post(INFER, json={"inputs": [tensor]}).status_code == 200
    assert (
        server.http.post(INFER, content=b"{}", headers={"Inference-Header-Content-Length": "9"}).status_code
        == 400
    )
    top_three = {"inputs": [tensor], "outputs": [{"name": "label", "parameters": {"classification": 3}}]}
    assert "classification" in server.http.post(INFER, json=top_three).json()["error"]
