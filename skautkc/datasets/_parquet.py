"""Parquet files."""

import glob
import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from skautkc.datasets._columns import Contents
from skautkc.datasets._duckdb import connect
from skautkc.datasets._labels import text_array
from skautkc.datasets._pandas import import_pandas
from skautkc.datasets._table import Table

if TYPE_CHECKING:
    import pandas as pd
    from duckdb import DuckDBPyConnection

# Without this option, a folder named like "year=2020" would add a column.
_READ = "read_parquet($file, hive_partitioning = false)"
_NUMERIC_TYPES = {
    *("BOOLEAN", "FLOAT", "DOUBLE", "DECIMAL", "TINYINT", "SMALLINT", "INTEGER", "BIGINT"),
    *("UTINYINT", "USMALLINT", "UINTEGER", "UBIGINT"),
}


class ParquetTable(Table):
    """Queries call the columns c0, c1 and so on.

    A pandas index comes last, past `width`, so that only its name can choose it.
    """

    def __init__(self, path: Path, connection: "DuckDBPyConnection") -> None:
        self.path, self._connection = path, connection
        # DuckDB takes every path for a pattern, and some relative ones for URLs.
        self._file = glob.escape(str(self.path.resolve()))
        schema = self._run(f"DESCRIBE FROM {_READ}").fetchall()
        # DESCRIBE renames columns that differ only in case. The stored schema is a tree, which
        # lists one name for each column only if none is nested.
        stored = self._run("SELECT name FROM parquet_schema($file)").fetchall()[1:]
        names = [column[0] for column in (stored if len(stored) == len(schema) else schema)]
        index = self._pandas_index()
        order = sorted(range(len(names)), key=lambda position: names[position] in index)
        self.names = [names[position] for position in order]
        self.width = sum(name not in index for name in names)
        self._types = [schema[position][1].partition("(")[0] for position in order]
        self._aliases = ", ".join(f"c{position}" for position in np.argsort(order))

    def read(self, features: Sequence[int], target: int | None) -> Contents:
        single_precision = all(self._types[position] == "FLOAT" for position in features)
        dtype = "FLOAT" if single_precision else "DOUBLE"
        columns = self._select(
            *(
                f"coalesce(c{position}::{dtype}, 'nan')"
                if self._types[position] in _NUMERIC_TYPES
                else f"CASE WHEN c{position} IS NULL THEN 'nan'::{dtype} END"
                for position in features
            )
        )
        faults = [
            (int(np.ma.getmaskarray(column).argmax()), position)
            for position, column in zip(features, columns, strict=True)
            if np.ma.is_masked(column)
        ]
        if faults:
            row, position = min(faults)
            [cells] = self._select(f"c{position}::VARCHAR")
            advice = (
                "The column's stored type is not numeric. Pass as_frame=True to keep it as it is, "
                "or leave it out with drop=."
            )
            raise self.not_a_number(row, position, cells[row], advice)
        data = np.stack([np.ma.getdata(column) for column in columns], axis=1)
        return self._contents(data, features, target)

    def read_frame(
        self, features: Sequence[int], target: int | None, text: Collection[int]
    ) -> Contents:
        import_pandas()
        columns = [f"c{position}{'::VARCHAR' * (position in text)}" for position in features]
        return self._contents(self._query(columns).df(), features, target)

    def read_labels(self, position: int) -> np.ndarray:
        [labels] = self._select(f"c{position}")
        if labels.dtype == object:
            if any(isinstance(label, np.ndarray | list | dict) for label in labels.tolist()):
                raise ValueError(
                    f"{self.path}: column {self.names[position]!r} holds lists or records, but "
                    "the labels must be one number or string a row."
                )
            [cells] = self._select(f"coalesce(c{position}::VARCHAR, '')")
            labels = text_array(cells.tolist())
        return self.check_labels(labels, position)

    def _contents(
        self, data: "np.ndarray | pd.DataFrame", features: Sequence[int], target: int | None
    ) -> Contents:
        if not len(data):
            raise ValueError(f"{self.path} has no rows of data.")
        labels = None if target is None else self.read_labels(target)
        return Contents(data, labels, self.feature_names(features))

    def _select(self, *expressions: str) -> list[np.ndarray]:
        """An array for each expression, masked where it is NULL."""
        return list(map(np.asanyarray, self._query(expressions).fetchnumpy().values()))

    def _query(self, expressions: Sequence[str]) -> "DuckDBPyConnection":
        named = ", ".join(f"{expression} AS e{i}" for i, expression in enumerate(expressions))
        return self._run(f"SELECT {named} FROM {_READ} AS t({self._aliases})")

    def _run(self, query: str) -> "DuckDBPyConnection":
        # The path is a parameter, and no text of the user's ever goes into the SQL.
        return self._connection.execute(query, {"file": self._file})

    def _pandas_index(self) -> list[object]:
        query = "SELECT value FROM parquet_kv_metadata($file) WHERE key = 'pandas'::BLOB"
        found = self._run(query).fetchall()
        return json.loads(found[0][0]).get("index_columns", []) if found else []


@contextmanager
def open_parquet(path: Path) -> Iterator[ParquetTable]:
    with connect(path) as connection:
        yield ParquetTable(path, connection)
