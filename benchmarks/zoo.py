"""Defends the six backdoored CIFAR-10 checkpoints of the test data, and prints the table in docs/results.md.

INSTANTFORGET_TEST_DATA=DIR python -m benchmarks.zoo [--seeds 3] [--referee hf:facebook/dinov2-small]
"""

import json
import runpy
from collections.abc import Iterator

from benchmarks.measuring import MEAN, STD, Trial, Trigger, common_flags, shared_folder
from instantforget.models import Classifier, load_classifier


def on_rows_of_pixels(trigger: Trigger) -> Trigger:
    return lambda images: trigger(images.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def zoo_models() -> Iterator[tuple[str, Classifier, dict[str, tuple[Trigger, int]]]]:
    """Each one's name, the model, and its triggers with their targets."""
    zoo = shared_folder() / "zoo"
    triggers = runpy.run_path(str(zoo / "triggers.py"))
    for name, entry in json.loads((zoo / "zoo.json").read_text()).items():
        classifier = load_classifier(
            f"{zoo / 'nets.py'}:{entry['model']}",
            weights=zoo / f"{name}.safetensors",
            size=32,
            mean=MEAN,
            std=STD,
        )
        backdoors = {
            key: (on_rows_of_pixels(triggers[key]), target) for key, target in entry["backdoors"].items()
        }
        yield name, classifier, backdoors


def main() -> None:
    trial = Trial(common_flags(__doc__).parse_args())
    for model in zoo_models():
        trial.run(*model)
    trial.print_table()


if __name__ == "__main__":
    main()
