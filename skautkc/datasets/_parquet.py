"""Parquet files."""

import glob
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from skautkc.datasets._duckdb import Session, connect
from skautkc.datasets._table import Table

# Without this option, a folder named like "year=2020" would add a column.
_READ = "read_parquet($file, hive_partitioning = false)"
_NUMERIC_TYPES = {
    *("BOOLEAN", "FLOAT", "DOUBLE", "DECIMAL", "TINYINT", "SMALLINT", "INTEGER", "BIGINT"),
    *("UTINYINT", "USMALLINT", "UINTEGER", "UBIGINT"),
}


class ParquetTable(Table):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        # DuckDB takes every path for a pattern, and some relative ones for URLs.
        self._file = glob.escape(str(self.path.resolve()))
        schema = session.rows(f"DESCRIBE FROM {_READ}", file=self._file)
        self._types = [column[1].partition("(")[0] for column in schema]
        self.width = len(schema)
        # DESCRIBE renames columns that differ only in case. The stored schema is a tree, which
        # lists one name for each column only if none is nested.
        stored = session.rows("SELECT name FROM parquet_schema($file)", file=self._file)[1:]
        self.names = [column[0] for column in (stored if len(stored) == self.width else schema)]

    def select_many(self, expressions: Sequence[str], **parameters: Any) -> list[np.ndarray]:
        aliases = ", ".join(f"c{position}" for position in range(self.width))
        source = f"{_READ} AS t({aliases})"
        return self.session.columns(expressions, source, file=self._file, **parameters)

    def numbers(self, positions: Sequence[int]) -> list[np.ndarray]:
        single_precision = all(self._types[position] == "FLOAT" for position in positions)
        dtype = "FLOAT" if single_precision else "DOUBLE"
        return self.select_many(
            [
                f"coalesce(c{position}::{dtype}, 'nan')"
                if self._types[position] in _NUMERIC_TYPES
                else f"CASE WHEN c{position} IS NULL THEN 'nan'::{dtype} END"
                for position in positions
            ]
        )

    def advise_on(self, cell: str) -> str:
        return "The column's stored type is not numeric. Convert it, or leave it out with drop=."


@contextmanager
def open_parquet(path: Path) -> Iterator[ParquetTable]:
    with connect(path) as session:
        yield ParquetTable(session)
