"""Decides what kind each column is, from the user's options and from its cells."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Self

import narwhals.stable.v2 as nw
import numpy as np

from skautkc._columns.readers import (
    MAX_STRAY_WORDS,
    CategoryReader,
    DateReader,
    Ignored,
    NumberReader,
    warn_of_gaps,
)
from skautkc._columns.rows import DATE_TYPE, Column, RawRows, as_strings, is_gap
from skautkc._columns.text import UNSPACED, TextReader, hash_strings
from skautkc._validation import is_auto, list_labels
from skautkc._warn import warn_user
from skautkc._written import (
    GAP_WORDS,
    DateFormat,
    NumberFormat,
    Spelling,
    find_date_format,
    find_number_format,
    read_number,
)

Reader = NumberReader | DateReader | CategoryReader | TextReader | Ignored
Columns = Sequence[str | int] | str | None  # as the user names those of a kind

# Fewer values than this can all differ, or all be numbers, by chance.
_MANY = 20
_SAMPLE_SIZE = 1000
_SERIAL_SAMPLE_SIZE, _LONGEST_PREFIX = 20_000, 12
_IDENTIFIER_NAME = re.compile(r"(?i:(.*[\W_])?(id|key)|index|row|unnamed: 0|)|.*[a-z]I[Dd]")
_LETTERS = re.compile(r"[^\W\d_]")
_UNSPACED = re.compile(f"[{UNSPACED}]")


@dataclass(frozen=True)
class ColumnChoices:
    """An estimator's column parameters, checked against the columns of X.

    Naming some columns leaves the others to be detected. Naming none turns that kind off.
    """

    detects: tuple[str, ...]  # "category", "text", both or neither
    categories: frozenset[int] = frozenset()
    texts: frozenset[int] = frozenset()
    text_encoder: str | None = None

    @classmethod
    def resolve(
        cls, X: RawRows, categorical_features: object, text_features: object, encoder: object
    ) -> Self:
        categories = _positions(categorical_features, "categorical_features", X)
        texts = _positions(text_features, "text_features", X)
        if categories & texts:
            raise ValueError(
                f"Column {Column(X, min(categories & texts)).name!r} is in both "
                "categorical_features and text_features. Leave it out of one."
            )
        if X.is_sparse and (categories or texts):
            raise ValueError(
                "A sparse X holds only numbers, so categorical_features and text_features cannot "
                "name its columns. Pass a frame or a dense array."
            )
        if not (encoder is None or (isinstance(encoder, str | os.PathLike) and encoder != "")):
            raise ValueError(
                "text_encoder must be None, or the name or folder of a sentence-transformers "
                f"model; got {encoder!r}."
            )
        is_on = {
            "category": categories or is_auto(categorical_features),
            "text": texts or is_auto(text_features),
        }
        detects = tuple(kind for kind in is_on if is_on[kind])
        if X.is_list_of_texts and "text" in detects and not categories:
            texts = frozenset([0])
        return cls(detects, categories, texts, None if encoder is None else os.fspath(encoder))


def _positions(chosen: object, parameter: str, X: RawRows) -> frozenset[int]:
    if chosen is None or is_auto(chosen):
        return frozenset()
    if isinstance(chosen, str) or not np.iterable(chosen):
        raise ValueError(
            f"{parameter} must be 'auto' or a list of column names or positions; got {chosen!r}. "
            f"For one column, write [{chosen!r}]."
        )
    listed = list(chosen)
    if listed and all(isinstance(item, bool | np.bool_) for item in listed):
        if len(listed) != X.n_columns:
            raise ValueError(
                f"{parameter} is a mask of {len(listed)} values, but X has {X.n_columns} columns."
            )
        return frozenset(np.flatnonzero(listed).tolist())
    by_name = {} if X.names is None else {name: at for at, name in enumerate(X.names)}
    positions = set()
    for item in listed:
        if isinstance(item, str) and item in by_name:
            positions.add(by_name[item])
        elif isinstance(item, Integral) and -X.n_columns <= int(item) < X.n_columns:
            positions.add(int(item) % X.n_columns)
        else:
            names = "which have no names" if X.names is None else list_labels(X.names, limit=10)
            known = f"X has {X.n_columns} columns, {names}"
            raise ValueError(f"{parameter} names {item!r}, which is not a column: {known}.")
    return frozenset(positions)


def choose_reader(
    column: Column,
    rows: np.ndarray,
    choices: ColumnChoices,
    y: np.ndarray | None = None,
    has_varied: bool = False,
) -> Reader:
    """The reader that suits these rows. One of categories or text has learnt no values yet."""
    decimal, unit, _ = column.spelling or Spelling()
    if column.position in choices.categories:
        return CategoryReader(unit=unit)
    if column.position in choices.texts:
        return TextReader()
    name, cells, is_alone = column.name, column.cells()[rows], column.X.n_columns == 1
    is_declared = "category" in choices.detects and column.dtype in (nw.Categorical, nw.Enum)
    is_filled = ~is_gap(cells)
    if not is_filled.any():
        return Ignored(True, ("number", *choices.detects))
    # One row says nothing of how a column varies, and a stream may start with one.
    is_constant = not has_varied and len(cells) > 1 and bool((cells == cells[0]).all())
    if cells.dtype.kind in "fiub":
        kind = _kind_of_numbers(cells[is_filled], name, choices)
    elif not is_declared and (reader := _written_reader(column, rows, cells, choices, is_constant)):
        if isinstance(reader, DateReader) or not all(map(str.isdecimal, cells[is_filled])):
            return reader
        numbers = reader.read(column)[rows[is_filled], 0]
        if (kind := _kind_of_numbers(numbers, name, choices, is_whole=True)) == "number":
            return reader
    elif is_constant:
        may_become = choices.detects if cells.dtype == object else ()
        return Ignored(False, may_become, hash_strings(as_strings(cells[:1])).item())
    else:
        counts = Counter(as_strings(cells[is_filled]))
        # Text can learn what a category can, so it is the safe guess.
        kind = _kind_of_strings(counts) if len(cells) > 1 else "text"
        if is_declared and (len(cells) == 1 or kind == "identifier"):
            kind = "category"
        is_serial = kind != "text" and not is_declared and len(counts) > counts.total() / 2
        is_serial = is_serial and "category" in choices.detects and not is_alone
        if is_serial and y is not None and (serials := _serial_reader(as_strings(cells), y[rows])):
            return serials

    if kind == "identifier" and (is_alone or not choices.detects):
        kind = "text" if cells.dtype == object else "number"
    if kind == "identifier":
        if not _is_identifiers_name(name):
            warn_user(
                f"Column {name!r} is ignored, because it looks like an identifier. If it holds "
                "quantities or dates, convert it to floats or to a date type. Otherwise drop it."
            )
        return Ignored(keeps_place=cells.dtype.kind in "fiu")
    if kind == "number":
        return CategoryReader() if is_declared else NumberReader((), decimal, unit)
    if not choices.detects:
        raise ValueError(
            f"Column {name!r} holds strings, but categorical_features and text_features are both "
            "empty. Name it in one of them, or drop it."
        )
    kind = kind if kind in choices.detects else choices.detects[0]
    return TextReader() if kind == "text" else CategoryReader(unit=unit)


def wake(ignored: Ignored, column: Column, rows: np.ndarray) -> Reader:
    """A reader for a column that was empty or constant, if these rows make it vary.

    It cannot add a column of numbers, because a trained model has no place for one.
    """
    values = set(as_strings(column.cells()[rows])) - {""} if ignored.may_become else ()
    if set(hash_strings(values).tolist()) <= {ignored.constant}:
        return ignored
    choices = ColumnChoices(tuple(kind for kind in ignored.may_become if kind != "number"))
    reader = choose_reader(column, rows, choices, has_varied=True)
    return reader if reader.kind in ignored.may_become else replace(ignored, may_become=())


def _kind_of_numbers(
    numbers: np.ndarray, name: str | int, choices: ColumnChoices, is_whole: bool = False
) -> str:
    is_named = _is_identifiers_name(name)
    # A gap turns an identifier into floats.
    is_whole = is_whole or numbers.dtype.kind in "iu" or (is_named and not (numbers % 1.0).any())
    if not (is_whole and choices.detects):
        return "number"
    distinct = np.unique(numbers)
    if len(numbers) >= _MANY and (
        _is_counter(numbers, len(distinct)) or (is_named and len(distinct) >= 0.9 * len(numbers))
    ):
        return "identifier"
    # Joins repeat an identifier, and floats merge long codes. Neither is a quantity.
    is_repeated = is_named and len(distinct) >= max(_MANY, 0.4 * len(numbers))
    is_code = is_repeated or _floats_merge(distinct.tolist(), len(numbers))
    return "category" if is_code and "category" in choices.detects else "number"


def _is_counter(numbers: np.ndarray, n_distinct: int) -> bool:
    """Measurements in so narrow a range would repeat, about n_rows**2 / (2 * span) times."""
    n_rows, span = len(numbers), int(numbers.max()) - int(numbers.min()) + 1
    by_chance = min(n_rows**2 / (2 * span), n_rows / 2)
    return span <= 10 * n_rows and by_chance >= max(10, 10 * (n_rows - n_distinct))


def _floats_merge(distinct: list[int], n_rows: int) -> bool:
    return len(distinct) <= max(_MANY, n_rows / 2) and len({*map(float, distinct)}) < len(distinct)


def _is_identifiers_name(name: str | int) -> bool:
    return isinstance(name, str) and bool(_IDENTIFIER_NAME.fullmatch(name))


def _written_reader(
    column: Column, rows: np.ndarray, cells: np.ndarray, choices: ColumnChoices, is_constant: bool
) -> NumberReader | DateReader | None:
    """A reader for a column that spells numbers or dates, in one format."""
    if cells.dtype == DATE_TYPE:
        return None if is_constant else _date_reader(DateReader(), column, rows)
    distinct = [string for string in dict.fromkeys(cells.tolist()) if string.strip()]
    # A few markers such as "?" may stand among many numbers.
    max_strays = min(MAX_STRAY_WORDS, max(0, len(distinct) - _MANY))
    types = set(map(type, column.values()))
    may_be_code = "category" in choices.detects
    if not any(issubclass(found, str) for found in types):  # integers too long for floats
        whole = [int(string) for string in distinct if string.lstrip("-").isdecimal()]
        may_be_code = may_be_code and _floats_merge(whole, len(cells))
    # If every cell has a mark, the two readings of 1.623 differ only in their scale.
    is_settled = float in types or all("." in s or "," in s or s in GAP_WORDS for s in distinct)
    found: NumberFormat | DateFormat | None
    try:
        found = find_number_format(
            distinct, max_strays=max_strays, decimal="." if is_settled else None, codes=may_be_code
        )
        if found is None and not is_constant:
            found = find_date_format(distinct, max_strays=max_strays)
    except ValueError as error:
        raise ValueError(
            f"In column {column.name!r}, {error}. Convert it to floats or to a date type, or if "
            "its values are codes, name it in categorical_features."
        ) from None
    if found is None:
        return None
    words = sorted(string for string in distinct if found.read(string) is None)
    if isinstance(found, NumberFormat) and found.unit:  # another unit is an error, and no gap
        words = [word for word in words if not read_number(word, found.decimal)[1]]
    if words:
        advice = "If its values are codes, name it in categorical_features."
        kind = "date" if isinstance(found, DateFormat) else "number"
        warn_of_gaps(column.name, kind, words, advice)
    gap_words = tuple(hash_strings(words).tolist())
    if isinstance(found, NumberFormat):
        return NumberReader(gap_words, found.decimal, found.unit)
    return _date_reader(DateReader(gap_words=gap_words, day_first=found.day_first), column, rows)


def _date_reader(reader: DateReader, column: Column, rows: np.ndarray) -> DateReader:
    """Rows from several zones keep their own hour. In one zone, UTC loses nothing."""
    dates = reader.dates(column)[rows]
    if column.dtype != nw.Datetime:
        local = replace(reader, is_local=True)
        local_dates = local.dates(column)[rows]
        if np.ptp((local_dates - dates)[~np.isnat(dates)]):
            reader, dates = local, local_dates
    return reader.with_varying_parts(dates) if len(dates) > 1 else reader


def _kind_of_strings(counts: Counter[str]) -> str:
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


def _serial_reader(strings: list[str], y: np.ndarray) -> CategoryReader | None:
    """A reader of the start of each serial, if that tells the class of rows that are left out."""
    row_of = {string: row for row, string in enumerate(strings) if string}
    if len(row_of) < _MANY:
        return None
    # The digits of a running number tell the class only in this file, if it is sorted by class.
    numbers = np.array([int("0" + re.sub(r"\D", "", serial)[-18:]) for serial in row_of])
    steps = np.diff(numbers)
    is_sorted = max((steps > 0).mean(), (steps < 0).mean()) > 0.99
    is_running = is_sorted or _is_counter(numbers, len(np.unique(numbers)))
    sample = list(row_of)[:: 1 + len(row_of) // _SERIAL_SAMPLE_SIZE]
    classes = np.unique(y[[row_of[serial] for serial in sample]], return_inverse=True)[1]
    best, best_gain = None, 0.01
    for skips_digits in (True,) if is_running else (True, False):
        values = CategoryReader(prefix=_LONGEST_PREFIX, skips_digits=skips_digits).values(sample)
        for prefix in range(1, _LONGEST_PREFIX + 1):
            gain = _held_out_gain([value[:prefix] for value in values], classes)
            if gain >= best_gain:
                best, best_gain = CategoryReader(prefix=prefix, skips_digits=skips_digits), gain
    return best


def _held_out_gain(values: list[str], classes: np.ndarray) -> float:
    """A lower bound on the log-likelihood that a row's class gains from the others of its value."""
    groups, n_classes = np.unique(values, return_inverse=True)[1], classes.max() + 1
    _, cells, sizes = np.unique(groups * n_classes + classes, False, True, True)
    prior = np.bincount(classes)[classes] / len(classes)
    chance = (sizes[cells] - 1 + n_classes * prior) / (np.bincount(groups)[groups] - 1 + n_classes)
    gains = np.log(chance / prior)
    return float(gains.mean() - 3 * gains.std() / np.sqrt(len(gains)))
