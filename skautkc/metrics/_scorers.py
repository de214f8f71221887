"""Scorers for scikit-learn's searches and cross-validation."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self, get_args

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.metadata_routing import MetadataRequest

from skautkc._ranking.estimators import Inputs, ResponseMethod
from skautkc._ranking.ranks import (
    Average,
    Ties,
    check_cutoffs,
    check_options,
    rank_with_estimator,
    warn_if_k_covers_all_classes,
)
from skautkc._validation import check_choice, check_count, check_flag


@dataclass(eq=False, repr=False)
class AUTKCScorer:
    """What the scorer factories return: a callable ``scorer(estimator, X, y_true)``.

    Make one with :func:`make_autkc_scorer`, :func:`make_top_k_scorer` or
    :func:`make_multi_scorer`. It uses `sample_weight` whenever it is passed, with metadata
    routing on or off. It predicts in blocks of about four million scores, so it never holds
    those of all rows at once.
    """

    __module__ = "skautkc.metrics"

    cutoffs: dict[str, tuple[int, int | None]]
    average: Average
    ties: Ties
    response_method: ResponseMethod
    as_dict: bool = False
    reciprocal_rank: bool = False
    sample_weight_request: bool | str | None = field(default=True, init=False)

    def __post_init__(self) -> None:
        check_options(average=self.average, ties=self.ties)
        for k_min, k in self.cutoffs.values():
            check_options(k, k_min)
        check_choice(self.response_method, "response_method", get_args(ResponseMethod))

    def __call__(
        self,
        estimator: BaseEstimator,
        X: Inputs,
        y_true: ArrayLike,
        sample_weight: ArrayLike | None = None,
    ) -> Any:
        """The score as a float, or a dict of them from a multi-metric scorer."""
        ranks = rank_with_estimator(estimator, X, y_true, self.response_method)
        largest_k = max((k or 0 for _, k in self.cutoffs.values()), default=0)
        warn_if_k_covers_all_classes(largest_k, ranks.n_classes)
        weights = ranks.row_weights(sample_weight, self.average)
        credits = {name: ranks.credit(k, low, self.ties) for name, (low, k) in self.cutoffs.items()}
        if self.reciprocal_rank:
            credits["reciprocal_rank"] = ranks.reciprocal(None, self.ties)
        scores = {name: float(np.average(own, weights=weights)) for name, own in credits.items()}
        return scores if self.as_dict else scores[self.__name__]

    @property
    def __name__(self) -> str:
        # skorch's scoring callbacks name their history column by this.
        return ", ".join([*self.cutoffs, *["reciprocal_rank"] * self.reciprocal_rank])

    def __repr__(self) -> str:
        return (
            f"AUTKCScorer({self.__name__}, average={self.average!r}, ties={self.ties!r}, "
            f"response_method={self.response_method!r})"
        )

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """Under metadata routing, take `sample_weight` (the default), ignore it, or alias it."""
        self.sample_weight_request = sample_weight
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        """The metadata that this scorer asks for."""
        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="sample_weight", alias=self.sample_weight_request)
        return request

    def _accept_sample_weight(self) -> bool:
        # With routing off, a multi-metric search calls this private hook on every scorer.
        return True


def make_autkc_scorer(
    k: int | None = 5,
    *,
    k_min: int = 1,
    average: Average = "micro",
    ties: Ties = "pessimistic",
    response_method: ResponseMethod = "auto",
) -> AUTKCScorer:
    """Make a scorer of AUTKC@`k`, for ``scoring=``.

    It reads the columns' labels from the estimator's `classes_`, so a fold may lack some classes.
    A label that the estimator never saw is a miss, so a fold with only such labels scores 0.

    Parameters
    ----------
    k, k_min, average, ties
        As in :func:`autkc_score`. This `k` is fixed, whatever `k` the estimator trains with.
    response_method : {"auto", "decision_function", "predict_proba"}, default="auto"
        What to rank by. "auto" is `decision_function` where the estimator has one, because
        float32 probabilities underflow into false ties. One that scores pairs of classes, as
        with ``SVC(decision_function_shape="ovo")``, is refused.

    Returns
    -------
    AUTKCScorer

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.linear_model import RidgeClassifier
    >>> from sklearn.model_selection import cross_val_score
    >>> from skautkc import make_autkc_scorer
    >>> X, y = load_digits(return_X_y=True)
    >>> cross_val_score(RidgeClassifier(), X, y, scoring=make_autkc_scorer(k=3)).mean().round(2)
    np.float64(0.94)
    """
    name = "autkc" + (f"_{k_min}_to" if k_min != 1 else "") + f"_{'all' if k is None else k}"
    return AUTKCScorer({name: (k_min, k)}, average, ties, response_method)


def make_top_k_scorer(
    k: int,
    *,
    average: Average = "micro",
    ties: Ties = "pessimistic",
    response_method: ResponseMethod = "auto",
) -> AUTKCScorer:
    """Make a scorer of top-`k` accuracy, for ``scoring=``.

    Parameters
    ----------
    k, average, ties, response_method
        As in :func:`make_autkc_scorer`.

    Returns
    -------
    AUTKCScorer

    Examples
    --------
    >>> from skautkc import make_top_k_scorer
    >>> make_top_k_scorer(3)
    AUTKCScorer(top_3, average='micro', ties='pessimistic', response_method='auto')
    """
    k = check_count(k, "k")
    return AUTKCScorer({f"top_{k}": (k, k)}, average, ties, response_method)


def make_multi_scorer(
    autkc: int | Iterable[int] = (3, 5),
    top_k: int | Iterable[int] = (1, 5),
    *,
    average: Average = "micro",
    ties: Ties = "pessimistic",
    response_method: ResponseMethod = "auto",
    reciprocal_rank: bool = False,
) -> AUTKCScorer:
    """Make one scorer that returns several metrics from a single prediction.

    Its keys read ``autkc_5`` and ``top_1``. In a search, name one of them as ``refit=``.

    Parameters
    ----------
    autkc : int or iterable of int, default=(3, 5)
        The cut-offs of AUTKC.
    top_k : int or iterable of int, default=(1, 5)
        The cut-offs of top-k accuracy.
    average, ties, response_method
        As in :func:`make_autkc_scorer`.
    reciprocal_rank : bool, default=False
        Add the key ``reciprocal_rank``, with the value of :func:`reciprocal_rank_score`.

    Returns
    -------
    AUTKCScorer

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.linear_model import RidgeClassifier
    >>> from sklearn.model_selection import cross_validate
    >>> from skautkc.metrics import make_multi_scorer
    >>> X, y = load_digits(return_X_y=True)
    >>> sorted(cross_validate(RidgeClassifier(), X, y, scoring=make_multi_scorer(5, 1)))
    ['fit_time', 'score_time', 'test_autkc_5', 'test_top_1']
    """
    cutoffs: dict[str, tuple[int, int | None]] = {
        **{f"autkc_{k}": (1, k) for k in check_cutoffs(autkc, "autkc")},
        **{f"top_{k}": (k, k) for k in check_cutoffs(top_k, "top_k")},
    }
    reciprocal_rank = check_flag(reciprocal_rank, "reciprocal_rank")
    if not cutoffs and not reciprocal_rank:
        raise ValueError("autkc and top_k are both empty: give at least one cut-off.")
    return AUTKCScorer(
        cutoffs, average, ties, response_method, as_dict=True, reciprocal_rank=reciprocal_rank
    )
