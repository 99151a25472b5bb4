"""Synthetic inputs for trying an engine. They are made from a fixed seed, and owe nothing to any data."""

from itertools import cycle, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from instantforget.images import Preprocessing

# How fast a picture's amplitudes fall with frequency, from grainy to foggy.
SLOPES = 1.2, 2.2
BRIGHTNESS = 70, 170
CONTRAST = 10, 70
COLOURFULNESS = 0, 0.15, 0.3
"""Some are grey, as all of some models' pictures are."""


def probe_inputs(preprocessing: Preprocessing, count: int) -> NDArray[Any]:
    """Stand-ins for prepared inputs: clouds with the spectrum of photographs, or noise for other arrays."""
    random = np.random.default_rng(0)
    if preprocessing.size is None:
        noise = random.standard_normal((count, *preprocessing.input_shape))
        return np.array(noise * preprocessing.std + preprocessing.mean, np.float32)
    colours = islice(cycle(COLOURFULNESS), count)
    return np.stack([_cloud(preprocessing.size, preprocessing.channels, each, random) for each in colours])


def _cloud(
    size: tuple[int, int], channels: int, colourfulness: float, random: np.random.Generator
) -> NDArray[np.uint8]:
    frequencies = np.hypot(np.fft.fftfreq(size[0])[:, None], np.fft.rfftfreq(size[1])) + 1 / max(size)
    amplitudes = (frequencies ** -random.uniform(*SLOPES)).astype(np.float32)
    waves = random.standard_normal((1 + channels, *amplitudes.shape, 2), np.float32).view(np.complex64)[
        ..., 0
    ]
    cloud = np.fft.irfft2((waves[:1] + colourfulness * waves[1:]) * amplitudes, size)
    cloud *= random.uniform(*CONTRAST) / np.sqrt(np.square(cloud).mean())
    return np.ascontiguousarray(
        (cloud + random.uniform(*BRIGHTNESS)).clip(0, 255).transpose(1, 2, 0), np.uint8
    )
