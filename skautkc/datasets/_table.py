"""Turning the columns of a text or Parquet table into features and labels."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from skautkc.datasets._columns import ColumnFinder, default_names, shorten
from skautkc.datasets._duckdb import Session
from skautkc.datasets._labels import find_missing
from skautkc.datasets._warn import warn

_INDEX_NAME = re.compile(r"|Unnamed: 0(\.\d+)*|__index_level_\d+__")
_LIST_ADVICE = (
    "If the column holds embeddings, save them with np.save('X.npy', np.stack(frame[column])), "
    "and load that with this file as target_file=. Otherwise leave it out with drop=."
)


class Table(ABC):
    """A file as DuckDB sees it. Queries call its columns c0, c1 and so on."""

    names: list[str]  # empty without a header
    width: int

    def __init__(self, session: Session) -> None:
        self.session, self.path = session, session.path

    @abstractmethod
    def select_many(self, expressions: Sequence[str], **parameters: Any) -> list[np.ndarray]:
        """The value of each SQL expression in each row of data."""

    @abstractmethod
    def numbers(self, positions: Sequence[int]) -> list[np.ndarray]:
        """These columns: NaN where empty, and masked where not a number."""

    @abstractmethod
    def advise_on(self, cell: str) -> str:
        """What to do about a feature's cell that is not a number."""

    def select(self, expression: str) -> np.ndarray:
        return self.select_many([expression])[0]

    def finder(self) -> ColumnFinder:
        return ColumnFinder(self.path, self.width, self.names)

    def describe_row(self, row: int) -> str:
        return f"row {row + 1}"

    def read_features(self, positions: Sequence[int]) -> np.ndarray:
        columns = self.numbers(positions)
        if not len(columns[0]):
            raise ValueError(f"{self.path} has no rows of data.")
        first_faults = [
            (int(np.ma.getmaskarray(column).argmax()), position)
            for position, column in zip(positions, columns, strict=True)
            if np.ma.is_masked(column)
        ]
        if first_faults:
            row, position = min(first_faults)
            cell = self.select(f"c{position}::VARCHAR")[row]
            advice = _LIST_ADVICE if cell.startswith("[") else self.advise_on(cell)
            raise ValueError(
                f"{self._locate(row, position)}: {shorten(cell)!r} is not a number. {advice}"
            )
        return np.stack([np.ma.getdata(column) for column in columns], axis=1)

    def read_labels(self, position: int) -> np.ndarray:
        labels = self.select(f"c{position}")
        if labels.dtype == object:
            if any(isinstance(label, np.ndarray | list | dict) for label in labels.tolist()):
                raise ValueError(
                    f"{self.path}: column {self.names[position]!r} holds lists or records, but "
                    "the labels must be one number or string a row."
                )
            labels = np.ma.filled(self.select(f"c{position}::VARCHAR"), "").astype(str)
        missing = find_missing(labels)
        if len(missing):
            raise ValueError(
                f"{self._locate(missing[0], position)}: the label is missing ({len(missing)} of "
                f"{len(labels)} are). Fill in the labels, or remove those rows. To load the "
                "features alone, pass the column as drop=."
            )
        return np.ma.getdata(labels)

    def feature_names(self, positions: Sequence[int]) -> list[str]:
        if not self.names:
            return default_names(len(positions))
        return [self.names[position] for position in positions]

    def warn_of_saved_index(self, features: Sequence[int], target: int | None) -> None:
        unnamed = {i for i, name in enumerate(self.names) if _INDEX_NAME.fullmatch(name)}
        if target in unnamed:
            warn(
                f"{self.path}: column {target} has no name of its own, and is loaded as the "
                f"labels. If it is a saved row index, pass drop=[{target}] and another target=."
            )
        if loaded := sorted(unnamed.intersection(features)):
            warn(
                f"{self.path}: column {loaded[0]} has no name of its own, and is loaded as a "
                f"feature. If it is a saved row index, pass drop={loaded}."
            )

    def _locate(self, row: int, position: int) -> str:
        name = self.names[position] if self.names else ""
        column = repr(shorten(name)) if name else f"{position} (counting from 0)"
        return f"{self.path}, {self.describe_row(row)}, column {column}"
