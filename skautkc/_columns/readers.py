"""Columns of numbers, dates and categories, and columns that are left out.

A reader is what training learnt about one column. Its fields are plain data, and are stored.
"""

import datetime as dt
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import ClassVar, TypeVar

import numpy as np

from skautkc._columns.rows import (
    DATE_TYPE,
    RawRows,
    UnreadableCellError,
    as_strings,
    finite,
    naive,
    spell,
)
from skautkc._columns.text import hash_strings, plain_letters, plain_signs
from skautkc._warn import warn_user
from skautkc._written import DateFormat, NumberFormat

_Value = TypeVar("_Value")

MAX_STRAY_WORDS = 3
_TRUTHS = {"false": 0.0, "true": 1.0}
_DIGITS = re.compile(r"\d")
_ISO_SEPARATOR = re.compile(r"^\s*(\d{4}-\d\d-\d\d).(?=\d)")  # any character may be one
_DAY = np.timedelta64(1, "D")
_A_MONDAY = np.datetime64("1970-01-05")

DATE_PARTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "time": lambda dates: (dates - _A_MONDAY) / _DAY,
    "day_of_year": lambda dates: (dates.astype("M8[D]") - dates.astype("M8[Y]")) / _DAY,
    "day_of_month": lambda dates: (dates.astype("M8[D]") - dates.astype("M8[M]")) / _DAY,
    "day_of_week": lambda dates: (dates.astype("M8[D]") - _A_MONDAY) / _DAY % 7,
    "hour": lambda dates: (dates - dates.astype("M8[D]")) / np.timedelta64(1, "h"),
}


@dataclass(frozen=True)
class Ignored:
    """A column that is never read. Among numbers, it keeps its place as a column of zeros."""

    kind: ClassVar = "ignored"
    keeps_place: bool
    may_become: tuple[str, ...] = ()  # once later rows make an empty or constant column vary
    constant: int | None = None  # the hash of its one value


@dataclass(frozen=True)
class NumberReader:
    """Numbers. `gap_words` has the hashes of training's other cells, such as "?"."""

    kind: ClassVar = "number"
    gap_words: tuple[int, ...] = ()
    decimal: str = "."
    unit: str = ""

    def read(self, X: RawRows, position: int) -> np.ndarray:
        cells = X.column(position)
        if cells.dtype.kind in "fiub":
            return cells.astype(np.float64, copy=False)[:, None]
        strings = as_strings(cells)
        if self.decimal != ".":  # a real float among the strings was spelt with a point
            for row, value in enumerate(X.values(position)):
                if isinstance(value, float | np.floating | Decimal):
                    strings[row] = strings[row].replace(".", self.decimal)
        read = NumberFormat(self.decimal, self.unit).read

        def parse(string: str) -> float | None:
            number = read(string)
            return _TRUTHS.get(string.strip().lower()) if number is None else number

        advice = (
            "Give a number or leave the cell empty, or if its values are codes, name it in "
            "categorical_features."
        )
        numbers = _parse_all(strings, parse, self, X.name(position), advice)
        return finite(np.array(numbers, dtype=np.float64))[:, None]


@dataclass(frozen=True)
class DateReader:
    """The time, and those parts of the calendar that varied in training."""

    kind: ClassVar = "date"
    parts: tuple[str, ...] = tuple(DATE_PARTS)
    gap_words: tuple[int, ...] = ()
    day_first: bool | None = None
    is_local: bool = False  # whether a moment with a zone keeps its own hour, and not UTC's

    def read(self, X: RawRows, position: int) -> np.ndarray:
        dates = self.dates(X, position)
        return np.column_stack([DATE_PARTS[name](dates) for name in self.parts])

    def dates(self, X: RawRows, position: int) -> np.ndarray:
        cells = X.column(position, as_written=self.is_local)
        if cells.dtype == DATE_TYPE:
            return cells
        read = DateFormat(self.day_first).read

        def parse(string: str) -> dt.datetime | None:
            date = read(string) or read(_ISO_SEPARATOR.sub(r"\1T", string))
            return date and naive(date, self.is_local)

        strings = ["" if string.strip() == "NaT" else string for string in as_strings(cells)]
        advice = "Give one like 2024-12-31, or a gap."
        return np.array(_parse_all(strings, parse, self, X.name(position), advice), DATE_TYPE)

    def with_varying_parts(self, dates: np.ndarray) -> "DateReader":
        dates = dates[~np.isnat(dates)]
        varying = (n for n, part in DATE_PARTS.items() if n == "time" or np.ptp(part(dates)))
        return replace(self, parts=tuple(varying))


