"""Confidence intervals for AUTKC, and the paired comparison of two models.

Both intervals add two imaginary half rows to the sample, one at each extreme. A good model loses
its credit in a few rows, and a sample that happens to miss them looks both better and more certain
than it is; the half rows stand in for what was not seen. For values of 0 or 1, the results are
close to Jeffreys' interval and to Agresti and Min's interval for paired proportions.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from skautkc._ranking.labels import distinct_values
from skautkc._ranking.ranks import (
    Average,
    Ranks,
    Ties,
    check_confidence_level,
    check_options,
    check_same_length,
    rank_rival,
    rank_true_labels,
)


@dataclass(frozen=True)
class AUTKCInterval:
    """What :func:`autkc_interval` returns.

    Attributes
    ----------
    estimate : float
        The value of :func:`autkc_score`.
    low, high : float
        The ends of the interval, within [0, 1].
    confidence_level : float
    """

    __module__ = "skautkc.metrics"

    estimate: float
    low: float
    high: float
    confidence_level: float


@dataclass(frozen=True)
class AUTKCComparison:
    """What :func:`compare_autkc` returns.

    Attributes
    ----------
    estimate : float
        The AUTKC of model a minus that of model b.
    low, high : float
        The ends of the interval for that difference.
    pvalue : float
        Two-sided, for no difference. It is below ``1 - confidence_level`` exactly when the
        interval leaves out 0.
    confidence_level : float
    """

    __module__ = "skautkc.metrics"

    estimate: float
    low: float
    high: float
    pvalue: float
    confidence_level: float


def autkc_interval(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    k: int | None = 5,
    k_min: int = 1,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    average: Average = "micro",
    ties: Ties = "pessimistic",
    confidence_level: float = 0.95,
    groups: ArrayLike | None = None,
) -> AUTKCInterval:
    """AUTKC with a confidence interval for its value on new rows of the same kind.

    The interval allows for the luck of the test set, not for that of training. It is computed
    without resampling, leans away from 0 and 1, and keeps a width when every row is right.

    Parameters
    ----------
    y_true, y_score, k, k_min, labels, average, ties
        As in :func:`autkc_score`. ``k_min=k`` gives an interval for top-k accuracy.
    sample_weight : array-like of shape (n_samples,), default=None
        How much each row matters. A row of weight 3 is still one observation, so only the
        ratios of the weights count.
    confidence_level : float, default=0.95
        How often such an interval should hold the true value.
    groups : array-like of shape (n_samples,), default=None
        A label shared by rows that are not independent, such as those of one customer.

    Returns
    -------
    AUTKCInterval
        With `estimate`, `low` and `high`.

    Examples
    --------
    >>> from skautkc.metrics import autkc_interval
    >>> y_true = [0] * 90 + [1] * 8 + [2] * 2
    >>> result = autkc_interval(y_true, [[0.5, 0.3, 0.2]] * 100, k=2)
    >>> print(f"{result.estimate:.2f}, from {result.low:.2f} to {result.high:.2f}")
    0.94, from 0.89 to 0.97
    """
    check_options(k, k_min, average, ties)
    level = check_confidence_level(confidence_level)
    ranks = rank_true_labels(y_true, y_score, labels, k)
    sample = Sample(ranks, sample_weight, average, groups)
    return sample.mean_interval(ranks.credit(k, k_min, ties), level)


def compare_autkc(
    y_true: ArrayLike,
    score_a: ArrayLike,
    score_b: ArrayLike,
    *,
    k: int | None = 5,
    k_min: int = 1,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    average: Average = "micro",
    ties: Ties = "pessimistic",
    confidence_level: float = 0.95,
    groups: ArrayLike | None = None,
) -> AUTKCComparison:
    """The AUTKC of model a minus that of model b on the same rows, with an interval and a p-value.

    Rows on which the models agree add no noise, so this can tell apart models whose own
    intervals overlap. It compares two fitted models, not two ways of training.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        True labels, of rows that played no part in choosing either model.
    score_a, score_b : array-like of shape (n_samples, n_classes)
        Each model's scores, with the same columns in the same order. Their scales may differ.
    k, k_min, labels, sample_weight, average, ties, confidence_level, groups
        As in :func:`autkc_interval`.

    Returns
    -------
    AUTKCComparison
        With `estimate`, `low`, `high` and `pvalue`. Above 0, model a is the better one.

    Examples
    --------
    >>> from skautkc.metrics import compare_autkc
    >>> y_true = [0] * 70 + [1] * 20 + [2] * 10
    >>> result = compare_autkc(y_true, [[3, 2, 1]] * 100, [[2, 3, 1]] * 100, k=2)
    >>> print(f"{result.estimate:+.2f}, from {result.low:+.2f} to {result.high:+.2f}")
    +0.25, from +0.17 to +0.33
    >>> result.pvalue < 0.001
    True
    """
    check_options(k, k_min, average, ties)
    level = check_confidence_level(confidence_level)
    ranks_a = rank_true_labels(y_true, score_a, labels, k, name="score_a")
    ranks_b = rank_rival(ranks_a, score_b, "score_b")
    gains = ranks_a.credit(k, k_min, ties) - ranks_b.credit(k, k_min, ties)
    return Sample(ranks_a, sample_weight, average, groups).compare(gains, level)


class Sample:
    """The weights of the test rows, and which of them are independent of each other."""

    def __init__(
        self,
        ranks: Ranks,
        sample_weight: ArrayLike | None,
        average: Average,
        groups: ArrayLike | None,
    ) -> None:
        self._given_weights = ranks.row_weights(sample_weight, average)
        weights = self._given_weights / self._given_weights.sum()
        self._counted = weights > 0
        self._weights = weights[self._counted]
        # A macro average fixes each class's weight, so only the spread within classes counts.
        codes = ranks.truth.codes if average == "macro" else np.zeros(len(weights), np.intp)
        self._strata = np.unique(codes[self._counted], return_inverse=True)[1]
        self._stratum_weights = np.bincount(self._strata, self._weights)
        self._has_groups = groups is not None
        units = np.arange(len(weights)) if groups is None else distinct_values(groups, "groups")[1]
        check_same_length(len(weights), len(units), "groups")
        units = units[self._counted]
        unit_weights = np.bincount(units, self._weights)
        # A cell is the rows that share a unit and a stratum.
        n_strata = len(self._stratum_weights)
        cells, self._cells = np.unique(units * n_strata + self._strata, return_inverse=True)
        self._cell_units, self._cell_strata = np.divmod(cells, n_strata)
        self._cell_weights = np.bincount(self._cells, self._weights)
        if np.count_nonzero(unit_weights) < 2:
            raise ValueError(
                f"An interval needs at least two {'rows' if groups is None else 'groups'} with a "
                "weight above zero, but there is only one."
            )
        # One over the effective number of rows, and of independent units.
        self._row_weight = float(self._weights @ self._weights)
        self._unit_weight = float(unit_weights @ unit_weights)
        self._degrees_of_freedom = max(min(1 / self._unit_weight - 1, self._freedom_in_strata()), 1)

    def _freedom_in_strata(self) -> float:
        """Satterthwaite's degrees of freedom: each stratum spends one on its own mean."""
        shares = self._cell_weights / self._stratum_weights[self._cell_strata]
        concentration = np.bincount(self._cell_strata, shares**2)
        squares = concentration * self._stratum_weights**2
        freedom = np.maximum(1 / concentration - 1, 1)
        return float(squares.sum() ** 2 / (squares**2 / freedom).sum())

    def mean_interval(self, credit: np.ndarray, level: float) -> AUTKCInterval:
        """For values in [0, 1]: quantiles of the beta distribution with the mean's moments."""
        mean, variance, imaginary = self._moments(credit)
        centre = (mean + imaginary / 2) / (1 + imaginary)
        variance += imaginary**2 * (centre**2 + (1 - centre) ** 2) / 2
        size = centre * (1 - centre) * (1 + imaginary) ** 2 / variance
        tail = (1 - level) / 2
        # Few independent units give a noisy variance: widen as Student's t does.
        size *= (special.ndtri(tail) / special.stdtrit(self._degrees_of_freedom, tail)) ** 2
        low, high = special.betaincinv(centre * size, (1 - centre) * size, [tail, 1 - tail])
        return AUTKCInterval(mean, min(float(low), mean), max(float(high), mean), level)

    def compare(self, gains: np.ndarray, level: float) -> AUTKCComparison:
        """For values in [-1, 1]: Student's interval, and the p-value of a mean of zero."""
        mean, variance, imaginary = self._moments(gains)
        # Similar models differ by a rank or two, so imaginary rows at -1 and 1 would drown the
        # data. They take the size of the gains seen, and approach 1 only when few were seen.
        differs = gains[self._counted] != 0
        sizes, weights = np.abs(gains[self._counted][differs]), self._weights[differs]
        typical = np.average(sizes, weights=weights) if differs.any() else 0.0
        size = max(typical, imaginary / (imaginary + weights.sum()))
        error = np.sqrt(variance + (imaginary * size) ** 2)
        margin = float(-special.stdtrit(self._degrees_of_freedom, (1 - level) / 2) * error)
        pvalue = float(2 * special.stdtr(self._degrees_of_freedom, -abs(mean) / error))
        return AUTKCComparison(
            mean, max(mean - margin, -1.0), min(mean + margin, 1.0), pvalue, level
        )

    def _moments(self, values: np.ndarray) -> tuple[float, float, float]:
        """The mean, its variance, and the weight of the two imaginary half rows together."""
        mean = float(np.average(values, weights=self._given_weights))
        centred = values[self._counted] - mean
        weighted = self._weights * centred
        by_row = self._residuals(weighted, self._weights, self._strata)
        row_variance = float(by_row @ by_row)
        if not self._has_groups:
            return mean, row_variance, self._row_weight
        totals = np.bincount(self._cells, weighted)
        noise = self._cell_noise(centred)
        by_cell = self._residuals(totals, self._cell_weights, self._cell_strata, noise)
        by_group = np.bincount(self._cell_units, by_cell)
        # The groups' variance is the noisier estimate, and grouping never adds certainty.
        variance = max(float(by_group @ by_group), row_variance)
        # An imaginary row counts for as many rows as fail together, up to a whole group. A sample
        # that missed the bad groups understates that number, hence the 2, found by simulation.
        # Values that are all equal, but for rounding, say nothing about it.
        together = 2 * variance / row_variance if row_variance > 1e-28 else np.inf
        return mean, variance, min(self._row_weight * together, self._unit_weight)

    def _cell_noise(self, centred: np.ndarray) -> np.ndarray:
        """The variance of each cell's mean, relative to a row's: 1 if its rows are copies.

        Differences between strata count as dependence within cells, which errs on the wide side.
        """
        sizes = np.bincount(self._cells)
        deviations = centred - (np.bincount(self._cells, centred) / sizes)[self._cells]
        within = deviations @ deviations / max(len(centred) - len(sizes), 1)
        # The square, found by simulation, about doubles a weak dependence: missing it costs more.
        independent_share = min(within / max(centred.var(), 1e-20), 1.0) ** 2
        shares = self._weights / self._cell_weights[self._cells]
        if_independent = np.bincount(self._cells, shares**2)
        return 1 - independent_share * (1 - if_independent)

    def _residuals(
        self,
        totals: np.ndarray,
        weights: np.ndarray,
        strata: np.ndarray,
        noise: np.ndarray | float = 1.0,
    ) -> np.ndarray:
        """What each row or cell adds to the mean's error, from its weighted, centred total."""
        share = weights / self._stratum_weights[strata]
        # Whatever is alone in its stratum has only the overall mean to be compared with.
        alone = share > 1 - 1e-6
        residuals = totals - np.where(alone, 0.0, share * np.bincount(strata, totals)[strata])
        # Each pulls its stratum's mean towards itself, so its residual shows only a part of its
        # variance. With equal noise that part is 1 - 2 share + sum(share**2).
        own = share**2 * noise
        shown = (1 - share) ** 2 + (np.bincount(strata, own)[strata] - own) / noise
        return residuals / np.sqrt(np.where(alone, 1.0, shown))
