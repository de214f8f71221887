"""Scores for labelled rows, from models that did not train on them."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import TypeAlias

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import BaseCrossValidator, GroupKFold, check_cv
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import has_fit_parameter

from skautkc._ranking import (
    Inputs,
    class_scores,
    fitted_classes,
    predicted_columns,
    refuse_nan,
    row_blocks,
    take_rows,
    usable_method,
)
from skautkc._validation import check_count, find_columns
from skautkc._validation.folds import dealt_folds
from skautkc._warn import warn_user
from skautkc.decision._calibration import as_logits, probability_floor

Split: TypeAlias = tuple[np.ndarray, np.ndarray]
Folds: TypeAlias = int | BaseCrossValidator | Iterable[Split]

_PROBE_ROWS = 500


@dataclass(frozen=True)
class HeldOut:
    """Scores on the scale, and with the columns, of the model that will predict."""

    rows: np.ndarray
    """Positions in the rows that `fit` was given."""
    logits: np.ndarray
    predicted: np.ndarray
    """The column of each row's predicted label, or -1."""
    method: str
    floor: float | None
    """As in `Calibration`."""


@dataclass(frozen=True)
class _Fold:
    scores: np.ndarray
    columns: np.ndarray
    """Where the fold's classes are among all classes."""
    predicted: np.ndarray
    probe_rows: np.ndarray
    """Some of its training rows."""
    probe_scores: np.ndarray


def fit_copy(
    estimator: BaseEstimator, X: Inputs, y: np.ndarray, groups: np.ndarray | None
) -> BaseEstimator:
    splitter = get_routing_for_object(getattr(estimator, "cv", None))
    takes_groups = groups is not None and (
        has_fit_parameter(estimator, "groups") or splitter.consumes("split", ["groups"])
    )
    return clone(estimator).fit(X, y, **({"groups": groups} if takes_groups else {}))


def from_frozen(
    model: BaseEstimator, X: Inputs, truth: np.ndarray, groups: np.ndarray | None
) -> HeldOut:
    """The model's own scores, unless these are the labels that it keeps held-out scores for."""
    trained_on = getattr(model, "_cv_columns", np.empty(0))
    if np.array_equal(trained_on, truth):
        if groups is not None and not model._cv_keeps_groups:
            raise ValueError(
                "The frozen model was fitted to these rows without groups, so its held-out scores "
                "look too good. Fit it with groups, or give rows that it did not train on."
            )
        return from_cv_proba(model)
    if np.array_equal(np.sort(trained_on), np.sort(truth)):
        warn_user(
            "y holds the frozen model's training labels in another order. If these are its "
            "training rows, the promise will not hold: give them in the order of its fit."
        )
    method = usable_method(model)
    scores, predicted = _score(model, X, method)
    floor = probability_floor(scores) if method == "predict_proba" else None
    return HeldOut(np.arange(len(truth)), as_logits(scores, floor), predicted, method, floor)


def from_cv_proba(model: BaseEstimator) -> HeldOut:
    rows = np.flatnonzero(np.isfinite(model.cv_proba_).all(axis=1))
    probabilities = model.cv_proba_[rows]
    floor = probability_floor(probabilities)
    logits = as_logits(probabilities, floor)
    return HeldOut(rows, logits, probabilities.argmax(axis=1), "predict_proba", floor)


