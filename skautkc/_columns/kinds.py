"""Decides what kind of column some cells are."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Literal

import numpy as np

from skautkc._columns.cells import DATE_TYPE, as_numbers, as_strings, is_gap, parse_number
from skautkc._columns.dates import parse_date
from skautkc._columns.ngrams import UNSPACED

Kind = Literal["number", "category", "date", "text", "identifier", "constant", "empty"]

# Fewer values than this can all differ, or all be numbers, by chance.
_MANY = 20
_MAX_STRAY_WORDS = 3
_SAMPLE_SIZE = 1000
_CODE = re.compile(r"0\d+|\d{16,}")
_IDENTIFIER_NAME = re.compile(r"(?i:(.*[\W_])?(id|key)|index|row|unnamed: 0|)|.*[a-z]I[Dd]")
_LETTERS = re.compile(r"[^\W\d_]")
_UNSPACED = re.compile(f"[{UNSPACED}]")


def detect_kind(cells: np.ndarray, name: str | int, *, may_be_code: bool) -> Kind:
    """`may_be_code` lets digits with a leading zero, or too many for a float, be a category."""
    present = cells[~is_gap(cells)]
    if not len(present):
        return "empty"
    if cells.dtype == DATE_TYPE:
        return "constant" if (cells == cells[0]).all() else "date"
    if cells.dtype != object:
        is_whole = cells.dtype.kind in "iu"
        return "identifier" if is_whole and _numbers_the_rows(cells, name) else "number"
    counts = Counter(as_strings(present))
    is_code = may_be_code and any(map(_CODE.fullmatch, counts))
    if not is_code and _nearly_all(counts, parse_number):
        is_whole = all(map(str.isdecimal, cells))
        return "identifier" if is_whole and _numbers_the_rows(as_numbers(cells), name) else "number"
    if (cells == cells[0]).all():
        return "constant"
    return "date" if _nearly_all(counts, parse_date) else _kind_of_strings(counts)


def _numbers_the_rows(whole_numbers: np.ndarray, name: str | int) -> bool:
    n_rows = len(whole_numbers)
    if n_rows < _MANY or len(np.unique(whole_numbers)) < n_rows:
        return False
    # Measurements in so narrow a range would repeat, about n_rows**2 / (2 * span) times.
    span = int(whole_numbers.max()) - int(whole_numbers.min()) + 1
    is_crowded = span <= min(10 * n_rows, n_rows**2 / 20)
    return is_crowded or is_identifiers_name(name)


def is_identifiers_name(name: str | int) -> bool:
    return isinstance(name, str) and bool(_IDENTIFIER_NAME.fullmatch(name))


def _nearly_all(counts: Counter[str], parse: Callable[[str], object]) -> bool:
    """Whether the values parse, but for a few markers such as "?" among many that do."""
    strays = []
    for value in counts:
        if value.strip() and parse(value) is None:
            strays.append(value)
            if len(strays) > _MAX_STRAY_WORDS:
                return False
    return not strays or len(counts) - len(strays) >= _MANY


def stray_words(cells: np.ndarray, parse: Callable[[str], object]) -> tuple[str, ...]:
    values = set(cells.tolist()) if cells.dtype == object else ()
    return tuple(sorted(value for value in values if value.strip() and parse(value) is None))


def _kind_of_strings(counts: Counter[str]) -> Kind:
    # The share of rows whose value occurs once estimates how often a new row's will be unseen.
    unseen = sum(count == 1 for count in counts.values()) / counts.total()
    sample = sorted(counts)[:: 1 + len(counts) // _SAMPLE_SIZE]
    n_words = np.mean([_count_words(value) for value in sample])
    if (
        n_words >= 5
        or (n_words >= 2.5 and len(counts) > 50)
        or (n_words >= 1.5 and unseen >= 0.1 and (len(counts) >= _MANY or unseen > 0.5))
    ):
        return "text"
    if len(counts) < _MANY or unseen <= 0.5:
        return "category"
    joined = "".join(sample)
    is_serial = sum(map(str.isdecimal, joined)) >= 0.15 * len(joined) or (
        joined.isascii() and len(set(map(len, sample))) == 1
    )
    if is_serial:
        return "identifier" if unseen > 0.95 else "category"
    return "text"  # names and single words, whose spelling may tell something


def _count_words(value: str) -> float:
    spaced = sum(bool(_LETTERS.search(chunk)) for chunk in _UNSPACED.sub(" ", value).split())
    return spaced + len(_UNSPACED.findall(value)) / 2
