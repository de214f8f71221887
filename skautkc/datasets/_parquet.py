"""Parquet files."""

import glob
import json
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
    """A pandas index comes last, past `width`, so that only its name can choose it."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        # DuckDB takes every path for a pattern, and some relative ones for URLs.
        self._file = glob.escape(str(self.path.resolve()))
        schema = session.rows(f"DESCRIBE FROM {_READ}", file=self._file)
        # DESCRIBE renames columns that differ only in case. The stored schema is a tree, which
        # lists one name for each column only if none is nested.
        stored = session.rows("SELECT name FROM parquet_schema($file)", file=self._file)[1:]
        names = [column[0] for column in (stored if len(stored) == len(schema) else schema)]
        index = self._pandas_index()
        order = sorted(range(len(names)), key=lambda position: names[position] in index)
        self.names = [names[position] for position in order]
        self.width = sum(name not in index for name in names)
        self._types = [schema[position][1].partition("(")[0] for position in order]
        self._aliases = ", ".join(f"c{position}" for position in np.argsort(order))

    def select_many(self, expressions: Sequence[str], **parameters: Any) -> list[np.ndarray]:
        source = f"{_READ} AS t({self._aliases})"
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

    def _pandas_index(self) -> list[Any]:
        query = "SELECT value FROM parquet_kv_metadata($file) WHERE key = 'pandas'::BLOB"
        found = self.session.rows(query, file=self._file)
        return json.loads(found[0][0]).get("index_columns", []) if found else []


@contextmanager
def open_parquet(path: Path) -> Iterator[ParquetTable]:
    with connect(path) as session:
        yield ParquetTable(session)
