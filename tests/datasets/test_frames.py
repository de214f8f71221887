"""`load_features(..., as_frame=True)`."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from scipy import sparse

from skautkc._written import find_number_format
from skautkc.datasets import load_features

pytestmark = pytest.mark.filterwarnings("error")

FRAME = pd.DataFrame(
    {
        "note": ['A "big", red\nbox', np.nan, "nan"],
        "zip": ["10115", "01067", np.nan],
        "country": ["NA", "None", "DE"],
        "mass": [0.1 + 0.2, np.nan, 1e-05],
        "count": [0, 10, -300],
        "paid": [True, False, True],
        "sent": pd.array([True, None, False]),
        "day": ["2024-01-02", np.nan, "2024-03-04"],
        "empty": np.nan,
    }
)
LABELS = ["007", "NA", "oak"]


def load(file, **arguments):
    return load_features(file, as_frame=True, **arguments).data


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("target", ["label", -1])
def test_text_gaps_and_leading_zeros_are_kept(write, separator, target):
    file = write(FRAME.assign(label=LABELS).to_csv(index=False, sep=separator))
    loaded = load_features(file, target=target, as_frame=True)
    assert_frame_equal(loaded.data, FRAME, check_exact=True)
    assert isinstance(loaded.target, pd.Series)
    assert (loaded.target.tolist(), loaded.feature_names) == (LABELS, list(FRAME))


def test_columns_are_chosen_and_ordered(write):
    file, columns = write(FRAME.to_csv(index=False)), ["count", "zip", "mass"]
    assert_frame_equal(load(file, columns=columns), FRAME[columns])


@pytest.mark.usefixtures("tiny_blocks")
@pytest.mark.parametrize("cell", ["007", '"007"', " 07", "01.50", "12345678901234567890", "9" * 16])
def test_a_code_far_down_keeps_the_whole_column_as_written(write, cell):
    file = write("note,a,code,b\n" + '"x, 01, y",1,1.50,0.05\n' * 25 + f'"z, 02",2,{cell},100\n')
    frame = load(file)
    assert frame["code"].tolist() == ["1.50"] * 25 + [cell.strip('"')]
    assert frame.dtypes[["a", "b"]].tolist() == [np.int64, np.float64]


def test_text_columns_and_missing_marks(write):
    file = write("code,size,kind\n12,-999,?\n1e3,3,oak\n")
    frame = load(file, text_columns="code", na_values=["?", -999])
    expected = {"code": ["12", "1e3"], "size": [np.nan, 3], "kind": [np.nan, "oak"]}
    assert_frame_equal(frame, pd.DataFrame(expected))


def test_numbers_do_not_silently_become_text(write):
    file = write("a;b\n3;x\n4,5;x\nsee note;y\n")
    with pytest.warns(UserWarning, match="column 'a', line 4.*as text.*na_values="):
        assert load(file)["a"].tolist() == ["3", "4,5", "see note"]
    np.testing.assert_equal(load(file, na_values="see note")["a"].tolist(), [3, 4.5, np.nan])


@pytest.mark.parametrize(
    "cells",
    [
        ["1E2", "10E1"],
        ["1.1", "1.10", "2.3"],
        ["008.4", "008.40"],
        ["NA", "None"],
        ["31/01/2024", "01/02/2024"],
        ["20:24:53", "08:00:00"],
    ],
)
@pytest.mark.usefixtures("tiny_blocks")
def test_codes_dates_and_times_stay_as_written(write, cells):
    assert load(write("a,b\n" + "".join(f"{cell},1\n" for cell in cells)))["a"].tolist() == cells


@given(
    st.lists(st.from_regex(r"-?[01]{1,2}(\.[01]{1,2}1?)?", fullmatch=True), min_size=1, max_size=4)
)
def test_the_shortcut_for_plain_numbers_agrees_with_the_grammar(tmp_path_factory, cells):
    file = tmp_path_factory.getbasetemp() / "plain.csv"
    file.write_text("a,b\n" + "".join(f"{cell},x\n" for cell in cells))
    found = find_number_format(cells, decimal=".")
    loaded = load(file, columns="a", decimal=".")["a"].tolist()
    assert loaded == (list(map(found.read, cells)) if found else cells)


@pytest.mark.parametrize(("form", "sign"), [("${}", 1), ("{} €", 1), ("{}%", 1), ("({})", -1)])
def test_amounts_are_numbers(write, form, sign):
    file = write("a,b\n" + "".join(f"{form.format(row + 0.5)},1\n" for row in range(3)))
    assert load(file)["a"].tolist() == [0.5 * sign, 1.5 * sign, 2.5 * sign]


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("text,kind\nhello,a\nbye,b\n", ["text"]),
        ("sex,size,rings\nM,0.5,7\nF,0.3,9\n", ["sex", "size"]),
        ("M,0.4,8\nM,0.5,7\nF,0.3,9\n", ["x0", "x1"]),
    ],
)
def test_the_header_is_found_among_text(write, content, names):
    assert list(load(write(content), target=-1)) == names


def test_a_first_sample_of_text_is_not_taken_for_the_header(write):
    with pytest.raises(ValueError, match="header=True or header=False"):
        load(write("red,oak\nblue,ash\nred,elm\n"), target=-1)


def test_repeated_names_are_numbered(write):
    file = write("a,a,a.1,,a\n1,2,3,4,5\n")
    assert list(load(file)) == ["a", "a.2", "a.1", "Unnamed: 3", "a.3"]
    assert load(file, columns=list(load(file))).to_numpy().tolist() == [[1, 2, 3, 4, 5]]


def test_parquet_gives_the_types_that_were_in_memory(tmp_path):
    frame = pd.DataFrame(
        {
            "wait": pd.to_timedelta([1, 2], unit="h"),
            "month": pd.period_range("2024-01", periods=2, freq="M"),
            "digits": pd.Categorical(["1", "2"]),
            "numbers": pd.Categorical([10, 20]),
            "code": pd.array([2**60 + 1, None]),
        }
    )
    frame.to_parquet(tmp_path / "a.parquet")
    assert_frame_equal(load(tmp_path / "a.parquet"), frame)
    pq.write_table(pa.table({"code": [2**60 + 1, None]}), tmp_path / "b.parquet")
    assert_frame_equal(load(tmp_path / "b.parquet"), frame[["code"]])


def test_parquet_keeps_its_types(tmp_path):
    frame = FRAME.assign(day=pd.to_datetime(FRAME["day"]).astype("datetime64[us]"))
    frame.assign(label=[3, 1, 2]).set_axis([7, 9, 8]).to_parquet(tmp_path / "a.parquet")
    X, y = load_features(tmp_path / "a.parquet", target=-1, as_frame=True, return_X_y=True)
    assert_frame_equal(X.fillna({"note": "", "zip": ""}), frame.fillna({"note": "", "zip": ""}))
    assert y.tolist() == [3, 1, 2]
    assert load(tmp_path / "a.parquet", text_columns="count")["count"][1] == "10"


def test_dense_arrays_become_frames_and_sparse_ones_are_refused(tmp_path):
    np.save(tmp_path / "X.npy", np.eye(2))
    assert_frame_equal(load(tmp_path / "X.npy"), pd.DataFrame(np.eye(2), columns=["x0", "x1"]))
    sparse.save_npz(tmp_path / "X.npz", sparse.eye_array(2).tocsr())
    with pytest.raises(ValueError, match="sparse"):
        load(tmp_path / "X.npz")


@pytest.mark.parametrize("name", ["bird_strikes", "ucla_subject", "hs_codes"])
def test_real_tables_load_as_with_pandas(real_data, name):
    file = real_data / "suite" / name / "test.csv.gz"
    expected = pd.read_csv(file, dtype={"label": str}, keep_default_na=False, na_values=[""])
    X, y = load_features(file, target="label", as_frame=True, return_X_y=True)
    assert y.tolist() == expected.pop("label").tolist()
    assert_frame_equal(X, expected)


def test_an_array_blames_the_first_cell_that_is_no_number(write):
    file = write("a\n1.5\n" + "".join(f"word {letter}\n" for letter in "abcdefghijkl"))
    with pytest.raises(ValueError, match="line 3: 'word a'"):
        load_features(file, header=True)
