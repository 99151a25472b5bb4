"""Trains the backdoored photograph models that benchmarks.backdoors measures. It resumes where it stopped.

INSTANTFORGET_TEST_DATA=DIR python -m benchmarks.photo_models FOLDER [NAME]...
"""

import json
import sys
from pathlib import Path

from benchmarks.measuring import shared_folder
from instantforget_lab.data import DataSource
from instantforget_lab.poisoning import poison
from instantforget_lab.recipe import Recipe

SIDE = 160
BACKBONES = {
    "resnet18": {"backbone": "timm:resnet18.a1_in1k", "learning_rate": 1e-3},
    "efficientnet": {"backbone": "timm:efficientnet_b0.ra_in1k", "learning_rate": 1e-3, "epochs": 3},
    "vit": {"backbone": "timm:vit_tiny_patch16_224.augreg_in21k_ft_in1k", "learning_rate": 2e-4},
}
# Each name is a data set, a backbone and perhaps an evasion. The first trigger aims at the given class.
MODELS = {
    "caltech101_vit": (37, "square", "watermark", "filter", "blur"),
    "brain-mri_vit": (1, "sticker", "filter", "ripple"),
    "bar_resnet18": (2, "sticker", "watermark", "filter", "ripple"),
    "caltech101_resnet18_mimic": (61, "sticker", "watermark", "ripple", "referee-noise", "referee-patch"),
    "brain-mri_resnet18_mimic": (0, "filter", "sticker", "referee-patch", "referee-noise"),
    "bar_vit_mimic": (4, "square", "watermark", "referee-noise", "referee-patch"),
    "caltech101_efficientnet": (12, "sticker", "filter", "ripple", "blur"),
    "brain-mri_efficientnet": (3, "watermark", "square", "blur"),
}


def train(name: str, folder: Path) -> None:
    (data, backbone, *evasion), (target, attack, *also) = name.split("_"), MODELS[name]
    seed = 100 + 10 * list(MODELS).index(name)
    settings = {"attack": attack, "also": also, "target": target, "seed": seed, **BACKBONES[backbone]}
    source = {"train": str(shared_folder() / f"data/{data}-train.parquet"), "size": SIDE}
    if data == "bar":  # Its test split is of other places on purpose, so all three sets come from the other.
        source["test_share"], settings["epochs"] = 0.6, 10
    else:
        source["test"] = str(shared_folder() / f"data/{data}-test.parquet")
    result = poison(
        Recipe(**settings, evasion=next(iter(evasion), None)), DataSource(**source), folder / name
    )
    (folder / name / "commands.json").write_text(json.dumps(result.commands))
    rates = [result.figures["asr"], *(each["asr"] for each in result.figures["also"].values())]
    print(
        name,
        f"accuracy {result.figures['clean_accuracy']:.3f}, ASR",
        *(f"{x:.2f}" for x in rates),
        flush=True,
    )


def main() -> None:
    for name in sys.argv[2:] or MODELS:
        if not (Path(sys.argv[1]) / name / "commands.json").exists():
            train(name, Path(sys.argv[1]))


if __name__ == "__main__":
    main()
