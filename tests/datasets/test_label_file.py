import numpy as np
import pandas as pd
import pytest

from skautkc.datasets import load_features

pytestmark = pytest.mark.filterwarnings("error")

LABELS = ["red oak", "NA", "007"]
LINES = "red oak\nNA\n007\n"


@pytest.fixture
def labels_in(tmp_path, write):
    """Loads three rows of features, with the labels in a file or text."""
    np.save(tmp_path / "X.npy", np.eye(3))

    def labels_in(source, **arguments):
        file = write(source, "y.txt") if isinstance(source, str | bytes) else source
        return load_features(tmp_path / "X.npy", target_file=file, **arguments).target.tolist()

    return labels_in


@pytest.mark.parametrize(
    ("content", "arguments"),
    [
        (LINES, {}),
        ("\ufeff" + LINES.replace("\n", "\r\n\r\n"), {}),
        (LINES.replace("\n", ",\n"), {}),
        ("Label\n" + LINES, {}),
        ("tree\n" + LINES, {"target": "TREE"}),
        ("Survey\ntree\n" + LINES, {"skip_rows": 1, "header": True}),
        ("id;tree\n1;red oak\n2;NA\n3;007\n", {"target": "tree"}),
        ("1\tred oak\n2\tNA\n3\t007\n", {"target": -1}),
        (LINES.encode("utf-16"), {"encoding": "utf-16"}),
    ],
)
def test_text_labels_stay_as_written(labels_in, content, arguments):
    assert labels_in(content, **arguments) == LABELS


def test_stored_labels(labels_in, tmp_path):
    np.save(tmp_path / "y.npy", np.array(LABELS)[:, None])
    np.savez(tmp_path / "y.npz", LABELS)
    pd.DataFrame({"tree": LABELS}).to_parquet(tmp_path / "y.parquet")
    for name in ("y.npy", "y.npz", "y.parquet"):
        assert labels_in(tmp_path / name) == LABELS


def test_labels_that_hold_commas(labels_in):
    content = "tench, Tinca tinca\ngoldfish, Carassius\nray, skate\n"
    with pytest.raises(ValueError, match="2 columns"):
        labels_in(content)
    assert labels_in(content, delimiter="\t") == content.splitlines()


def test_a_header_that_only_the_count_reveals_must_be_named(labels_in):
    with pytest.raises(ValueError, match=r"'tree' may be a header.*one row off.*target="):
        labels_in("tree\n" + LINES)


@pytest.mark.parametrize(
    ("content", "arguments"), [("label\noak\n\nash\n", {}), ('oak\n""\nash\n', {"header": False})]
)
def test_a_missing_label_takes_its_own_row_along(tmp_path, write, content, arguments):
    np.save(tmp_path / "X.npy", [[1], [2], [3]])
    with pytest.warns(UserWarning, match=r"1 of 3 rows, which have no label \(row 2\)"):
        loaded = load_features(tmp_path / "X.npy", target_file=write(content), **arguments)
    assert (loaded.data.tolist(), loaded.target.tolist()) == ([[1], [3]], ["oak", "ash"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("tree\noak\n\nash\n", "one row off"),
        ("label\noak\nash\n", "3 rows of features.*2 labels"),
        ("digit\n1\n2\n", "3 rows of features.*2 labels"),
        ("oak\nash\noak\nelm\n", "3 rows of features.*4 labels"),
        ("0\n1\n2\n3\n", "3 rows of features.*4 labels"),
    ],
)
def test_labels_never_slip_against_their_rows(labels_in, content, message):
    with pytest.raises(ValueError, match=message):
        labels_in(content)


def test_a_saved_index_does_not_pass_for_labels(labels_in):
    with pytest.raises(ValueError, match="saved row index"):
        labels_in(pd.Series(LABELS).to_csv(), header=True, target=0)


def test_labels_from_savetxt_stay_as_written_with_a_warning(labels_in, tmp_path):
    np.savetxt(tmp_path / "y.txt", [1, 0, 1])
    with pytest.warns(UserWarning, match="written as floats"):
        assert labels_in(tmp_path / "y.txt")[0] == "1.000000000000000000e+00"


def test_one_hot_labels_are_refused(labels_in, tmp_path):
    with pytest.raises(ValueError, match="one number or string a row"):
        labels_in(tmp_path / "X.npy")


def test_an_svmlight_file_is_no_file_of_labels(labels_in, write):
    with pytest.raises(ValueError, match="cannot be an svmlight file"):
        labels_in(write("1 0:1\n", "y.svm"))


def test_csv_arguments_describe_the_features_when_both_files_are_text(write):
    features = write("Survey\na;b\n1,5;2\n3;4\n5;6\n")
    loaded = load_features(features, target_file=write(LINES, "y.txt"), skip_rows=1, decimal=",")
    assert (loaded.data[0].tolist(), loaded.target.tolist()) == ([1.5, 2], LABELS)


def test_banking77_with_its_newlines_in_cells(real_data, tmp_path):
    file = real_data / "banking77" / "train.csv"
    np.save(tmp_path / "X.npy", np.zeros((10_003, 1)))
    loaded = load_features(tmp_path / "X.npy", target_file=file, target="category")
    assert loaded.target.tolist() == pd.read_csv(file)["category"].tolist()
