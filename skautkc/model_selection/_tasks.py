"""Cuts a search into tasks, each of which fits and scores some candidates on one fold."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline

from skautkc._state.fingerprint import fingerprint
from skautkc.model_selection._scoring import Candidate, Fold, Result, Subset
from skautkc.neural_network._candidates import (
    BATCHED_PARAMS,
    Group,
    TrainingFold,
    group_by,
    obstacle_to_batching,
    trunk_of,
)

Task = Callable[[], list[Result]]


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


def make_tasks(
    entries: Sequence[Entry], fold: Fold, train: Subset, n_workers: int
) -> Iterator[Task]:
    """A fold's tasks: enough for this many workers, if the grid allows."""
    yield from (
        partial(_fit_alone, fold, entry, train) for entry in entries if entry.obstacle is not None
    )
    batched = [entry for entry in entries if entry.obstacle is None]
    n_groups = len({(entry.steps_key, entry.group_key) for entry in batched})
    for alike in group_by(batched, lambda entry: entry.steps_key):
        try:
            first_steps, rows = _fit_first_steps(alike[0].estimator, train)
        except Exception as error:
            yield _failed(fold, alike, error)
            continue
        for group in group_by(alike, lambda entry: entry.group_key):
            yield from _group_tasks(group, fold, first_steps, rows, math.ceil(n_workers / n_groups))


def _group_tasks(
    group: list[Entry], fold: Fold, first_steps: Pipeline | None, rows: TrainingFold, n_tasks: int
) -> Iterator[Task]:
    try:
        shared = rows.group_of(_last_step(group[0].estimator)[0])
    except Exception as error:
        yield _failed(fold, group, error)
        return
    ready = []
    for entry in group:
        try:
            ready.append((entry, shared.settings_of(_last_step(entry.estimator)[0])))
        except Exception as error:
            yield _failed(fold, [entry], error)
    trunks = group_by(ready, lambda pair: trunk_of(pair[1]))
    for first in range(min(n_tasks, len(trunks))):
        entries = [entry for trunk in trunks[first::n_tasks] for entry, _ in trunk]
        yield partial(_fit_together, fold, entries, shared, first_steps)


def _failed(fold: Fold, entries: list[Entry], error: Exception) -> Task:
    """A task that only reports candidates that could not begin."""
    return partial(list, [fold.failed(entry.place, error) for entry in entries])


def _fit_alone(fold: Fold, entry: Entry, train: Subset) -> list[Result]:
    estimator, start = clone(entry.estimator), time.perf_counter()
    try:
        estimator.fit(train.X, train.y, **train.params)
    except Exception as error:
        return [fold.failed(entry.place, error)]
    return [fold.scored(entry.place, estimator, time.perf_counter() - start)]


def _fit_together(
    fold: Fold, entries: list[Entry], group: Group, first_steps: Pipeline | None
) -> list[Result]:
    """`first_steps` are fitted already."""
    classifiers = [_last_step(entry.estimator)[0] for entry in entries]
    results: dict[int, Result] = {}
    fit_time, start = 0.0, time.perf_counter()
    try:
        for at, fitted in group.fit(classifiers, [part.X for part in fold.parts.values()]):
            fit_time += time.perf_counter() - start
            place, given = entries[at].place, entries[at].estimator
            if isinstance(fitted, ValueError):
                results[place] = fold.failed(place, fitted)
            elif isinstance(given, Pipeline):
                steps = [] if first_steps is None else first_steps.steps
                results[place] = fold.scored(
                    place, Pipeline([*steps, (given.steps[-1][0], fitted)])
                )
            else:
                results[place] = fold.scored(place, fitted)
            start = time.perf_counter()
    except Exception as error:
        unfinished = [entry.place for entry in entries if entry.place not in results]
        results |= {place: fold.failed(place, error) for place in unfinished}
    return [replace(one, fit_time=fit_time / len(results)) for one in results.values()]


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
