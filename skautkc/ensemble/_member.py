"""What a member of the ensemble has to provide."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from scipy.sparse import csr_array

from skautkc.ensemble._features import Features
from skautkc.ensemble._folds import Fold

Device = str | torch.device


@dataclass(frozen=True)
class Task:
    """Training rows, with each one's position in `classes` and a positive weight of mean 1."""

    features: Features
    codes: np.ndarray
    weights: np.ndarray
    classes: np.ndarray
    device: Device

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def n_classes(self) -> int:
        return len(self.classes)

    @property
    def sample_weight(self) -> np.ndarray | None:
        return None if np.ptp(self.weights) == 0 else self.weights

    def take(self, rows: np.ndarray) -> "Task":
        features = self.features.take(rows)
        return replace(self, features=features, codes=self.codes[rows], weights=self.weights[rows])

    def indicators(self) -> csr_array:
        """A row for each training row, with a 1 in the column of its class."""
        entries = np.ones(len(self), np.float32), self.codes, np.arange(len(self) + 1)
        return csr_array(entries, shape=(len(self), self.n_classes))


class Model(ABC):
    """A fitted member. Unless it overrides the two methods for state, its fields are plain data."""

    @abstractmethod
    def scores(self, features: Features, device: Device) -> np.ndarray:
        """Float32 estimates of every class's probability, which may stray outside [0, 1]."""

    def to_state(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(**state)


class Member(ABC):
    """A way to fit a `Model`."""

    model_type: ClassVar[type[Model]]

    @abstractmethod
    def fit(self, task: Task, seed: int) -> Model:
        """Train on all of the task's rows, which have two classes or more but may lack some."""

    def tuned(self, task: Task, folds: list[Fold], seed: int) -> "Member":
        """This member with the settings that suit the task, for all its fits to share."""
        return self

    def begin(self, task: Task, folds: list[Fold], seed: int) -> tuple["Member", Model | None]:
        """The tuned member, and the model of all the rows if tuning has fitted that anyway."""
        return self.tuned(task, folds, seed), None

    def is_relevant(self, task: Task) -> bool:
        """Whether "auto" should consider this member at all."""
        return True

    def objection(self, task: Task) -> str | None:
        """Why "auto" should leave this member out, if it should."""
        return None

    def approximation(self, task: Task) -> str | None:
        """What the task's size makes this member give up, if anything."""
        return None


class ShortcutMember(Member):
    """A member that needs no folds to score each row as if it had not trained on it."""

    @abstractmethod
    def fit_leaving_out(self, task: Task, seed: int) -> tuple[Model, np.ndarray]:
        """The model of all the rows, and those scores."""


def spread_over_classes(proba: np.ndarray, columns: np.ndarray, n_classes: int) -> np.ndarray:
    """Scores for all the classes from a model that knows only those in `columns`."""
    scores = np.zeros((len(proba), n_classes), np.float32)
    scores[:, columns] = proba
    return scores


def tuning_splits(
    task: Task, folds: list[Fold], max_rows: int, seed: int
) -> list[tuple[Task, Task]]:
    """Training and held-out samples, from as many folds as it takes to compare settings."""
    rng, splits, n_held_out = np.random.default_rng(seed), [], 0
    for fold in folds[:5]:
        train, test = (np.sort(rng.permutation(rows)[:max_rows]) for rows in fold)
        if np.ptp(task.codes[train]) > 0 and n_held_out < 1000:
            splits.append((task.take(train), task.take(test)))
            n_held_out += len(test)
    return splits
