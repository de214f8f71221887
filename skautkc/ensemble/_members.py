"""What a member of the ensemble provides, and the two that wrap a classifier."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse, special
from sklearn import get_config
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from skautkc._columns import Table
from skautkc._ranking import class_scores, usable_method
from skautkc._validation import find_columns
from skautkc.ensemble._task import Device, Features, Folds, Task, narrow
from skautkc.neural_network import AUTKCClassifier

_MAX_DENSE_COLUMNS = 1000


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Model(ABC):
    """A fitted member. Unless it overrides the two methods for state, its fields are plain data.

    `known_classes` are the positions, among the ensemble's classes, of those that it scores.
    """

    known_classes: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))

    @abstractmethod
    def scores(self, features: Features, device: Device) -> np.ndarray:
        """Estimates of the known classes' probabilities, which may stray outside [0, 1]."""

    def to_state(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(**state)


class Member(ABC):
    """A way to fit a `Model`."""

    model_type: ClassVar[type[Model]]
    reads_codebook: ClassVar[bool] = False

    @abstractmethod
    def fit(self, task: Task, seed: int) -> Model:
        """Train on a task that has two classes or more, all of them known."""

    def begin(self, task: Task, folds: Folds, seed: int) -> "Start":
        """This member with the settings that suit the task, and whatever that gave for free.

        That may be the model of all the rows, and scores for `folds.scored_rows` as if it had not
        trained on them.
        """
        return self, None, None

    def known_classes(self, task: Task) -> np.ndarray:
        """The positions of the classes that it can learn: those with rows, or a codebook's."""
        is_known = task.class_sizes > 0
        if self.reads_codebook and task.codebook is not None:
            is_known |= task.codebook._is_leaf()[task.codebook._positions(task.classes)]
        return np.flatnonzero(is_known)

    def fit_known(self, task: Task, seed: int) -> Model:
        """`fit`, for a task that may have other classes too."""
        known = self.known_classes(task)
        return replace(self.fit(task.among(known), seed), known_classes=known)

    def is_relevant(self, task: Task) -> bool:
        """Whether "auto" should consider this member at all."""
        return True

    def objection(self, task: Task) -> str | None:
        """Why "auto" should leave this member out, if it should."""
        return None

    def approximation(self, task: Task) -> str | None:
        """What the task's size makes this member give up, if anything."""
        return None


Start = tuple[Member, Model | None, np.ndarray | None]


def spread(scores: np.ndarray, known_classes: np.ndarray, n_classes: int) -> np.ndarray:
    """Float32 scores for all the classes, with NaN for those that the member never saw."""
    if len(known_classes) == n_classes:
        return scores.astype(np.float32, copy=False)
    wide = np.full((len(scores), n_classes), np.nan, np.float32)
    wide[:, known_classes] = scores
    return wide


@dataclass(frozen=True, repr=False, eq=False)
class NetworkModel(Model):
    classifier: AUTKCClassifier

    def scores(self, features: Features, device: Device) -> np.ndarray:
        self.classifier.device = device
        return self.classifier.predict_proba(features.table)

    def to_state(self) -> dict[str, Any]:
        state = self.classifier.__getstate__()
        state["params"] |= {"device": "auto", "codebook": None}  # the ensemble has its own
        return vars(self) | {"classifier": state}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        classifier = AUTKCClassifier()
        classifier.__setstate__(state["classifier"])
        return cls(classifier, known_classes=state["known_classes"])


@dataclass(frozen=True)
class Network(Member):
    model_type = NetworkModel
    reads_codebook = True
    params: dict[str, object] = field(default_factory=dict)
    findings: dict[str, Any] | None = None

    def begin(self, task: Task, folds: Folds, seed: int) -> Start:
        """The folds' networks take this one's length, layers and calibration, and run no trial."""
        model = self.fit(task, seed)
        return replace(self, findings=model.classifier._findings), model, None

    def fit(self, task: Task, seed: int) -> NetworkModel:
        # Its own bar fills the long wait for the ensemble's next step.
        verbose, table = task.verbose and "auto", task.features.table
        classifier = AUTKCClassifier(
            codebook=task.codebook, device=task.device, random_state=seed, verbose=verbose
        ).set_params(**self.params)
        classifier._given_findings = self.findings
        if task.descriptions is not None:
            table = Table.concatenate([table, task.descriptions])
        groups = task.groups if task.groups is not None and np.ptp(task.groups) else None
        classifier.fit(table, task.classes[task.codes], task.sample_weight, groups=groups)
        return NetworkModel(classifier)


@dataclass(frozen=True, repr=False, eq=False)
class UsersModel(Model):
    """`order` has the classifier's column for each known class."""

    classifier: BaseEstimator
    order: np.ndarray

    def scores(self, features: Features, device: Device) -> np.ndarray:
        X = _matrix(features, self.classifier)
        if hasattr(self.classifier, "predict_proba"):
            proba = class_scores(self.classifier, X, "predict_proba")
        elif hasattr(self.classifier, "decision_function"):
            margins = class_scores(self.classifier, X, usable_method(self.classifier))
            proba = special.softmax(margins, axis=1)
        else:
            proba = self.classifier.predict(X).reshape(-1, 1) == self.classifier.classes_
        if not np.isfinite(proba).all():
            raise ValueError("Its scores have NaN or infinity.")
        return np.where(self.order < 0, 0, proba[:, self.order])


@dataclass(frozen=True)
class UsersMember(Member):
    model_type = UsersModel
    classifier: BaseEstimator

    def fit(self, task: Task, seed: int) -> UsersModel:
        classifier = clone(self.classifier)
        unseeded = [
            name
            for name, value in classifier.get_params().items()
            if name.rpartition("__")[2] == "random_state" and value is None
        ]
        classifier.set_params(**dict.fromkeys(unseeded, seed))
        # It may take no weights, so it gets the copies themselves.
        task = task.take(np.arange(len(task)).repeat(task.copies))
        weights = task.weights / task.copies
        is_even = np.allclose(weights, weights[0], rtol=1e-9, atol=0)
        params = {} if is_even else {_weight_name(classifier): weights / weights.mean()}
        classifier.fit(_matrix(task.features, classifier), task.classes[task.codes], **params)
        return UsersModel(classifier, find_columns(task.classes, np.asarray(classifier.classes_)))


def _weight_name(classifier: BaseEstimator) -> str:
    if isinstance(classifier, Pipeline) and not get_config()["enable_metadata_routing"]:
        name, last = classifier.steps[-1]
        return f"{name}__{_weight_name(last)}"
    return "sample_weight"


def _matrix(features: Features, classifier: BaseEstimator) -> np.ndarray | sparse.csr_array:
    """Numbers in their own units, flags for their gaps, embeddings, categories and n-grams."""
    table = features.table
    numbers = np.where(np.isnan(table.numbers), features.medians, table.numbers)
    dense = np.hstack([numbers, features.dense[:, numbers.shape[1] :], table.embeddings])
    rest = sparse.hstack([features.one_hot, table.sparse], format="csr")
    if rest.shape[1] > _MAX_DENSE_COLUMNS and get_tags(classifier).input_tags.sparse:
        return narrow(sparse.hstack([sparse.csr_array(dense), rest], format="csr"))
    return np.hstack([dense, rest.toarray()])
