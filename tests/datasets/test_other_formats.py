"""Parquet, NumPy and svmlight files."""

import gzip
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from skautkc.datasets import load_features

pytestmark = pytest.mark.filterwarnings("error")

MATRIX = np.arange(12, dtype=np.float32).reshape(4, 3)


def load_parquet(folder, columns, **arguments):
    pd.DataFrame(columns).to_parquet(folder / "table.parquet")
    return load_features(folder / "table.parquet", **arguments)


def test_parquet_features_are_numbers_and_nulls_are_nan(tmp_path):
    columns = {"a": pd.array([1, None]), "b": [True, False], "Y": pd.Categorical(["NA", "oak"])}
    loaded = load_parquet(tmp_path, columns, target="y")
    assert_array_equal(loaded.data, np.array([[1, 1], [np.nan, 0]]), strict=True)
    assert (loaded.target.tolist(), loaded.feature_names) == (["NA", "oak"], ["a", "b"])


def test_parquet_keeps_float32_features_and_integer_labels(tmp_path):
    loaded = load_parquet(tmp_path, {"a": np.float32([0.1, 2]), "y": [2**60 + 1, 3]}, target=-1)
    assert_array_equal(loaded.data, np.float32([[0.1], [2]]), strict=True)
    assert loaded.target.tolist() == [2**60 + 1, 3]


def test_parquet_names_that_differ_in_case_stay_apart(tmp_path):
    loaded = load_parquet(tmp_path, {"a": [1], "A": [2]}, target="A")
    assert (loaded.feature_names, loaded.target.tolist()) == (["a"], [2])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"a": ["1", "x"], "y": [0, 1]}, "column 'a'.*not numeric"),
        ({"a": [1, 2], "y": [["x"], ["y", "z"]]}, "column 'y'.*one number or string a row"),
    ],
)
def test_bad_parquet_columns(tmp_path, columns, message):
    with pytest.raises(ValueError, match=message):
        load_parquet(tmp_path, columns, target="y")


@pytest.mark.parametrize("index", [[3, 1], pd.Index(["u", "v"], name="id"), [[3, 1], ["u", "v"]]])
def test_a_pandas_index_is_neither_feature_nor_labels(tmp_path, index):
    frame, file = pd.DataFrame({"a": [0.5, 1.5], "y": [7, 8]}, index), tmp_path / "table.parquet"
    frame.to_parquet(file)
    loaded = load_features(file, target=-1)
    assert (loaded.data.tolist(), loaded.feature_names) == ([[0.5], [1.5]], ["a"])
    assert loaded.target.tolist() == [7, 8]
    frame[["y"]].to_parquet(tmp_path / "y.parquet")
    assert load_features(file, target_file=tmp_path / "y.parquet").target.tolist() == [7, 8]


def test_a_pandas_index_is_chosen_by_name_wherever_it_is_stored(tmp_path):
    frame = pd.DataFrame({"a": [0.5, 1.5], "b": [2, 3]}, pd.Index(["u", "v"], name="id"))
    file = tmp_path / "table.parquet"
    pq.write_table(pa.table(frame).select(["id", "a", "b"]), file)
    loaded = load_features(file, target="id")
    assert (loaded.data.tolist(), loaded.target.tolist()) == ([[0.5, 2], [1.5, 3]], ["u", "v"])
    assert load_features(file, target=0, drop="id").feature_names == ["b"]


def test_the_advice_on_embeddings_works(tmp_path):
    frame = pd.DataFrame({"embedding": list(MATRIX), "y": list("abab")})
    with pytest.raises(ValueError, match=r"column 'embedding'.*np\.stack.*target_file="):
        load_parquet(tmp_path, frame, target="y")
    np.save(tmp_path / "X.npy", np.stack(frame["embedding"]))
    loaded = load_features(tmp_path / "X.npy", target_file=tmp_path / "table.parquet", target="y")
    assert_array_equal(loaded.data, MATRIX)
    assert loaded.target.tolist() == list("abab")


