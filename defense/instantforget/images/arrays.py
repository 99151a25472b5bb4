"""Arrays and .npy files: what they hold is established from type, shape and range, or they are refused."""

import io
import math
from typing import IO

import numpy as np
import torch
from numpy.lib import format as npy

from instantforget.errors import InputError
from instantforget.images.depth import from_sixteen_bits, scale_to_bytes

NPY_MAGIC = npy.MAGIC_PREFIX
_CHANNELS = (1, 3, 4)
# Resizing a float image overshoots by rounding error.
_RANGE_SLACK = 1e-3


def read_npy_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Shape, whether the order is Fortran's, and type. The stream is left at the data."""
    try:
        first_version = npy.read_magic(stream)[0] == 1
        header = (npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0)(stream)
    except Exception as error:  # The header is a Python literal, and its parser raises many kinds.
        raise InputError("the .npy header is damaged") from error
    if min(header[0], default=0) < 0:
        raise InputError("the .npy header has a negative size")
    return header


def read_npy(data: bytes) -> np.ndarray:
    """A view of the bytes, so that a header can claim no memory which the file does not hold."""
    stream = io.BytesIO(data)
    shape, fortran_order, dtype = read_npy_header(stream)
    _check_numeric(dtype)
    held = len(data) - stream.tell()
    if math.prod(shape) * dtype.itemsize != held:
        raise InputError(f"the .npy file holds {held:,} bytes of data, which is not what its header promises")
    try:
        return np.frombuffer(data, dtype, offset=stream.tell()).reshape(
            shape, order="F" if fortran_order else "C"
        )
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError("the .npy header has an impossible shape") from error


def as_array(source: np.ndarray | torch.Tensor) -> np.ndarray:
    if isinstance(source, torch.Tensor):
        try:
            source = (source.float() if source.dtype == torch.bfloat16 else source).numpy(force=True)
        except (TypeError, RuntimeError) as error:
            raise InputError(f"the tensor cannot be read: {error}") from error
    _check_numeric(source.dtype)
    if not source.size:
        raise InputError(f"the array is empty (shape {source.shape})")
    return source


def _check_numeric(dtype: np.dtype) -> None:
    if dtype.kind not in "fiub":
        raise InputError(f"the array holds {dtype.name} values, not real numbers")


def as_samples(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A view of shape (N, *shape)."""
    if array.shape == shape:
        return array[None]
    if array.shape[1:] == shape:
        return array
    raise InputError(f"the array has shape {array.shape}; the model takes {shape}, or a batch of those")


def finite_floats(sample: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        floats = np.ascontiguousarray(sample, dtype=np.float32)
    if not np.isfinite(floats).all():
        raise InputError("the array holds NaN, infinity or values too large for float32")
    return floats


def as_pictures(array: np.ndarray, input_shape: tuple[int, ...], *, may_be_batch: bool) -> np.ndarray:
    """A view of shape (N, H, W, C)."""
    if array.ndim == 2:
        return array[None, :, :, None]
    if array.ndim == 3 and may_be_batch and (*array.shape[1:], 1) == input_shape:
        if len(array) in (3, 4):
            raise InputError(
                f"shape {array.shape} could be one colour image or {len(array)} grey ones: "
                "send (H, W, C) for one, or (N, H, W, 1) for several"
            )
        return array[..., None]
    if array.ndim in (3, 4):
        batch = array if array.ndim == 4 else array[None]
        layouts = [view for view in (batch, batch.transpose(0, 2, 3, 1)) if view.shape[3] in _CHANNELS]
        if len(layouts) == 2:
            layouts = [view for view in layouts if view.shape[1:] == input_shape]
            if len(layouts) != 1:
                raise InputError(
                    f"shape {array.shape} could have its channels first or last: send an image file"
                )
        if layouts:
            return layouts[0]
    raise InputError(
        f"shape {array.shape} is not an image: send (H, W), (H, W, C), (C, H, W), (N, H, W, C) or "
        "(N, C, H, W), with 1, 3 or 4 channels"
    )


def eight_bit(picture: np.ndarray, white_level: int | None = None) -> np.ndarray:
    if picture.dtype == np.uint8:
        return picture
    if picture.dtype.kind == "b":
        return scale_to_bytes(picture, 1)
    low, high = float(picture.min()), float(picture.max())
    if not (math.isfinite(low) and math.isfinite(high)):
        raise InputError("the array holds NaN or infinity")
    if picture.dtype.kind == "f" and low >= -_RANGE_SLACK and high <= 1 + _RANGE_SLACK:
        return scale_to_bytes(picture, 1)
    if picture.dtype.name == "uint16":
        return from_sixteen_bits(picture, white_level)
    raise InputError(
        f"the range of a {picture.dtype.name} image with values from {low:g} to {high:g} is ambiguous: "
        "send uint8 from 0 to 255, or floats from 0 to 1, without normalising"
    )
