"""What text and Parquet tables have in common."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from skautkc._warn import warn_user
from skautkc.datasets._columns import ColumnFinder, Contents, default_names, shorten
from skautkc.datasets._labels import find_missing

_INDEX_NAME = re.compile(r"|Unnamed: 0(\.\d+)*|__index_level_\d+__")
_LIST_ADVICE = (
    "If the column holds embeddings, save them with np.save('X.npy', np.stack(frame[column])), "
    "and load that with this file as target_file=. Otherwise leave it out with drop=."
)


class Table(ABC):
    path: Path
    names: list[str]  # empty without a header
    width: int

    @abstractmethod
    def read(self, features: Sequence[int], target: int | None) -> Contents:
        """The features as an array of numbers, and the labels."""

    @abstractmethod
    def read_frame(
        self, features: Sequence[int], target: int | None, text: Collection[int]
    ) -> Contents:
        """The features as a frame, in which the columns `text` are strings, and the labels."""

    @abstractmethod
    def read_labels(self, position: int) -> np.ndarray:
        """One column, with no label missing."""

    def finder(self) -> ColumnFinder:
        return ColumnFinder(self.path, self.width, self.names)

    def describe_row(self, row: int) -> str:
        return f"row {row + 1}"

    def not_a_number(self, row: int, position: int, cell: str, advice: str) -> ValueError:
        advice = _LIST_ADVICE if cell.startswith("[") else advice
        return ValueError(
            f"{self.locate(row, position)}: {shorten(cell)!r} is not a number. {advice}"
        )

    def check_labels(self, labels: np.ndarray, position: int, advice: str = "") -> np.ndarray:
        missing = find_missing(labels)
        if len(missing):
            raise ValueError(
                f"{self.locate(missing[0], position)}: the label is missing ({len(missing)} of "
                f"{len(labels)} are). Fill in the labels, or remove those rows.{advice} To load "
                "the features alone, pass the column as drop=."
            )
        return np.ma.getdata(labels)

    def feature_names(self, positions: Sequence[int]) -> list[str]:
        if not self.names:
            return default_names(len(positions))
        return [self.names[position] for position in positions]

    def warn_of_saved_index(self, features: Sequence[int], target: int | None) -> None:
        unnamed = {i for i, name in enumerate(self.names) if _INDEX_NAME.fullmatch(name)}
        if target in unnamed:
            warn_user(
                f"{self.path}: column {target} has no name of its own, and is loaded as the "
                f"labels. If it is a saved row index, pass drop=[{target}] and another target=."
            )
        if loaded := sorted(unnamed.intersection(features)):
            warn_user(
                f"{self.path}: column {loaded[0]} has no name of its own, and is loaded as a "
                f"feature. If it is a saved row index, pass drop={loaded}."
            )

    def locate(self, row: int, position: int) -> str:
        name = self.names[position] if self.names else ""
        column = repr(shorten(name)) if name else f"{position} (counting from 0)"
        return f"{self.path}, {self.describe_row(row)}, column {column}"
