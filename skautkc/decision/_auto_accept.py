"""A classifier that knows which of its answers need no person."""

import copy
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin
from sklearn.utils import Tags, get_tags, indexable
from sklearn.utils.validation import check_is_fitted

from skautkc._calibration import as_logits
from skautkc._codebook import Codebook, check_codebook
from skautkc._held_out import check_groups, find_units
from skautkc._migrations.decisions import upgrade_auto_accept
from skautkc._optional import needs_extra
from skautkc._ranking.estimators import Inputs, Ranker, count_rows, final_estimator, rereadable
from skautkc._ranking.labels import match_labels, refuse_nan
from skautkc._ranking.ranks import check_confidence_level
from skautkc._ranking.short_lists import Allowed, AllowedLabels, best_columns
from skautkc._state import VersionedState
from skautkc._validation import as_array, check_count, check_labels, check_number
from skautkc.decision import _answers, _audit
from skautkc.decision._answers import EVEN_ODDS, Candidates, Outcomes, Tree, answered
from skautkc.decision._evidence import CrossValidation, LabelledRows, fit_and_hold_out
from skautkc.decision._threshold import find_threshold

# By NumPy's kind. A column that has only gaps would otherwise have no type.
_DTYPES = {
    "U": nw.String(),
    "O": nw.String(),
    "i": nw.Int64(),
    "f": nw.Float64(),
    "b": nw.Boolean(),
}


