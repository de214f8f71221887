"""Scores a search's candidates on each fold, and lays the scores out as `GridSearchCV` does."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from numbers import Number
from typing import Self

import numpy as np
from scipy.stats import rankdata
from sklearn.base import BaseEstimator
from sklearn.exceptions import FitFailedWarning

from skautkc._ranking.estimators import Inputs, count_rows, take_rows
from skautkc._warn import warn_user

Params = Mapping[str, object]
Scores = float | dict[str, float]


@dataclass(frozen=True)
class Result:
    """Of one candidate on one fold."""

    candidate: int
    fold: int
    score_time: float = 0.0
    scores: dict[str, Scores] = field(default_factory=dict)
    """Under "test", and perhaps "train". A part that could not be scored is left out."""
    fit_error: str | None = None
    fit_time: float = 0.0


Task = Callable[[], list[Result]]


@dataclass(frozen=True)
class Subset:
    """Rows, with the keyword arguments that go with them to `fit` or to a scorer."""

    X: Inputs
    y: Inputs
    params: Params

    def take(self, rows: np.ndarray) -> Self:
        params = dict(self.params)
        for name, value in params.items():
            if np.asarray(value, dtype=object).shape[:1] == (count_rows(self.y),):
                params[name] = take_rows(value, rows)
        return type(self)(take_rows(self.X, rows), take_rows(self.y, rows), params)


@dataclass(frozen=True)
class Fold:
    number: int
    scorer: Callable[..., Scores]
    parts: dict[str, Subset]
    """Under "test", and perhaps "train"."""
    error_score: float | str


class Report:
    """The results of one task's candidates. They share the time that was not spent on scores."""

    def __init__(self, fold: Fold) -> None:
        self._fold, self._began = fold, time.perf_counter()
        self._results: dict[int, Result] = {}
        self._scoring_time = 0.0

    @contextmanager
    def catching(self, *candidates: int) -> Iterator[None]:
        """An error in the block fails those of these candidates that have no result yet."""
        try:
            yield
        except Exception as error:
            if self._fold.error_score == "raise":
                raise
            text = f"{type(error).__name__}: {error}"
            for at in candidates:
                self._results.setdefault(at, Result(at, self._fold.number, fit_error=text))

    def score(self, candidate: int, estimator: BaseEstimator) -> None:
        scores, seconds = {}, {}
        for name, part in self._fold.parts.items():
            start = time.perf_counter()
            try:
                scores[name] = self._checked(self._call(estimator, part))
            except Exception as error:
                if self._fold.error_score == "raise":
                    raise
                self._failed(repr(error))
            seconds[name] = time.perf_counter() - start
        self._scoring_time += sum(seconds.values())
        self._results[candidate] = Result(candidate, self._fold.number, seconds["test"], scores)

    def results(self) -> list[Result]:
        share = (time.perf_counter() - self._began - self._scoring_time) / len(self._results)
        return [replace(result, fit_time=share) for result in self._results.values()]

    def _call(self, estimator: BaseEstimator, part: Subset) -> Scores:
        try:
            return self._fold.scorer(estimator, part.X, part.y, **part.params)
        except TypeError as error:
            if "sample_weight" not in part.params or "sample_weight" not in str(error):
                raise
        warn_user("The scorer takes no sample_weight, so the scores are not weighted.")
        return self._fold.scorer(estimator, part.X, part.y)

    def _checked(self, scores: Scores) -> Scores:
        """Of several scorers, one that failed gives its traceback."""
        if not isinstance(scores, dict):
            return float(scores)
        return {n: self._failed(s) if isinstance(s, str) else float(s) for n, s in scores.items()}

    def _failed(self, reason: str) -> float:
        warn_user(f"Scoring failed, so the score is {self._fold.error_score}: {reason}")
        return float(self._fold.error_score)


def report_failures(results: Sequence[Result], error_score: float | str) -> None:
    errors = Counter(result.fit_error for result in results if result.fit_error is not None)
    details = "\n".join(f"{count} with {error}" for error, count in errors.most_common())
    if errors.total() == len(results):
        raise ValueError(f"All the {len(results)} fits failed:\n{details}")
    if errors:
        warn_user(
            f"{errors.total()} of {len(results)} fits failed, and score {error_score}. Set "
            f"error_score='raise' to debug them.\n{details}",
            FitFailedWarning,
        )


def tabulate(
    candidates: Sequence[Params],
    results: Sequence[Result],
    metrics: Sequence[str],
    parts: Sequence[str],
    error_score: float | str,
) -> dict[str, np.ndarray | list[Params]]:
    ordered = sorted(results, key=lambda result: (result.candidate, result.fold))
    table: dict[str, np.ndarray | list[Params]] = {}

    def add(name: str, values: Sequence[float | str], by_fold: bool) -> np.ndarray:
        grid = np.array(values, dtype=np.float64).reshape(len(candidates), -1)
        if by_fold:
            table.update({f"split{fold}_{name}": column for fold, column in enumerate(grid.T)})
        means = grid.mean(axis=1)
        table.update({f"mean_{name}": means, f"std_{name}": grid.std(axis=1)})
        return means

    add("fit_time", [result.fit_time for result in ordered], by_fold=False)
    add("score_time", [result.score_time for result in ordered], by_fold=False)
    for name in dict.fromkeys(name for candidate in candidates for name in candidate):
        table[f"param_{name}"] = _values_of(name, candidates)
    table["params"] = list(candidates)
    for metric in metrics:
        for part in parts:
            found = [result.scores.get(part, error_score) for result in ordered]
            scores = [one[metric] if isinstance(one, dict) else one for one in found]
            means = add(f"{part}_{metric}", scores, by_fold=True)
            if part == "test":  # a candidate that failed ranks last
                losses = np.where(np.isnan(means), np.inf, -means)
                table[f"rank_test_{metric}"] = rankdata(losses, method="min").astype(np.int32)
    return table


def _values_of(name: str, candidates: Sequence[Params]) -> np.ma.MaskedArray:
    values = {at: candidate[name] for at, candidate in enumerate(candidates) if name in candidate}
    is_numeric = all(isinstance(value, Number) for value in values.values())
    dtype = np.array(list(values.values())).dtype if is_numeric else object
    column = np.ma.masked_all(len(candidates), dtype)
    for at, value in values.items():
        column[at] = value
    return column
