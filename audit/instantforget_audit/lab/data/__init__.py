"""Data sets to train on, decoded once and held as tensors."""

from instantforget_audit.lab.data.cache import cached, load_data
from instantforget_audit.lab.data.sets import DataSet, DataSource, Split

__all__ = ["DataSet", "DataSource", "Split", "cached", "load_data"]
