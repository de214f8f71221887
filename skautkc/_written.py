"""Numbers and dates as people write them, for the loader and the model alike.

One format is found for a whole column, because a single cell seldom says how it is meant. A format
is plain data: store ``tuple(format)``, and read later cells with it.
"""

import datetime as dt
import re
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple, TypeVar

_Value = TypeVar("_Value")

CLOCK = ":"  # the unit of times of day and durations, which are read as seconds
SPELLINGS = "skautkc"  # in a frame's `attrs`: JSON, with a `Spelling` for some columns' names
FLAGS = {"true": 1.0, "false": 0.0}
OTHER_MARK = {".": ",", ",": "."}


def _in_any_case(words: str) -> set[str]:
    cases = str, str.lower, str.upper, str.capitalize
    return {case(word) for word in words.split() for case in cases}


# These mark a gap only among numbers and dates. Among words, NA is Namibia.
SHEET_ERRORS = _in_any_case("#N/A #DIV/0! #VALUE! #REF! #NUM! #NAME? #NULL!")
NULLS = _in_any_case("NA N/A n.a. NaN NULL \\N <NA>") | SHEET_ERRORS
GAP_WORDS = _in_any_case("None nil missing unknown ? - -- \u2013 \u2014 .") | NULLS | {""}

_CURRENCY = (
    r"[A-Z]{0,2}[$¢£¤¥֏؋৳฿\u20a0-\u20c0\uffe5元円]|kr\.?|zł|Kč"
    r"|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|CZK|BRL"
)
# Only symbols are units. The words of "36 months" or "2 nurses" are part of the value.
_SYMBOL = (
    r"[kcmµμn]?m[²³]?|[kmµμ]?g|K[gGmM]|[mcd][lL]|[mµμn]?s|l|min|lbs?|oz|ft|mi|mph|rpm|bpm|ppm|dB"
    r"|k?cal|k[JVW]|k?Wh|m[AV]|mAh|[kMG]?Hz|[hkM]?Pa|bar|psi|mmHg|mmol"
)
# One letter right behind the digits is more often part of a code, as in 4L or 12h.
MEASURE = re.compile(rf"(?:{_SYMBOL}|(?<!\d)(?:[htAJKLNVW]|in))(?:/\w{{1,3}})?|°[CF]?")
UNIT = re.compile(rf"{_CURRENCY}|[%‰]|{MEASURE.pattern}")
_SIGN = r"[-+\u2212]"
_GROUP_MARKS = r"\s'\u2019"


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?P<mark>[{thousands}{_GROUP_MARKS}])(?:\d{{3}}(?P=mark))*\d{{3}}"
    if decimal == ".":
        grouped += r"|[1-9]\d?(?:,\d\d)+,\d{3}"  # as in India: 12,34,567
    return re.compile(
        rf"(?P<open>\()?(?P<sign>{_SIGN})?(?:(?P<before>{_CURRENCY})\s*(?P<late_sign>{_SIGN})?)?"
        rf"(?=[{decimal}]?\d)(?P<whole>{grouped}|\d*)(?:[{decimal}](?P<fraction>\d*))?"
        rf"(?P<exponent>[eE][-+]?\d+)?(?P<minus>-)?(?:\s*(?P<after>{UNIT.pattern}))?(?(open)\))"
    )


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_ENGLISH_AMOUNT = re.compile(r"[-(]?[$£¥€₹]-?\d+,")  # $1,200 has no three decimals
_NOT_DIGITS = re.compile(r"\D")
_TIME = (
    r"(?P<hour>\d{1,4}):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?"
    r"(?:\s*(?P<half>[AaPp])\.?[Mm]\.?)?"
)
_CLOCK_TIME = re.compile(_TIME)
_NARROW = {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)}  # as East Asian keyboards type
_LONGEST = 400  # characters; the largest float has 309 digits


class NumberFormat(NamedTuple):
    """How a column's numbers are written. The default reads what `float` reads, and 1,200.5."""

    decimal: str = "."
    unit: str = ""

    def read(self, cell: str) -> float | None:
        """The number in a cell, with or without the unit. NaN for a blank, and None for a word."""
        number, unit = read_number(cell, self.decimal)
        return number if unit in ("", self.unit) else None


class Spelling(NamedTuple):
    """What the loader took out of a column's cells to make them numbers. It holds no value."""

    decimal: str = "."
    unit: str = ""
    is_guess: bool = False  # whether the cells fit the other decimal mark as well


