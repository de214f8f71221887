"""Scores the fitted candidates of a search on a fold."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator

from skautkc._ranking import Inputs, count_rows, take_rows
from skautkc._warn import warn_user
from skautkc.model_selection._results import Scores

Scorer = Callable[..., Scores]


@dataclass(frozen=True)
class Subset:
    """Rows, with the keyword arguments that go with them to `fit` or to a scorer."""

    X: Inputs
    y: Inputs
    params: Mapping[str, object]

    def take(self, rows: np.ndarray) -> Self:
        params = dict(self.params)
        for name, value in params.items():
            if np.asarray(value, dtype=object).shape[:1] == (count_rows(self.y),):
                params[name] = take_rows(value, rows)
        return type(self)(take_rows(self.X, rows), take_rows(self.y, rows), params)


@dataclass(frozen=True)
class Judge:
    scorer: Scorer
    parts: dict[str, Subset]
    """Under "test", and perhaps "train"."""
    error_score: float | str

    def score(self, estimator: BaseEstimator) -> tuple[dict[str, Scores], float]:
        """The scores of each part that could be scored, and the seconds that the test part took."""
        scores, seconds = {}, {}
        for name, part in self.parts.items():
            start = time.perf_counter()
            try:
                scores[name] = self._checked(self._call(estimator, part))
            except Exception as error:
                if self.error_score == "raise":
                    raise
                warn_user(f"Scoring failed, so the score is {self.error_score}: {error!r}")
            seconds[name] = time.perf_counter() - start
        return scores, seconds["test"]

    def _call(self, estimator: BaseEstimator, part: Subset) -> Scores:
        try:
            return self.scorer(estimator, part.X, part.y, **part.params)
        except TypeError as error:
            if "sample_weight" not in part.params or "sample_weight" not in str(error):
                raise
        warn_user("The scorer takes no sample_weight, so the scores are not weighted.")
        return self.scorer(estimator, part.X, part.y)

    def _checked(self, scores: Scores) -> Scores:
        """Of several scorers, one that failed gives its traceback."""
        if not isinstance(scores, dict):
            return float(scores)
        failed = {name: text for name, text in scores.items() if isinstance(text, str)}
        for text in failed.values():
            warn_user(f"Scoring failed, so the score is {self.error_score}: {text}")
        return {n: float(self.error_score if n in failed else value) for n, value in scores.items()}
