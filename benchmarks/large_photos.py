"""What quicker ways of preparing 12-megapixel JPEGs do to ResNet-50's answers and to the gate.

python -m benchmarks.large_photos [FOLDER]

FOLDER is that of benchmarks.compare, whose bundle it shares.
"""

import io
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.compare import workloads
from benchmarks.workload import TWELVE_MEGAPIXELS, photographs
from instantforget import Bundle, Predictor
from instantforget_cli.printing import print_table

IMAGES = 300


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    # In float32, so that the preparation is the only thing that differs.
    predictor = Predictor(Bundle.load(workloads.bundle(folder, "resnet50")), engine="openvino-float32")
    steps = predictor.preprocessing

    def with_pillow(jpeg: bytes, reduction: int) -> np.ndarray:
        image = Image.open(io.BytesIO(jpeg))
        scaled = steps.resize * image.width // image.height, steps.resize
        image.draft(None, (image.width // reduction, image.height // reduction))
        return steps.prepare(image.resize(scaled, Image.Resampling[steps.interpolation.upper()]))

    ways = {
        "Pillow": lambda jpeg: with_pillow(jpeg, 1),
        "Ours": steps.prepare,
        "JPEG draft at a quarter": lambda jpeg: with_pillow(jpeg, 4),
    }
    facts = defaultdict(list)
    for jpeg in photographs(TWELVE_MEGAPIXELS, IMAGES, skip=workloads.CALIBRATION_IMAGES["resnet50"]):
        inputs, seconds = [], []
        for way in ways.values():
            started = time.perf_counter()
            inputs.append(way(jpeg))
            seconds.append(time.perf_counter() - started)
        answers = predictor.answer(np.stack(inputs))
        for name, pixels, spent, answer in zip(ways, inputs, seconds, answers, strict=True):
            same = answer.original_label == answers[0].original_label, answer.flagged == answers[0].flagged
            facts[name].append((1000 * spent, (pixels != inputs[0]).mean(), *same))
    rows = [("Preparation", "ms", "Values changed", "Same class", "Same flag")]
    for name, own in facts.items():
        milliseconds, *shares = np.mean(own, axis=0)
        rows.append((name, f"{milliseconds:.0f}", *(f"{share:.1%}" for share in shares)))
    print_table(rows)


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "build/compare"))
