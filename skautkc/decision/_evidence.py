"""Scores for labelled rows, from models that did not train on them, a block at a time."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from numbers import Integral
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import special
from sklearn.base import BaseEstimator, clone
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import has_fit_parameter

from skautkc._calibration import as_logits, probability_floor, score_gaps, temperature_of_gaps
from skautkc._held_out import Split, find_units, has_seen, make_folds, sketch_rows
from skautkc._ranking import (
    Inputs,
    class_scores,
    final_estimator,
    fitted_classes,
    last_step,
    nan_scores_error,
    predicted_columns,
    take_rows,
    usable_method,
)
from skautkc._validation import find_columns
from skautkc.decision._answers import Candidates, Tree, known_shares, measure_familiarity

CrossValidation: TypeAlias = int | BaseCrossValidator | Iterable[Split]

_BLOCK_CELLS = 2**20
_PROBE_ROWS, _TEMPERATURE_ROWS = 500, 5000
# With this many errors at the target, the error rate is known to within a fourteenth of itself.
_ENOUGH_ERRORS = 500


@dataclass(frozen=True)
class LabelledRows:
    """The rows that `fit` was given, and which of them count as evidence."""

    X: Inputs
    y: np.ndarray
    groups: np.ndarray | None
    units: np.ndarray | None
    """Equal for the rows that are held out together: groups, joined by copies."""
    kinds: np.ndarray
    """Equal for copies within a unit, which count once: a join repeats some rows and not others."""

    @classmethod
    def read(cls, X: Inputs, y: np.ndarray, groups: np.ndarray | None) -> "LabelledRows":
        if (copies := find_units(X, y)) is None:
            return cls(X, y, groups, groups, np.arange(len(y)))
        units = copies if groups is None else find_units(X, y, groups)
        return cls(X, y, groups, units, np.unique(copies * len(y) + units, return_inverse=True)[1])

    def without_copies(self, rows: np.ndarray) -> np.ndarray:
        shuffled = np.random.default_rng(0).permutation(rows)
        return np.sort(shuffled[np.unique(self.kinds[shuffled], return_index=True)[1]])

    def splits(self, cv: CrossValidation, target: float) -> list[Split]:
        """Splits in which no row is held out twice, because it would count as new evidence."""
        splits, is_fresh = [], np.ones(len(self.y), bool)
        n_wanted = _ENOUGH_ERRORS / (1 - target) if isinstance(cv, Integral) else math.inf
        folds = make_folds(cv, self.X, self.y, seed=0, units=self.units, groups=self.groups)
        for train, test in folds:
            fresh = self.without_copies(test[is_fresh[self.kinds[test]]])
            if n_wanted > 0 and len(fresh):
                splits.append((train, fresh))
                is_fresh[self.kinds[fresh]] = False
                n_wanted -= len(test if self.units is None else np.unique(self.units[test]))
        return splits

    def fit_copy(self, estimator: BaseEstimator, rows: np.ndarray | None = None) -> BaseEstimator:
        X, which = (self.X, slice(None)) if rows is None else (take_rows(self.X, rows), rows)
        splitter = get_routing_for_object(getattr(estimator, "cv", None))
        if self.groups is not None and (
            has_fit_parameter(estimator, "groups") or splitter.consumes("split", ["groups"])
        ):
            return clone(estimator).fit(X, self.y[which], groups=self.groups[which])
        return clone(estimator).fit(X, self.y[which])


class _Block(NamedTuple):
    rows: np.ndarray
    scores: np.ndarray
    predicted: np.ndarray
    known: np.ndarray


class _Fold:
    """One model's held-out rows. Only the scores of the first block of them are kept."""

    def __init__(
        self, rows: np.ndarray, columns: np.ndarray, score: Callable[[np.ndarray], _Block]
    ) -> None:
        self.columns = columns  # where the model's classes are among all classes
        self.stretch, self.shift = 1.0, 0.0
        first, *self._rest = _in_blocks(np.random.default_rng(0).permutation(rows), len(columns))
        self.first, self._score = score(first), score if self._rest else None

    def __iter__(self) -> Iterator[_Block]:
        yield self.first
        if self._score is not None:
            yield from map(self._score, self._rest)


