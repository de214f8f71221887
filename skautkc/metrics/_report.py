"""Top-k metrics class by class, or level by level, as tables that fit a terminal."""

import unicodedata
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse, stats

from skautkc._blocks import row_slices
from skautkc._codebook import Codebook, check_codebook
from skautkc._ranking.labels import name_columns, name_true_labels
from skautkc._ranking.ranks import (
    Ranks,
    Ties,
    check_cutoffs,
    check_options,
    rank_range,
    read_probabilities,
    read_scores,
    warn_if_k_covers_all_classes,
)
from skautkc._validation import check_choice, check_count, check_flag, find_columns, plain_labels

Sort = Literal["score", "cost"]

_BLOCK_CELLS = 2**20
# How much a class that ties with the true one counts as outranking it.
_TIE_SHARE = {"pessimistic": 1.0, "expected": 0.5, "optimistic": 0.0}
_RIVALS_TITLE, _UNSEEN = "most often outranked by", "unseen: it has no scores"
_OWN_LINE = "    outranked by "
_NARROWEST_NAME = 12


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
    scores, truth = read_scores(y_true, y_score, labels)
    ranks = Ranks(truth, *rank_range(scores, truth.columns))
    warn_if_k_covers_all_classes(max([k or 1, *cutoffs]), ranks.n_classes)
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

    class_rows = np.split(np.argsort(truth.codes, kind="stable"), np.bincount(truth.codes).cumsum())
    # A dict is keyed by the labels themselves, while text shows their names.
    keys = plain_labels(truth.distinct) if output_dict else name_true_labels(truth, column_names)
    rival_keys = plain_labels(truth.column_labels) if output_dict else column_names
    listed = []
    for i in worst_first if output_dict else worst_first[:limit]:
        rows = class_rows[present[i]]
        numbers = {key: float(values[i]) for key, values in by_class.items()}
        shares = _rivals(scores, ranks, rows, weights, ties, n_rivals)
        rivals = [(rival_keys[column], share) for column, share in shares]
        listed.append(_Row(keys[present[i]], numbers, rivals, truth.columns[rows[0]] < 0))
    if output_dict:
        classes = {row.name: row.as_dict() for row in listed}
        return {"classes": classes, "micro": micro, "macro": macro}
    averages = [_Row("micro avg", micro), _Row("macro avg", macro)]
    title, *lines = _with_notes([*listed, *averages], digits, width)
    n_hidden = len(present) - len(listed)
    hidden = [f"... and {n_hidden} more, none worse (limit=None lists all)"] if n_hidden else []
    return "\n".join([title, *lines[:-2], *hidden, "", *lines[-2:]])


def level_report(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    codebook: Codebook,
    labels: ArrayLike,
    k: int = 5,
    digits: int = 3,
    output_dict: bool = False,
) -> str | dict[int, dict[str, float]]:
    """Top-1 accuracy and AUTKC at each level of a codebook's tree, the broadest first.

    At each level, probabilities are summed within each code, and the true label is replaced by
    the code that it falls under. A label that ends above the level stands for itself, so every
    row counts at every level. Ties count against the true label.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        Codes of the codebook. One with no column can still be right at a broader level.
    y_proba : array-like of shape (n_samples, n_classes)
        From `predict_proba`.
    codebook : Codebook
    labels : array-like of shape (n_classes,)
        The code of each column: usually ``estimator.classes_``.
    k : int, default=5
        The last cut-off of AUTKC.
    digits, output_dict
        As in :func:`top_k_report`.

    Returns
    -------
    str or dict
        The dict maps each level, from 1, to values such as ``{"top_1": 0.8, "autkc_5": 0.9,
        "codes": 10, "support": 40}``: the scores, how many codes compete, and how many rows count.

    Examples
    --------
    >>> from skautkc import Codebook
    >>> from skautkc.metrics import level_report
    >>> book = Codebook(["1", "11", "12", "2", "21"], parents="prefix")
    >>> proba = [[0.3, 0.3, 0.4], [0.2, 0.7, 0.1]]
    >>> print(level_report(["11", "12"], proba, codebook=book, labels=["11", "12", "21"], k=2))
    level  top-1  AUTKC@2  codes  support
    1      1.000    1.000      2        2
    2      0.500    0.500      3        2
    """
    check_count(k, "k")
    check_count(digits, "digits", minimum=0)
    check_flag(output_dict, "output_dict")
    if check_codebook(codebook) is None:
        raise ValueError("level_report needs a codebook, but got None.")
    proba, truth = read_probabilities(y_true, y_proba, labels, allow_all_unseen=True)
    column_codes = codebook._positions(truth.column_labels, "labels")
    true_codes = codebook._positions(truth.distinct, "y_true")
    paths = codebook._paths(codes := np.concatenate([column_codes, true_codes]))
    n_rows, n_columns, report = len(proba), len(column_codes), {}
    for level in range(1, (paths >= 0).sum(axis=1).max() + 1):
        above = np.where(paths[:, level - 1] >= 0, paths[:, level - 1], codes)
        rivals, columns = np.unique(above[:n_columns], return_inverse=True)
        summing = sparse.csr_array((np.ones(n_columns), (np.arange(n_columns), columns)))
        true = find_columns(above[n_columns:], rivals)[truth.codes]
        blocks = row_slices(n_rows, n_columns, _BLOCK_CELLS)
        worst = np.concatenate([rank_range(proba[b] @ summing, true[b])[1] for b in blocks])
        ranks = np.where(true >= 0, worst, np.inf)
        report[level] = {
            "top_1": float(np.mean(ranks == 1)),
            f"autkc_{k}": float(np.mean((k + 1 - ranks).clip(min=0)) / k),
            "codes": len(rivals),
            "support": n_rows,
        }
    rows = [_Row(str(level), numbers) for level, numbers in report.items()]
    return report if output_dict else "\n".join(_table(rows, digits, 80, "level"))


