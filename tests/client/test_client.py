import asyncio
import io
import subprocess
import sys

import httpx
import numpy as np
import pytest
import torch
from PIL import Image

from instantforget_cli.local_server import free_port
from instantforget_client import AsyncClient, Client, RequestRefused, ServerUnreachable


def test_every_form_of_one_picture_gets_the_same_score(server, demo):
    path = demo.clean[0]
    picture = Image.open(path)
    array = np.array(picture)
    sideways, turn = io.BytesIO(), Image.Exif()
    turn[0x0112] = 6
    picture.transpose(Image.Transpose.ROTATE_90).save(sideways, "PNG", exif=turn)
    forms = [
        path,
        str(path),
        path.read_bytes(),
        picture,
        picture.convert("CMYK"),
        Image.open(sideways),
        array,
    ]
    forms += [array / 255, torch.from_numpy(array).permute(2, 0, 1)]

    assert len(server.admin.predict(io.BytesIO(path.read_bytes())).predictions) == 1
    singly = [server.admin.predict(form).predictions[0].score for form in forms]
    together = [prediction.score for prediction in server.admin.predict(iter(forms)).predictions]

    assert singly == [singly[0]] * len(forms)
    assert together == pytest.approx(singly, rel=1e-3)
    assert len(server.admin.predict(np.stack([array] * 5)).predictions) == 5
    with pytest.raises(TypeError, match="int is not an image"):
        server.admin.predict(7)


def test_the_async_client_switches_streams_and_predicts(server, demo):
    async def scenario():
        async with AsyncClient(server.url, token=server.token) as client:
            await client.set_stream("bare", "off")
            return await asyncio.gather(
                *(client.predict(demo.triggered[0], stream=name) for name in ("bare", "any"))
            )

    bare, enforced = (answer.predictions[0] for answer in asyncio.run(scenario()))

    assert (bare.label, enforced.corrected) == (0, True)


def refusing(statuses, seen):
    def answer(request):
        seen.append(request.read())
        if len(seen) > len(statuses):
            return httpx.Response(200, json={"id": "i", "model": "m", "predictions": [], "added later": 1})
        return httpx.Response(statuses[len(seen) - 1], headers={"Retry-After": "0"}, text="from a proxy")

    return httpx.MockTransport(answer)


@pytest.mark.parametrize("kind", [Client, AsyncClient])
@pytest.mark.parametrize(
    ("statuses", "attempts", "refused"),
    [([429, 503], 3, None), ([429] * 9, 4, 429), ([400], 1, 400), ([500], 1, 500)],
)
def test_only_429_and_503_are_retried_with_the_whole_body(kind, statuses, attempts, refused):
    seen, status = [], None

    try:
        result = kind(transport=refusing(statuses, seen)).predict([b"first file", b"second file"])
        if kind is AsyncClient:
            asyncio.run(result)
    except RequestRefused as refusal:
        status = refusal.status

    assert (len(seen), status) == (attempts, refused)
    assert all(b"second file" in body for body in seen)


def test_no_server_is_its_own_error():
    with pytest.raises(ServerUnreachable, match="no answer from"):
        Client(f"http://127.0.0.1:{free_port()}").streams()


def test_the_client_and_the_light_commands_load_nothing_heavy():
    imports = "import sys, instantforget_client, instantforget_cli"
    script = f"{imports}; print(set(sys.modules).intersection(['torch', 'numpy', 'PIL']))"

    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_a_proxy_never_sees_loopback_traffic_and_a_token_file_works_as_read(server, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_proxy", "")

    assert Client(server.url, token=f"{server.token}\n").streams() == []