def from_folds(
    estimator: BaseEstimator,
    final: BaseEstimator,
    X: Inputs,
    y: np.ndarray,
    groups: np.ndarray | None,
    splits: list[Split],
    n_jobs: int | None,
) -> HeldOut:
    """Cross-validated scores, each fold's stretched to the scale of the `final` model.

    More rows make most models' scores sharper, so the folds' threshold would let too many of the
    final model's rows pass. The stretch is measured on rows that both models trained on.
    """
    classes, method = fitted_classes(final), usable_method(final)
    folds = Parallel(n_jobs)(
        delayed(_run_fold)(estimator, X, y, groups, split, classes, method) for split in splits
    )
    floor = None
    if method == "predict_proba":
        floor = min(probability_floor(fold.scores) for fold in folds)
    rows = np.concatenate([test for _, test in splits])
    logits, start = np.full((len(rows), len(classes)), -np.inf), 0
    for fold in folds:
        final_scores, _ = _score(final, take_rows(X, fold.probe_rows), method)
        stretch = _stretch(as_logits(fold.probe_scores, floor), as_logits(final_scores, floor))
        logits[start : start + len(fold.scores), fold.columns] = stretch * as_logits(
            fold.scores, floor
        )
        start += len(fold.scores)
    return HeldOut(rows, logits, np.concatenate([fold.predicted for fold in folds]), method, floor)


def make_splits(cv: Folds, X: Inputs, y: np.ndarray, groups: np.ndarray | None) -> list[Split]:
    """Splits in which no row is held out twice, because it would count as new evidence."""
    every_row = np.arange(len(y))
    if not isinstance(cv, Integral):
        splits = check_cv(cv, y, classifier=True).split(X, y, groups)
    elif groups is not None:
        n_folds = min(check_count(cv, "cv", minimum=2), groups.max() + 1)
        splits = GroupKFold(n_folds).split(every_row, y, groups)
    else:
        splits = dealt_folds(y, check_count(cv, "cv", minimum=2), seed=0)
    is_used, fresh_splits = np.zeros(len(y), bool), []
    units = every_row if groups is None else groups
    for train, test in splits:
        train, test = every_row[train], np.unique(every_row[test])
        if np.isin(units[test], units[train]).any():
            raise ValueError(
                f"cv trains on {'rows' if groups is None else 'groups'} that it also holds out, "
                "so the accuracy would look too high. Pass a number of folds."
            )
        if not is_used[test].all():
            fresh_splits.append((train, test[~is_used[test]]))
            is_used[test] = True
    if not fresh_splits:
        raise ValueError("cv holds out no rows. Pass a number of folds.")
    return fresh_splits


def _run_fold(
    estimator: BaseEstimator,
    X: Inputs,
    y: np.ndarray,
    groups: np.ndarray | None,
    split: Split,
    classes: np.ndarray,
    method: str,
) -> _Fold:
    train, test = split
    if len(np.unique(y[train])) == 1:  # which most classifiers refuse
        estimator, method = DummyClassifier(), "predict_proba"
    model = fit_copy(
        estimator, take_rows(X, train), y[train], None if groups is None else groups[train]
    )
    columns = find_columns(fitted_classes(model), classes)
    scores, predicted = _score(model, take_rows(X, test), method)
    probe_rows = np.random.default_rng(0).permutation(train)[:_PROBE_ROWS]
    probe_scores, _ = _score(model, take_rows(X, probe_rows), method)
    predicted = np.where(predicted >= 0, columns[predicted], -1)
    return _Fold(scores, columns, predicted, probe_rows, probe_scores)


def _score(model: BaseEstimator, X: Inputs, method: str) -> tuple[np.ndarray, np.ndarray]:
    scores, predicted = [], []
    for block in row_blocks(X, len(model.classes_)):
        scores.append(class_scores(model, block, method))
        predicted.append(predicted_columns(model, block, scores[-1]))
    refuse_nan(joined := np.concatenate(scores))
    return joined, np.concatenate(predicted)


def _stretch(fold_logits: np.ndarray, final_logits: np.ndarray) -> float:
    """The typical ratio of the two models' leads of their best class over their second."""
    if fold_logits.shape[1] < 2:
        return 1.0
    fold_lead, final_lead = (
        np.diff(np.partition(logits, -2, axis=1)[:, -2:]).ravel()
        for logits in (fold_logits, final_logits)
    )
    both = (fold_lead > 0) & (final_lead > 0)
    return float(np.median(final_lead[both] / fold_lead[both])) if both.any() else 1.0