def spell(value: object) -> str:
    """One spelling for 3, 3.0 and "3", which are one category."""
    if value is None or value != value:
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def read_number(cell: str, decimal: str) -> tuple[float | None, str]:
    """The number and its unit."""
    cell = _tidy(cell)
    if "_" not in cell and (decimal == "." or "." not in cell):
        try:
            return float(cell or "nan"), ""
        except ValueError:
            pass
    if len(cell) > _LONGEST:
        return None, ""
    if time := _CLOCK_TIME.fullmatch(cell):
        return _seconds(time), CLOCK
    match = _NUMBER[decimal].fullmatch(cell)
    if not match or (match["before"] and match["after"]):
        return None, ""
    unit = match["before"] or match["after"] or ""
    signs = [sign for sign in match.group("open", "sign", "late_sign", "minus") if sign]
    is_amount = unit or match["fraction"] or match["mark"]
    # Accounts write (1.50) and 1.50- for a loss, but (1) is an item and 2- is a grade.
    if len(signs) > 1 or (signs in (["("], ["-"]) and not match["sign"] and not is_amount):
        return None, ""
    whole = _NOT_DIGITS.sub("", match["whole"])
    number = float(f"{whole}.{match['fraction'] or ''}{match['exponent'] or ''}")
    return (-number if signs and signs != ["+"] else number), unit


def fitting_marks(cell: str) -> str:
    """The decimal marks with which a cell is a number."""
    return "".join(mark for mark in ".," if read_number(cell, mark)[0] is not None)


def is_money(unit: str) -> bool:
    return bool(unit and re.fullmatch(_CURRENCY, unit))


def _seconds(time: re.Match[str]) -> float:
    hour = int(time["hour"])
    if time["half"]:
        hour = hour % 12 + 12 * (time["half"] in "Pp")
    return 3600 * hour + 60 * int(time["minute"]) + float((time["second"] or "0").replace(",", "."))


def find_number_format(
    cells: Iterable[str], *, max_strays: int = 0, decimal: str | None = None, codes: bool = True
) -> NumberFormat | None:
    """The one format of a column's numbers, or None if it holds something else.

    Gap words are skipped, and so are up to `max_strays` other distinct cells that are no numbers.
    Where the cells fit both decimal marks, as 1.623 does, `decimal` says which is meant; without
    it, a ValueError names both readings. With `codes`, a column of codes is not one of numbers.
    """
    distinct = _distinct(cells)
    if codes and are_codes(distinct):
        return None
    marks = ".," if any("," in cell or "." in cell for cell in distinct) else decimal or "."
    readings = {}
    for mark in marks:
        numbers, unit = _read_numbers(distinct, mark, max_strays)
        if any(character.isdecimal() for cell in numbers for character in cell):
            readings[NumberFormat(mark, unit)] = numbers
    best = _fullest(readings)
    if len(best) < 2:
        return best[0] if best else None
    point, comma = (readings[found] for found in best)
    cell = next(
        (cell for cell in point if cell in comma and abs(point[cell] - comma[cell]) > 0), ""
    )
    if cell and decimal is None and not _ENGLISH_AMOUNT.match(cell):
        raise ValueError(f"{cell!r} may be {point[cell]:.15g} or {comma[cell]:.15g}")
    return best[decimal == ","]


def _read_numbers(cells: list[str], decimal: str, max_strays: int) -> tuple[dict[str, float], str]:
    """The cells that are numbers in the commonest unit, and that unit. None, if too few are."""
    by_unit: dict[str, dict[str, float]] = {}
    n_words = 0
    for cell in cells:
        number, unit = read_number(cell, decimal)
        if number is not None:
            by_unit.setdefault(unit, {})[cell] = number
        n_words += number is None
        if n_words + len(by_unit) > max_strays + 2 or n_words > max_strays:
            return {}, ""
    bare = by_unit.pop("", {})
    unit = max(by_unit, key=lambda unit: len(by_unit[unit]), default="")
    numbers = by_unit.get(unit, {})
    # 0.5 beside 50% may be on another scale, but zero is the same on all, and $5 is 5.
    alike = {cell: number for cell, number in bare.items() if is_money(unit) or not abs(number) > 0}
    if len(numbers) > len(bare) - len(alike):
        numbers |= alike
    else:
        numbers, unit = bare, ""
    return (numbers, unit) if len(cells) - len(numbers) <= max_strays else ({}, "")


_CODE = re.compile(r"0\d+(?:\.\d+)*|\d{16,}")
_DIGITS_AND_E = re.compile(r"\d+(?:E\d+)?")
_DOTTED = re.compile(r"\d+\.\d+")
_FEW_CODES = 50


def are_codes(cells: Collection[str]) -> bool:
    """Whether these distinct, stripped cells would lose something as floats."""
    if any(map(_CODE.fullmatch, cells)):
        return True
    # Programs that mean a power of ten write 1E+02, 1.0E2 or 1e2.
    if all(map(_DIGITS_AND_E.fullmatch, cells)):
        return any("E" in cell for cell in cells)
    dotted = list(filter(_DOTTED.fullmatch, cells))
    if len(set(map(float, dotted))) == len(dotted):
        return False
    # 1.1 stands beside 1.10. Prices from two sources do that too, but many prices include a 1.05.
    return len(cells) <= _FEW_CODES or not any(".0" in cell for cell in dotted)


