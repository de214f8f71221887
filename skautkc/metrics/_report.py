"""Top-k metrics class by class, with the classes that get in the way."""

from collections.abc import Iterable
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from skautkc._validation import check_choice, check_count, check_flag, plain_labels
from skautkc.metrics._inputs import check_scores
from skautkc.metrics._names import name_columns, name_true_labels
from skautkc.metrics._ranks import Ranks, Ties, check_cutoffs, check_options, rank_true_labels
from skautkc.metrics._report_text import ReportRow, format_report

Sort = Literal["score", "cost"]

_BLOCK_CELLS = 2**20
# How much a class that ties with the true one counts as outranking it.
_TIE_SHARE = {"pessimistic": 1.0, "expected": 0.5, "optimistic": 0.0}


def top_k_report(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    k: int | None = 5,
    top_k: int | Iterable[int] | None = None,
    labels: ArrayLike | None = None,
    target_names: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    ties: Ties = "pessimistic",
    n_rivals: int = 2,
    limit: int | None = 20,
    digits: int = 3,
    output_dict: bool = False,
    sort: Sort = "score",
    width: int = 80,
) -> str | dict[str, Any]:
    """Top-k accuracy, AUTKC and support for each class in `y_true`, the worst class first.

    Parameters
    ----------
    y_true, y_score, k, labels, sample_weight, ties
        As in :func:`autkc_score`.
    top_k : int or iterable of int, default=None
        The cut-offs of top-k accuracy. None is 1 and `k`.
    target_names : array-like of shape (n_classes,), default=None
        A name for each column of `y_score`, to print in place of its label.
    n_rivals : int, default=2
        How many of the classes that most often outrank each class to list. Each comes with the
        share of the class's rows in which it does so. Among equal shares, the rival that ranks
        highest in those rows comes first.
    limit : int or None, default=20
        How many classes to print; None prints all. The averages always cover every class.
    digits : int, default=3
        Decimal places to print.
    output_dict : bool, default=False
        Return the numbers, unrounded and for every class, in place of text.
    sort : {"score", "cost"}, default="score"
        "score" puts the lowest AUTKC@`k` first. "cost" puts first the class that holds the
        largest share of all the AUTKC that is lost, and adds that share as a column. Ties go to
        the larger class.
    width : int, default=80
        The longest line to print. Rivals move to lines of their own, and long names are
        shortened in the middle, to keep within it.

    Returns
    -------
    str or dict
        The dict has the keys ``"micro"``, ``"macro"`` and ``"classes"``. The first two hold
        metrics such as ``{"top_1": 0.8, "top_5": 1.0, "autkc_5": 0.9, "support": 40.0}``.
        ``"classes"`` maps each true label to the same, plus ``"outranked_by": {label: share}``.
        Support is the number of rows, or their total weight. A label with no column in `y_score`
        also has ``"unseen": True``.

    Examples
    --------
    >>> from skautkc.metrics import top_k_report
    >>> y_true = ["cat", "cat", "dog", "fox"]
    >>> scores = [[5, 3, 2], [3, 5, 2], [1, 8, 1], [3, 6, 1]]
    >>> print(top_k_report(y_true, scores, k=2, top_k=1))
    class      top-1  AUTKC@2  support  most often outranked by
    fox        0.000    0.000        1  dog (100%), cat (100%)
    cat        0.500    0.750        2  dog (50%)
    dog        1.000    1.000        1
    <BLANKLINE>
    micro avg  0.500    0.625        4
    macro avg  0.500    0.583        4
    """
    check_options(k, ties=ties)
    cutoffs = check_cutoffs((1, k or 1) if top_k is None else top_k, "top_k")
    check_count(n_rivals, "n_rivals", minimum=0)
    check_count(digits, "digits", minimum=0)
    check_flag(output_dict, "output_dict")
    if limit is not None:
        check_count(limit, "limit")
    check_choice(sort, "sort", get_args(Sort))
    check_count(width, "width")
    scores = check_scores(y_score)
    ranks = rank_true_labels(y_true, y_score, labels, max([k or 1, *cutoffs]), scores=scores)
    truth = ranks.truth
    column_names = name_columns(truth.column_labels, target_names)
    weights = ranks.row_weights(sample_weight, "micro")

    area = f"autkc_{k or 'all'}"
    spans = {f"top_{cutoff}": (cutoff, cutoff) for cutoff in cutoffs} | {area: (k, 1)}
    totals = np.bincount(truth.codes, weights).astype(float)
    present = np.flatnonzero(totals)
    support = totals[present]
    by_class = {
        key: np.bincount(truth.codes, weights * ranks.credit(last, first, ties))[present] / support
        for key, (last, first) in spans.items()
    }
    overall = {"support": float(support.sum())}
    micro = {key: float(np.average(v, weights=support)) for key, v in by_class.items()} | overall
    macro = {key: float(v.mean()) for key, v in by_class.items()} | overall
    badness = 1 - by_class[area]
    if sort == "cost":
        lost = support * badness
        badness = by_class["cost"] = lost / (lost.sum() or 1.0)
    by_class["support"] = support
    # Rounded, because sums of weights that should be equal differ in their last digits.
    worst_first = np.lexsort([-support, -badness.round(12)])

    rows_of_class = np.split(
        np.argsort(truth.codes, kind="stable"), np.bincount(truth.codes).cumsum()
    )
    # A dict is keyed by the labels themselves, while text shows their names.
    keys = plain_labels(truth.distinct) if output_dict else name_true_labels(truth, column_names)
    rival_keys = plain_labels(truth.column_labels) if output_dict else column_names
    listed = []
    for i in worst_first if output_dict else worst_first[:limit]:
        rows = rows_of_class[present[i]]
        rivals = _rivals(scores, ranks, rows, weights, ties, n_rivals)
        listed.append(
            ReportRow(
                label=keys[present[i]],
                numbers={key: float(values[i]) for key, values in by_class.items()},
                rivals=[(rival_keys[column], share) for column, share in rivals],
                is_unseen=bool(truth.columns[rows[0]] < 0),
            )
        )
    if output_dict:
        classes = {row.label: row.as_dict() for row in listed}
        return {"classes": classes, "micro": micro, "macro": macro}
    averages = [ReportRow("micro avg", micro), ReportRow("macro avg", macro)]
    return format_report(listed, averages, len(present) - len(listed), digits, width)


