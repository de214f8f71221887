"""The one place that imports DuckDB."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from skautkc._optional import needs_extra
from skautkc.datasets._columns import shorten


@dataclass(frozen=True)
class Session:
    """Runs queries on one file. Paths and users' text go in `parameters`, never into the SQL."""

    connection: Any
    path: Path

    def rows(self, query: str, **parameters: Any) -> list[tuple[Any, ...]]:
        return self.connection.execute(query, parameters).fetchall()

    def columns(self, expressions: Sequence[str], source: str, **parameters: Any) -> list[Any]:
        """An array for each expression, masked where it is NULL.

        Keep to plain functions: on wide tables CASE, NULLIF, IN, list_contains and UNNEST are
        many times slower.
        """
        named = ", ".join(f"{expression} AS e{i}" for i, expression in enumerate(expressions))
        result = self.connection.execute(f"SELECT {named} FROM {source}", parameters)
        return list(result.fetchnumpy().values())


@contextmanager
def connect(path: Path, advice: str = "") -> Iterator[Session]:
    """A session in memory, which fetches no extensions, and whose errors name `path`."""
    with needs_extra("tables"):
        import duckdb

    config: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "temp_directory": "",
    }
    with duckdb.connect(config=config) as connection:
        connection.execute("SET enable_progress_bar = false")
        try:
            yield Session(connection, path)
        except duckdb.Error as error:
            # What follows "Possible" is advice on DuckDB's own options, which users cannot pass.
            finding = str(error).rpartition("Input Error: ")[2].partition("\nPossible")[0]
            lines = [shorten(line.rstrip("."), 200) for line in finding.splitlines() if line]
            if len(lines) > 3:  # the middle quotes the file
                lines[2:-1] = []
            raise ValueError(f"Could not read {path}. {'. '.join(lines)}.{advice}") from None
