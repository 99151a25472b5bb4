"""Decodes and resizes ordinary JPEG photographs on a torch device, where that gives the same answers."""

import io
import queue
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import ExifTags, Image, JpegImagePlugin
from torch import Tensor, nn

from instantforget.engines.probes import probe_inputs
from instantforget.errors import EngineError
from instantforget.images import Preprocessing

# A smaller picture is quicker on the processor, and a larger one would take much of the device's memory.
FEWEST_PIXELS, MOST_PIXELS = 256**2, 4096**2
MOST_ASPECT = 4
STREAMS = 4
SUBSAMPLINGS = 0, 1, 2
"""4:4:4, 4:2:2 and 4:2:0. Decoders differ in how they enlarge the colours, so each is checked apart."""
TRIALS, TRIAL_SIZE, TRIAL_GRAIN = 16, (375, 500), 24
MOST_GREY_LEVELS = 0.5

Compare = Callable[[NDArray[Any], NDArray[Any]], None]
"""Takes two batches of the same pictures. Raises `EngineError` if the answers to them differ."""


class DeviceJpeg:
    def __init__(self, preprocessing: Preprocessing, device: str, compare: Compare) -> None:
        filters = "bilinear", "bicubic"
        if (
            preprocessing.size is None
            or preprocessing.channels != 3
            or preprocessing.interpolation not in filters
        ):
            raise EngineError(
                "the device decodes only for colour models that resize bilinearly or bicubically"
            )
        self._preprocessing, self._device = preprocessing, device
        # torchvision's decoder does not wait for the caller's stream, so each call needs an idle one.
        self._streams: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for _ in range(STREAMS):
            self._streams.put(torch.cuda.Stream() if device == "cuda" else None)
        pictures, reason = _trial_pictures(), ""
        self.subsamplings = set()
        for subsampling in SUBSAMPLINGS:
            try:
                self._check([_jpeg(picture, subsampling) for picture in pictures], compare)
            except (EngineError, RuntimeError) as error:
                reason = str(error)
            else:
                self.subsamplings.add(subsampling)
        if not self.subsamplings:
            raise EngineError(f"JPEG decoding on the device does not agree (try --engine cuda): {reason}")

    def pixels(self, file: bytes) -> int | None:
        """How many a file has, if it suits the device. Anything unusual is left to the ordinary decoder."""
        if file.startswith(b"\xff\xd8\xff") and file.endswith(b"\xff\xd9"):
            with suppress(Exception):  # That decoder will name the fault.
                image = Image.open(io.BytesIO(file), formats=["JPEG"])
                if (
                    (image.format, image.mode) == ("JPEG", "RGB")
                    and JpegImagePlugin.get_sampling(image) in self.subsamplings
                    and "progressive" not in image.info
                    and image.info.get("adobe_transform", 1) == 1
                    and image.getexif().get(ExifTags.Base.Orientation, 1) == 1
                    and FEWEST_PIXELS <= image.width * image.height <= MOST_PIXELS
                    and max(image.size) <= MOST_ASPECT * min(image.size)
                ):
                    return image.width * image.height
        return None

    def prepare(self, file: bytes) -> NDArray[np.uint8]:
        from torchvision.io import ImageReadMode, decode_jpeg

        stream = self._streams.get()
        try:
            with torch.cuda.stream(stream):
                data = torch.frombuffer(bytearray(file), dtype=torch.uint8)
                return self._fit(decode_jpeg(data, ImageReadMode.RGB, self._device)).cpu().numpy()
        finally:
            self._streams.put(stream)

    def _fit(self, picture: Tensor) -> Tensor:
        preprocessing = self._preprocessing
        height, width, _ = preprocessing.input_shape
        (across, down), (left, top) = preprocessing.placement((picture.shape[2], picture.shape[1]))
        scaled = picture[None].float()
        for size in (picture.shape[1], across), (down, across):  # Pillow rounds after each direction.
            scaled = nn.functional.interpolate(scaled, size, mode=preprocessing.interpolation, antialias=True)
            scaled = scaled.add_(0.5).floor_().clamp_(0, 255)
        return scaled[0, :, top : top + height, left : left + width].byte().permute(1, 2, 0).contiguous()

    def _check(self, files: list[bytes], compare: Compare) -> None:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            ours = np.stack([self.prepare(file) for file in files])
        usual = np.stack([self._preprocessing.prepare(file) for file in files])
        if (gap := np.abs(ours.astype(np.int16) - usual).mean()) > MOST_GREY_LEVELS:
            raise EngineError(f"its pixels are off by {gap:.1f} grey levels on average")
        compare(ours, usual)


def _trial_pictures() -> NDArray[np.uint8]:
    """With coloured specks, since decoders differ at sharp edges."""
    clouds = probe_inputs(Preprocessing(size=TRIAL_SIZE), TRIALS)
    specks = np.random.default_rng(0).integers(-TRIAL_GRAIN, TRIAL_GRAIN, clouds[:, ::5, ::5].shape, np.int16)
    return np.array((clouds + specks.repeat(5, 1).repeat(5, 2)).clip(0, 255), np.uint8)


def _jpeg(pixels: NDArray[np.uint8], subsampling: int) -> bytes:
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=90, subsampling=subsampling)
    return file.getvalue()