def _rivals(
    scores: np.ndarray, ranks: Ranks, rows: np.ndarray, weights: np.ndarray, ties: Ties, count: int
) -> list[tuple[int, float]]:
    """The columns that most often outrank the class of these rows, and in what share of them."""
    column = ranks.truth.columns[rows[0]]
    if column < 0 or count == 0:
        return []
    beaten = rows[ranks.worst[rows] > 1]
    step = max(1, _BLOCK_CELLS // ranks.n_classes)
    blocks = [beaten[start : start + step] for start in range(0, len(beaten), step)]
    wins = np.zeros(ranks.n_classes)
    for some in blocks:
        block = scores[some]
        own = block[:, [column]]
        wins += weights[some] @ ((block > own) + _TIE_SHARE[ties] * (block == own))
    wins[column] = 0
    shares = wins / weights[rows].sum()
    levels = shares.round(12)
    best = np.flatnonzero((wins > 0) & (levels >= np.sort(levels)[-count:][0]))
    heights = np.zeros(len(best))
    if len(np.unique(levels[best])) < len(best):  # Ranking whole rows is slow, so only for a tie.
        for some in blocks:
            heights += weights[some] @ stats.rankdata(scores[some], axis=1)[:, best]
    best = best[np.lexsort([-heights, -levels[best]])[:count]]
    return list(zip(best.tolist(), shares[best].tolist(), strict=True))
