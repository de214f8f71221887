"""Top-k metrics class by class, with the classes that get in the way."""

import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from skautkc._validation import check_count, check_flag
from skautkc.metrics._inputs import check_scores, warn_of_columns_out_of_order
from skautkc.metrics._names import name_labels, printable
from skautkc.metrics._ranks import Ranks, Ties, check_cutoffs, check_options, rank_true_labels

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
) -> str | dict[str, Any]:
    """Top-k accuracy, AUTKC and support for each class in `y_true`, the worst class first.

    Parameters
    ----------
    y_true, y_score, k, labels, sample_weight, ties
        As in :func:`autkc_score`. Classes are sorted by AUTKC@`k`.
    top_k : int or iterable of int, default=None
        The cut-offs of top-k accuracy. None is 1 and `k`.
    target_names : array-like of shape (n_classes,), default=None
        A name for each column of `y_score`, to print in place of its label.
    n_rivals : int, default=2
        How many of the classes that most often outrank each class to list. Each comes with the
        share of the class's rows in which it does so.
    limit : int or None, default=20
        How many classes to print; None prints all. The averages always cover every class.
    digits : int, default=3
        Decimal places to print.
    output_dict : bool, default=False
        Return the numbers, unrounded and for every class, in place of text.

    Returns
    -------
    str or dict
        The dict has the keys ``"micro"``, ``"macro"`` and ``"classes"``. The first two hold
        metrics such as ``{"top_1": 0.8, "top_5": 1.0, "autkc_5": 0.9, "support": 40.0}``.
        ``"classes"`` maps each true label to the same, plus ``"outranked_by": {label: share}``.
        Support is the number of rows, or their total weight.

    Examples
    --------
    >>> from skautkc.metrics import top_k_report
    >>> y_true = ["cat", "cat", "dog", "fox"]
    >>> scores = [[5, 3, 2], [3, 5, 2], [1, 8, 1], [3, 6, 1]]
    >>> print(top_k_report(y_true, scores, k=2, top_k=1))
    class      top-1  AUTKC@2  support  most often outranked by
    fox        0.000    0.000        1  cat (100%), dog (100%)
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
    scores = check_scores(y_score)
    ranks = rank_true_labels(y_true, scores, labels, max([k or 1, *cutoffs]))
    warn_of_columns_out_of_order(y_score, ranks.truth.column_labels, "y_score", stacklevel=2)
    names = name_labels(ranks.truth.column_labels, target_names)
    weights = ranks.row_weights(sample_weight, "micro")

    area = f"autkc_{k or 'all'}"
    spans = {f"top_{cutoff}": (cutoff, cutoff) for cutoff in cutoffs} | {area: (k, 1)}
    totals = {
        key: np.bincount(ranks.truth.codes, weights * ranks.credit(last, first, ties))
        for key, (last, first) in spans.items()
    }
    support = np.bincount(ranks.truth.codes, weights)
    present = np.flatnonzero(support)
    worst_first = present[np.argsort(totals[area][present] / support[present], kind="stable")]
    listed = worst_first if output_dict else worst_first[:limit]

    rows_of_class = np.split(
        np.argsort(ranks.truth.codes, kind="stable"), np.bincount(ranks.truth.codes).cumsum()
    )
    true_labels = ranks.truth.distinct.tolist()
    classes = {
        true_labels[code]: {
            **{key: float(total[code] / support[code]) for key, total in totals.items()},
            "support": float(support[code]),
            "outranked_by": _rivals(scores, ranks, rows_of_class[code], weights, ties, n_rivals),
        }
        for code in listed
    }
    micro = {key: float(total.sum() / support.sum()) for key, total in totals.items()}
    macro = {
        key: float(np.mean(total[present] / support[present])) for key, total in totals.items()
    }
    overall = {"support": float(support.sum())}
    report = {"classes": classes, "micro": micro | overall, "macro": macro | overall}
    return report if output_dict else _as_text(report, names, len(present) - len(listed), digits)


def _rivals(
    scores: np.ndarray, ranks: Ranks, rows: np.ndarray, weights: np.ndarray, ties: Ties, count: int
) -> dict[Any, float]:
    """The labels that most often outrank the class of these rows, and in what share of them."""
    column = ranks.truth.columns[rows[0]]
    if column < 0 or count == 0:
        return {}
    beaten = rows[ranks.worst[rows] > 1]
    wins = np.zeros(ranks.n_classes)
    step = max(1, _BLOCK_CELLS // ranks.n_classes)
    for start in range(0, len(beaten), step):
        some = beaten[start : start + step]
        block = scores[some]
        own = block[:, [column]]
        wins += weights[some] @ ((block > own) + _TIE_SHARE[ties] * (block == own))
    wins[column] = 0
    winners = np.flatnonzero(wins)
    best = winners[np.argsort(-wins[winners], kind="stable")[:count]]
    shares = wins[best] / weights[rows].sum()
    return dict(zip(ranks.truth.column_labels[best].tolist(), shares.tolist(), strict=True))


def _as_text(report: dict[str, Any], names: dict[Any, str], n_hidden: int, digits: int) -> str:
    keys = [key for key in report["micro"] if key != "support"]
    entries = [
        *((names.get(label, printable(label)), row) for label, row in report["classes"].items()),
        ("micro avg", report["micro"]),
        ("macro avg", report["macro"]),
    ]
    whole = all(row["support"].is_integer() for _, row in entries)
    titles = [key.replace("top_", "top-").replace("autkc_", "AUTKC@") for key in keys]
    table = [["class", *titles, "support"]]
    notes = []
    for name, row in entries:
        support = f"{row['support']:.{0 if whole else digits}f}"
        table.append([name, *(f"{row[key]:.{digits}f}" for key in keys), support])
        rivals = row.get("outranked_by", {}).items()
        notes.append(", ".join(f"{names[label]} ({_percent(share)})" for label, share in rivals))
    notes.insert(0, "most often outranked by" if any(notes) else "")

    name_width, *widths = (max(map(_width, column)) for column in zip(*table, strict=True))
    lines = []
    for (name, *numbers), note in zip(table, notes, strict=True):
        padded = name + " " * (name_width - _width(name))
        lines.append("  ".join([padded, *map(str.rjust, numbers, widths), note]).rstrip())
    hidden = [f"... and {n_hidden} more, none worse (limit=None lists all)"] if n_hidden else []
    return "\n".join([*lines[:-2], *hidden, "", *lines[-2:]])


def _percent(share: float) -> str:
    return f"{share:.0%}" if share > 0.005 else "<1%"


def _width(text: str) -> int:
    """Columns in a terminal: two for a Chinese character, none for an accent."""
    spacing = (char for char in text if unicodedata.category(char) not in ("Mn", "Me", "Cf"))
    return sum(2 if unicodedata.east_asian_width(char) in ("W", "F") else 1 for char in spacing)
