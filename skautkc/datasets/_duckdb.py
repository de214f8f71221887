"""The one place that imports DuckDB."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from skautkc._optional import needs_extra
from skautkc.datasets._columns import shorten

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


@contextmanager
def connect(path: Path) -> Iterator["DuckDBPyConnection"]:
    """A database in memory, which fetches no extensions, and whose errors name `path`."""
    with needs_extra("tables"):
        import duckdb

    with duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": "",
        }
    ) as connection:
        connection.execute("SET enable_progress_bar = false")
        try:
            yield connection
        except duckdb.Error as error:
            # Later lines are advice on DuckDB's own options, which users cannot pass.
            message = f"Could not read {path}. {shorten(str(error).splitlines()[0], 300)}"
            if isinstance(error, duckdb.OutOfMemoryException):
                raise MemoryError(message) from error
            raise ValueError(message) from error
        except RuntimeError as error:
            if str(error) != "Query interrupted":  # DuckDB's answer to Ctrl-C
                raise
            connection.interrupt()  # or closing would wait for its other threads to finish
            raise KeyboardInterrupt from None
