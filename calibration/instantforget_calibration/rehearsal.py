"""Tries a finished defence on held-out images that were changed a little, to show what drift will cost.

Nothing is fitted to these changes. A gate that is taught to ignore blur also ignores warping triggers.
"""

import io
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from instantforget.bundle.manifest import Rehearsal
from instantforget.decision import Floats
from instantforget_calibration.data import Batch
from instantforget_calibration.passes import Passes, batch_size

# Each image costs several passes, so a rehearsal takes only a small share of them.
SHARE, FEWEST_IMAGES, MOST_IMAGES = 1 / 64, 64, 120

Pixels = NDArray[np.uint8]
Change = Callable[[Image.Image, np.random.Generator], Image.Image]


def jpeg(image: Image.Image, random: np.random.Generator, quality: int = 75) -> Image.Image:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return Image.open(file)


def blur(image: Image.Image, random: np.random.Generator, radius: float = 0.4) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(radius))


def _brighten(image: Image.Image, random: np.random.Generator) -> Image.Image:
    return image.point(lambda level: min(255, round(1.15 * level)))


def grain(image: Image.Image, random: np.random.Generator, deviation: float = 2) -> Image.Image:
    pixels = np.asarray(image)
    return Image.fromarray(random.normal(pixels, deviation).round().clip(0, 255).astype(np.uint8))


HARMLESS: dict[str, Change] = {
    "JPEG quality 75": jpeg,
    "slight blur": blur,
    "15% brighter": _brighten,
    "slight grain": grain,
}


def rehearse(score: Callable[[Batch], Floats], passes: Passes, tau: float) -> tuple[Rehearsal, ...]:
    """A model of other arrays than images has no rehearsal."""
    if passes.preprocessing.size is None:
        return ()
    random = np.random.default_rng(passes.seed)
    images = passes.sample(int(np.clip(SHARE * len(passes.images), FEWEST_IMAGES, MOST_IMAGES)))
    rehearsals, size = [], batch_size(passes.preprocessing)
    for done, (name, change) in enumerate(HARMLESS.items()):
        passes.progress("rehearsal", done, len(HARMLESS))
        flagged = 0
        for first in range(0, len(images.inputs), size):
            batch = images.at(slice(first, first + size))
            flagged += int((score(batch._replace(inputs=changed(batch.inputs, change, random))) > tau).sum())
        rehearsals.append(Rehearsal(change=name, harmless=True, images=len(images.inputs), flagged=flagged))
    passes.progress("rehearsal", len(HARMLESS), len(HARMLESS))
    return tuple(rehearsals)


def changed(images: Pixels, change: Change, random: np.random.Generator) -> Pixels:
    return np.stack([_apply(change, each, random) for each in images])


def _apply(change: Change, pixels: Pixels, random: np.random.Generator) -> Pixels:
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    return np.asarray(change(image, random)).reshape(pixels.shape)
