import io

import numpy as np
from PIL import Image

from instantforget.images import Preprocessing
from instantforget_calibration.data import open_dataset, prepared_batches

# Not in sorted order, so that numbering by position would show.
CLASSES = ("dog", "sea lion", "cat")
LABELS = [2, 2, 0, 0, 1, 1]
PATHS = [f"{CLASSES[label]}/{index}.png" for index, label in enumerate(LABELS)]
PIXELS = np.random.default_rng(0).integers(0, 256, (6, 6, 8, 3), np.uint8)
STEPS = Preprocessing(size=(6, 8))


def encoded(pixels, kind="PNG"):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind)
    return file.getvalue()


def write(root, paths, pictures=PIXELS):
    for path, pixels in zip(paths, pictures, strict=False):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(encoded(pixels))
    return root


def opened(data, class_names=CLASSES, num_classes=3, **options):
    return open_dataset(data, class_names=class_names, num_classes=num_classes, **options)


def contents(images, indices=None, preprocessing=STEPS):
    skipped = []
    indices = range(len(images)) if indices is None else indices
    batches = list(prepared_batches(images, indices, preprocessing, batch_size=4, skipped=skipped))
    inputs, labels = (
        np.concatenate([getattr(batch, part) for batch in batches]) for part in ("inputs", "labels")
    )
    return inputs, labels.tolist(), skipped


def assert_is_the_set(images, labels=LABELS):
    """Reads it twice, as calibration does: whole, and then in part."""
    for indices in list(range(6)), [1, 4, 5]:
        inputs, found, skipped = contents(images, indices)
        np.testing.assert_array_equal(inputs, PIXELS[indices])
        assert (len(images), found, skipped) == (6, [labels[index] for index in indices], [])
