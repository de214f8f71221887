"""The lowest confidence at which accepted rows are provably accurate enough.

Each candidate threshold gets a one-sided binomial test of "the accepted rows miss the target".
Taking any candidate that passes would spend the confidence many times over, so they are tested in
a fixed order, from the strictest, by the fallback procedure: a test that passes hands its level on
to the next, and one that fails loses it. The chance of any false pass is then at most the sum of
the levels handed out. Those go in equal parts to the candidates that accept all rows, 71%, a half,
35% and so on, so that a few early errors do not end the search.

With broader codes, a candidate passes only if the detailed answers pass and all answers do too. A
false pass then needs a false pass of whichever misses the target, so that spends no more.
"""

import math
from bisect import bisect

import numpy as np
from scipy import special

from skautkc._warn import warn_user
from skautkc.decision._answers import EVEN_ODDS, Candidates, Outcomes, Tree, answered

_MOST_CANDIDATES = 200
# Confidences closer than this are a tie, which a threshold must not split.
_DECIMALS = 12
# Folds share training rows, so they err together, and none is the model that will predict. Their
# errors are raised by this many standard deviations, which simulated forests and neighbours need.
_DOUBT_OF_FOLDS = 0.3
# The part of the allowance for error that is kept for a promise about broader codes alone.
_BROADER_ONLY = 0.1


def find_threshold(
    held_out: Candidates,
    tree: Tree,
    truth: np.ndarray,
    units: np.ndarray | None,
    target: float,
    level: float,
    is_of_folds: bool,
) -> tuple[float, bool]:
    """The threshold, and whether leaves are among the answers that it is safe for."""
    reserve = (1 - level) * _BROADER_ONLY * (tree.depth > 1)
    doubt = _DOUBT_OF_FOLDS * is_of_folds
    search = ThresholdSearch(tree.outcomes(held_out, truth), units, 1 - level - reserve, doubt)
    if np.isfinite(threshold := search.lowest_threshold(target)):
        return threshold, True
    if reserve:  # Too few leaves may be sure enough to test, which must not cost the broader codes.
        broader = tree.outcomes(held_out.without_leaves(tree), truth)[1:]
        threshold = ThresholdSearch(broader, units, reserve, doubt).lowest_threshold(target)
    also = ", and decide will give only broader codes" if np.isfinite(threshold) else ""
    needed = math.ceil(math.log(1 - level - reserve) / math.log(target))
    too_few = f" Even with no error, that target takes {needed} rows." * (len(truth) < needed)
    warn_user(
        f"target_accuracy={target:g} is out of reach, so nothing will be accepted{also}. At "
        f"confidence_level={level:g}, the {len(truth)} held-out rows could promise an accuracy of "
        f"{search.reachable_accuracy(target):g}.{too_few} Lower the target, add rows or improve "
        "the model."
    )
    return threshold, False


class ThresholdSearch:
    """Held-out rows' answers and errors, counted at each candidate threshold.

    There are outcomes for each promise, and the first is the one with the fewest answers.
    """

    def __init__(
        self,
        promises: list[Outcomes],
        groups: np.ndarray | None,
        allowance: float,
        doubt: float = 0,
    ) -> None:
        self._allowance, self._doubt = allowance, doubt
        chances = np.hstack([chances for chances, _ in promises])
        falling = -np.sort(-chances[chances >= EVEN_ODDS].round(_DECIMALS))
        wanted = np.ceil(np.linspace(0, len(falling), _MOST_CANDIDATES + 1)[1:]).astype(int) - 1
        values = np.unique(falling[wanted[wanted >= 0]])[::-1]
        self._values = (values - 10.0**-_DECIMALS / 2).clip(min=EVEN_ODDS)
        counted = [self._count(promise, groups) for promise in promises]
        # Each has a row for each promise and a column for each candidate.
        self._counts, self._errors, self._independent = np.stack(counted, axis=1)

    def _count(self, outcomes: Outcomes, groups: np.ndarray | None) -> np.ndarray:
        """At each candidate: the answers, their error rate, and what they are worth in rows."""
        (counts, errors), clustering = np.zeros((2, len(self._values))), []
        for i, value in enumerate(self._values):
            rows, is_right = answered(outcomes, value)
            if len(rows):
                counts[i], errors[i] = len(rows), np.mean(~is_right)
                if groups is not None:
                    clustering.append(_clustering(~is_right, groups[rows]))
        independent = counts.copy()
        if clustering:
            independent[counts > 0] /= _inflation(np.transpose(clustering), self._allowance)
        return np.array([counts, errors, independent])

    def lowest_threshold(self, target: float) -> float:
        """It is infinite if none passes."""
        n_wrong = self._errors * self._independent
        n_wrong += self._doubt * np.sqrt(n_wrong * (1 - self._errors))
        n_right = np.maximum(self._independent - n_wrong, 1e-9)
        pvalues = special.betainc(n_right, n_wrong + 1, target).max(axis=0)
        found, level = np.inf, 0.0
        for value, pvalue, share in zip(self._values, pvalues, self._shares(target), strict=True):
            level += share * self._allowance
            if level > 0 and pvalue <= level:
                found = float(value)
            else:
                level = 0.0
        return found

    def reachable_accuracy(self, missed_target: float) -> float:
        """A target in thousandths that can be met, where one thousandth more cannot."""
        targets = np.arange(1, math.ceil(1000 * missed_target)) / 1000
        n_met = bisect(targets, False, key=lambda target: math.isinf(self.lowest_threshold(target)))
        return n_met / 1000

    def _shares(self, target: float) -> np.ndarray:
        """Equal shares for ever fewer rows, down to the fewest that could pass at all."""
        shares, counts = np.zeros(len(self._values)), self._counts[0]
        if not len(shares):
            return shares
        starts = [len(shares) - 1]
        for halvings in np.arange(0.5, 6.5, 0.5):
            fewest = math.log(self._allowance / (len(starts) + 1)) / math.log(target)
            if halvings % 1 and counts[-1] / 2**halvings < 2 * fewest:
                continue  # Few rows cannot spare a share for the steps between.
            could_pass = self._independent.min(axis=0) >= fewest
            could_pass &= counts >= counts[-1] / 2**halvings
            if could_pass[: starts[-1]].any():
                starts.append(int(could_pass.argmax()))
        shares[starts] = 1 / len(starts)
        return shares


def _inflation(clustering: np.ndarray, level: float) -> np.ndarray:
    """At each candidate, how many rows are worth one independent row, when groups err together.

    A few accepted errors say little about how errors cluster, so the clustering at the last
    candidate is a floor. With no errors at all, each group counts as one row.
    """
    (n_groups, inflation, sizes), correlation = clustering, 1.0
    if sizes[-1] > 1 and not np.isnan(inflation[-1]):
        correlation = np.clip((inflation[-1] - 1) / (sizes[-1] - 1), 0, 1)
    inflation = np.fmax(np.minimum(inflation, sizes), 1 + correlation * (sizes - 1))
    # Few groups give a noisy estimate of that: widen as Student's t does.
    widening = special.stdtrit(np.maximum(n_groups - 1, 1), level / 2) / special.ndtri(level / 2)
    return np.minimum(inflation * widening**2, sizes)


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