class AutoAcceptClassifier(ClassifierMixin, MetaEstimatorMixin, VersionedState):
    """Calibrates a classifier, and gives only the answers that are safe to accept unseen.

    `fit` finds the lowest probability at which the answers are right at least `target_accuracy`
    of the time, with `confidence_level`. That is a promise about all answers together, not about
    each row or class, and it assumes that new rows are like the old.

    Whatever the target, there is no answer that is more likely wrong than right, and none for an
    unfamiliar row. Calibration divides all scores by one temperature, which keeps their order.

    Parameters
    ----------
    estimator : classifier
        Any scikit-learn classifier with `decision_function` or `predict_proba`. A copy is fitted
        on all rows, and more copies on the folds of `cv`. One that has `cv_proba_` after its fit,
        as `AUTKCEnsembleClassifier` does, needs no folds unless `cv` is a splitter. A
        `FrozenEstimator` is not fitted: give `fit` rows that it did not train on, or, if it has
        `cv_proba_`, exactly those that it did, in their order.
    target_accuracy : float, default=0.98
        Below 1. If it is out of reach, nothing is accepted, and `fit` warns with the accuracy
        that it could promise. With the defaults, it takes at least 149 rows.
    confidence_level : float, default=0.95
        How often, over the luck of the labelled rows, the promise must hold.
    cv : int, splitter or iterable of (train, test), default=5
        A number gives shuffled folds that share out each class, and keep groups and copies
        whole. No more of them are fitted than it takes to hold out ``500 / (1 - target_accuracy)``
        rows. A row that several splits hold out counts once, and so does a row with its copies.
        One whose class its split does not train on counts as an error, as a new class would.
    n_jobs : int, default=None
        How many folds to fit at once.
    codebook : Codebook, default=None
        By default that of the estimator, if it has one. `decide` gives its titles and, if it has
        parents, may answer with a broader code, which is right if the true label falls under it.
        The promise then holds for all answers together, and for those of `accept` alone.

    Attributes
    ----------
    estimator_ : classifier
        The fitted model that predicts. If it is trained further, the threshold no longer holds,
        and predicting is an error.
    classes_ : ndarray of shape (n_classes,)
    threshold_ : float
        The probability that an answer needs. It is infinite if the target is out of reach.
    accepted_share_, answered_share_ : float
        The shares of new rows that you can expect `accept` to accept, and `decide` to answer at
        some level: those of the held-out rows.
    accepted_accuracy_ : float
        The accuracy of the accepted held-out rows, or NaN if there are none.
    temperature_ : float
        What the scores, or the logarithms of the probabilities, are divided by.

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
        cv: CrossValidation = 5,
        n_jobs: int | None = None,
        codebook: Codebook | None = None,
    ) -> None:
        self.estimator = estimator
        self.target_accuracy = target_accuracy
        self.confidence_level = confidence_level
        self.cv = cv
        self.n_jobs = n_jobs
        self.codebook = codebook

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
        level = check_confidence_level(self.confidence_level)
        (X,) = indexable(rereadable(X))
        X = as_array(X) if count_rows(X) is None and hasattr(X, "__array__") else X
        n_rows = count_rows(X)
        labels = check_labels(y, len(X) if n_rows is None else n_rows, "y")
        if (codebook := check_codebook(self.codebook)) is not None:
            codebook._positions(labels, "y")  # to fail before the fits
        rows = LabelledRows(X, labels, check_groups(groups, len(labels)))

        model, evidence = fit_and_hold_out(self.estimator, rows, self.cv, target, self.n_jobs)
        classes, own = evidence.ranker.classes, getattr(final_estimator(model), "codebook", None)
        tree = Tree(classes, codebook or (own if isinstance(own, Codebook) else None))
        temperature = evidence.temperature(match_labels(labels, classes, len(classes)).columns)
        positions, held_out = evidence.candidates(tree, temperature)
        least = _answers.least_familiarity(held_out, target, evidence.weighs_terms)
        truth = tree.find(labels, len(labels))[positions]
        units = None if rows.groups is None or rows.units is None else rows.units[positions]
        held_out = held_out.without_refused(least)
        threshold, answers_leaves = find_threshold(
            held_out, tree, truth, units, target, level, evidence.is_of_folds
        )
        held_out = held_out if answers_leaves else held_out.without_leaves(tree)
        _, is_right = answered(tree.outcomes(held_out, truth)[0], threshold)

        with self._updating() as draft:
            draft.estimator_, draft.classes_, draft._tree = model, classes, tree
            draft._estimator_revision = _revision_of(model)
            draft._method, draft._floor = evidence.ranker.method, evidence.floor
            draft._ranges = _answers.familiar_ranges(model, X)
            draft._weighs_terms, draft._least_familiarity = evidence.weighs_terms, least
            draft.temperature_, draft.threshold_ = temperature, threshold
            draft._answers_leaves, draft._refuses_unread = answers_leaves, True
            draft._promise = target, level
            draft.accepted_share_ = len(is_right) / len(truth)
            draft.accepted_accuracy_ = float(is_right.mean()) if len(is_right) else np.nan
            draft.answered_share_, draft._unfamiliar_share = held_out.shares(least, threshold)
            draft._n_held_out = len(truth) if units is None else _audit.worth_in_rows(units)
        return self

    def accept(self, X: Inputs, *, allowed: Allowed | None = None) -> np.ndarray:
        """Whether each row's label from `predict` can be accepted unseen.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
        allowed : collection of labels, or boolean array, default=None
            As in :func:`~skautkc.metrics.predict_top_k`. Any other label is never accepted.

        Returns
        -------
        ndarray of bool, of shape (n_samples,)
        """
        now = self._checked()
        return now._read(X, allowed)[0].confidence >= now.threshold_

    def decide(self, X: Inputs, *, k: int = 5, allowed: Allowed | None = None) -> Inputs:
        """The most detailed answer that is safe for each row, and a short list for a person.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
        k : int, default=5
            The length of the short list, at most the number of classes.
        allowed : collection of labels, or boolean array, default=None
            As in :func:`~skautkc.metrics.predict_top_k`. A broader code sums only the allowed
            labels under it. If a list names any broader code, only those that it names are given.

        Returns
        -------
        DataFrame
            Of X's library, or of pandas if X is no frame, and with X's index.

            - `answer`, `level` and `probability` are gaps where a person must decide. Level 1 is
              the broadest.
            - `reason` says why there is no answer: "empty or unknown text", "unfamiliar", "not
              allowed", "more likely wrong than right" or "below the threshold".
            - `label_1`, `probability_1` and so on are the short list. It ends in gaps where fewer
              than `k` labels are allowed.
            - With a codebook, `title` and `title_1` to `title_k` are the titles of those codes.
        """
        now, k = self._checked(), check_count(k, "k")
        found, lists, list_chances = now._read(X, allowed, min(k, len(now.classes_)))
        levels, codes, chances = found.answers(now.threshold_)
        reasons = {
            "empty or unknown text": found.is_unread,
            "unfamiliar": found.is_unfamiliar(now._least_familiarity, now.threshold_),
            "not allowed": (found.best_chance >= now.threshold_) & (allowed is not None),
            "more likely wrong than right": found.best_chance < EVEN_ODDS,
        }
        reason = np.select(list(reasons.values()), list(reasons), "below the threshold")
        tree, no_answer = now._tree, levels == 0
        columns = {"answer": (tree.labels[codes], no_answer)}
        if tree.codebook is not None:
            columns["title"] = tree.codebook._titles[codes], no_answer
        columns |= {"level": (levels, no_answer), "probability": (chances, no_answer)}
        columns["reason"] = reason, ~no_answer
        for place, (codes, chances) in enumerate(zip(lists.T, list_chances.T, strict=True), 1):
            columns[f"label_{place}"] = tree.labels[codes], codes < 0
            if tree.codebook is not None:
                columns[f"title_{place}"] = tree.codebook._titles[codes], codes < 0
            columns[f"probability_{place}"] = chances, codes < 0
        return _frame_like(X, columns)

    def audit(self, X: Inputs, y: ArrayLike | None = None) -> _audit.AuditReport:
        """Whether a new batch looks like the training rows, and whether the promise still holds.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
        y : array-like of shape (n_samples,), default=None
            The true labels, if a person has checked these rows. Draw them at random.

        Returns
        -------
        AuditReport
        """
        now, X = self._checked(), rereadable(X)
        found, tree, (target, level) = now._read(X)[0], now._tree, now._promise
        n_rows, expected = len(found.codes), (now.answered_share_, now._unfamiliar_share)
        if not n_rows:
            return _audit.AuditReport(0, np.nan, expected[0], np.nan, expected[1], False, target)
        truth = None if y is None else tree.find(y, n_rows)
        units = find_units(X, found.predicted if truth is None else truth)
        units = np.arange(n_rows) if units is None else units
        shares = found.shares(now._least_familiarity, now.threshold_)
        has_shifted = _audit.has_shifted(shares, units, expected, now._n_held_out)
        summary = n_rows, shares[0], expected[0], shares[1], expected[1], has_shifted, target
        if truth is None:
            return _audit.AuditReport(*summary)
        promises = [answered(own, now.threshold_) for own in tree.outcomes(found, truth)]
        intervals = [_audit.accuracy_interval(right, units[at], level) for at, right in promises]
        is_refuted = any(high < target for _, _, high in intervals)
        rows, is_right = promises[-1]  # of the answers at all levels
        answers = found.answers(now.threshold_)[1][rows]
        worst_codes = _audit.worst_codes(tree.labels, answers, is_right, target, is_refuted)
        return _audit.AuditReport(*summary, *intervals[-1], is_refuted, worst_codes)

    def predict(self, X: Inputs) -> np.ndarray:
        """The estimator's label for every row, accepted or not."""
        return self._checked()._ranker.estimator.predict(X)

    def predict_proba(self, X: Inputs) -> np.ndarray:
        """Calibrated probabilities, with a column for each of `classes_`."""
        return special.softmax(self._all_logits(X), axis=1)

    def decision_function(self, X: Inputs) -> np.ndarray:
        """The scores whose softmax is `predict_proba`. For two classes, their difference."""
        logits = self._all_logits(X)
        return logits[:, 1] - logits[:, 0] if logits.shape[1] == 2 else logits

    def _checked(self) -> Self:
        """One state for a whole call, in which the estimator is the one that was tested."""
        check_is_fitted(self)
        now = self._snapshot()
        ranker = now._ranker = Ranker(now.estimator_, now._method)
        has_more_classes = len(ranker.classes) != len(now.classes_)
        if has_more_classes or _revision_of(ranker.estimator) != now._estimator_revision:
            raise ValueError(
                "estimator_ has changed since the threshold was found, so the promise no longer "
                "holds. Find a new one on labelled rows that it did not train on: "
                "AutoAcceptClassifier(FrozenEstimator(model.estimator_), ...).fit(X, y)."
            )
        return now

    def _logits(self, scores: np.ndarray) -> np.ndarray:
        return as_logits(scores, self._floor) / self.temperature_

    def _all_logits(self, X: Inputs) -> np.ndarray:
        now = self._checked()
        return now._logits(refuse_nan(now._ranker.scores(X)))

    def _read(
        self, X: Inputs, allowed: Allowed | None = None, k: int = 0
    ) -> tuple[Candidates, np.ndarray, np.ndarray]:
        """The candidates that the rules leave, and short lists of k codes with their chances."""
        ranker, tree, restriction = self._ranker, self._tree, AllowedLabels(allowed, self.classes_)
        blocks, lists, list_chances = [], [np.empty((0, k), np.int64)], [np.empty((0, k))]
        for rows, block, scores in ranker.blocks(X, restriction.check_length):
            logits, mask = self._logits(scores), restriction.mask(rows)
            probabilities, known = special.softmax(logits, axis=1), np.ones(len(scores))
            if self._refuses_unread:
                known = _answers.known_shares(ranker.estimator, block, len(scores))
            familiarity = _answers.measure_familiarity(logits, known, self._weighs_terms)
            familiarity[_answers.rows_out_of_range(self._ranges, block)] = -np.inf
            predicted = ranker.predicted(block, scores)
            found = tree.candidates(probabilities, predicted, familiarity, known == 0)
            if mask is not None:
                left = tree.candidates(probabilities * mask, predicted, familiarity, known == 0)
                found = left._replace(best_chance=found.best_chance)
            blocks.append(found)
            if k:
                columns = best_columns(scores, k, mask, predicted)
                cells = np.arange(len(columns))[:, None], columns
                lists.append(np.where(mask is None or mask[cells], tree.positions[columns], -1))
                list_chances.append(probabilities[cells])
        found = Candidates.join(blocks).without_refused(self._least_familiarity)
        if len(restriction.listed) and tree.depth > 1:
            found = found.without_codes(tree.left_out_by(restriction.listed))
        found = found if self._answers_leaves else found.without_leaves(tree)
        return found, np.vstack(lists), np.vstack(list_chances)

    def _outcomes(self, X: Inputs, y: ArrayLike) -> list[Outcomes]:
        """For `AcceptanceDisplay`: those of `accept`, and of `decide` if it has broader answers."""
        now = self._checked()
        found = now._read(X)[0]
        return now._tree.outcomes(found, now._tree.find(y, len(found.codes)))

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

    def _upgraded(self, state: dict[str, Any]) -> dict[str, Any]:
        return upgrade_auto_accept(state, _revision_of)

    def _export_attributes(self, attributes: dict[str, Any]) -> dict[str, Any]:
        if "_tree" in attributes:
            attributes["_codebook"] = attributes.pop("_tree").codebook
        return attributes

    def _import_attributes(self, attributes: dict[str, Any]) -> dict[str, Any]:
        if "_codebook" in attributes:
            attributes["_tree"] = Tree(attributes["classes_"], attributes.pop("_codebook"))
        return attributes