def test_the_advice_on_a_partitioned_folder_works(tmp_path):
    folder, file = tmp_path / "parts", tmp_path / "table.parquet"
    pd.DataFrame({"a": [1, 2], "y": ["u", "v"]}).to_parquet(folder, partition_cols="y")
    with pytest.raises(IsADirectoryError, match=r"read_parquet\(folder\)\.to_parquet"):
        load_features(folder, target="y")
    pd.read_parquet(folder).to_parquet(file)
    assert load_features(file, target="y").target.tolist() == ["u", "v"]


@pytest.mark.parametrize("name", ["a.feather", "a.h5", "a.mat", "a.arff.gz"])
def test_another_format_is_not_taken_for_text(write, name):
    with pytest.raises(ValueError, match="Save the data in one of these formats"):
        load_features(write(b"ARROW1\0\0\xff", name))


def test_a_parquet_path_is_no_pattern_and_adds_no_column(tmp_path):
    for name, value in [("year=[1]", 1), ("year=1", 2)]:
        (tmp_path / name).mkdir()
        pd.DataFrame({"a": [value]}).to_parquet(tmp_path / name / "table.parquet")
    assert load_features(tmp_path / "year=[1]" / "table.parquet").data.tolist() == [[1]]


@pytest.mark.parametrize(
    "name", ["bad.parquet", "bad.npy", "bad.npz", "bad.svm", "bad.csv.bz2", "bad.xlsx", "bad.json"]
)
@pytest.mark.parametrize("content", ["", "not what the suffix says"])
def test_a_damaged_file_is_named(write, name, content):
    with pytest.raises(ValueError, match=name):
        load_features(write(content, name))


def test_npy_keeps_its_type_and_maps_on_request(tmp_path):
    file = tmp_path / "X.npy"
    np.save(file, MATRIX)
    assert_array_equal(load_features(file).data, MATRIX, strict=True)
    mapped = load_features(file, target=-1, mmap=True)
    assert isinstance(mapped.data, np.memmap)
    assert not mapped.data.flags.writeable
    assert_array_equal(mapped.data, MATRIX[:, :2])
    assert_array_equal(mapped.target, MATRIX[:, 2])
    with pytest.raises(ValueError, match="mmap=False"):
        load_features(file, target=1, mmap=True)


@pytest.mark.parametrize("array", [np.zeros(3), np.zeros((0, 2)), np.array([["1"]]), MATRIX * 1j])
def test_an_array_that_is_no_feature_matrix(tmp_path, array):
    np.save(tmp_path / "X.npy", array)
    with pytest.raises(ValueError, match=r"\(n_samples, n_features\)"):
        load_features(tmp_path / "X.npy")


def test_npz_arrays_are_found_or_named(tmp_path):
    file = tmp_path / "data.npz"
    np.savez(file, X=MATRIX, y=[b"a", b"b", b"a", b"c"])
    assert load_features(file).target.tolist() == ["a", "b", "a", "c"]
    np.savez(file, emb=MATRIX, other=-MATRIX, kind=[3, 1, 3, 2])
    with pytest.raises(ValueError, match="columns="):
        load_features(file, target="kind")
    loaded = load_features(file, target="kind", columns="emb")
    assert_array_equal(loaded.data, MATRIX)
    assert loaded.target.tolist() == [3, 1, 3, 2]


def test_npz_labels_are_never_passed_over_silently(tmp_path):
    file = tmp_path / "data.npz"
    np.savez(file, X=MATRIX, y=[0, 1, 0, 1], labels=["cat", "dog"])
    with pytest.raises(ValueError, match=r"\['y', 'labels'\].*target="):
        load_features(file)
    assert load_features(file, target="y").target.tolist() == [0, 1, 0, 1]
    np.savez(file, X=MATRIX, kind=[0, 1, 0, 1])
    with pytest.warns(UserWarning, match="'kind'.*target=.*columns='X'"):
        assert load_features(file).target is None
    assert load_features(file, columns="X").target is None


def test_sparse_npz_stays_sparse(tmp_path):
    sparse.save_npz(tmp_path / "X.npz", sparse.coo_array(MATRIX))
    data, y = load_features(tmp_path / "X.npz", target=0, return_X_y=True)
    assert_array_equal(data.toarray(), MATRIX[:, 1:])
    assert_array_equal(y, MATRIX[:, 0])


