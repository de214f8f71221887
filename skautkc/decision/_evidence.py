"""Scores for labelled rows, from models that did not train on them, a block at a time."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from numbers import Integral
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import special
from sklearn.base import BaseEstimator, clone
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import has_fit_parameter

from skautkc._calibration import as_logits, fit_temperature, probability_floor
from skautkc._held_out import Split, find_units, has_seen, make_folds, sketch_rows, with_groups
from skautkc._ranking.estimators import (
    Inputs,
    Ranker,
    ResponseMethod,
    final_estimator,
    input_of_step,
    take_rows,
)
from skautkc._ranking.labels import refuse_nan
from skautkc._validation import find_columns, require_two_classes
from skautkc.decision._answers import Candidates, Tree, known_shares, measure_familiarity

CrossValidation: TypeAlias = int | BaseCrossValidator | Iterable[Split]

_BLOCK_CELLS = 2**20
_PROBE_ROWS, _TEMPERATURE_ROWS = 500, 5000
# With this many errors at the target, the error rate is known to within a fourteenth of itself.
_ENOUGH_ERRORS = 500


class LabelledRows:
    """The rows that `fit` was given, and which of them count as evidence."""

    def __init__(self, X: Inputs, y: np.ndarray, groups: np.ndarray | None) -> None:
        self.X, self.y, self.groups, copies = X, y, groups, find_units(X, y)
        # Equal for the rows that are held out together: groups, joined by copies.
        self.units = with_groups(copies, groups)
        # Equal for copies within a unit, which count once: a join repeats some rows, not all.
        self.kinds = np.arange(len(y))
        if copies is not None:
            self.kinds = np.unique(copies * len(y) + self.units, return_inverse=True)[1]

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
        self.blocks = _in_blocks(np.random.default_rng(0).permutation(rows), len(columns))
        self.first, self._score = score(self.blocks[0]), score if len(self.blocks) > 1 else None

    def __iter__(self) -> Iterator[_Block]:
        yield self.first
        if self._score is not None:
            yield from map(self._score, self.blocks[1:])

    def match_scale(self, own: np.ndarray, wanted: np.ndarray) -> None:
        """From this model's and the final one's two best logits, on rows that both trained on.

        More rows make most models' scores sharper, so the folds' threshold would otherwise let too
        many of the final model's rows pass.
        """
        own_lead, wanted_lead = own[:, -1] - own[:, 0], wanted[:, -1] - wanted[:, 0]
        if (both := (own_lead > 0) & (wanted_lead > 0)).any():
            self.stretch = float(np.median(wanted_lead[both] / own_lead[both]))
        self.shift = float(np.median(wanted[:, -1] - self.stretch * own[:, -1]))


class Evidence:
    """Held-out scores on the scale, and with the columns, of the `ranker` that will predict."""

    def __init__(self, ranker: Ranker, folds: list[_Fold], is_of_folds: bool = True) -> None:
        self.ranker, self._folds, self.is_of_folds = ranker, folds, is_of_folds
        self.weighs_terms = any((fold.first.known % 1).any() for fold in folds)
        floors = (probability_floor(fold.first.scores) for fold in folds)
        self.floor = None if ranker.is_raw else min(floors)

    def temperature(self, truth: np.ndarray) -> float:
        """`truth` has the column of every row that `fit` was given, or -1."""
        enough = _TEMPERATURE_ROWS / len(self._folds)
        n_blocks = {fold: math.ceil(enough / len(fold.blocks[0])) for fold in self._folds}
        rows = np.concatenate([some for fold, n in n_blocks.items() for some in fold.blocks[:n]])
        logits = (self._logits(fold, b) for fold, n in n_blocks.items() for b in islice(fold, n))
        return fit_temperature(logits, truth[rows])

    def candidates(self, tree: Tree, temperature: float) -> tuple[np.ndarray, Candidates]:
        """The positions of the held-out rows, and what each could be answered with."""
        found = []
        for fold in self._folds:
            for block in fold:
                logits, known = self._logits(fold, block) / temperature, block.known
                probabilities = special.softmax(logits, axis=1)
                predicted = np.where(block.predicted >= 0, fold.columns[block.predicted], -1)
                familiarity = measure_familiarity(logits[:, fold.columns], known, self.weighs_terms)
                found.append(tree.candidates(probabilities, predicted, familiarity, known == 0))
        rows = np.concatenate([some for fold in self._folds for some in fold.blocks])
        return rows, Candidates.join(found)

    def _logits(self, fold: _Fold, block: _Block) -> np.ndarray:
        logits = np.full((len(block.scores), len(self.ranker.classes)), -np.inf)
        logits[:, fold.columns] = fold.stretch * as_logits(block.scores, self.floor) + fold.shift
        return logits


def fit_and_hold_out(
    estimator: BaseEstimator,
    rows: LabelledRows,
    cv: CrossValidation,
    target: float,
    n_jobs: int | None,
) -> tuple[BaseEstimator, Evidence]:
    """The model that will predict, and the evidence on it."""
    if isinstance(estimator, FrozenEstimator):
        return estimator.estimator, _from_frozen(estimator.estimator, rows)
    if get_tags(estimator).input_tags.pairwise:
        raise ValueError(
            "A precomputed kernel cannot be split into folds here. Fit the estimator yourself, and "
            "pass it in a FrozenEstimator, with rows that it did not train on."
        )
    require_two_classes(np.unique(rows.y), "y")
    splits = rows.splits(cv, target)  # before the fit, so that a bad cv fails at once
    model = rows.fit_copy(estimator)
    # Other splits than a number of folds say which rows must not be held out together.
    keeps_groups = rows.groups is None or has_fit_parameter(model, "groups")
    if hasattr(model, "cv_proba_") and keeps_groups and isinstance(cv, Integral):
        return model, _from_cv_proba(model, rows)
    final = Ranker.usable(model)
    results = Parallel(n_jobs)(
        delayed(_run_fold)(estimator, rows, split, final.classes, final.method) for split in splits
    )
    evidence = Evidence(final, [fold for fold, _, _ in results])
    for fold, probe_rows, own in results:
        wanted = _best_two(final, rows.X, probe_rows)
        fold.match_scale(as_logits(own, evidence.floor), as_logits(wanted, evidence.floor))
    return model, evidence


def _from_frozen(model: BaseEstimator, rows: LabelledRows) -> Evidence:
    """The model's own scores, unless it trained on these rows."""
    ranker, has_cv_proba = Ranker.usable(model), hasattr(model, "cv_proba_")
    sketch = getattr(final_estimator(model), "_seen_rows", None)
    if (
        has_cv_proba
        and np.array_equal(model._cv_columns, find_columns(rows.y, ranker.classes))
        and (sketch is None or np.array_equal(sketch, sketch_rows(rows.X)))
    ):
        if rows.groups is not None and not model._cv_keeps_groups:
            raise ValueError(
                "The frozen model was fitted to these rows without groups, so its held-out scores "
                "look too good. Fit it with groups, or give rows that are new to it."
            )
        return _from_cv_proba(model, rows)
    if sketch is not None and has_seen(sketch, input_of_step(model, rows.X)):
        also = " Or give all its rows, in the order of its fit." if has_cv_proba else ""
        raise ValueError(
            "The frozen model trained on these rows, or on many of them, so it would look more "
            f"accurate than it is. Give rows that are new to it, or do not freeze it.{also}"
        )
    held_out, columns = rows.without_copies(np.arange(len(rows.y))), np.arange(len(ranker.classes))
    fold = _Fold(held_out, columns, partial(_score, ranker, rows.X))
    return Evidence(ranker, [fold], is_of_folds=False)


