"""Cuts a search into tasks, each of which fits and scores some candidates on one fold."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline

from skautkc._state.fingerprint import fingerprint
from skautkc.model_selection._results import Candidate, Result
from skautkc.model_selection._scoring import Judge, Subset
from skautkc.neural_network._candidates import (
    BATCHED_PARAMS,
    Group,
    TrainingFold,
    group_by,
    obstacle_to_batching,
    trunk_of,
)


@dataclass(frozen=True)
class Entry:
    """A candidate, with its place in the grid and its unfitted estimator."""

    place: int
    estimator: BaseEstimator
    obstacle: str | None
    steps_key: str
    """Equal where the steps of a Pipeline before the classifier are."""
    group_key: str

    @classmethod
    def of(
        cls, place: int, base: BaseEstimator, candidate: Candidate, fit_params: Mapping[str, object]
    ) -> "Entry":
        estimator = clone(base).set_params(**clone(candidate, safe=False))
        last, prefix = _last_step(estimator)
        others = [name for name in fit_params if name != f"{prefix}sample_weight"]
        obstacle = f"the argument {others[0]}" if others else obstacle_to_batching(last)
        if obstacle is not None:
            return cls(place, estimator, obstacle, "", "")
        steps = {n: value for n, value in candidate.items() if not n.startswith(prefix)}
        own = {
            n: value for n, value in candidate.items() if not _is_batched(n.removeprefix(prefix))
        }
        return cls(place, estimator, None, fingerprint(steps), fingerprint(own))


@dataclass(frozen=True)
class Fold:
    number: int
    judge: Judge

    def scored(self, entry: Entry, estimator: BaseEstimator, fit_time: float) -> Result:
        scores, seconds = self.judge.score(estimator)
        return Result(entry.place, self.number, fit_time, seconds, scores)

    def failed(self, entry: Entry, error: Exception) -> Result:
        if self.judge.error_score == "raise":
            raise error
        return Result(entry.place, self.number, fit_error=f"{type(error).__name__}: {error}")


@dataclass(frozen=True)
class Failed:
    """Candidates that could not begin."""

    results: list[Result]

    def run(self) -> list[Result]:
        return self.results


@dataclass(frozen=True)
class Alone:
    fold: Fold
    entry: Entry
    train: Subset

    def run(self) -> list[Result]:
        estimator, start = clone(self.entry.estimator), time.perf_counter()
        try:
            estimator.fit(self.train.X, self.train.y, **self.train.params)
        except Exception as error:
            return [self.fold.failed(self.entry, error)]
        return [self.fold.scored(self.entry, estimator, time.perf_counter() - start)]


@dataclass(frozen=True)
class Together:
    fold: Fold
    entries: list[Entry]
    group: Group
    first_steps: Pipeline | None
    """Fitted."""

    def run(self) -> list[Result]:
        classifiers = [_last_step(entry.estimator)[0] for entry in self.entries]
        results: dict[int, Result] = {}
        test_folds = [part.X for part in self.fold.judge.parts.values()]
        fit_time, start = 0.0, time.perf_counter()
        try:
            for at, fitted in self.group.fit(classifiers, test_folds):
                fit_time += time.perf_counter() - start
                if isinstance(fitted, ValueError):
                    results[at] = self.fold.failed(self.entries[at], fitted)
                else:
                    results[at] = self.fold.scored(self.entries[at], self._whole(at, fitted), 0.0)
                start = time.perf_counter()
        except Exception as error:
            unfinished = [at for at in range(len(self.entries)) if at not in results]
            results |= {at: self.fold.failed(self.entries[at], error) for at in unfinished}
        return [replace(one, fit_time=fit_time / len(results)) for one in results.values()]

    def _whole(self, at: int, classifier: BaseEstimator) -> BaseEstimator:
        pipeline = self.entries[at].estimator
        if not isinstance(pipeline, Pipeline):
            return classifier
        first_steps = [] if self.first_steps is None else self.first_steps.steps
        return Pipeline([*first_steps, (pipeline.steps[-1][0], classifier)])


Task = Failed | Alone | Together


def make_tasks(
    entries: Sequence[Entry], fold: Fold, train: Subset, n_workers: int
) -> Iterator[Task]:
    """A fold's tasks: enough for this many workers, if the grid allows."""
    yield from (Alone(fold, entry, train) for entry in entries if entry.obstacle is not None)
    batched = [entry for entry in entries if entry.obstacle is None]
    n_groups = len({(entry.steps_key, entry.group_key) for entry in batched})
    for alike in group_by(batched, lambda entry: entry.steps_key):
        try:
            first_steps, rows = _fit_first_steps(alike[0].estimator, train)
        except Exception as error:
            yield Failed([fold.failed(entry, error) for entry in alike])
            continue
        for group in group_by(alike, lambda entry: entry.group_key):
            yield from _group_tasks(group, fold, first_steps, rows, math.ceil(n_workers / n_groups))


def _group_tasks(
    group: list[Entry], fold: Fold, first_steps: Pipeline | None, rows: TrainingFold, n_tasks: int
) -> Iterator[Task]:
    try:
        shared = rows.group_of(_last_step(group[0].estimator)[0])
    except Exception as error:
        yield Failed([fold.failed(entry, error) for entry in group])
        return
    ready = []
    for entry in group:
        try:
            ready.append((entry, shared.settings_of(_last_step(entry.estimator)[0])))
        except Exception as error:
            yield Failed([fold.failed(entry, error)])
    trunks = group_by(ready, lambda pair: trunk_of(pair[1]))
    for first in range(min(n_tasks, len(trunks))):
        entries = [entry for trunk in trunks[first::n_tasks] for entry, _ in trunk]
        yield Together(fold, entries, shared, first_steps)


def _fit_first_steps(
    estimator: BaseEstimator, train: Subset
) -> tuple[Pipeline | None, TrainingFold]:
    X, first_steps = train.X, None
    if isinstance(estimator, Pipeline) and len(estimator) > 1:
        first_steps = clone(estimator[:-1])
        X = first_steps.fit_transform(X, train.y)
    weights = train.params.get(f"{_last_step(estimator)[1]}sample_weight")
    return first_steps, TrainingFold(X, train.y, weights)  # type: ignore[arg-type]


def _is_batched(name: str) -> bool:
    return name in BATCHED_PARAMS or name.startswith("loss__")


def _last_step(estimator: BaseEstimator) -> tuple[BaseEstimator, str]:
    """The classifier, and how the names of its parameters begin."""
    if isinstance(estimator, Pipeline):
        return estimator[-1], f"{estimator.steps[-1][0]}__"
    return estimator, ""
