"""Columns of numbers, dates and categories, and columns that are left out.

A reader is what training learnt about one column. Its fields are plain data, and are stored.
"""

import datetime as dt
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from decimal import Decimal
from itertools import compress
from typing import ClassVar, Self

import numpy as np

from skautkc._columns.rows import DATE_TYPE, Column, as_strings, cell_error, checked_values, naive
from skautkc._columns.text import find_sorted, hash_strings, plain_letters, plain_signs
from skautkc._warn import warn_user
from skautkc._written import (
    CLOCK,
    FLAGS,
    GAP_WORDS,
    OTHER_MARK,
    DateFormat,
    Spelling,
    find_date_format,
    is_money,
    read_number,
    spell,
)

MAX_STRAY_WORDS = 3
KEEP_AS_TEXT = "Load it as text, with text_columns= of load_features or dtype=str of pandas."
_RESCALING = ("%", "‰", CLOCK)  # 25% may be 25 or 0.25
_SEVERAL = -1  # in place of a category's code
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

    def read(self, column: Column) -> np.ndarray:
        cells = column.cells()
        if cells.dtype.kind in "fiub":
            return cells.astype(np.float64, copy=False)[:, None]
        strings = as_strings(cells)
        for row, value in enumerate(column.values()):
            if isinstance(value, float | np.floating | Decimal) and strings[row][-4:-3] == ".":
                strings[row] += "0"  # so that a real 1.125 among the strings cannot be 1125
        advice = (
            "Give a number or leave the cell empty, or if its values are codes, name it in "
            "categorical_features."
        )
        numbers = np.array(_parse_all(strings, self, column.name, advice), np.float64)
        return checked_values(numbers[:, None], [column.name])

    def parse(self, cells: list[str]) -> list[float | None]:
        """A cell that fits both marks has training's, unless the other reads more of the cells."""
        readings = [read_number(cell, self.decimal) for cell in cells]
        if n_strays := sum(number is None for number, _ in readings):
            others = [read_number(cell, OTHER_MARK[self.decimal]) for cell in cells]
            if sum(number is None for number, _ in others) < n_strays:
                readings, others = others, readings
            readings = [b if a[0] is None else a for a, b in zip(readings, others, strict=True)]
        strange = [unit for unit in _RESCALING if unit != self.unit]
        units = {self.unit, *(unit for _, unit in readings if unit not in strange)} - {""}
        if len(units) > 1:
            raise ValueError(f"the units {sorted(units)} are mixed, here or with training's")
        return [
            FLAGS.get(cell.strip().lower()) if number is None or unit in strange else number
            for cell, (number, unit) in zip(cells, readings, strict=True)
        ]

    def check(self, spelling: Spelling, name: str | int) -> None:
        """Refuse numbers that the loader took from another notation than training's."""
        if spelling.unit not in ("", self.unit) and (self.unit or spelling.unit in _RESCALING):
            raise ValueError(
                f"Column {name!r} was loaded with the unit {spelling.unit!r}, but training had "
                f"{repr(self.unit) if self.unit else 'none'}. Convert it in the file, or convert "
                "it in the frame and call X.attrs.clear()."
            )
        if spelling.is_guess and spelling.decimal != self.decimal:
            raise ValueError(
                f"Column {name!r} was loaded with the decimal mark {spelling.decimal!r}, but its "
                f"cells fit training's {self.decimal!r} too. Pass decimal= to load_features."
            )


@dataclass(frozen=True)
class DateReader:
    """The time, and those parts of the calendar that varied in training."""

    kind: ClassVar = "date"
    parts: tuple[str, ...] = tuple(DATE_PARTS)
    gap_words: tuple[int, ...] = ()
    day_first: bool | None = None
    is_local: bool = False  # whether a moment with a zone keeps its own hour, and not UTC's

    def read(self, column: Column) -> np.ndarray:
        dates = self.dates(column)
        return np.column_stack([DATE_PARTS[name](dates) for name in self.parts])

    def dates(self, column: Column) -> np.ndarray:
        cells = column.cells(as_written=self.is_local)
        if cells.dtype == DATE_TYPE:
            return cells
        strings = ["" if string.strip() == "NaT" else string for string in as_strings(cells)]
        advice = "Give one like 2024-12-31, or a gap."
        return np.array(_parse_all(strings, self, column.name, advice), DATE_TYPE)

    def parse(self, cells: list[str]) -> list[dt.datetime | None]:
        """In training's order of day and month, unless a cell shows that these have their own."""
        found = DateFormat(self.day_first)
        dates = [found.read(cell) or found.read(_ISO_SEPARATOR.sub(r"\1T", cell)) for cell in cells]
        strays = [cell for cell, date in zip(cells, dates, strict=True) if date is None]
        if any(DateFormat(order).read(cell) for cell in strays for order in (True, False)):
            dates = list(map((find_date_format(cells, max_strays=len(cells)) or found).read, cells))
        return [date and naive(date, self.is_local) for date in dates]

    def with_varying_parts(self, dates: np.ndarray) -> Self:
        dates = dates[~np.isnat(dates)]
        varying = (n for n, part in DATE_PARTS.items() if n == "time" or np.ptp(part(dates)))
        return replace(self, parts=tuple(varying))


