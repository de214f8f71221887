"""A column of dates as numbers."""

import datetime as dt
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from skautkc._columns.cells import DATE_TYPE, UnreadableCellError, as_strings, naive_utc

_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_DAY = np.timedelta64(1, "D")
_A_MONDAY = np.datetime64("1970-01-05")

_PARTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "time": lambda dates: (dates - _A_MONDAY) / _DAY,
    "day_of_year": lambda dates: (dates.astype("M8[D]") - dates.astype("M8[Y]")) / _DAY,
    "day_of_month": lambda dates: (dates.astype("M8[D]") - dates.astype("M8[M]")) / _DAY,
    "day_of_week": lambda dates: (dates.astype("M8[D]") - _A_MONDAY) / _DAY % 7,
    "hour": lambda dates: (dates - dates.astype("M8[D]")) / np.timedelta64(1, "h"),
}


def parse_date(string: str) -> dt.datetime | None:
    """The moment that an ISO 8601 string such as "2024-12-31 23:59" names, or None."""
    try:
        string = string.strip()
        return naive_utc(dt.datetime.fromisoformat(string)) if _ISO_DAY.match(string) else None
    except (ValueError, OverflowError):
        return None


def _as_dates(cells: np.ndarray, gap_words: tuple[str, ...]) -> np.ndarray:
    if cells.dtype == DATE_TYPE:
        return cells
    strings = as_strings(cells)
    dates = {string: parse_date(string) for string in dict.fromkeys(strings)}
    for string, date in dates.items():
        if date is None and string.strip() not in ("", "NaT") and string not in gap_words:
            advice = "That column held dates in training. Give one like 2024-12-31, or a gap."
            raise UnreadableCellError(strings.index(string), repr(string[:50]), advice)
    return np.array([dates[string] for string in strings], dtype=DATE_TYPE)


@dataclass(frozen=True)
class DateReader:
    """The time, and those parts of the calendar that varied in training."""

    kind: ClassVar = "date"
    parts: tuple[str, ...]
    gap_words: tuple[str, ...]

    @classmethod
    def fit(cls, cells: np.ndarray, gap_words: tuple[str, ...]) -> "DateReader":
        dates = _as_dates(cells, gap_words)
        dates = dates[~np.isnat(dates)]
        parts = [name for name, part in _PARTS.items() if name == "time" or np.ptp(part(dates))]
        return cls(tuple(parts), gap_words)

    def read(self, cells: np.ndarray) -> np.ndarray:
        dates = _as_dates(cells, self.gap_words)
        return np.column_stack([_PARTS[name](dates) for name in self.parts])

    def to_state(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        return self.parts, self.gap_words

    @classmethod
    def from_state(cls, state: tuple[tuple[str, ...], tuple[str, ...]]) -> "DateReader":
        return cls(*state)
