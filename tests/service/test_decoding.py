"""Which uploads may be decoded on the event loop."""

import asyncio
import io
import threading

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from instantforget.images import Preprocessing
from instantforget_service.errors import TooLarge
from instantforget_service.serving.decoders import LIGHT_BYTES, Decoder
from instantforget_service.settings import Settings


def file(side, kind, **options):
    Image.new("L", (side, side), 90).save(content := io.BytesIO(), kind, **options)
    assert content.tell() < LIGHT_BYTES
    return content.getvalue()


def inflating():
    text = PngImagePlugin.PngInfo()
    text.add_text("note", "a" * 500_000, zip=True)
    return file(32, "PNG", pnginfo=text)


def decode(uploads, side=32, **settings):
    decoder = Decoder(Settings(bundles=["unused"], **settings))
    steps = Preprocessing(size=(side, side))
    try:
        return asyncio.run(decoder.decode(uploads, steps, asyncio.Event().wait))
    finally:
        decoder.close()


@pytest.mark.parametrize(
    ("uploads", "side", "on_the_loop"),
    [
        pytest.param([file(64, "JPEG")], 32, True, id="small JPEG"),
        pytest.param([file(64, "PNG")], 32, True, id="small PNG"),
        pytest.param([np.full((20, 20, 3), 90, np.uint8)], 32, True, id="small array"),
        pytest.param([file(1500, "PNG")], 32, False, id="many pixels in few bytes"),
        pytest.param([inflating()], 32, False, id="compressed text"),
        pytest.param([file(64, "JPEG")], 224, False, id="large model"),
        pytest.param([file(64, "JPEG")] * 2, 32, False, id="two files"),
        pytest.param([np.full((9, 8, 8, 3), 90, np.uint8)], 32, False, id="batch"),
    ],
)
def test_only_one_small_image_is_decoded_on_the_event_loop(uploads, side, on_the_loop, monkeypatch):
    threads, fit = set(), Preprocessing._fit
    monkeypatch.setattr(Preprocessing, "_fit", lambda *both: threads.add(threading.get_ident()) or fit(*both))

    decoded = decode(uploads, side)

    assert all((each.prepared == 90).all() for each in decoded)
    assert {thread == threading.get_ident() for thread in threads} == {on_the_loop}


def test_a_small_image_is_held_to_a_lower_limit_too():
    with pytest.raises(TooLarge, match="over the limit of 1,000 pixels"):
        decode([file(64, "JPEG")], max_pixels=1000)