def _revision_of(model: BaseEstimator) -> list[int]:
    """Numbers that further training changes: ours, and scikit-learn's counts of rows seen."""
    final = final_estimator(model)
    return [int(np.sum(getattr(final, name, 0))) for name in ("_revision", "t_", "class_count_")]


def _frame_like(X: Inputs, columns: dict[str, tuple[np.ndarray, np.ndarray]]) -> Inputs:
    """A frame of X's library. Each column comes with the mask of its gaps."""
    given = nw.from_native(X, eager_only=True, pass_through=True, allow_series=True)
    is_frame = isinstance(given, nw.DataFrame | nw.Series)
    if is_frame and not given.implementation.is_pandas():
        cells = {name: np.ma.MaskedArray(*both).tolist() for name, both in columns.items()}
        schema = {name: _DTYPES.get(values.dtype.kind) for name, (values, _) in columns.items()}
        return nw.from_dict(cells, schema, backend=given.implementation).to_native()
    with needs_extra("tables"):
        import pandas as pd

    text = pd.Index([""]).dtype  # which pandas would not infer for a column of gaps

    def column(values: np.ndarray, gaps: np.ndarray) -> ArrayLike:
        if values.dtype.kind in "iu":
            return pd.arrays.IntegerArray(values, gaps.copy())
        gap = np.array(None, values.dtype if values.dtype.kind in "fMm" else object)
        cells = np.where(gaps, gap, values)
        return pd.array(cells, text) if values.dtype.kind in "UO" else cells

    index = X.index if is_frame else None
    return pd.DataFrame({name: column(*both) for name, both in columns.items()}, index, copy=False)
