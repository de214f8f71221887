"""Cells as people write them."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from tests.columns.encoding import assert_same, encode, fit

DAYS = pd.date_range("2023-12-20 09:20", periods=30, freq="49h")


def column(values):
    return pd.DataFrame({"x": pd.Series(values, dtype=object)})


def test_categories_are_joined_in_training_unless_they_are_a_letter_or_two():
    table = fit(column(["Red", "red ", "RED", "a", "A", "a", "A", "C#", "C#", " ", None]))[1]
    assert table.categories.ravel().tolist() == [5, 5, 5, 4, 2, 4, 2, 3, 3, 1, 1]
    assert encode(fit(column(["y", "n"] * 2))[0], column(["Y"])).categories.tolist() == [[2]]


@pytest.mark.parametrize("form", ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%d/%b/%y"])
@pytest.mark.parametrize("time", ["", " %I:%M %p"])
def test_dates_have_one_format_for_the_column(form, time):
    encoder, table = fit(column(DAYS.strftime(form + time)))
    assert_same(table, fit(column(DAYS if time else DAYS.normalize()))[1])
    assert_same(encode(encoder, column([DAYS[7].strftime(form + time)])), table.take([7]))


@pytest.mark.parametrize(
    ("values", "message"),
    [(["01/02/2024", "03/04/2024"], "day and month"), (["1.623", "950"], "1.623 or 1623")],
)
def test_doubt_is_an_error_that_naming_the_column_settles(values, message):
    with pytest.raises(ValueError, match=f"column 'x', .*{message}.*categorical_features"):
        fit(column(values))
    assert fit(column(values), categorical_features=["x"])[0].kinds == {"x": "category"}
    assert fit(column(values).astype("category"))[0].kinds == {"x": "category"}


@pytest.mark.parametrize("convert", [str, pd.Timestamp])
def test_rows_from_several_zones_keep_their_own_hour(convert):
    moments = ["2023-04-02T09:20:00+09:00", "2023-04-02T15:20:00-05:00"]
    encoder, table = fit(column(list(map(convert, moments))))
    np.testing.assert_allclose(table.numbers[:, -1], [9 + 1 / 3, 15 + 1 / 3])
    later = pd.DataFrame({"x": pd.to_datetime(moments[:1] * 9)})
    assert_same(encode(encoder, later), table.take([0] * 9))


def test_a_moment_at_the_edge_of_the_calendar_is_read():
    table = fit(column(["0001-01-01T00:00:00+01:00", "2024-01-01T00:00:00+01:00"]))[1]
    assert np.isfinite(table.numbers).all()


@pytest.mark.parametrize(
    ("values", "numbers"),
    [
        (["63.7%", "5%"], [63.7, 5]),
        (["$2,549.66", "$3"], [2549.66, 3]),
        (["12.5 kg", "", "3 kg"], [12.5, np.nan, 3]),
        (["20:24:53", "00:01:00"], [73493, 60]),
        (["1,5", "1.200,25"], [1.5, 1200.25]),
        (["1.623", "2.500"], [1.623, 2.5]),
        ([1.623, "950"], [1.623, 950]),
        ([10**17, None, 3 * 10**17], [1e17, np.nan, 3e17]),
        ([Decimal(10**19 * i) for i in range(1, 30)], 1e19 * np.arange(1, 30)),
    ],
)
def test_numbers(values, numbers):
    encoder, table = fit(column(values))
    np.testing.assert_array_equal(table.numbers[:, 0], numbers)
    assert encode(encoder, column([1.125, values[0]])).numbers.tolist() == [[1.125], [numbers[0]]]


@pytest.mark.parametrize(
    "values",
    [
        ["008.4", "008.40"],
        ["1E2", "10E1"],
        [Decimal(10**19), Decimal(10**19 + 1)],
        [2**60, 2**60 + 1],
    ],
)
def test_codes_stay_apart(values):
    encoder, table = fit(column(values * 5))
    assert table.categories[:2].tolist() in ([[1], [2]], [[2], [1]])
    assert_same(encode(encoder, column(values[1:])), table.take([1]))


@pytest.mark.parametrize("unit", [7, 10**25])
def test_integers_of_128_bits(unit):
    frame = pl.DataFrame({"x": pl.Series([unit, 3 * unit] * 5, dtype=pl.Int128)})
    encoder, table = fit(frame)
    assert table.numbers[:2].tolist() == [[float(unit)], [float(3 * unit)]]
    assert_same(encode(encoder, frame[:2]), table.take([0, 1]))


def beside_another(values, name="sku"):
    return pd.DataFrame({name: values, "other": np.arange(len(values)) % 3})


@pytest.mark.parametrize(
    "write",
    [
        lambda label, n: f"{['TEE', 'MUG', 'TEA'][label]}-{n:05}",
        lambda label, n: f"{n:05}-{['TEE', 'MUG', 'TEA'][label]}",
        lambda label, n: f"SKU-7{label}{n:05}",
    ],
)
def test_serials_are_used_only_where_they_tell_the_class(write):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=150)
    X = beside_another(list(map(write, y, rng.choice(10**5, 150, replace=False))))
    table = fit(X, np.arange(100), y)[1]
    assert table.categories.all()
    assert (
        len({*table.categories[:, 0]}) == len({*zip(y, table.categories[:, 0], strict=True)}) == 3
    )
    with pytest.warns(UserWarning, match="identifier"):
        assert fit(X, y=rng.permutation(y))[0].kinds["sku"] == "ignored"


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("id", np.r_[0, :299]),
        ("id", np.r_[0, :299] * 1000),
        ("id", np.r_[np.nan, :299]),
        ("no", np.r_[0, :299]),
        ("no", [f"T-{i:03}" for i in range(300)]),
    ],
)
@pytest.mark.filterwarnings("ignore:.*looks like an identifier")
def test_a_running_number_is_ignored_though_the_rows_were_sorted_by_class(name, values):
    order = np.random.default_rng(0).permutation(300)
    X = beside_another(values, name).iloc[order]
    assert fit(X, y=order // 100)[0].kinds[name] == "ignored"


def test_a_few_stray_words_are_gaps_and_a_column_of_words_is_an_error():
    with pytest.warns(UserWarning, match=r"'x' holds numbers, so '\?' in it will be read as gaps"):
        encoder, table = fit(column([*map(str, range(25)), "?", "3"]))
    np.testing.assert_array_equal(table.numbers[-2:, 0], [np.nan, 3])
    assert np.isnan(encode(encoder, column(["?"] * 5)).numbers).all()
    for later in (["unknown"], ["unknown", 1, 2, "unknown", 3]):
        with pytest.warns(UserWarning, match="'unknown' in it will be read as gaps"):
            numbers = encode(encoder, column(later)).numbers[:, 0]
        assert np.isnan(numbers).tolist() == [cell == "unknown" for cell in later]
    with pytest.raises(ValueError, match="'old', first in row 1"):
        encode(encoder, column(["4", "old", "young"]))


@pytest.mark.parametrize(
    ("later", "numbers"),
    [
        (["$80.00"], [80]),
        (["63,4"], [63.4]),
        ([1.125, "63,4", "0,5"], [1.125, 63.4, 0.5]),
        (["1.201", "3,50"], [1201, 3.5]),
        (["2 kg", "3", "1,200.5 kg"], [2, 3, 1200.5]),
    ],
)
def test_plain_numbers_may_be_written_at_prediction(later, numbers):
    encoder = fit(column([1.5, 2.0]))[0]
    assert encode(encoder, [{"x": cell} for cell in later]).numbers[:, 0].tolist() == numbers


@pytest.mark.parametrize(
    ("training", "later", "message"),
    [
        (["500 g", "20 g"], ["2 kg"], r"column 'x', the units \['g', 'kg'\]"),
        (["$5", "$6"], ["$7"] * 30 + ["€7"], "units"),
        ([0.25, 0.5], ["25%", "50%"], "'25%', first in row 0"),
        (["2024-01-31", "2024-02-01"], ["02/11/2024"], "column 'x', day and month"),
        (["31/01/2024", "01/02/2024"], ["1/31/2024", "31/1/2024", "3/2/2024"], "day and month"),
    ],
)
def test_another_unit_and_doubt_are_errors_at_prediction(training, later, message):
    with pytest.raises(ValueError, match=message):
        encode(fit(column(training))[0], column(later))


@pytest.mark.parametrize("training", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y"])
@pytest.mark.parametrize("later", ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y"])
def test_a_later_column_of_dates_may_have_its_own_format(training, later):
    encoder, table = fit(column(DAYS.strftime(training)))
    assert_same(encode(encoder, column(DAYS.strftime(later))), table)


@pytest.mark.parametrize("values", [["1.5", "2", "7"], ["2024-01-31", "2024-03-02", "2024-04-05"]])
def test_gap_words_are_gaps_however_many_they_are(values):
    with pytest.warns(UserWarning, match="'n/a' in it will be read as gaps"):
        encoder, table = fit(column([*values, "n/a"]))
    assert_same(table, fit(column([*values, None]))[1])
    with pytest.warns(UserWarning, match="will be read as gaps"):
        assert np.isnan(encode(encoder, column(["NULL", "NULL", "#N/A"])).numbers).all()


def test_booleans_may_be_spelt_at_prediction():
    encoder = fit(pd.DataFrame({"x": [True, False]}))[0]
    assert encode(encoder, column(["False", " TRUE"])).numbers.tolist() == [[0], [1]]


def test_a_list_of_dicts_is_rows(tickets):
    encoder, table = fit(tickets)
    records = tickets.to_dict("records")
    assert_same(fit(records)[1], table)
    terse = {name: cell for name, cell in reversed(records[3].items()) if pd.notna(cell)}
    assert_same(encode(encoder, [terse]), table.take([3]))
    with pytest.raises(ValueError, match="'cost', which was unseen"):
        encode(encoder, [terse | {"cost": 1}])


def test_no_rows_give_an_empty_table(tickets):
    for X, empty in [(tickets, tickets[:0]), (tickets, []), (["a b"], []), (np.eye(2), [])]:
        encoder, table = fit(X)
        assert_same(encode(encoder, empty), table.take(slice(0)))
