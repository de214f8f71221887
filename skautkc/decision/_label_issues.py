"""Training rows whose labels are probably wrong."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from skautkc._ranking.ranks import read_probabilities


class LabelIssues(NamedTuple):
    """What :func:`find_label_issues` returns: three arrays, with the most suspect row first."""

    rows: np.ndarray
    """Positions in `y`, whatever its index says."""
    suggested: np.ndarray
    """The most probable label of each of those rows."""
    given_probability: np.ndarray
    """The probability of the label that each of those rows has now."""


LabelIssues.__module__ = "skautkc.decision"


def find_label_issues(
    y: ArrayLike, proba: ArrayLike, *, labels: ArrayLike | None = None
) -> LabelIssues:
    """Rank the rows whose labels are probably wrong, each with a suggested label.

    A row is listed if another label is more probable than its own, and the least probable labels
    come first. The list also holds the model's own mistakes, mostly towards its end, so have a
    person read it from the top. A label that only one row has comes last: a model that did not
    train on that row cannot know the label.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        The labels to check.
    proba : array-like of shape (n_samples, n_classes)
        Each row's probabilities from a model that did not train on it, such as the ensemble's
        `cv_proba_`, or ``cross_val_predict(model, X, y, method="predict_proba")``. A row that is
        all NaN, because no fold held it out, is never listed.
    labels : array-like of shape (n_classes,), default=None
        The label of each column, as in :func:`~skautkc.metrics.autkc_score`.

    Returns
    -------
    LabelIssues
        With `rows`, `suggested` and `given_probability`.

    Examples
    --------
    >>> from skautkc.decision import find_label_issues
    >>> proba = [[0.9, 0.1], [0.4, 0.6], [0.2, 0.8], [0.95, 0.05]]
    >>> issues = find_label_issues(["cat", "cat", "dog", "dog"], proba)
    >>> issues.rows.tolist(), issues.suggested.tolist()
    ([3, 1], ['cat', 'dog'])
    """
    is_scored = np.ones(1, bool)
    if isinstance(proba, np.ndarray) and proba.ndim == 2 and proba.dtype.kind == "f":
        is_scored = np.asarray(~np.isnan(proba).all(axis=1))
        if is_scored.any() and not is_scored.all():
            proba = np.where(is_scored[:, None], proba, 1 / proba.shape[1])
    proba, truth = read_probabilities(y, proba, labels, "proba")
    has_column, best = truth.columns >= 0, proba.max(axis=1).astype(float)
    given = np.where(has_column, proba[np.arange(len(proba)), truth.columns], 0.0)
    is_alone = (np.bincount(truth.codes)[truth.codes] == 1) & has_column
    rows = np.flatnonzero((best > given) & is_scored)
    rows = rows[np.lexsort([-best[rows], given[rows], is_alone[rows]])]
    return LabelIssues(rows, truth.column_labels[proba.argmax(axis=1)[rows]], given[rows])
