"""Data sets to train on, decoded once and held as tensors."""

from instantforget_lab.data.cache import cached, load_data
from instantforget_lab.data.sets import DataSet, DataSource, Split

__all__ = ["DataSet", "DataSource", "Split", "cached", "load_data"]
