"""Point clouds from ModelNet's layout of mesh files: class/train/*.off and class/test/*.off."""

import io
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from instantforget.errors import InputError
from instantforget_calibration.data.listing import Listing


def mesh_files(root: Path) -> list[Path]:
    """Relative to `root`, without the hidden twins that macOS adds to an archive."""
    found = (path.relative_to(root) for path in root.rglob("*.[oO][fF][fF]"))
    return sorted(path for path in found if not any(part.startswith(".") for part in path.parts))


def list_meshes(root: Path, files: Sequence[Path], classes: Sequence[str | None], points: int) -> Listing:
    def fetch(index: int) -> NDArray[np.float32] | InputError:
        try:
            return point_cloud((root / files[index]).read_bytes(), points)
        except (OSError, ValueError, IndexError, TypeError) as error:
            return InputError(f"not a readable OFF mesh: {error}")

    return Listing(len(files), lambda index: files[index].as_posix(), lambda rows: map(fetch, rows), classes)


def point_cloud(off: bytes, points: int) -> NDArray[np.float32]:
    """Points spread evenly by area over the surface, centred and scaled into the unit sphere."""
    import trimesh

    mesh = trimesh.load_mesh(io.BytesIO(off), file_type="off", process=False)
    if not 0 < mesh.area < np.inf:
        raise ValueError("it has no surface")
    # Seeded by content, so that two copies of a mesh are seen to be duplicates.
    cloud = trimesh.sample.sample_surface(mesh, points, seed=zlib.crc32(mesh.triangles.tobytes()))[0]
    cloud = cloud - cloud.mean(0)
    return np.asarray(cloud / np.linalg.norm(cloud, axis=1).max(), np.float32)