def _parse_all(
    strings: list[str], reader: NumberReader | DateReader, name: str | int, advice: str
) -> list[object]:
    """None is a gap. A few stray words are gaps too, but a column of words is an error."""
    counts = Counter(string for string in strings if string.strip())
    filled = list(counts)
    if reader.gap_words:
        hashes = hash_strings(filled).tolist()
        filled = [s for s, key in zip(filled, hashes, strict=True) if key not in reader.gap_words]
    try:
        values = dict(zip(filled, reader.parse(filled), strict=True))
    except ValueError as error:
        raise ValueError(f"In column {name!r}, {error}. Convert it to {reader.kind}s.") from None
    if unread := [string for string, value in values.items() if value is None]:
        strays = [string for string in unread if string.strip() not in GAP_WORDS]
        n_rows = sum(map(counts.__getitem__, strays))
        most = 0.5 if len(strays) <= MAX_STRAY_WORDS else 0.1
        if n_rows > max(1, most * counts.total()):
            advice = f"That column held {reader.kind}s in training. {advice}"
            raise cell_error(repr(strays[0][:50]), strings.index(strays[0]), name, advice)
        warn_of_gaps(name, reader.kind, unread, advice)
    return list(map(values.get, strings))


def warn_of_gaps(name: str | int, kind: str, words: list[str], advice: str) -> None:
    listed = ", ".join(repr(word[:50]) for word in words[:5])
    warn_user(f"Column {name!r} holds {kind}s, so {listed} in it will be read as gaps. {advice}")


