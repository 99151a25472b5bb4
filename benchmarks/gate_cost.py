"""Times the default defence against the bare model on the same engine, turn and turn about.

python -m benchmarks.gate_cost
"""

import time
from collections.abc import Callable

import numpy as np
import torch
import torchvision
from torch import Tensor, nn

from instantforget.engines import start_engine
from instantforget.engines.probes import probe_inputs
from instantforget.models import load_classifier
from instantforget.models.cifar import CifarResNet18
from instantforget_calibration import calibrate

SECONDS = 5
MODELS: dict[str, tuple[Callable[[], nn.Module], int]] = {
    "ResNet-18, width 64, 32 px": (CifarResNet18, 32),
    "ResNet-50, 224 px": (torchvision.models.resnet50, 224),
    "ViT-B/16, 224 px": (torchvision.models.vit_b_16, 224),
}


class Bare(nn.Sequential):
    def forward(self, inputs: Tensor) -> tuple[Tensor]:
        return (super().forward(inputs),)


def main() -> None:
    print("| Model | Batch of 1 | Batch of 8 |\n|---|---|---|")
    for name, (build, size) in MODELS.items():
        # The weights do not matter to the time, so long as they give several classes.
        torch.manual_seed(0)
        classifier = load_classifier(build(), size=size, mean=0.5, std=0.25)
        preprocessing, head = classifier.preprocessing, classifier.module.get_submodule(classifier.head)
        images = probe_inputs(preprocessing, 110)
        nn.init.normal_(head.weight, std=0.02)
        head.bias -= classifier.module(preprocessing.normalizer()(torch.from_numpy(images[:8]))).mean(0)
        assessor = calibrate(classifier, list(images), fpr=0.1).guard.assessor
        engines = [
            start_engine(module, preprocessing, threads=1) for module in (Bare(classifier.module), assessor)
        ]
        ratios = []
        for batch in images[:1], images[:8]:
            times: list[float] = []
            while sum(times) < SECONDS or len(times) < 16:
                for engine in engines:
                    start = time.process_time()
                    engine(batch)
                    times.append(time.process_time() - start)
            ratios.append(np.median(np.divide(times[1::2], times[::2])))
        print(f"| {name} |", " | ".join(f"{ratio - 1:+.1%}" for ratio in ratios), "|", flush=True)


if __name__ == "__main__":
    main()