def _from_cv_proba(model: BaseEstimator, rows: LabelledRows) -> Evidence:
    proba = model.cv_proba_
    scored = np.arange(len(proba)) if len(proba) == len(rows.y) else model.cv_rows_
    line_of = np.full(len(rows.y), -1)
    line_of[scored] = np.where(np.isfinite(proba[:, 0]), np.arange(len(proba)), -1)

    def score(some: np.ndarray) -> _Block:
        block = proba[line_of[some]]
        # The model knows more terms of these rows than of new ones, so only 0 tells anything.
        known = np.sign(known_shares(model, take_rows(rows.X, some), len(some)))
        return _Block(block, block.argmax(axis=1), known)

    held_out = rows.without_copies(np.flatnonzero(line_of >= 0))
    fold = _Fold(held_out, np.arange(proba.shape[1]), score)
    return Evidence(Ranker(model, "predict_proba"), [fold])


def _run_fold(
    estimator: BaseEstimator,
    rows: LabelledRows,
    split: Split,
    classes: np.ndarray,
    method: ResponseMethod,
) -> tuple[_Fold, np.ndarray, np.ndarray]:
    """The fold, some of its training rows, and their two best scores."""
    train, test = split
    if len(np.unique(rows.y[train])) == 1:  # which most classifiers refuse
        estimator, method = DummyClassifier(), "predict_proba"
    ranker = Ranker(rows.fit_copy(estimator, train), method)
    probe_rows = np.random.default_rng(0).permutation(train)[:_PROBE_ROWS]
    fold = _Fold(test, find_columns(ranker.classes, classes), partial(_score, ranker, rows.X))
    return fold, probe_rows, _best_two(ranker, rows.X, probe_rows)


def _score(ranker: Ranker, X: Inputs, rows: np.ndarray) -> _Block:
    block = take_rows(X, rows)
    scores = refuse_nan(ranker.scores(block), rows)
    known = known_shares(ranker.estimator, block, len(rows))
    return _Block(scores, ranker.predicted(block, scores), known)


def _best_two(ranker: Ranker, X: Inputs, rows: np.ndarray) -> np.ndarray:
    blocks = (take_rows(X, some) for some in _in_blocks(rows, len(ranker.classes)))
    return np.vstack([np.sort(ranker.scores(block))[:, -2:].copy() for block in blocks])


def _in_blocks(rows: np.ndarray, n_classes: int) -> list[np.ndarray]:
    return np.array_split(rows, min(math.ceil(len(rows) * n_classes / _BLOCK_CELLS), len(rows)))