class Evidence:
    """Held-out scores on the scale, and with the columns, of the model that will predict."""

    def __init__(
        self, folds: list[_Fold], method: str, n_classes: int, is_of_folds: bool = True
    ) -> None:
        self._folds, self.method, self._n_classes = folds, method, n_classes
        self.weighs_terms = any((fold.first.known % 1).any() for fold in folds)
        self.is_of_folds, self.floor = is_of_folds, None
        if method == "predict_proba":
            self.floor = min(probability_floor(fold.first.scores) for fold in folds)

    @classmethod
    def from_frozen(cls, model: BaseEstimator, rows: LabelledRows) -> "Evidence":
        """The model's own scores, unless it trained on these rows."""
        final, seen = final_estimator(model), False
        if (sketch := getattr(final, "_seen_rows", None)) is not None:
            seen = has_seen(sketch, last_step(model, rows.X)[1])
        truth = find_columns(rows.y, fitted_classes(model))
        if (
            hasattr(model, "cv_proba_")
            and np.array_equal(model._cv_columns, truth)
            and (sketch is None or np.array_equal(sketch, sketch_rows(rows.X)))
        ):
            if rows.groups is not None and not model._cv_keeps_groups:
                raise ValueError(
                    "The frozen model was fitted to these rows without groups, so its held-out "
                    "scores look too good. Fit it with groups, or give rows that are new to it."
                )
            return cls.from_cv_proba(model, rows)
        if seen:
            also = " Or give all its rows, in the order of its fit." * hasattr(model, "cv_proba_")
            raise ValueError(
                "The frozen model trained on these rows, or on many of them, so it would look more "
                f"accurate than it is. Give rows that are new to it, or do not freeze it.{also}"
            )
        method, columns = usable_method(model), np.arange(len(model.classes_))
        score = partial(_score, model, rows.X, method)
        fold = _Fold(rows.without_copies(np.arange(len(rows.y))), columns, score)
        return cls([fold], method, len(columns), is_of_folds=False)

    @classmethod
    def from_cv_proba(cls, model: BaseEstimator, rows: LabelledRows) -> "Evidence":
        proba = model.cv_proba_
        scored = np.arange(len(proba)) if len(proba) == len(rows.y) else model.cv_rows_
        line_of = np.full(len(rows.y), -1)
        line_of[scored] = np.where(np.isfinite(proba[:, 0]), np.arange(len(proba)), -1)

        def score(some: np.ndarray) -> _Block:
            block = proba[line_of[some]]
            # The model knows more terms of these rows than of new ones, so only 0 tells anything.
            known = np.sign(known_shares(model, take_rows(rows.X, some), len(some)))
            return _Block(some, block, block.argmax(axis=1), known)

        held_out = rows.without_copies(np.flatnonzero(line_of >= 0))
        fold = _Fold(held_out, np.arange(proba.shape[1]), score)
        return cls([fold], "predict_proba", proba.shape[1])

    @classmethod
    def from_folds(
        cls,
        estimator: BaseEstimator,
        final: BaseEstimator,
        rows: LabelledRows,
        splits: list[Split],
        n_jobs: int | None,
    ) -> "Evidence":
        """Cross-validated scores, each fold's stretched to the scale of the `final` model.

        More rows make most models' scores sharper, so the folds' threshold would let too many of
        the final model's rows pass. The stretch is measured on rows that both models trained on.
        """
        classes, method = fitted_classes(final), usable_method(final)
        results = Parallel(n_jobs)(
            delayed(_run_fold)(estimator, rows, split, classes, method) for split in splits
        )
        evidence = cls([fold for fold, _, _ in results], method, len(classes))
        for fold, probe_rows, best_two in results:
            own = as_logits(best_two, evidence.floor)
            wanted = as_logits(_best_two(final, rows.X, method, probe_rows), evidence.floor)
            own_lead, wanted_lead = own[:, -1] - own[:, 0], wanted[:, -1] - wanted[:, 0]
            if (both := (own_lead > 0) & (wanted_lead > 0)).any():
                fold.stretch = float(np.median(wanted_lead[both] / own_lead[both]))
            fold.shift = float(np.median(wanted[:, -1] - fold.stretch * own[:, -1]))
        return evidence

    def temperature(self, truth: np.ndarray) -> float:
        """`truth` has the column of every row that `fit` was given, or -1."""
        gaps = []
        for fold in self._folds:
            n_blocks = math.ceil(_TEMPERATURE_ROWS / len(self._folds) / len(fold.first.rows))
            for block in islice(fold, n_blocks):
                logits = self._widen(fold, self._logits(fold, block), -np.inf)
                gaps.append(score_gaps(logits, truth[block.rows]))
        return temperature_of_gaps(np.vstack(gaps), self._n_classes)

    def candidates(self, tree: Tree, temperature: float) -> tuple[np.ndarray, Candidates]:
        """The positions of the held-out rows, and what each could be answered with."""
        rows, found = [], []
        for fold in self._folds:
            for block in fold:
                logits = self._logits(fold, block) / temperature
                probabilities = self._widen(fold, special.softmax(logits, axis=1), 0.0)
                predicted = np.where(block.predicted >= 0, fold.columns[block.predicted], -1)
                familiarity = measure_familiarity(logits, block.known, self.weighs_terms)
                found.append(
                    tree.candidates(probabilities, predicted, familiarity, block.known == 0)
                )
                rows.append(block.rows)
        return np.concatenate(rows), Candidates.join(found)

    def _logits(self, fold: _Fold, block: _Block) -> np.ndarray:
        return fold.stretch * as_logits(block.scores, self.floor) + fold.shift

    def _widen(self, fold: _Fold, values: np.ndarray, fill: float) -> np.ndarray:
        wide = np.full((len(values), self._n_classes), fill)
        wide[:, fold.columns] = values
        return wide


