"""One decoder for calibration and serving: any image or array in, the model's input out."""

from instantforget.images.arrays import read_npy_header
from instantforget.images.files import DEFAULT_MAX_PIXELS, FORMAT_NAMES, SUFFIXES
from instantforget.images.preprocessing import Preprocessing, Source

__all__ = ["DEFAULT_MAX_PIXELS", "FORMAT_NAMES", "SUFFIXES", "Preprocessing", "Source", "read_npy_header"]
