"""What a member provides, how the members are fitted, and the two that wrap a classifier."""

import sys
import time
import warnings
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse, special
from sklearn import get_config
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.parallel import Parallel, delayed
from threadpoolctl import ThreadpoolController

from skautkc._columns import Table
from skautkc._held_out import Split
from skautkc._optional import require_torch
from skautkc._progress import progress_bar
from skautkc._ranking.estimators import Ranker
from skautkc._validation import find_columns
from skautkc.ensemble._task import Features, Folds, Task, narrow
from skautkc.neural_network import AUTKCClassifier

_thread_pools = cache(ThreadpoolController)
_MAX_DENSE_COLUMNS = 1000


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Model(ABC):
    """A fitted member. Unless it overrides the two methods for state, its fields are plain data."""

    # The positions, among the ensemble's classes, of those that it scores.
    known_classes: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))

    @abstractmethod
    def scores(self, features: Features) -> np.ndarray:
        """Estimates of the known classes' probabilities, which may stray outside [0, 1]."""

    def all_scores(self, features: Features, n_classes: int) -> np.ndarray:
        return _spread(self.scores(features), self.known_classes, n_classes)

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


def _spread(scores: np.ndarray, known_classes: np.ndarray, n_classes: int) -> np.ndarray:
    """Float32 scores for all the classes, with NaN for those that the member never saw."""
    if len(known_classes) == n_classes:
        return scores.astype(np.float32, copy=False)
    wide = np.full((len(scores), n_classes), np.nan, np.float32)
    wide[:, known_classes] = scores
    return wide


def fit_members(
    members: dict[str, Member], task: Task, folds: Folds, *, seed: int, n_jobs: int | None
) -> tuple[dict[str, Model], dict[str, np.ndarray]]:
    """Each member's model of all the rows, and its scores for `folds.scored_rows`."""
    # A member's seeds come from its name, so that the other members do not change them.
    rngs = {n: np.random.default_rng([seed, zlib.crc32(ascii(n).encode())]) for n in members}
    run = partial(_run_all, n_jobs=n_jobs, verbose=task.verbose, began=time.monotonic())
    members, models, scores = dict(members), {}, {}

    def job(step: Callable[..., object], name: str, *args: object) -> Callable[[], object]:
        own_seed = int(rngs[name].integers(2**31))
        return partial(_work, name, step, members[name], task, own_seed, *args)

    for name, start in zip(members, run([job(_begin, n, folds) for n in members]), strict=True):
        members[name], models[name], scores[name] = start
    # What did not come for free is fitted now: a model of all the rows, and one for each split.
    splits = [(train, np.intersect1d(test, folds.scored_rows)) for train, test in folds.splits]
    wholes = [name for name in members if models[name] is None]
    parts = [(n, split) for n in members if scores[n] is None for split in splits if len(split[1])]
    jobs = [job(Member.fit_known, name) for name in wholes]
    results = run(jobs + [job(_score_split, *part) for part in parts])
    models |= zip(wholes, results, strict=False)
    times_held_out = np.bincount(np.concatenate([test for _, test in splits])).astype(np.float32)
    for (name, (_, test)), own in zip(parts, results[len(wholes) :], strict=True):
        if scores[name] is None:
            scores[name] = np.zeros((len(folds.scored_rows), task.n_classes), np.float32)
        own /= times_held_out[test, None]
        scores[name][np.searchsorted(folds.scored_rows, test)] += own
    return models, scores


def _run_all(
    jobs: list[Callable[[], object]], n_jobs: int | None, verbose: bool | str, began: float
) -> list[Any]:
    """Not every backend can hand results over as they come, so the bar counts what has left."""
    if not jobs:
        return []
    with progress_bar(verbose, len(jobs), unit="job", began=began) as bar:

        def counted() -> Iterator[object]:
            for job in jobs:
                yield delayed(job)()
                bar.update()

        return Parallel(n_jobs, batch_size=1, pre_dispatch="n_jobs")(counted())


def _work(name: str, step: Callable[..., object], member: Member, *args: object) -> object:
    with working([member]), naming(name):
        return step(member, *args)


def _begin(member: Member, task: Task, seed: int, folds: Folds) -> Start:
    known = member.known_classes(task)
    member, model, scores = member.begin(task.among(known), folds, seed)
    if scores is not None:
        scores, codes = _spread(scores, known, task.n_classes), task.codes[folds.scored_rows]
        if not member.reads_codebook:  # without its only row, a class is unknown
            alone = np.flatnonzero(task.class_sizes[codes] == 1)
            scores[alone, codes[alone]] = np.nan
    return member, None if model is None else replace(model, known_classes=known), scores


def _score_split(member: Member, task: Task, seed: int, split: Split) -> np.ndarray:
    train, test = task.take(split[0]), task.features.take(split[1])
    if np.ptp(train.codes) == 0:  # nothing can be fitted to one class
        return _spread(np.ones((len(test), 1)), train.codes[:1], task.n_classes)
    # Averaging the folds' networks gained nothing on held-out rows, so none is kept.
    return member.fit_known(train, seed).all_scores(test, task.n_classes)


@contextmanager
def naming(name: str) -> Iterator[None]:
    try:
        yield
    except (ImportError, MemoryError, Warning):
        raise
    except Exception as error:
        raise ValueError(f"The member {name!r} failed. {type(error).__name__}: {error}") from error


@contextmanager
def working(members: Iterable[Member]) -> Iterator[None]:
    """On one thread, since their number changes the low bits of a sum and joblib sets it."""
    if any(isinstance(member, Network) for member in members):
        require_torch("Training")
    torch = sys.modules.get("torch")
    n_threads = torch and torch.get_num_threads()
    with _thread_pools().limit(limits=1), warnings.catch_warnings():
        # scikit-learn takes many small classes for a regression, and says so for every tree.
        warnings.filterwarnings("ignore", "The number of unique classes")
        try:
            if torch:
                torch.set_num_threads(1)
            yield
        finally:
            if torch:
                torch.set_num_threads(n_threads)


@dataclass(frozen=True, repr=False, eq=False)
class NetworkModel(Model):
    classifier: AUTKCClassifier

    def scores(self, features: Features) -> np.ndarray:
        self.classifier.device = features.device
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
        verbose, table, device = task.verbose and "auto", task.features.table, task.features.device
        classifier = AUTKCClassifier(
            codebook=task.codebook, device=device, random_state=seed, verbose=verbose
        ).set_params(**self.params)
        classifier._given_findings = self.findings
        if task.descriptions is not None:
            table = Table.concatenate([table, task.descriptions])
        groups = task.groups if task.groups is not None and np.ptp(task.groups) else None
        classifier.fit(table, task.classes[task.codes], task.sample_weight, groups=groups)
        return NetworkModel(classifier)


@dataclass(frozen=True, repr=False, eq=False)
class UsersModel(Model):
    classifier: BaseEstimator
    order: np.ndarray  # the classifier's column for each known class

    def scores(self, features: Features) -> np.ndarray:
        X = _matrix(features, self.classifier)
        if hasattr(self.classifier, "predict_proba"):
            proba = Ranker(self.classifier, "predict_proba").scores(X)
        elif hasattr(self.classifier, "decision_function"):
            proba = special.softmax(Ranker(self.classifier).scores(X), axis=1)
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
