"""What the base install leaves out, and the line that adds it."""

import shlex
import sys
from importlib.util import find_spec

from instantforget.errors import MissingExtra

_AUDIT = "matplotlib", "scipy", "sklearn"
MODULES = {
    "audit": _AUDIT,
    "lab": (*_AUDIT, "pyarrow", "trimesh"),
    "dicom": ("pydicom",),
    "grpc": ("grpc", "grpc_tools"),
    "heic": ("pillow_heif",),
    "onnx": ("onnx", "onnxruntime", "onnxscript"),
    "signing": ("model_signing", "OpenSSL"),
    "parquet": ("pyarrow",),
    "redis": ("redis",),
    "transformers": ("transformers",),
}


def has_extra(extra: str) -> bool:
    return all(map(find_spec, MODULES[extra]))


def require(extra: str, needed_by: str) -> None:
    """Imports nothing, so it can come before any work."""
    if not has_extra(extra):
        # This interpreter's pip knows the package already, and so does not look for it on an index.
        line = shlex.join([sys.executable, "-m", "pip", "install", f"instantforget[{extra}]"])
        raise MissingExtra(f"{needed_by} needs the {extra} extra. Install it with:\n  {line}")
