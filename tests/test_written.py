import datetime as dt
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skautkc._written import DateFormat, NumberFormat, find_date_format, find_number_format

quick = settings(max_examples=60, derandomize=True, deadline=None)


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1", " -2.5 ", "1e3", ".5", "\u22123"], [1, -2.5, 1000, 0.5, -3]),
        (["1622,71", "5", "1,5E-2"], [1622.71, 5, 0.015]),
        (["1,622.71", "12,34,567", "44"], [1622.71, 1234567, 44]),
        (["1.622,71", "1.623"], [1622.71, 1623]),
        (["1.623", "1.000.000"], [1623, 1e6]),
        (["1.623", "0.125"], [1.623, 0.125]),
        (["1 622,71", "3\u202f949", "1'000"], [1622.71, 3949, 1000]),
        (["63.7%", "5 %", "0"], [63.7, 5, 0]),
        (["$2,549.66", "-$3", "$-4", "($5.50)", "7"], [2549.66, -3, -4, -5.5, 7]),
        (["2,50 €", "1,25- €"], [2.5, -1.25]),
        (["12.5 kg", "3kg"], [12.5, 3]),
        (["30 km/h", "50 km/h"], [30, 50]),
        (["20:24:53", "08:30", "12:05 AM", "1:00 pm"], [73493, 30600, 300, 46800]),
        (["\uff11\uff0e\uff15", "2.25"], [1.5, 2.25]),
        (["$950", "$1,200", "$12,500"], [950, 1200, 12500]),
        (["1", "1.0", "2.5"], [1, 1, 2.5]),
    ],
)
def test_a_column_of_numbers(cells, numbers):
    stored = tuple(find_number_format([*cells, ""]))
    assert list(map(NumberFormat(*stored).read, cells)) == numbers


@pytest.mark.parametrize(
    "cells",
    [
        ["04109", "80331"],
        ["008.4", "008.40"],
        ["1.1", "1.10", "2.3"],
        ["1E2", "10E1"],
        ["12345678901234567890", "1"],
        ["1 kg", "500 g"],
        ["$1", "£2"],
        ["50%", "0.3"],
        ["1.5", "2,5"],
        ["4G", "5G"],
        ["4L", "5L"],
        ["2 years", "3 years"],
        ["64 GB"],
        ["1st"],
        ["2 nurses"],
        ["(1)", "(2)"],
        ["2", "2-"],
        ["1_000"],
        ["TEE-71240"],
        ["1,2,3"],
        ["31.01.2024"],
        ["Nan", "Inf"],
        ["", " "],
    ],
)
def test_what_is_no_column_of_numbers(cells):
    assert find_number_format(cells) is None


def test_codes_are_numbers_on_request():
    assert find_number_format(["007", "12"], codes=False).read("007") == 7


def test_many_prices_in_two_spellings_are_numbers():
    assert find_number_format(["1.1", *(f"{cents / 100:.2f}" for cents in range(100, 200))])


@pytest.mark.parametrize(("cell", "readings"), [("1.623", "1.623 or 1623"), ("1,623", "1623 or 1")])
def test_a_doubtful_mark_names_both_readings(cell, readings):
    with pytest.raises(ValueError, match=readings):
        find_number_format([cell, "44"])
    assert find_number_format([cell, "44"], decimal=cell[1]).read(cell) == 1.623


def test_stray_words_are_allowed_up_to_a_count():
    cells = ["1,5", "refused", "ask", "2,25", "ask", "n/a"]
    assert find_number_format(cells, max_strays=1) is None
    found = find_number_format(cells, max_strays=2)
    assert list(map(found.read, cells[:2])) == [1.5, None]
    assert math.isnan(found.read(" "))
    assert find_number_format(["a", "b"], max_strays=3) is None
    assert find_date_format(["31/01/2024", "never"], max_strays=1) == DateFormat(True)


def test_a_stored_unit_refuses_another():
    kilograms = find_number_format(["1 kg", "2 kg"])
    assert [kilograms.read(cell) for cell in ("3", "3 kg", "3 lb")] == [3, 3, None]


@quick
@given(
    st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=5),
    st.sampled_from([",.", ".,", " ,", "'."]),
    st.sampled_from(["{}", "${}", "{} €", "{}%", "{} kg"]),
)
def test_written_amounts_come_back(cents, marks, template):
    swap = str.maketrans(",.", marks)
    cells = [template.format(f"{cent / 100:,.2f}".translate(swap)) for cent in cents]
    assert list(map(find_number_format(cells).read, cells)) == [cent / 100 for cent in cents]


@quick
@given(
    st.lists(st.dates(dt.date(1970, 1, 1), dt.date(2060, 1, 1)), max_size=4),
    st.sampled_from(
        [
            *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d.%m.%y", "%m-%d-%Y %H:%M", "%Y/%m/%d"),
            *("%d %b %Y", "%B %d, %Y", "%d/%b/%y %I:%M %p", "%Y-%m-%d %H:%M:%S UTC"),
            *("%a, %d %b %Y %H:%M:%S +0900", "%Y年%m月%d日", "%Y-%m-%dT%H:%M"),
        ]
    ),
)
def test_written_dates_come_back(days, template):
    time = dt.time(21, 20) if "%M" in template else dt.time()
    moments = [dt.datetime.combine(day, time) for day in [*days, dt.date(2024, 1, 31)]]
    cells = [moment.strftime(template) for moment in moments]
    assert list(map(DateFormat(*find_date_format(cells)).read, cells)) == moments


def test_a_doubtful_order_names_both_readings():
    with pytest.raises(ValueError, match="'01/02/2024' may be 2024-02-01 or 2024-01-02"):
        find_date_format(["01/01/2024", "01/02/2024"])


def test_an_order_that_was_never_shown_is_not_guessed():
    found = find_date_format(["2024-01-02"])
    assert found.read("1/31/2024") == dt.datetime(2024, 1, 31)
    assert found.read("1/2/2024") is None


def test_the_hour_is_the_local_one():
    assert DateFormat().read("2023-04-02T09:20:00+09:00").hour == 9


@pytest.mark.parametrize(
    "cells", [["1.2.10"], ["10 11 12"], ["13/01/2024", "01/13/2024"], ["20240131"], ["1/2/3"], [""]]
)
def test_what_is_no_column_of_dates(cells):
    assert find_date_format(cells) is None


@quick
@given(st.lists(st.text("0123456789.,-/:$%() Eeam", max_size=10), max_size=3))
def test_any_cell_is_read_or_declined(cells):
    for cell in cells:
        assert isinstance(NumberFormat(",", "$").read(cell), float | None)
        assert isinstance(DateFormat().read(cell), dt.datetime | None)