def _parse_all(
    strings: list[str],
    parse: Callable[[str], _Value | None],
    reader: NumberReader | DateReader,
    name: str | int,
    advice: str,
) -> list[_Value | None]:
    """None is a gap. A few stray words are gaps too, but a column of words is an error."""
    counts = Counter(string for string in strings if string.strip())
    filled = list(counts)
    if reader.gap_words:
        hashes = hash_strings(filled).tolist()
        filled = [s for s, key in zip(filled, hashes, strict=True) if key not in reader.gap_words]
    values = dict(zip(filled, map(parse, filled), strict=True))
    if strays := [string for string, value in values.items() if value is None]:
        n_rows = sum(map(counts.__getitem__, strays))
        most = 0.5 if len(strays) <= MAX_STRAY_WORDS else 0.1
        if n_rows > max(1, most * counts.total()):
            advice = f"That column held {reader.kind}s in training. {advice}"
            raise UnreadableCellError(strings.index(strays[0]), repr(strays[0][:50]), advice)
        warn_of_gaps(name, reader.kind, strays, advice)
    return list(map(values.get, strings))


def warn_of_gaps(name: str | int, kind: str, words: list[str], advice: str) -> None:
    listed = ", ".join(repr(word[:50]) for word in words[:5])
    warn_user(f"Column {name!r} holds {kind}s, so {listed} in it will be read as gaps. {advice}")


@dataclass(frozen=True, eq=False)
class CategoryReader:
    """Codes from 1 for the values that training saw twice, of which a gap can be one.

    Values seen once share code 0 with unseen ones, so that a model learns what a new value means.
    A code has several `keys`, which are hashes: one for its value, and others that lead to it from
    the value without its accents, or as a number.
    """

    kind: ClassVar = "category"
    keys: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))  # sorted
    codes: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    n_codes: int = 1
    joins_variants: bool = True
    prefix: int | None = None  # how much of a serial is read
    skips_digits: bool = False

    def read(self, X: RawRows, position: int) -> np.ndarray:
        cells = X.column(position, as_written=self.joins_variants)
        strings = as_strings(cells)
        distinct = list(dict.fromkeys(strings))
        values = self.values(distinct)
        codes = self._find(f"={value}" for value in values)
        if not codes.all():
            # A CSV reader may turn "007" into 7, and one gap turns booleans into floats.
            for other_key in (_number_key, _plain_key)[cells.dtype.kind not in "fiub" :]:
                codes = np.where(codes, codes, self._find(map(other_key, values)))
        code_of = dict(zip(distinct, codes.tolist(), strict=True))
        return np.fromiter(map(code_of.__getitem__, strings), np.int64, len(strings))

    def values(self, strings: list[str]) -> list[str]:
        """What is left of each string once the way that it was typed is taken out."""
        if not self.joins_variants:
            return strings
        tidy = (" ".join(plain_signs(unicodedata.normalize("NFKC", s)).split()) for s in strings)
        # The case of a letter or two often means something, as in mW and MW.
        values = (value if len(value) <= 2 else value.casefold() for value in tidy)
        return [(_DIGITS.sub("", v) if self.skips_digits else v)[: self.prefix] for v in values]

    def extended(self, cells: np.ndarray, min_rows: int) -> "CategoryReader":
        """With the last codes for the new values that `min_rows` of these cells have."""
        counts: Counter[str] = Counter()
        written = Counter(as_strings(cells))
        for value, n_rows in zip(self.values(list(written)), written.values(), strict=True):
            counts[value] += n_rows
        values = sorted(value for value, n_rows in counts.items() if n_rows >= min_rows)
        known = self._find(f"={value}" for value in values)
        alike = self._find(map(_plain_key, values))
        new = [
            value
            for value, code, other in zip(values, known, alike, strict=True)
            if not code and (not other or counts[value] > 1)
        ]
        return self.with_values(new, sorted(range(len(new)), key=lambda at: -counts[new[at]]))

    def with_values(self, values: list[str], precedence: Iterable[int]) -> "CategoryReader":
        """Where values share a key, it leads to the first of them in `precedence`."""
        if not values:
            return self
        codes: dict[str, int] = {}
        for at in precedence:
            keys = [f"={values[at]}", _number_key(values[at])]
            for key in keys + [_plain_key(values[at])] * self.joins_variants:
                codes.setdefault(key, self.n_codes + at)
        codes.pop("", None)
        hashes, first = np.unique(np.append(self.keys, hash_strings(codes)), return_index=True)
        all_codes = np.append(self.codes, list(codes.values()))[first]
        return replace(self, keys=hashes, codes=all_codes, n_codes=self.n_codes + len(values))

    def _find(self, keys: Iterable[str]) -> np.ndarray:
        hashes = hash_strings(keys)
        if not len(self.keys):
            return np.zeros(len(hashes), np.int64)
        places = np.minimum(self.keys.searchsorted(hashes), len(self.keys) - 1)
        return np.where(self.keys[places] == hashes, self.codes[places], 0)


def _plain_key(value: str) -> str:
    return f"~{plain_letters(value.casefold())}"


def _number_key(value: str) -> str:
    try:
        number = spell(_TRUTHS[value.lower()] if value.lower() in _TRUTHS else float(value))
    except ValueError:
        return ""
    return f"#{number}" if number and len(value) < 16 and "_" not in value else ""
