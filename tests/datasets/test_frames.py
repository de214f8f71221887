"""`load_features(..., as_frame=True)`."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy import sparse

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
LABELS = ["007", "NA", "12"]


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


@pytest.mark.parametrize(
    ("cell", "remedy", "value"),
    [
        ("NA", {"na_values": "NA"}, np.nan),
        ("1,5", {"decimal": ","}, 1.5),
        ("1'200", {"thousands": "'"}, 1200),
    ],
)
def test_numbers_do_not_silently_become_text(write, cell, remedy, value):
    file = write("a;b\n" + "3;x\n" * 25 + f"{cell};y\n")
    with pytest.warns(UserWarning, match=f"line 27.*column 'a'.*as text.*{next(iter(remedy))}="):
        assert load(file)["a"].iloc[-1] == cell
    np.testing.assert_equal(load(file, **remedy)["a"].iloc[-1], value)
    assert load(file, text_columns="a")["a"].iloc[-1] == cell


@pytest.mark.parametrize("form", ["${}", "{} €", "{}%", "({})", "\u2212{}", "{}-"])
def test_amounts_with_signs_do_not_silently_become_text(write, form):
    file = write("a,b\n" + "".join(f"{form.format(row + 0.5)},1\n" for row in range(9)))
    with pytest.warns(UserWarning, match="column 'a'.*as text.*Remove currency"):
        assert load(file, header=True)["a"][0] == form.format(0.5)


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


def test_names_must_be_distinct(write):
    with pytest.raises(ValueError, match="2 columns named 'a'"):
        load(write("a,a\n1,2\n"))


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
