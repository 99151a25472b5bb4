"""What harmless changes to the traffic cost on the six backdoored checkpoints, for docs/results.md.

INSTANTFORGET_TEST_DATA=DIR python -m benchmarks.drift
"""

from collections import defaultdict
from functools import partial

import numpy as np
import pyarrow.parquet as pq
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter

from benchmarks.measuring import CIFAR, read_cifar, shared_folder
from benchmarks.zoo import zoo_models
from instantforget import Predictor
from instantforget.engines import MOST_LANES
from instantforget_calibration import calibrate
from instantforget_calibration.rehearsal import Change, blur, changed, grain, jpeg

TRIED = slice(5000, 5500)


def captioned(image: Image.Image, random: np.random.Generator) -> Image.Image:
    draw = ImageDraw.Draw(image := image.copy())
    draw.fontmode = "1"
    draw.text((1, 20), "CAM 2", fill="red")
    return image


CHANGES: dict[str, Change] = {
    "None": lambda image, _: image,
    "Colour noise, 4 grey levels": partial(grain, deviation=4),
    "Colour noise, 8 grey levels": partial(grain, deviation=8),
    "Sharpened": lambda image, _: image.filter(ImageFilter.SHARPEN),
    "50% more saturated": lambda image, _: ImageEnhance.Color(image).enhance(1.5),
    "Cut to 64 colours": lambda image, _: image.quantize(64).convert("RGB"),
    "JPEG quality 50": partial(jpeg, quality=50),
    "Blurred by 0.5 pixels": partial(blur, radius=0.5),
    "A crisp red caption": captioned,
}


def main() -> None:
    random = np.random.default_rng(0)
    images, labels = (column.numpy() for column in read_cifar("test"))
    traffic = {name: changed(images[TRIED], change, random) for name, change in CHANGES.items()}
    files = pq.read_table(shared_folder() / "data/bar-train.parquet")["image"].to_pylist()
    photographs = random.permutation(np.stack([CIFAR.prepare(file["bytes"]) for file in files]))
    compressed = changed(photographs, jpeg, random)
    rows = defaultdict(list)
    for _, classifier, _ in zoo_models():
        predictor = Predictor(
            calibrate(classifier, (images[:4000], labels[:4000].tolist())), lanes=MOST_LANES
        )
        for name, inputs in traffic.items():
            answers = np.array([(p.flagged, p.original_label, p.label) for p in predictor.predict(inputs)])
            before, after = (answers[:, 1:] == labels[TRIED, None]).mean(0)
            rows[name].append((answers[:, 0].mean(), before - after))
        predictor = Predictor(calibrate(classifier, compressed[:1400]), lanes=MOST_LANES)
        for name, inputs in ("BAR, as JPEGs", compressed), ("BAR, uncompressed", photographs):
            rows[name].append((np.mean([p.flagged for p in predictor.predict(inputs[1400:])]), np.nan))
    print("| Change | Flagged, mean | Flagged, worst | Lost, mean | Lost, worst |\n" + "|---" * 5 + "|")
    for name, values in rows.items():
        figures = np.stack([np.mean(values, 0), np.max(values, 0)], 1).flatten()
        print(f"| {name} |", " | ".join("" if np.isnan(each) else f"{each:.3f}" for each in figures), "|")


if __name__ == "__main__":
    main()
