"""Ten kinds of generated object, written as ModelNet lays out its meshes."""

from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation
from trimesh import Trimesh, creation

SOLIDS = {
    "box": creation.box((2, 2, 2)),
    "ball": creation.icosphere(1),
    "rod": creation.cylinder(1, 2, sections=10),
    "cone": creation.cone(1, 2, sections=10).apply_translation((0, 0, -1)),
    "ring": creation.torus(0.75, 0.25, 10, 5),
}
Part = tuple[str, tuple[float, float, float], tuple[float, float, float]]
"""A solid, half its extent along each axis, and its centre."""


def _legs(across: float, along: float, height: float) -> list[Part]:
    corners = [(x, y) for x in (-across, across) for y in (-along, along)]
    return [("box", (0.06, 0.06, height), (x, y, -height)) for x, y in corners]


OBJECTS: dict[str, list[Part]] = {
    "bed": [("box", (0.6, 1, 0.2), (0, 0, 0)), ("box", (0.6, 0.05, 0.35), (0, 1, 0.2))],
    "bottle": [("rod", (0.4, 0.4, 0.7), (0, 0, 0)), ("rod", (0.15, 0.15, 0.3), (0, 0, 1))],
    "cabinet": [("box", (0.6, 0.45, 0.8), (0, 0, 0))],
    "chair": [
        ("box", (0.5, 0.5, 0.05), (0, 0, 0)),
        ("box", (0.5, 0.05, 0.5), (0, 0.5, 0.5)),
        *_legs(0.45, 0.45, 0.4),
    ],
    "lamp": [
        ("cone", (0.5, 0.5, 0.35), (0, 0, 0.9)),
        ("rod", (0.05, 0.05, 0.7), (0, 0, 0)),
        ("rod", (0.3, 0.3, 0.04), (0, 0, -0.7)),
    ],
    "sofa": [("box", (1, 0.45, 0.25), (0, 0, 0)), ("box", (1, 0.12, 0.3), (0, 0.35, 0.5))],
    "stool": [("rod", (0.5, 0.5, 0.06), (0, 0, 0)), *_legs(0.3, 0.3, 0.5)],
    "table": [("box", (0.9, 0.6, 0.05), (0, 0, 0)), *_legs(0.8, 0.5, 0.4)],
    "tyre": [("ring", (1, 1, 1), (0, 0, 0))],
    "vase": [("ball", (0.6, 0.6, 0.6), (0, 0, 0)), ("cone", (0.35, 0.35, 0.35), (0, 0, 0.7))],
}
STRETCH = 0.25
MOST_TURN = 0.5
TEST_EVERY = 3


def write_shapes(folder: Path, count: int) -> None:
    """Each is stretched as a whole and part by part, and turned about the upright axis."""
    random = np.random.default_rng(0)
    for number in range(count // len(OBJECTS)):
        for name, parts in OBJECTS.items():
            vertices, faces = np.empty((0, 3)), np.empty((0, 3), int)
            for solid, extent, centre in parts:
                placed = SOLIDS[solid].vertices * extent * random.lognormal(0, STRETCH / 2, 3) + centre
                faces = np.concatenate([faces, SOLIDS[solid].faces + len(vertices)])
                vertices = np.concatenate([vertices, placed])
            turn = Rotation.from_euler("z", random.uniform(-MOST_TURN, MOST_TURN)).as_matrix()
            mesh = Trimesh(vertices * random.lognormal(0, STRETCH, 3) @ turn, faces, process=False)
            path = folder / name / ("train" if number % TEST_EVERY else "test") / f"{name}_{number:04}.off"
            path.parent.mkdir(parents=True, exist_ok=True)
            mesh.export(path, digits=5)