@dataclass(frozen=True, eq=False)
class CategoryReader:
    """Codes from 1 for the values that training saw twice, of which a gap can be one.

    Values seen once share code 0 with unseen ones, so that a model learns what a new value means.
    A code has several `keys`, which are hashes: one for its value, and others that lead to it from
    the value without its accents, or from the number or gap that a file's reader makes of it.
    """

    kind: ClassVar = "category"
    keys: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))  # sorted
    codes: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    n_codes: int = 1
    joins_variants: bool = True  # or else a value counts only as it was typed
    prefix: int | None = None  # how much of a serial is read
    skips_digits: bool = False
    unit: str = ""  # that the loader took from training's values

    def read(self, column: Column) -> np.ndarray:
        cells = column.cells(as_written=self.joins_variants)
        strings = as_strings(cells)
        distinct = list(dict.fromkeys(strings))
        values = self.values(distinct)
        codes = self._codes(values, cells, column.spelling)
        if not (codes.all() or column.spelling):
            codes = np.where(codes, codes, self._find(map(_plain_key, values)))
        if (codes == _SEVERAL).any():
            string = distinct[codes.argmin()]
            advice = f"Training had several categories that load as that. {KEEP_AS_TEXT}"
            raise cell_error(string or "a gap", strings.index(string), column.name, advice)
        code_of = dict(zip(distinct, codes.tolist(), strict=True))
        return np.fromiter(map(code_of.__getitem__, strings), np.int64, len(strings))

    def _codes(self, values: list[str], cells: np.ndarray, spelling: Spelling | None) -> np.ndarray:
        """A small file may show only the values that look like numbers: "007", "5 kg" or "None"."""
        codes = self._find(f"={value}" for value in values)
        if cells.dtype.kind not in "fiub":
            return codes
        keys = [_number_key(value) if value else "#" for value in values]
        loaded = self._find(keys)
        if spelling is not None:
            if spelling.unit not in ("", self.unit):  # $5 is 5, but 5 kg is not
                loaded[[key not in ("#", "#0") for key in keys]] *= is_money(spelling.unit)
                codes = self._find(key + spelling.unit for key in keys)
                return np.where(codes, codes, loaded)
            return np.where(loaded, loaded, codes)
        # Otherwise a gap is a gap and 7 is "7", if training had them. But 1.1 may have been 1.10.
        is_gap, is_fraction = np.array([[not v, "." in v] for v in values], bool).reshape(-1, 2).T
        loaded[is_gap & ((loaded == _SEVERAL) | is_gap.all())] = 0
        return np.where((codes == 0) | (is_fraction & (loaded == _SEVERAL)), loaded, codes)

    def values(self, strings: list[str]) -> list[str]:
        """What is left of each string once the way that it was typed is taken out."""
        if not self.joins_variants:
            return strings
        tidy = (" ".join(plain_signs(unicodedata.normalize("NFKC", s)).split()) for s in strings)
        # The case of a letter or two often means something, as in mW and MW.
        values = (value if len(value) <= 2 else value.casefold() for value in tidy)
        return [(_DIGITS.sub("", v) if self.skips_digits else v)[: self.prefix] for v in values]

    def extended(self, column: Column, rows: np.ndarray, min_rows: int) -> Self:
        """With the last codes for the new values that `min_rows` of these rows have."""
        cells = column.cells()[rows]
        counts: Counter[str] = Counter()
        written = Counter(as_strings(cells))
        for value, n_rows in zip(self.values(list(written)), written.values(), strict=True):
            counts[value] += n_rows
        values = sorted(value for value, n_rows in counts.items() if n_rows >= min_rows)
        known = self._codes(values, cells, column.spelling)
        alike = self._find(map(_plain_key, values))
        new = [
            value
            for value, code, other in zip(values, known, alike, strict=True)
            if not code and (not other or counts[value] > 1)
        ]
        reader = self.with_values(new, sorted(range(len(new)), key=lambda at: -counts[new[at]]))
        is_written = cells.dtype == object and self.joins_variants and self.prefix is None
        return reader._with_loaded_keys(list(written)) if is_written else reader

    def _with_loaded_keys(self, strings: list[str]) -> Self:
        """With a key for each number or gap that the loader can make of these strings."""
        codes_of = defaultdict(set)
        own = self._find(f"={value}" for value in self.values(strings)).tolist()
        for string, code in zip(strings, own, strict=True):
            if string.strip() in GAP_WORDS:
                codes_of["#"].add(code)
            elif string.lower() in FLAGS:
                codes_of[_number_key(string)].add(code)
            for mark in ".," if _DIGITS.search(string) else "":
                number, unit = read_number(string, mark)
                if number is not None and abs(number) < 1e15:
                    codes_of[f"#{spell(number)}{unit}"].add(code)
        changed = {}
        for (key, codes), old in zip(codes_of.items(), self._find(codes_of).tolist(), strict=True):
            code = min(codes) if len(codes) == 1 and old in (0, *codes) else _SEVERAL
            if code != old:
                changed[key] = code
        return self._with_keys(changed)

    def with_values(self, values: list[str], precedence: Iterable[int]) -> Self:
        """Where values share a key, it leads to the first of them in `precedence`."""
        if not values:
            return self
        codes: dict[str, int] = {}
        for at in precedence:
            keys = [f"={values[at]}", _number_key(values[at])]
            for key in keys + [_plain_key(values[at])] * self.joins_variants:
                codes.setdefault(key, self.n_codes + at)
        for key in ["", *compress(codes, self._find(codes))]:  # a known key keeps its code
            codes.pop(key, None)
        return replace(self._with_keys(codes), n_codes=self.n_codes + len(values))

    def _with_keys(self, codes: dict[str, int]) -> Self:
        """These take the place of any equal keys."""
        if not codes:
            return self
        keys, first = np.unique(np.append(hash_strings(codes), self.keys), return_index=True)
        return replace(self, keys=keys, codes=np.append(list(codes.values()), self.codes)[first])

    def _find(self, keys: Iterable[str]) -> np.ndarray:
        """The code of each key, or 0."""
        places = find_sorted(self.keys, hash_strings(keys))
        return np.where(places < 0, 0, self.codes[places] if len(self.codes) else 0)


def _plain_key(value: str) -> str:
    return f"~{plain_letters(value.casefold())}"


def _number_key(value: str) -> str:
    try:
        number = spell(FLAGS[value.lower()] if value.lower() in FLAGS else float(value))
    except ValueError:
        return ""
    return f"#{number}" if number and len(value) < 16 and "_" not in value else ""
