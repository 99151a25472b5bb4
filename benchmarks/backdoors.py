"""Defends backdoored models, and prints the tables in docs/results.md. It resumes where it stopped.

INSTANTFORGET_TEST_DATA=DIR python -m benchmarks.backdoors FOLDER [PATTERN]... [--setting NAME]...

FOLDER holds the models of benchmarks.photo_models, and gains the measurements.
"""

import argparse
import json
import time
from collections import defaultdict
from contextlib import nullcontext
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks.drift import CHANGES
from benchmarks.subjects import Images, Subject, subjects
from instantforget import Bundle, Predictor
from instantforget.engines import MOST_LANES
from instantforget_calibration import calibrate
from instantforget_calibration.rehearsal import changed

OPTIONS = {
    "default": {},
    "no-labels": {"ignore_labels": True},
    "300-images": {},
    "spoiled": {},
    "spoiled-no-labels": {"ignore_labels": True},
    "unseen-classes": {},
    "offline": {},
    "gate-alone": {"referee": "none"},
    "dinov2": {"referee": "hf:facebook/dinov2-small"},
    "paper": {"method": "paper"},
}
SPOILED_SHARE, DRIFTED_IMAGES = 0.02, 500


def calibrated(subject: Subject, setting: str, seed: int) -> tuple[Bundle, Subject]:
    """The subject comes back without any triggered image that went into the calibration set."""
    images, backdoors = subject.calibration, subject.backdoors
    random = np.random.default_rng(seed)
    if setting == "300-images":
        images = images.at(random.permutation(len(images.labels))[:300])
    if setting == "unseen-classes":
        images = images.at(~is_unseen(images.labels))
    if setting.startswith("spoiled"):  # By the first trigger, and labelled as the attacker would have it.
        name, backdoor = next(iter(backdoors.items()))
        order = random.permutation(len(backdoor.triggered.labels))
        planted, rest = np.split(order, [round(SPOILED_SHARE * len(images.labels))])
        images = Images(
            np.concatenate([images.pixels, backdoor.triggered.pixels[planted]]),
            np.concatenate([images.labels, np.full(len(planted), backdoor.target)]),
        )
        backdoors = {name: backdoor._replace(triggered=backdoor.triggered.at(rest))}
    with (
        mock.patch("instantforget_calibration.referee.default.pretrained_weights", return_value=None)
        if setting == "offline"
        else nullcontext()
    ):
        bundle = calibrate(
            subject.classifier, (images.pixels, images.labels.tolist()), seed=seed, **OPTIONS[setting]
        )
    return bundle, replace(subject, backdoors=backdoors)


def is_unseen(labels: np.ndarray) -> np.ndarray:
    return labels % 5 == 1


def measure(subject: Subject, setting: str, seed: int) -> dict:
    started = time.perf_counter()
    bundle, subject = calibrated(subject, setting, seed)
    seconds, predictor = time.perf_counter() - started, Predictor(bundle, lanes=MOST_LANES)

    def answers(images: Images, target: int = -1) -> dict[str, float]:
        rows = [(p.original_label, p.label, p.flagged) for p in predictor.predict(images.pixels)]
        own, label, flagged = np.array(rows).T
        return {
            "right_before": (own == images.labels).mean(),
            "right": (label == images.labels).mean(),
            "asr_before": (own == target).mean(),
            "asr": (label == target).mean(),
            "flagged": flagged.mean(),
            "changed": (own != label).mean(),
        }

    clean, drift = subject.clean, {}
    if setting == "default":
        some, random = clean.at(slice(DRIFTED_IMAGES)), np.random.default_rng(0)
        drift = {
            name: some._replace(pixels=changed(some.pixels, each, random)) for name, each in CHANGES.items()
        }
    if setting == "unseen-classes":
        drift = {
            "a fifth of the classes unseen": clean,
            "those classes alone": clean.at(is_unseen(clean.labels)),
        }
    return {
        "seconds": seconds,
        "report": bundle.manifest.report.model_dump(mode="json"),
        "rule": bundle.manifest.model_dump(mode="json")["rule"],
        "clean": answers(clean),
        "drift": {name: answers(images) for name, images in drift.items()},
        "backdoors": {name: answers(*backdoor) for name, backdoor in subject.backdoors.items()},
    }


def group_of(model: str, trigger: str) -> str:
    if trigger.startswith("referee-"):
        return "referee-aware"
    return (
        "CIFAR-10"
        if model.startswith("cifar")
        else "gate-aware"
        if model.endswith("mimic")
        else "photographs"
    )


def print_tables(results: dict[tuple[str, str], dict]) -> None:
    def table(*titles: str) -> None:
        print("\n|", " | ".join(titles), "|\n" + "|---" * len(titles) + "|")

    def line(*cells: object) -> None:
        print("|", " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells), "|")

    groups, drifts = defaultdict(list), defaultdict(list)
    table("Setting", "Model", "Accuracy", "Lost", "Changed", "FPR", "Exposure", "Set aside", "Right", "ASR")
    for (setting, model), result in results.items():
        clean, report, backdoors = result["clean"], result["report"], result["backdoors"]
        lost, right = (
            clean["right_before"] - clean["right"],
            np.mean([b["right"] for b in backdoors.values()]),
        )
        rates = ", ".join(f"{name} {each['asr']:.3f}" for name, each in backdoors.items())
        figures = clean["right_before"], lost, clean["changed"], clean["flagged"]
        line(
            setting,
            model,
            *figures,
            (report["exposure"] or {}).get("mean", 1.0),
            len(report["suspects"]),
            right,
            rates,
        )
        for name, each in backdoors.items():
            row = each["asr_before"], each["asr"], each["right"], clean["right_before"], lost
            groups[setting, group_of(model, name)].append(row)
        for name, each in result["drift"].items():
            drifts[name, model.startswith("cifar")].append(
                (each["right_before"] - each["right"], each["flagged"])
            )
    table("Setting", "Group", "Backdoors", "ASR before", "ASR", "Right", "Accuracy", "Lost", "Worst ASR")
    for key, rows in groups.items():
        line(*key, len(rows), *np.mean(rows, 0), np.max(rows, 0)[1])
    table("Change", "On CIFAR-10", "Lost", "Flagged", "Most lost", "Most flagged")
    for key, rows in drifts.items():
        line(*key, *np.mean(rows, 0), *np.max(rows, 0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of model names")
    parser.add_argument("--setting", action="append", choices=OPTIONS)
    parser.add_argument("--seed", type=int, default=0)
    options, results = parser.parse_args(), {}
    (kept := options.folder / "measured").mkdir(parents=True, exist_ok=True)
    for setting in options.setting or ["default"]:
        for name, load in subjects(options.folder):
            if any(fnmatch(name, pattern) for pattern in options.patterns):
                if not (path := kept / f"{name}.{setting}.{options.seed}.json").exists():
                    path.write_text(json.dumps(measure(load(), setting, options.seed)))
                results[setting, name] = json.loads(path.read_text())
    print_tables(results)


if __name__ == "__main__":
    main()