def _rivals(
    scores: np.ndarray, ranks: Ranks, rows: np.ndarray, weights: np.ndarray, ties: Ties, count: int
) -> list[tuple[int, float]]:
    """The columns that most often outrank the class of these rows, and in what share of them."""
    column = ranks.truth.columns[rows[0]]
    if column < 0 or count == 0:
        return []
    beaten = rows[ranks.worst[rows] > 1]
    blocks = [beaten[some] for some in row_slices(len(beaten), ranks.n_classes, _BLOCK_CELLS)]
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


class _Row(NamedTuple):
    name: str
    numbers: dict[str, float]
    rivals: Sequence[tuple[str, float]] = ()
    is_unseen: bool = False

    def as_dict(self) -> dict[str, object]:
        unseen = {"unseen": True} if self.is_unseen else {}
        return {**self.numbers, "outranked_by": dict(self.rivals), **unseen}

    def note(self) -> str:
        rivals = ", ".join(f"{name} ({_percent(share)})" for name, share in self.rivals)
        return _UNSEEN if self.is_unseen else rivals

    def note_below(self, width: int) -> str:
        """On one line if it fits, or else on one for each rival."""
        if self.is_unseen:
            return f"\n    {_UNSEEN}"
        notes = [self.note()] if self.rivals else []
        if _width(_OWN_LINE + self.note()) > width:
            room = width - len(_OWN_LINE) - len(" (100%)")
            notes = [f"{_shorten(name, room)} ({_percent(share)})" for name, share in self.rivals]
        return "".join(f"\n{_OWN_LINE}{note}" for note in notes)


def _with_notes(rows: list[_Row], digits: int, width: int) -> list[str]:
    """The table, with the notes in a last column if they all fit, or else below their rows."""
    table = _table(rows, digits, width)
    notes = [_RIVALS_TITLE if any(row.rivals for row in rows) else "", *map(_Row.note, rows)]
    if _width(table[0]) + 2 + max(map(_width, notes)) <= width:
        return [f"{line}  {note}".rstrip() for line, note in zip(table, notes, strict=True)]
    notes = ["", *(row.note_below(width) for row in rows)]
    return [line + note for line, note in zip(table, notes, strict=True)]


def _table(rows: list[_Row], digits: int, width: int, title: str = "class") -> list[str]:
    """The titles, then each row's name and numbers, in lines of equal width."""
    columns = []
    for key in rows[0].numbers:
        is_count = key in ("support", "codes") and not any(row.numbers[key] % 1 for row in rows)
        places = 0 if is_count else digits
        cells = [f"{row.numbers[key]:.{places}f}" if key in row.numbers else "" for row in rows]
        cells.insert(0, key.replace("top_", "top-").replace("autkc_", "AUTKC@"))
        size = max(map(len, cells))
        columns.append([cell.rjust(size) for cell in cells])
    room = width - sum(len(column[0]) + 2 for column in columns)
    names = [title, *(_shorten(row.name, room) for row in rows)]
    size = max(map(_width, names))
    padded = [name + " " * (size - _width(name)) for name in names]
    return ["  ".join(cells) for cells in zip(padded, *columns, strict=True)]


def _percent(share: float) -> str:
    return f"{share:.0%}" if share > 0.005 else "<1%"


def _shorten(text: str, room: int) -> str:
    """Cut from the middle, because similar names tend to differ at one end or the other."""
    room = max(room, _NARROWEST_NAME)
    if _width(text) <= room:
        return text
    tail = room // 3
    return f"{_start(text, room - tail - 3)}...{_start(text[::-1], tail)[::-1]}"


def _start(text: str, room: int) -> str:
    return text[: sum(used <= room for used in accumulate(map(_width, text)))]


def _width(text: str) -> int:
    """Columns in a terminal: two for a Chinese character, none for an accent."""
    spacing = (char for char in text if unicodedata.category(char) not in ("Mn", "Me", "Cf"))
    return sum(2 if unicodedata.east_asian_width(char) in ("W", "F") else 1 for char in spacing)
