"""Frames, arrays and text as numbers that a model can take."""

from skautkc._columns.encoder import Encoder
from skautkc._columns.options import ColumnOptions
from skautkc._columns.rows import RawRows, check_rows
from skautkc._columns.table import Table

__all__ = ["ColumnOptions", "Encoder", "RawRows", "Table", "check_rows"]
