"""A grid's results as tables, beside the paper's."""

from instantforget_lab.tables.writing import write_tables

__all__ = ["write_tables"]
