"""The one place that imports DuckDB."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from skautkc._optional import needs_extra
from skautkc.datasets._columns import shorten


class ReadError(ValueError):
    """DuckDB could not read a file."""


class Session:
    """Runs queries. Paths and users' text go in `parameters`, never into the SQL itself."""

    def __init__(self, connection: Any, error_type: type[Exception], path: Path) -> None:
        self._connection, self._error_type, self._path = connection, error_type, path

    def rows(self, query: str, **parameters: Any) -> list[tuple[Any, ...]]:
        with self._errors_naming_the_file():
            return self._connection.execute(query, parameters).fetchall()

    def column(self, query: str, **parameters: Any) -> np.ndarray:
        """The result's only column, masked where it is NULL."""
        with self._errors_naming_the_file():
            [values] = self._connection.execute(query, parameters).fetchnumpy().values()
        return values

    @contextmanager
    def _errors_naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except self._error_type as error:
            # What follows "Possible" is advice on DuckDB's own options, which users cannot pass.
            finding = str(error).rpartition("Input Error: ")[2].partition("\nPossible")[0]
            finding = re.sub(r": \n+", ": ", finding)
            lines = [shorten(line.rstrip("."), 200) for line in finding.splitlines() if line]
            raise ReadError(f"Could not read {self._path}. {'. '.join(lines[:3])}.") from None


@contextmanager
def connect(path: Path) -> Iterator[Session]:
    """A session in memory, which fetches no extensions, and whose errors name `path`."""
    with needs_extra("tables"):
        import duckdb

    config: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
        "temp_directory": "",
    }
    with duckdb.connect(config=config) as connection:
        connection.execute("SET enable_progress_bar = false")
        yield Session(connection, duckdb.Error, path)
