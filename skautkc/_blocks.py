"""Passes over many rows that hold only a few of them at a time."""

from collections.abc import Iterator


def row_slices(n_rows: int, n_columns: int, max_cells: int = 2**18) -> Iterator[slice]:
    """All the rows in order, in slices of at most `max_cells` cells but at least one row."""
    step = max(1, max_cells // max(1, n_columns))
    return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))
