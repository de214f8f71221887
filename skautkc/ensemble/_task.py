"""What the members learn from: encoded rows on a common scale, their labels, and the folds."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from skautkc._cached import cached
from skautkc._codebook import Codebook
from skautkc._columns import Table
from skautkc._columns.scaling import Scaling
from skautkc._columns.sentences import Device
from skautkc._held_out import Split, dealt_folds
from skautkc._validation import check_count, is_auto

# The most scores that are held at once, for all the classes. A larger task samples its rows.
MAX_SCORES = 2**25
# From this many texts on, a fifth of them is enough for the blend, and saves four networks.
_MANY_TEXTS = 2_500


@dataclass(frozen=True)
class Features:
    """A table, in the forms that the members read."""

    table: Table
    dense: np.ndarray  # scaled numbers with 0 for a gap, then a flag for each column that had gaps
    sparse: csr_array  # rows of a length of about 1
    medians: np.ndarray  # of the numbers in training
    device: Device  # on which a network reads them

    def __len__(self) -> int:
        return len(self.table)

    def take(self, rows: np.ndarray | slice) -> "Features":
        if (table := self.table.take(rows)) is self.table:
            return self
        return replace(self, table=table, dense=self.dense[rows], sparse=self.sparse[rows])

    @property
    def has_table(self) -> bool:
        """Whether there are numbers or categories."""
        return bool(self.dense.shape[1] or self.table.category_counts)

    @cached
    def one_hot(self) -> csr_array:
        return self.table.one_hot()


@dataclass(frozen=True)
class FeatureScaler:
    scaling: Scaling
    columns_with_gaps: np.ndarray
    sparse_scaling: csr_array | None

    @classmethod
    def fit(cls, table: Table, *, is_text: bool) -> Self:
        return cls(
            Scaling.robust(table.numbers, np.arange(len(table))),
            np.flatnonzero(np.isnan(table.numbers).any(axis=0)),
            None if is_text or not table.sparse.shape[1] else _sparse_scaling(table.sparse),
        )

    def apply(self, table: Table, device: Device) -> Features:
        gaps = np.isnan(table.numbers[:, self.columns_with_gaps])
        dense = np.hstack([self.scaling.apply(table.numbers), gaps], dtype=np.float32)
        rest = table.sparse
        if self.sparse_scaling is not None:
            rest = narrow(rest @ self.sparse_scaling)
        return Features(table, dense, rest, self.scaling.center, device)


@dataclass(frozen=True)
class Task:
    """Training rows, each of which stands for all its copies and has their weight."""

    features: Features
    codes: np.ndarray  # positions in `classes`
    weights: np.ndarray  # positive, with a mean of 1
    copies: np.ndarray  # how many of the user's rows each one stands for
    classes: np.ndarray
    groups: np.ndarray | None = None
    is_text: bool = False
    codebook: Codebook | None = None
    descriptions: Table | None = None  # of all the codes, inner ones included
    verbose: bool | str = False

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def n_classes(self) -> int:
        return len(self.classes)

    @property
    def max_rows(self) -> int:
        return max(1, MAX_SCORES // self.n_classes)

    @property
    def class_sizes(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=self.n_classes)

    @property
    def sample_weight(self) -> np.ndarray | None:
        return None if np.ptp(self.weights) == 0 else self.weights

    def take(self, rows: np.ndarray) -> Self:
        return replace(
            self,
            features=self.features.take(rows),
            codes=self.codes[rows],
            weights=self.weights[rows],
            copies=self.copies[rows],
            groups=None if self.groups is None else self.groups[rows],
        )

    def among(self, classes: np.ndarray) -> Self:
        """With only the classes at these sorted positions, which include all that have rows."""
        return replace(
            self, codes=np.searchsorted(classes, self.codes), classes=self.classes[classes]
        )

    def indicators(self) -> csr_array:
        """A row for each training row, with a 1 in the column of its class."""
        entries = np.ones(len(self), np.float32), self.codes, np.arange(len(self) + 1)
        return csr_array(entries, shape=(len(self), self.n_classes))


def merge_copies(
    is_used: np.ndarray, units: np.ndarray | None, *traits: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The first of each set of copies, and each row's place among those, or -1 if it is unused.

    Copies share a unit and all `traits`. With one row for all of them, no out-of-bag or
    leave-one-out score has seen its own row.
    """
    used = np.flatnonzero(is_used)
    keys = used if units is None else np.column_stack([units, *traits])[used]
    _, firsts, numbers = np.unique(keys, return_index=True, return_inverse=True, axis=0)
    places = np.full(len(is_used), -1)
    places[used] = np.argsort(np.argsort(firsts))[numbers.ravel()]
    return used[np.sort(firsts)], places


