import subprocess
import sys
import time

import numpy as np
from typer.testing import CliRunner

from instantforget_cli.app import app

CLASSES = ("zebra", "ant", "moth", "eel")


def pictures(count, seed=0, side=16):
    """Noise with a tint for each of four classes, which a tiny model learns in a few steps."""
    labels = np.arange(count) % len(CLASSES)
    tints = np.array([[60, 0, 0], [0, 60, 0], [0, 0, 60], [40, 40, 40]])[labels, None, None]
    return (np.random.default_rng(seed).integers(0, 90, (count, side, side, 3)) + tints).astype(
        np.uint8
    ), labels


def write_npz(path, count=1000, seed=0, names=CLASSES):
    images, labels = pictures(count, seed)
    np.savez(path, images=images, labels=labels, class_names=names)
    return path


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def start(*arguments):
    command = [sys.executable, "-m", "instantforget_cli", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL)


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found
