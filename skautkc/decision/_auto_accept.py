"""A classifier that knows which of its answers need no person."""

import copy
import math
from collections.abc import Iterator
from numbers import Integral
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags, get_tags, indexable
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from skautkc._ranking import (
    Inputs,
    class_scores,
    count_rows,
    distinct_values,
    fitted_classes,
    match_labels,
    predicted_columns,
    refuse_nan,
    row_blocks,
)
from skautkc._state import VersionedState
from skautkc._validation import as_array, check_labels, check_number
from skautkc._validation.targets import require_two_classes
from skautkc._warn import warn_user
from skautkc.decision import _held_out
from skautkc.decision._calibration import Calibration, confidence_in, fit_temperature
from skautkc.decision._threshold import NOTHING, ThresholdSearch


class AutoAcceptClassifier(ClassifierMixin, MetaEstimatorMixin, VersionedState):
    """Calibrates a classifier, and tells which of its predictions are safe to accept unseen.

    `fit` finds the lowest probability at which the accepted rows are right at least
    `target_accuracy` of the time, with `confidence_level`. That is a promise about all accepted
    rows together, not about each row or class, and it assumes that new rows are like the old.

    Calibration divides all scores by one temperature, so the labels and their order stay the
    estimator's own.

    Parameters
    ----------
    estimator : classifier
        Any scikit-learn classifier with `decision_function` or `predict_proba`. A copy is fitted
        on all rows, and more copies on the folds of `cv`. One that has `cv_proba_` after its fit,
        as `AUTKCEnsembleClassifier` does, needs no folds unless `cv` is a splitter. A
        `FrozenEstimator` is not fitted: give `fit` rows that it did not train on, or, if it is
        our ensemble, exactly those that it did, in their order.
    target_accuracy : float, default=0.98
        Below 1. If it is out of reach, nothing is accepted, and `fit` warns with the accuracy
        that it could promise. With the defaults, it takes at least 149 rows.
    confidence_level : float, default=0.95
        How often, over the luck of the labelled rows, the promise must hold.
    cv : int, splitter or iterable of (train, test), default=5
        A number gives shuffled folds that share out each class, or keep each group whole. A row
        that several splits hold out counts once.
    n_jobs : int, default=None
        How many folds to fit at once.

    Attributes
    ----------
    estimator_ : classifier
        The fitted model that predicts.
    classes_ : ndarray of shape (n_classes,)
    threshold_ : float
        A row is accepted if its predicted label has at least this probability. It is infinite if
        the target is out of reach.
    accepted_share_ : float
        The share of new rows that you can expect to be accepted: that of the held-out rows.
    accepted_accuracy_ : float
        The accuracy of the accepted held-out rows, or NaN if there are none.
    temperature_ : float
        What the scores, or the logarithms of the probabilities, are divided by.

    Notes
    -----
    With a `FrozenEstimator` and new rows, the threshold is tested on the very model that predicts.
    Otherwise it is tested on models that saw fewer rows, which assumes that more rows make a model
    no worse. They also tend to make its scores sharper; that is measured and allowed for. A
    held-out row whose class no training row has counts as an error, as a new class would.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.linear_model import RidgeClassifier
    >>> from skautkc.decision import AutoAcceptClassifier
    >>> X, y = load_digits(return_X_y=True)
    >>> model = AutoAcceptClassifier(RidgeClassifier()).fit(X[::2], y[::2])
    >>> accepted = model.accept(X[1::2])
    >>> print(f"{accepted.mean():.0%}, {model.score(X[1::2][accepted], y[1::2][accepted]):.1%}")
    75%, 99.4%
    """

    __module__ = "skautkc.decision"
    # Its decision_function is sound even where its estimator's is not, and keeps its order.
    _rescales_scores = True

    def __init__(
        self,
        estimator: BaseEstimator,
        *,
        target_accuracy: float = 0.98,
        confidence_level: float = 0.95,
        cv: _held_out.Folds = 5,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.target_accuracy = target_accuracy
        self.confidence_level = confidence_level
        self.cv = cv
        self.n_jobs = n_jobs

    def fit(self, X: Inputs, y: ArrayLike, *, groups: ArrayLike | None = None) -> Self:
        """Fit the estimator, then the temperature and the threshold on held-out scores.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            What the estimator takes.
        y : array-like of shape (n_samples,)
        groups : array-like of shape (n_samples,), default=None
            A label shared by rows that are not independent, such as those of one customer. Folds
            keep a group whole, and rows that err together count as less evidence. They also go to
            an estimator whose `fit` names `groups`, and to a search whose `cv` needs them.

        Returns
        -------
        self
        """
        target = check_number(self.target_accuracy, "target_accuracy", above=0, below=1)
        level = check_number(self.confidence_level, "confidence_level", above=0, below=1)
        (X,) = indexable(list(X) if isinstance(X, Iterator) else X)
        X = as_array(X) if count_rows(X) is None and hasattr(X, "__array__") else X
        n_rows = count_rows(X)
        labels = check_labels(y, len(X) if n_rows is None else n_rows, "y")
        group_codes = None if groups is None else _encode_groups(groups, len(labels))

        model, held = self._fit_and_hold_out(X, labels, group_codes)
        classes = fitted_classes(model)
        truth = match_labels(labels, classes, len(classes)).columns[held.rows]
        temperature = fit_temperature(held.logits, truth)
        search = ThresholdSearch(
            confidence_in(held.logits, held.predicted, temperature),
            (held.predicted != truth) | (truth < 0),
            None if group_codes is None else group_codes[held.rows],
            level,
        )
        found = search.lowest_threshold(target)
        if found is NOTHING:
            _warn_out_of_reach(target, level, search.reachable_accuracy(target), len(held.rows))

        self.estimator_, self.classes_ = model, classes
        self._method, self._floor, self.temperature_ = held.method, held.floor, temperature
        self.threshold_ = found.value
        self.accepted_share_, self.accepted_accuracy_ = found.share, found.accuracy
        return self

    def _fit_and_hold_out(
        self, X: Inputs, y: np.ndarray, groups: np.ndarray | None
    ) -> tuple[BaseEstimator, _held_out.HeldOut]:
        if isinstance(self.estimator, FrozenEstimator):
            model = self.estimator.estimator
            classes = fitted_classes(model)
            truth = match_labels(y, classes, len(classes)).columns
            return model, _held_out.from_frozen(model, X, truth, groups)
        if get_tags(self.estimator).input_tags.pairwise:
            raise ValueError(
                "A precomputed kernel cannot be split into folds here. Fit the estimator yourself, "
                "and pass it in a FrozenEstimator, with rows that it did not train on."
            )
        require_two_classes(distinct_values(y, "y")[0], "y")
        # Before the fit, so that a bad cv fails at once.
        splits = _held_out.make_splits(self.cv, X, y, groups)
        model = _held_out.fit_copy(self.estimator, X, y, groups)
        # Other splits than a number of folds say which rows must not be held out together.
        keeps_groups = groups is None or has_fit_parameter(model, "groups")
        if hasattr(model, "cv_proba_") and keeps_groups and isinstance(self.cv, Integral):
            return model, _held_out.from_cv_proba(model)
        return model, _held_out.from_folds(self.estimator, model, X, y, groups, splits, self.n_jobs)

    def accept(self, X: Inputs) -> np.ndarray:
        """Whether each row's label from `predict` can be accepted unseen.

        Returns
        -------
        ndarray of bool, of shape (n_samples,)
        """
        check_is_fitted(self)
        accepted, start = [], 0
        for block in row_blocks(X, len(self.classes_)):
            logits = self._logits(block, start)
            predicted = predicted_columns(self.estimator_, block, logits)
            is_sure = confidence_in(logits, predicted) >= self.threshold_
            accepted.append(is_sure & (predicted >= 0))
            start += len(logits)
        return np.concatenate(accepted)

    def predict(self, X: Inputs) -> np.ndarray:
        """The estimator's label for every row, accepted or not."""
        check_is_fitted(self)
        return self.estimator_.predict(X)

    def predict_proba(self, X: Inputs) -> np.ndarray:
        """Calibrated probabilities, with a column for each of `classes_`."""
        return special.softmax(self._logits(X), axis=1)

    def decision_function(self, X: Inputs) -> np.ndarray:
        """The scores whose softmax is `predict_proba`. For two classes, their difference."""
        logits = self._logits(X)
        return logits[:, 1] - logits[:, 0] if logits.shape[1] == 2 else logits

    def _logits(self, X: Inputs, first_row: int = 0) -> np.ndarray:
        check_is_fitted(self)
        scores = class_scores(self.estimator_, X, self._method)
        refuse_nan(scores, first_row)
        return Calibration(self.temperature_, self._floor).logits(scores)

    @property
    def n_features_in_(self) -> int:
        """That of `estimator_`, if it has one."""
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        """Those of `estimator_`, if it has them."""
        return self.estimator_.feature_names_in_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = copy.copy(get_tags(self.estimator).input_tags)
        return tags


def _encode_groups(groups: ArrayLike, n_rows: int) -> np.ndarray:
    distinct, codes = distinct_values(groups, "groups")
    if len(codes) != n_rows:
        raise ValueError(f"groups has {len(codes)} rows, but X has {n_rows}; they must match.")
    if len(distinct) < 2:
        raise ValueError("groups must hold at least two groups, but all rows are in one.")
    return codes


def _warn_out_of_reach(target: float, level: float, reachable: float, n_rows: int) -> None:
    needed = math.ceil(math.log(1 - level) / math.log(target))
    too_few = f" Even with no error, that target takes {needed} rows." if n_rows < needed else ""
    warn_user(
        f"target_accuracy={target:g} is out of reach, so nothing will be accepted. At "
        f"confidence_level={level:g}, the {n_rows} held-out rows could promise an accuracy of "
        f"{reachable:g}.{too_few} Lower the target, add rows or improve the model."
    )