_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    name[:length]: str(number)
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for length in (3, 4, 9)
}
_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d(?:$|[T ])")
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
    r"(?P<first>\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?(?P<mark>[-/ 年]|\. ?)"
    r"(?P<middle>\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?(?:(?P=mark)|[.,]? |月)(?P<last>\d{1,4})[.日]?"
    rf"(?:(?:,? +|t| at |:){_TIME}(?: ?(?:z|[a-z]{{2,3}}t|utc)?(?:[-+]\d\d:?\d\d)?))?"
)


class DateFormat(NamedTuple):
    """Whether a column's day stands before its month. None, if no cell has shown it."""

    day_first: bool | None = None

    def read(self, cell: str) -> dt.datetime | None:
        """The moment in a cell, or None, also for a blank.

        Its hour is the one written. An ISO 8601 offset is kept as its `tzinfo`.
        """
        day_first, month_first = _read_date(cell)
        if self.day_first is not None:
            return day_first if self.day_first else month_first
        is_in_doubt = day_first and month_first and day_first != month_first
        return None if is_in_doubt else day_first or month_first


def _read_date(cell: str) -> tuple[dt.datetime | None, dt.datetime | None]:
    """The moment if the day comes first, and the moment if the month does."""
    cell = _tidy(cell)
    if _ISO_DAY.match(cell):
        try:
            return (dt.datetime.fromisoformat(cell),) * 2
        except ValueError:
            pass
    match = _DATE.fullmatch(cell.lower()) if len(cell) <= _LONGEST else None
    if not match:
        return None, None
    first, middle, last = match.group("first", "middle", "last")
    seconds = _seconds(match) if match["hour"] else 0
    if first in _MONTHS:
        return (_moment(last, _MONTHS[first], middle, seconds),) * 2
    if len(first) == 4:
        return (_moment(first, _MONTHS.get(middle, middle), last, seconds),) * 2
    if middle in _MONTHS:
        return (_moment(last, _MONTHS[middle], first, seconds),) * 2
    # 1.2.10 is a version, and 10 11 12 is a list.
    if match["mark"] == " " or (match["mark"] != "/" and len(first + middle + last) < 6):
        return None, None
    return _moment(last, middle, first, seconds), _moment(last, first, middle, seconds)


def _moment(year: str, month: str, day: str, seconds: float) -> dt.datetime | None:
    try:
        full_year = int(year)
        if len(year) == 2:
            full_year += 1900 if full_year >= 69 else 2000  # as POSIX has it
        if full_year < 1000 or seconds > 86_400:
            return None
        return dt.datetime(full_year, int(month), int(day)) + dt.timedelta(seconds=seconds)
    except (ValueError, OverflowError):
        return None


def find_date_format(cells: Iterable[str], *, max_strays: int = 0) -> DateFormat | None:
    """The one format of a column's dates, or None if it holds something else.

    Gap words are skipped, and so are up to `max_strays` other distinct cells that are no dates. If
    day and month cannot be told apart, a ValueError names both readings.
    """
    distinct = _distinct(cells)
    readings = {
        found: dates
        for found in (DateFormat(True), DateFormat(False))
        if (dates := _read_all(distinct, found.read, max_strays))
    }
    best = _fullest(readings)
    if len(best) < 2:
        return best[0] if best else None
    one, other = readings.values()
    for cell, date in one.items():
        if other.get(cell, date) != date:
            raise ValueError(
                f"day and month cannot be told apart: {cell!r} may be {date:%Y-%m-%d} or "
                f"{other[cell]:%Y-%m-%d}"
            )
    return DateFormat()


def _read_all(
    cells: list[str], read: Callable[[str], _Value | None], max_strays: int
) -> dict[str, _Value]:
    values = {}
    for n_seen, cell in enumerate(cells, 1):
        if (value := read(cell)) is not None:
            values[cell] = value
        elif n_seen - len(values) > max_strays:
            return {}
    return values


def _tidy(cell: str) -> str:
    return (cell if cell.isascii() or len(cell) > _LONGEST else cell.translate(_NARROW)).strip()


def _distinct(cells: Iterable[str]) -> list[str]:
    return [cell for cell in dict.fromkeys(map(str.strip, cells)) if cell not in GAP_WORDS]


def _fullest(readings: dict[_Value, dict]) -> list[_Value]:
    """The formats that read the most cells."""
    most = max(map(len, readings.values()), default=0)
    return [found for found, values in readings.items() if len(values) == most]
