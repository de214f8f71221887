"""Which of a file's columns are features, and which holds the labels."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from skautkc._validation import list_labels

if TYPE_CHECKING:
    import pandas as pd
    from scipy.sparse import csr_matrix

Column = str | int


@dataclass(frozen=True)
class ColumnChoice:
    target: Column | None = None
    columns: tuple[Column, ...] | None = None
    drop: tuple[Column, ...] = ()
    text: tuple[Column, ...] = ()

    @classmethod
    def from_arguments(
        cls, target: object, columns: object, drop: object, text: object
    ) -> "ColumnChoice":
        return cls(
            None if target is None else _check_column(target, "target"),
            None if columns is None else _check_columns(columns, "columns"),
            () if drop is None else _check_columns(drop, "drop"),
            () if text is None else _check_columns(text, "text_columns"),
        )

    @property
    def uses_names(self) -> bool:
        keys = (self.target, *(self.columns or ()), *self.drop, *self.text)
        return any(isinstance(key, str) for key in keys)

    def resolve(self, finder: "ColumnFinder") -> tuple[list[int], int | None]:
        """The positions of the features, in order, and of the labels."""
        target = None if self.target is None else finder.find(self.target)
        dropped = {finder.find(key) for key in self.drop}
        if self.columns is None:
            chosen = [position for position in range(finder.width) if position != target]
        else:
            chosen = [finder.find(key) for key in self.columns]
            if target in chosen:
                raise ValueError(
                    f"{finder.path}: column {self.target!r} is the target, so it cannot be a "
                    "feature too. Take it out of `columns`."
                )
        features = [position for position in chosen if position not in dropped]
        if not features:
            raise ValueError(f"{finder.path}: no column is left as a feature.{finder.advice}")
        return features, target


@dataclass(frozen=True)
class Contents:
    """What every reader of feature files returns."""

    data: "np.ndarray | csr_matrix | pd.DataFrame"
    target: np.ndarray | None
    feature_names: list[str] | None


class ColumnFinder:
    """Looks up columns by position or by name; a name in another letter case will do."""

    def __init__(self, path: Path, width: int, names: Sequence[str] = (), advice: str = "") -> None:
        self.path, self.width, self.names, self.advice = path, width, names, advice
        self._positions = defaultdict(list)
        for position, name in enumerate(names):
            self._positions[_fold(name)].append(position)

    def find(self, key: Column) -> int:
        if isinstance(key, int):
            if -self.width <= key < self.width:
                return key % self.width
            raise ValueError(
                f"{self.path} has no column {key}: it has {self.width}, numbered from 0."
                f"{self.advice}"
            )
        if not self.names:
            raise ValueError(f"{self.path} has no column names. Give the position of {key!r}.")
        alike = self._positions.get(_fold(key), [])
        matches = [position for position in alike if self.names[position] == key] or alike
        if not matches:
            names = list_labels(np.array([shorten(name) for name in self.names]), limit=10)
            raise ValueError(
                f"{self.path} has no column named {key!r}. Its columns are {names}.{self.advice}"
            )
        if len(matches) > 1:
            raise ValueError(
                f"{self.path} has several columns named {key!r}. Give one of their positions, "
                f"{matches}."
            )
        return matches[0]


def default_names(n_features: int) -> list[str]:
    """What scikit-learn calls features that have no names."""
    return [f"x{position}" for position in range(n_features)]


def shorten(text: str, limit: int = 80) -> str:
    return text if len(text) <= limit else f"{text[:limit]}..."


def _fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def _check_column(key: object, argument: str) -> Column:
    if isinstance(key, str):
        return str(key)
    if isinstance(key, Integral) and not isinstance(key, bool):
        return int(key)
    raise ValueError(f"{argument} takes a column's name or position, got {key!r}.")


def _check_columns(keys: object, argument: str) -> tuple[Column, ...]:
    if isinstance(keys, str) or not isinstance(keys, Iterable):
        keys = [keys]
    return tuple(_check_column(key, argument) for key in keys)
