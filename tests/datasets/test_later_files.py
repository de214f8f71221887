"""A model reads a small file for prediction as it read the same rows in training."""

import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skautkc import AUTKCClassifier
from skautkc.datasets import load_features
from skautkc.persistence import load_model, save_model
from tests.columns.encoding import assert_same, encode, fit

pytestmark = pytest.mark.filterwarnings("ignore:.*(loaded as text|read as gaps)")

POOLS = [
    ["< 1 year", "2 years", "3 years", "10+ years", "64 GB", "1st"],
    ["None", "1", "2", "3+", "n", "", "unknown"],
    ["3,50", "1.201", "12.500,50", "950", "n/a"],
    ["3.50", "1,201", "12,500.50", "950", "1.201", ""],
    ["$950", "$1,200", "$63.40", "-$3", "?"],
    ["500 g", "2 kg", "2 l", "2", "0.5 kg", "large"],
    ["10%", "63.7%", "0", "NA"],
    ["008.4", "250.00", "250.0", "250", "V10", "401.9", "1.1", "1.10", "?"],
    ["true", "FALSE", "maybe", "n/a", "", "1"],
    ["31/01/2024", "02/03/2024", "2024-04-05", "n/a", ""],
    ["08:30", "17:45", "12:00:30", "-"],
    ["2 nurses", "12.50", "5 kg", "n/a", "7", "she drives a big red lorry all over the country"],
]


def save(file, cells, delimiter=","):
    with file.open("w", newline="") as stream:
        rows = [("x", "place"), *((cell, "north") for cell in cells)]
        csv.writer(stream, delimiter=delimiter).writerows(rows)
    return file


def load(file, cells, delimiter=",", **arguments):
    file = save(file, cells, delimiter)
    return load_features(file, columns=["x", "place"], as_frame=True, **arguments).data


@settings(max_examples=80)
@given(st.data(), st.sampled_from(POOLS), st.sampled_from(",;\t"), st.booleans())
def test_some_rows_alone_are_read_as_in_the_whole_file(
    tmp_path_factory, data, pool, delimiter, is_last_rare
):
    file = tmp_path_factory.getbasetemp() / "rows.csv"
    values = data.draw(st.lists(st.sampled_from(pool), min_size=2, unique=True))
    cells = (values * 2)[: -1 if is_last_rare else None]
    rows = data.draw(st.lists(st.integers(0, len(values) - 1), min_size=1, max_size=3))
    try:
        encoder, table = fit(load(file, cells, delimiter))
        later = encode(encoder, load(file, [cells[row] for row in rows], delimiter))
    except ValueError as error:
        assert "'x'" in str(error)  # noqa: PT017
        assert any(way in str(error) for way in ["decimal=", "text_columns=", "day and month"])  # noqa: PT017
    else:
        assert_same(later, table.take(rows))


@pytest.mark.parametrize(
    ("cells", "rows"),
    [
        (["< 1 year", "2 years", "3 years", "10+ years"], [1, 2]),
        (["None", "1", "2", "3+", "n"], [0, 1]),
        (["64 GB", "1 TB"], [0]),
        (["500 g", "2 kg", "2 l", "large"], [1]),
        (["1,5", "2,25", "many"], [0]),
        (["$5", "7", "0", "free"], [0, 1]),
        (["250.00", "V10", "401.9", "?"], [0, 2, 3]),
        (["1.5", "2.5", "n/a"], [2, 2]),
        (["2 nurses", "3 cooks", "she drives a big red lorry all over the country"], [0]),
    ],
)
def test_what_is_not_in_doubt_is_no_error(tmp_path, cells, rows):
    encoder, table = fit(load(tmp_path / "a.csv", cells * 2))
    later = load(tmp_path / "b.csv", [cells[row] for row in rows])
    assert_same(encode(encoder, later), table.take(rows))


@pytest.mark.parametrize(
    ("cells", "rows", "delimiter", "remedy"),
    [
        (["3,50", "1.201", "12.500,50"], [1], "\t", {"decimal": ","}),
        (["3,50", "1.201", "12.500,50"], [1], ",", {"decimal": ","}),
        (["1.1", "1.10", "2.3"], [1], ",", {"text_columns": "x"}),
        (["None", "", "1", "3+"], [0, 2], ",", {"text_columns": "x"}),
    ],
)
def test_doubt_names_the_argument_that_settles_it(tmp_path, cells, rows, delimiter, remedy):
    encoder, table = fit(load(tmp_path / "a.csv", cells * 2, delimiter))
    later = tmp_path / "b.csv", [cells[row] for row in rows], delimiter
    with pytest.raises(ValueError, match=f"{next(iter(remedy))}="):
        encode(encoder, load(*later))
    assert_same(encode(encoder, load(*later, **remedy)), table.take(rows))


def test_a_saved_model_notices_another_unit(tmp_path):
    X = load(tmp_path / "a.csv", ["500 g", "200 g", "750 g", "20 g"])
    assert X["x"].tolist() == [500, 200, 750, 20]
    model = AUTKCClassifier(max_epochs=1, hidden_layer_sizes=()).fit(X, list("abab"))
    save_model(model, tmp_path / "model.safetensors")
    model, later = load_model(tmp_path / "model.safetensors"), load(tmp_path / "b.csv", ["2 kg"])
    with pytest.raises(ValueError, match="'x' was loaded with the unit 'kg', but training had 'g'"):
        model.predict(later)
    later["x"] *= 250
    later.attrs.clear()
    np.testing.assert_allclose(model.predict_proba(later), model.predict_proba(X[:1]))


def test_a_category_is_told_by_its_unit(tmp_path):
    encoder = fit(load(tmp_path / "a.csv", ["2", "5 kg", "large"] * 2))[0]
    assert encode(encoder, load(tmp_path / "b.csv", ["2 kg", "5 kg"])).categories.tolist() == [
        [0],
        [2],
    ]
    X = load(tmp_path / "a.csv", ["2 kg", "5 kg"] * 2)
    encoder = fit(X, categorical_features=["x"])[0]
    assert encode(encoder, X[:2]).categories.tolist() == [[1], [2]]
    assert encode(encoder, load(tmp_path / "b.csv", ["2 g"])).categories.tolist() == [[0]]


def test_an_array_refuses_a_unit_that_it_cannot_keep(tmp_path):
    with pytest.raises(ValueError, match=r"unit 'kg'.*as_frame=True"):
        load_features(save(tmp_path / "a.csv", ["2 kg"]), columns="x")


@pytest.mark.parametrize("cells", [["$63.40", "$80.00"], ["63,4", "80,25"], ["63.4%", "80%"]])
def test_the_same_file_may_come_through_pandas(tmp_path, cells):
    encoder, table = fit(load(tmp_path / "a.csv", cells))
    assert_same(encode(encoder, pd.read_csv(tmp_path / "a.csv")), table)
    assert_same(encode(encoder, [{"x": cells[1]}]), table.take([1]))