@dataclass(frozen=True)
class Folds:
    splits: list[Split]
    scored_rows: np.ndarray  # the held-out rows that the blend learns from, sorted; maybe a sample
    rows_are_independent: bool  # if so, a member may hold out any rows that it likes instead

    @classmethod
    def dealt(cls, cv: object, task: Task, units: np.ndarray | None, seed: int) -> Self:
        """For a `cv` that is "auto" or a number."""
        n_folds = 5 if is_auto(cv) else check_count(cv, "cv", minimum=2)
        splits = dealt_folds(task.codes, n_folds, seed, units)
        has_many = len(task) > task.max_rows or (task.is_text and len(task) >= _MANY_TEXTS)
        if is_auto(cv) and has_many:
            splits = [min(splits, key=lambda split: abs(len(split[1]) - len(task) / 5))]
        return cls(splits, _scored_rows(splits, task, seed), task.groups is None)

    @classmethod
    def given(cls, splits: list[Split], task: Task, places: np.ndarray, seed: int) -> Self:
        """For splits of the user's rows, which have these `places` among the task's."""
        moved = ([np.setdiff1d(places[rows], -1) for rows in split] for split in splits)
        splits = [(train, test) for train, test in moved if len(train) and len(test)]
        if not splits:
            raise ValueError("cv has no split with both training rows and held-out rows.")
        return cls(splits, _scored_rows(splits, task, seed), rows_are_independent=False)

    def for_tuning(self, task: Task, max_rows: int, seed: int) -> list[tuple[Task, Task]]:
        """Training and held-out samples, from as many folds as it takes to compare settings."""
        rng, pairs, n_held_out = np.random.default_rng(seed), [], 0
        for split in self.splits[:5]:
            train, test = (np.sort(rng.permutation(rows)[:max_rows]) for rows in split)
            if np.ptp(task.codes[train]) > 0 and n_held_out < 1000:
                pairs.append((task.take(train), task.take(test)))
                n_held_out += len(test)
        return pairs


def _scored_rows(splits: list[Split], task: Task, seed: int) -> np.ndarray:
    held_out = np.unique(np.concatenate([test for _, test in splits]))
    return np.sort(np.random.default_rng(seed).permutation(held_out)[: task.max_rows])


def _sparse_scaling(matrix: csr_array) -> csr_array:
    """The map that drops unused columns, and keeps a price from drowning the flags beside it."""
    largest = np.zeros(matrix.shape[1])
    np.maximum.at(largest, matrix.indices, np.abs(matrix.data, dtype=np.float64))
    used = np.flatnonzero(largest)
    if not len(used):
        return csr_array((matrix.shape[1], 1))
    scale = np.maximum(largest, np.median(largest[used]))
    row_length = np.sqrt(np.square(matrix.data / scale[matrix.indices]).sum() / matrix.shape[0])
    entries = (1 / (row_length * scale[used]), (used, np.arange(len(used))))
    return csr_array(entries, shape=(matrix.shape[1], len(used)))


def narrow(matrix: csr_array) -> csr_array:
    """With float32 values and sorted int32 indices, which scikit-learn's trees require."""
    matrix = csr_array(matrix).sorted_indices()
    indices = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    return csr_array((matrix.data.astype(np.float32), *indices), shape=matrix.shape)