class LeavesATrace:
    def __init__(self, file):
        self.file = file

    def __reduce__(self):
        return Path.touch, (self.file,)


def test_nothing_is_unpickled(tmp_path, write):
    trace = tmp_path / "trace"
    objects = np.array([[LeavesATrace(trace)]] * 4)
    np.save(tmp_path / "X.npy", MATRIX)
    np.save(tmp_path / "objects.npy", objects)
    np.savez(tmp_path / "objects.npz", X=MATRIX, y=objects)
    files = [write(pickle.dumps(objects), name) for name in ("a.pkl", "a.npy", "a.npz", "a.csv")]
    for file in [*files, tmp_path / "objects.npy", tmp_path / "objects.npz"]:
        with pytest.raises(ValueError, match=file.name):
            load_features(file)
        with pytest.raises(ValueError, match=file.name):
            load_features(tmp_path / "X.npy", target_file=file)
    assert not trace.exists()


SVMLIGHT = "# a comment\n3 1:0.5 4:2\n-1 2:1\n"


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (SVMLIGHT, "a.svm"),
        ("\ufeff" + SVMLIGHT.replace("\n", "\r\n\r\n"), "a.libsvm"),
        (gzip.compress(SVMLIGHT.encode()), "a.svmlight.gz"),
    ],
    ids=["plain", "windows", "compressed"],
)
def test_svmlight_stays_sparse(write, content, name):
    data, y = load_features(write(content, name), return_X_y=True)
    assert data.toarray().tolist() == [[0, 0.5, 0, 0, 2], [0, 0, 1, 0, 0]]
    assert_array_equal(y, np.array([3, -1]), strict=True)


def test_svmlight_train_and_test_agree_on_columns(write):
    train = load_features(write("1 0:1 5:1\n", "train.svm")).data
    test = load_features(write("1 2:7\n", "test.svm"), n_features=train.shape[1]).data
    assert test.toarray().tolist() == [[0, 0, 7, 0, 0, 0]]
    one_based = load_features(write("1 2:7\n", "test"), format="svmlight", zero_based=False).data
    assert one_based.toarray().tolist() == [[0, 7]]


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        (SVMLIGHT, {"n_features": 3}, "needs 5 columns"),
        (SVMLIGHT, {"target": 0}, "need a file with columns"),
        (SVMLIGHT, {"header": True}, "only to csv"),
        ("cat 1:2\n", {}, "numeric label"),
        ("1 1:2\n2:3 4:5\n", {}, "numeric label"),
        (f"{2**53 + 1} 1:2\n", {}, "would be rounded"),
    ],
)
def test_bad_svmlight(write, content, arguments, message):
    with pytest.raises(ValueError, match=message):
        load_features(write(content, "a.svm"), **arguments)


def test_rows_without_a_label_are_left_out_of_every_format(tmp_path, write):
    pd.DataFrame({"a": [2, 3], "y": pd.array([1, None])}).to_parquet(tmp_path / "a.parquet")
    np.save(tmp_path / "a.npy", [[2, 1], [3, np.nan]])
    files = {
        tmp_path / "a.parquet": -1,
        tmp_path / "a.npy": -1,
        write("1 0:2\nnan 0:3\n", "a.svm"): None,
    }
    for file, target in files.items():
        with pytest.warns(UserWarning, match="1 of 2 rows"):
            data, y = load_features(file, target=target, return_X_y=True)
        assert (data.shape, data.sum(), y.tolist()) == ((1, 1), 2, [1])
    with pytest.raises(ValueError, match="mmap=False"):
        load_features(tmp_path / "a.npy", target=-1, mmap=True)


def test_real_scores_and_their_labels(real_data):
    folder = real_data / "20news-scores"
    loaded = load_features(folder / "scores.npy", target_file=folder / "labels.npy", mmap=True)
    assert_array_equal(loaded.target, np.load(folder / "labels.npy"), strict=True)
    assert loaded.data.shape == (len(loaded.target), 20)
