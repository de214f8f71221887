"""The lowest confidence at which accepted rows are provably accurate enough.

Each candidate threshold gets a one-sided binomial test of "the accepted rows miss the target".
Taking any candidate that passes would spend the confidence many times over, so they are tested in
a fixed order, from the strictest, by the fallback procedure: a test that passes hands its level on
to the next, and one that fails loses it. The chance of any false pass is then at most the sum of
the levels handed out. Those go in equal parts to the candidates that accept all rows, a half, a
quarter and so on, so that a few early errors do not end the search.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

_MOST_CANDIDATES = 200
# Confidences closer than this are a tie, which a threshold must not split.
_DECIMALS = 12


@dataclass(frozen=True)
class Threshold:
    value: float
    share: float
    """Of the held-out rows, those that reach `value`."""
    accuracy: float
    """Of those rows, the share that is right."""


NOTHING = Threshold(np.inf, 0.0, np.nan)


class ThresholdSearch:
    """Held-out rows' confidences and errors, counted at each candidate threshold."""

    def __init__(
        self,
        confidence: np.ndarray,
        is_wrong: np.ndarray,
        groups: np.ndarray | None,
        confidence_level: float,
    ) -> None:
        self._level = 1 - confidence_level
        order = np.argsort(-confidence, kind="stable")
        falling, is_wrong = confidence[order].round(_DECIMALS), is_wrong[order]
        ends = np.flatnonzero(np.diff(falling, append=-np.inf)) + 1
        wanted = np.ceil(np.linspace(0, len(order), _MOST_CANDIDATES + 1)[1:])
        self._counts = np.unique(ends[np.searchsorted(ends, wanted)])
        self._values = falling[self._counts - 1] - 10.0**-_DECIMALS / 2
        self._errors = is_wrong.cumsum()[self._counts - 1] / self._counts
        self._independent = self._counts.astype(float)
        if groups is not None:
            self._independent = _worth_in_rows(is_wrong, groups[order], self._counts, self._level)

    def lowest_threshold(self, target: float) -> Threshold:
        n_wrong = self._errors * self._independent
        n_right = np.maximum(self._independent - n_wrong, 1e-9)
        pvalues = special.betainc(n_right, n_wrong + 1, target)
        found, level = NOTHING, 0.0
        for i, share in enumerate(self._shares_of_level(target)):
            level += share * self._level
            if level > 0 and pvalues[i] <= level:
                accepted = self._counts[i] / self._counts[-1]
                found = Threshold(
                    float(self._values[i]), float(accepted), float(1 - self._errors[i])
                )
            else:
                level = 0.0
        return found

    def reachable_accuracy(self, missed_target: float) -> float:
        """A target in thousandths that can be met, where one thousandth more cannot."""
        met, missed = 0, int(np.ceil(1000 * missed_target))
        while missed - met > 1:
            middle = (met + missed) // 2
            if self.lowest_threshold(middle / 1000) is NOTHING:
                missed = middle
            else:
                met = middle
        return met / 1000

    def _shares_of_level(self, target: float) -> np.ndarray:
        """Equal shares for halvings of the rows, down to the fewest that could pass at all."""
        shares = np.zeros(len(self._counts))
        starts = [len(shares) - 1]
        for halvings in range(1, 7):
            could_pass = target**self._independent <= self._level / (len(starts) + 1)
            could_pass &= self._counts >= self._counts[-1] / 2**halvings
            if could_pass[: starts[-1]].any():
                starts.append(int(could_pass.argmax()))
        shares[starts] = 1 / len(starts)
        return shares


def _worth_in_rows(
    is_wrong: np.ndarray, groups: np.ndarray, counts: np.ndarray, level: float
) -> np.ndarray:
    """How many independent rows the first `counts` rows are worth, when groups err together.

    A few accepted errors say little about how errors cluster, so the clustering of all errors is
    a floor. With no errors at all, each group counts as one row.
    """
    n_groups, inflation, sizes = np.array(
        [_clustering(is_wrong[:count], groups[:count]) for count in counts]
    ).T
    correlation = 1.0
    if sizes[-1] > 1 and not np.isnan(inflation[-1]):
        correlation = np.clip((inflation[-1] - 1) / (sizes[-1] - 1), 0, 1)
    inflation = np.fmax(np.minimum(inflation, sizes), 1 + correlation * (sizes - 1))
    # Few groups give a noisy estimate of that: widen as Student's t does.
    widening = special.stdtrit(np.maximum(n_groups - 1, 1), level / 2) / special.ndtri(level / 2)
    return counts / np.minimum(inflation * widening**2, sizes)


def _clustering(is_wrong: np.ndarray, groups: np.ndarray) -> tuple[int, float, float]:
    """The groups' number, how they inflate the error rate's variance, and their typical size."""
    sizes, rate = np.bincount(groups), is_wrong.mean()
    n_groups, typical_size = int(np.count_nonzero(sizes)), float(sizes @ sizes / len(groups))
    if n_groups == 1:
        return n_groups, typical_size, typical_size
    if rate in (0, 1):
        return n_groups, np.nan, typical_size
    residuals = np.bincount(groups, is_wrong) - rate * sizes
    variance = residuals @ residuals * n_groups / (n_groups - 1)
    return n_groups, float(variance / (len(groups) * rate * (1 - rate))), typical_size
