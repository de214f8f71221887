"""Frames, arrays and text as numbers that a model can take."""

from skautkc._columns.encoder import Encoder, Table
from skautkc._columns.kinds import ColumnChoices, Columns
from skautkc._columns.rows import RawRows, check_rows

__all__ = ["ColumnChoices", "Columns", "Encoder", "RawRows", "Table", "check_rows"]