def _run_fold(
    estimator: BaseEstimator, rows: LabelledRows, split: Split, classes: np.ndarray, method: str
) -> tuple[_Fold, np.ndarray, np.ndarray]:
    """The fold, some of its training rows, and their two best scores."""
    train, test = split
    if len(np.unique(rows.y[train])) == 1:  # which most classifiers refuse
        estimator, method = DummyClassifier(), "predict_proba"
    model = rows.fit_copy(estimator, train)
    columns = find_columns(fitted_classes(model), classes)
    probe_rows = np.random.default_rng(0).permutation(train)[:_PROBE_ROWS]
    fold = _Fold(test, columns, partial(_score, model, rows.X, method))
    return fold, probe_rows, _best_two(model, rows.X, method, probe_rows)


def _score(model: BaseEstimator, X: Inputs, method: str, rows: np.ndarray) -> _Block:
    block = take_rows(X, rows)
    scores = class_scores(model, block, method)
    if (has_nan := np.isnan(scores).any(axis=1)).any():
        raise nan_scores_error(rows[has_nan].min())
    return _Block(
        rows, scores, predicted_columns(model, block, scores), known_shares(model, block, len(rows))
    )


def _best_two(model: BaseEstimator, X: Inputs, method: str, rows: np.ndarray) -> np.ndarray:
    blocks = (take_rows(X, some) for some in _in_blocks(rows, len(model.classes_)))
    return np.vstack([np.sort(class_scores(model, b, method))[:, -2:].copy() for b in blocks])


def _in_blocks(rows: np.ndarray, n_classes: int) -> list[np.ndarray]:
    return np.array_split(rows, min(math.ceil(len(rows) * n_classes / _BLOCK_CELLS), len(rows)))
