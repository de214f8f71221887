"""Whether a new batch looks like the training rows, and whether the promise still holds."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from skautkc._ranking.labels import printable
from skautkc._validation import plain_labels

_MOST_CODES = 10
# The largest harmless changes of the shares answered and unfamiliar. The final model is not quite
# the held-out ones, so they differ a little with no change at all.
_SLACK = np.array([-0.05, 0.03])


@dataclass(frozen=True)
class AuditReport:
    """What :meth:`AutoAcceptClassifier.audit` returns. Print it for a summary in words.

    Attributes
    ----------
    n_rows : int
    answered_share, expected_answered_share : float
        The share of rows that `decide` answers: in this batch, and among the held-out rows.
    unfamiliar_share, expected_unfamiliar_share : float
        The same for the rows that are unfamiliar, or whose texts are all empty or unknown.
    has_shifted : bool
        Whether clearly fewer rows are answered than expected, or clearly more are unfamiliar.
    target_accuracy : float
    accuracy, low, high : float
        The answers' accuracy, and its interval at the model's `confidence_level`. They are NaN
        without `y`, or if no row is answered.
    refutes_promise : bool or None
        Whether the interval of all answers, or of the detailed ones, lies below the target.
        It is None without `y`.
    worst_codes : dict
        Up to ten answers that fall short of the target, with the most excess errors first, as
        ``{code: (n_right, n_answers)}``. Unless the promise is refuted, only those that fall
        clearly short are listed. No promise is made for a single code.
    """

    __module__ = "skautkc.decision"

    n_rows: int
    answered_share: float
    expected_answered_share: float
    unfamiliar_share: float
    expected_unfamiliar_share: float
    has_shifted: bool
    target_accuracy: float
    accuracy: float = np.nan
    low: float = np.nan
    high: float = np.nan
    refutes_promise: bool | None = None
    worst_codes: dict[object, tuple[int, int]] = field(default_factory=dict)

    def __str__(self) -> str:
        if not self.n_rows:
            return "The batch has no rows."
        lines = [
            f"Rows: {self.n_rows}",
            f"Answered: {self.answered_share:.1%} (expected {self.expected_answered_share:.1%})",
            f"Unfamiliar: {self.unfamiliar_share:.1%} "
            f"(expected {self.expected_unfamiliar_share:.1%})",
            "The batch differs from the training rows."
            if self.has_shifted
            else "These shares show no change from the training rows.",
        ]
        if not np.isnan(self.accuracy):
            verdict = "refutes" if self.refutes_promise else "does not refute"
            if self.refutes_promise and self.high >= self.target_accuracy:
                verdict = "does not, but the accuracy of the detailed answers refutes"
            lines.append(
                f"Right: {self.accuracy:.1%} of answers ({self.low:.1%} to {self.high:.1%})"
            )
            lines.append(f"That {verdict} the promise of {100 * self.target_accuracy:g}%.")
        if self.worst_codes:
            lines.append("The codes that fall furthest short:")
        for code, (n_right, n_answers) in self.worst_codes.items():
            lines.append(f"  {printable(code)}: {n_right} of {n_answers} right")
        return "\n".join(lines)


def worth_in_rows(units: np.ndarray) -> float:
    """How many independent rows these are worth, if those of a unit are copies."""
    sizes = np.bincount(units)
    return len(units) ** 2 / max(float(sizes @ sizes), 1.0)


def has_shifted(shares: ArrayLike, units: np.ndarray, usual: ArrayLike, n_held_out: float) -> bool:
    """`shares` and `usual` each hold the share answered and the share unfamiliar."""
    limits, n_rows = np.add(usual, _SLACK), worth_in_rows(units)
    # The spread is that of the largest change that is still harmless.
    errors = np.sqrt((limits * (1 - limits)).clip(min=0) * (1 / n_rows + 1 / n_held_out))
    return bool((np.sign(_SLACK) * (shares - limits) > 2.5 * errors + 1 / n_rows).any())


def accuracy_interval(
    is_right: np.ndarray, units: np.ndarray, level: float
) -> tuple[float, float, float]:
    """The accuracy, and the ends of Clopper and Pearson's interval."""
    if not len(is_right):
        return np.nan, np.nan, np.nan
    accuracy, n_rows, tail = float(is_right.mean()), worth_in_rows(units), (1 - level) / 2
    n_right, n_wrong = accuracy * n_rows, (1 - accuracy) * n_rows
    low = special.betaincinv(n_right, n_wrong + 1, tail) if n_right else 0
    high = special.betaincinv(n_right + 1, n_wrong, 1 - tail) if n_wrong else 1
    return accuracy, float(low), float(high)


def worst_codes(
    labels: np.ndarray, answers: np.ndarray, is_right: np.ndarray, target: float, is_refuted: bool
) -> dict[object, tuple[int, int]]:
    """`answers` holds positions in `labels`."""
    n_answers, n_right = np.bincount(answers), np.bincount(answers, is_right)
    excess = (target * n_answers - n_right).round(9)
    if not is_refuted:  # Then an error or two are no news.
        excess[special.bdtr(n_right, n_answers, target) > 0.02] = 0
    worst = np.argsort(-excess, kind="stable")[: min(_MOST_CODES, np.sum(excess > 0))]
    counts = zip(n_right[worst].astype(int).tolist(), n_answers[worst].tolist(), strict=True)
    return dict(zip(plain_labels(labels[worst]), counts, strict=True))
