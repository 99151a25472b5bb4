"""Converted graphs kept between runs. A cache that is missing, damaged or read-only only costs time."""

import hashlib
import logging
import os
import stat
import zipfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path

import platformdirs

from instantforget.atomic import new_file
from instantforget.errors import EngineError

MOST_BYTES = 4 << 30
# Between them, these turn a bundle into a graph.
LIBRARIES = "torch", "torchvision", "timm", "transformers", "openvino", "onnx", "onnxscript"
# Eviction removes these and nothing else, whatever folder the user names.
PREFIX = "instantforget-graph-"

log = logging.getLogger(__name__)


def default_cache() -> Path | None:
    """`INSTANTFORGET_CACHE`, which may be `off`, or else the user's cache folder."""
    setting = os.environ.get("INSTANTFORGET_CACHE", "").strip()
    if setting.lower() == "off":
        return None
    try:
        return Path(setting).expanduser() if setting else platformdirs.user_cache_path("instantforget")
    except RuntimeError:  # A container's user may have no home.
        return None


@dataclass(frozen=True)
class CacheEntry:
    """A few files for one model, in a zip archive, whose checksums catch damage."""

    folder: Path
    model: str
    """Stands for the weights and settings, as a bundle's digest does."""

    def read(self) -> dict[str, bytes]:
        """Raises if there is no sound entry."""
        self._check_private()
        with zipfile.ZipFile(self._path) as archive:
            files = {name: archive.read(name) for name in archive.namelist()}
        with suppress(OSError):
            os.utime(self._path)
        return files

    def write(self, make_files: Callable[[], Mapping[str, bytes]]) -> None:
        try:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            self._check_private()
            files = make_files()
            if (room := MOST_BYTES - sum(map(len, files.values()))) < 0:
                return
            self._evict(room)
            with new_file(self._path, private=True) as draft, zipfile.ZipFile(draft, "w") as archive:
                for name, content in files.items():
                    archive.writestr(name, content)
        except (OSError, RuntimeError, EngineError) as error:  # OpenVINO reports a full disk as the second
            log.info("The graph is not cached, so the next start converts it again: %s", error)

    @property
    def _path(self) -> Path:
        key = hashlib.sha256(f"{self.model} {software_digest()}".encode()).hexdigest()
        return self.folder / f"{PREFIX}{key}.zip"

    def _check_private(self) -> None:
        """Whoever can write a graph here chooses what the server answers."""
        status = self.folder.stat()
        if os.name == "posix" and (
            status.st_uid not in (0, os.geteuid()) or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        ):
            raise EngineError(f"other users can write in {self.folder}")

    def _evict(self, room: int) -> None:
        """Keeps the most recently used. What a killed writer left behind goes in its turn."""
        statuses = {}
        for path in (*self.folder.glob(f"{PREFIX}*"), *self.folder.glob(f".{PREFIX}*")):
            with suppress(FileNotFoundError):
                statuses[path] = path.stat()
        for path in sorted(statuses, key=lambda path: -statuses[path].st_mtime):
            if (room := room - statuses[path].st_size) < 0:
                path.unlink(missing_ok=True)


@cache
def software_digest() -> str:
    """Of this package's source and its libraries' versions."""
    digest = hashlib.sha256()
    for file in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(file.read_bytes())
    for library in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            digest.update(f"{library} {metadata.version(library)}".encode())
    return digest.hexdigest()
