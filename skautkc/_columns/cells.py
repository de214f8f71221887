"""A column's cells in one of three forms, whatever container they came in.

Numbers are an integer, boolean or float array with NaN for a gap. Dates are ``datetime64[us]``
with NaT, in UTC if they had a zone. Strings are an object array of `str`, with "" for a gap.
"""

import datetime as dt
from collections.abc import Collection
from decimal import Decimal
from numbers import Complex, Integral, Real
from typing import cast

import narwhals.stable.v2 as nw
import numpy as np

DATE_TYPE = np.dtype("datetime64[us]")
_NUMBERS = (Real, Decimal, np.bool_)
_DURATIONS = (dt.timedelta, np.timedelta64, dt.time)
_DATES = (dt.date, np.datetime64)


class UnreadableCellError(Exception):
    """A cell that its column cannot hold. The encoder adds the column's name."""

    def __init__(self, row: int, found: str, advice: str, kind: type[Exception] = ValueError):
        self.row, self.found, self.advice, self.kind = row, found, advice, kind

    def in_column(self, name: str | int) -> Exception:
        return self.kind(
            f"Input X contains {self.found}, first in row {self.row}, column {name!r}. "
            + self.advice
        )


def infinity_error(row: int) -> UnreadableCellError:
    advice = "Replace such values by NaN, which is read as a gap, or by a finite number."
    return UnreadableCellError(row, "infinity", advice)


def from_series(series: nw.Series) -> np.ndarray:
    dtype = series.dtype
    if isinstance(dtype, nw.Datetime) and dtype.time_zone is not None:
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    is_whole = dtype.is_integer() or dtype == nw.Boolean
    if (
        dtype.is_float()
        or dtype in (nw.Datetime, nw.Duration)
        or (is_whole and not series.null_count())
    ):
        return from_array(series.to_numpy())
    return from_objects(series.to_list())


def from_array(values: np.ndarray) -> np.ndarray:
    match values.dtype.kind:
        case "i" | "u" | "b":
            return values
        case "f":
            return _finite(values.astype(np.float64, copy=False))
        case "M":
            return values.astype(DATE_TYPE)
        case "m":
            return values / np.timedelta64(1, "s")
    return from_objects(values.tolist())


def from_objects(values: list[object]) -> np.ndarray:
    """Python objects, in the narrowest form that holds them all."""
    if set(map(type, values)) == {str} or any(type(value) is str and value for value in values):
        spelt = [v if type(v) is str else _spell(_plain(v, row)) for row, v in enumerate(values)]
        return np.array(spelt, dtype=object)
    values = [_plain(value, row) for row, value in enumerate(values)]
    types = set(map(type, values))
    if types == {bool}:
        return np.array(values)
    if types <= {dt.datetime, type(None)} and dt.datetime in types:
        return np.array(values, dtype=DATE_TYPE)
    if types <= {bool, int, float, type(None)}:
        largest = max((abs(value) for value in values if isinstance(value, int)), default=0)
        if types == {int} and largest < 2**63:
            return np.array(values, dtype=np.int64)
        if largest <= 2**53:  # longer codes stay exact as strings
            return _finite(np.array(values, dtype=np.float64))
    return np.array([_spell(value) for value in values], dtype=object)


def _plain(value: object, row: int) -> str | bool | int | float | dt.datetime | None:
    if isinstance(value, str):
        return str.__str__(value) or None
    if type(value) is float:  # the commonest gap, which the checks below are slow to find
        return None if value != value else value
    if value is None or _is_gap(value):
        return None
    if isinstance(value, _DURATIONS):  # before numbers: NumPy's durations count as integers
        return _seconds(value)
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, _NUMBERS):
        return int(value) if isinstance(value, Integral) else float(value)
    if isinstance(value, _DATES):
        return naive_utc(value)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, Complex):
        raise UnreadableCellError(row, repr(value), "Complex data not supported.")
    if isinstance(value, Collection):
        advice = "Each cell of this argument must be a string, a number or a date."
        raise UnreadableCellError(row, f"a {type(value).__name__}", advice, TypeError)
    return str(value)  # a UUID, an interval, a member of an Enum


def _is_gap(value: object) -> bool:
    if isinstance(value, (*_NUMBERS, *_DATES)):
        return bool(value != value)
    pandas = nw.dependencies.get_pandas()
    return pandas is not None and value is pandas.NA


def _seconds(value: dt.timedelta | np.timedelta64 | dt.time) -> float:
    if isinstance(value, dt.time):
        return 3600 * value.hour + 60 * value.minute + value.second + value.microsecond / 1e6
    if isinstance(value, dt.timedelta):
        return value.total_seconds()
    return float(value / np.timedelta64(1, "s"))


def naive_utc(value: dt.date | np.datetime64) -> dt.datetime:
    if isinstance(value, np.datetime64):
        return cast(dt.datetime, value.astype(DATE_TYPE).item())
    if not isinstance(value, dt.datetime):
        return dt.datetime.combine(value, dt.time())
    moment = value if value.tzinfo is None else value.astimezone(dt.UTC)
    return dt.datetime.combine(moment.date(), moment.time())


def _finite(numbers: np.ndarray) -> np.ndarray:
    is_infinite = np.isinf(numbers)
    if is_infinite.any():
        raise infinity_error(int(is_infinite.argmax()))
    return numbers


def _spell(value: object) -> str:
    """One spelling for 3, 3.0 and "3", which are one category."""
    if value is None or value != value:
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def is_gap(cells: np.ndarray) -> np.ndarray:
    return cells == "" if cells.dtype == object else np.isnan(cells)


def as_strings(cells: np.ndarray) -> list[str]:
    if cells.dtype == object:
        return cells.tolist()
    distinct, places = np.unique(cells, return_inverse=True)
    return np.array([_spell(cell) for cell in distinct.tolist()], dtype=object)[places].tolist()


def parse_number(string: str) -> float | None:
    """The number that is written here, NaN for a blank, or None for anything else."""
    try:
        return None if "_" in string else float(string.strip() or "nan")
    except ValueError:
        return None


def as_numbers(cells: np.ndarray, gap_words: Collection[str] = ()) -> np.ndarray:
    if cells.dtype.kind in "fiub":
        return cells.astype(np.float64, copy=False)
    strings = as_strings(cells)
    numbers = [np.nan if string in gap_words else parse_number(string) for string in strings]
    if None in numbers:
        row = numbers.index(None)
        advice = (
            "That column held numbers in training. Give a number or leave the cell empty, or if "
            "its values are codes, name it in categorical_features."
        )
        raise UnreadableCellError(row, repr(strings[row][:50]), advice)
    return _finite(np.array(numbers, dtype=np.float64))
