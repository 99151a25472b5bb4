"""Learns which value is white in a set of 16-bit images. Scanners often fill only 8 or 12 of the bits."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from instantforget.errors import InputError
from instantforget.images.depth import WHITE_LEVELS
from instantforget.models import Classifier
from instantforget_calibration.data import ImageSet

MOST_IMAGES = 256


def with_white_level(classifier: Classifier, images: ImageSet) -> tuple[Classifier, tuple[str, ...]]:
    """And a note, if a level was learnt. One that was stated stays."""
    preprocessing, highs = classifier.preprocessing, []
    if preprocessing.white_level or preprocessing.size is None:
        return classifier, ()
    for _, source in images.read(np.random.default_rng(0).permutation(len(images))[:MOST_IMAGES].tolist()):
        with suppress(InputError):
            highs.append(preprocessing.brightest_of_sixteen_bits(source) or 0)
    if not any(highs):
        return classifier, ()
    level = next(level for level in WHITE_LEVELS if level >= max(highs))
    note = (
        f"The 16-bit images reach {max(highs):,}, so {level:,} is taken as white. If the model was "
        "trained with another level, give it with --white-level."
    )
    return replace(classifier, preprocessing=preprocessing.model_copy(update={"white_level": level})), (note,)
