import tracemalloc
from unittest import mock

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from skautkc import AUTKCClassifier, make_autkc_scorer
from tests.networks import UsersNet


@pytest.mark.parametrize(
    "convert",
    [np.ndarray.tolist, np.asfortranarray, np.float32, pd.DataFrame, pl.DataFrame, torch.tensor],
)
def test_any_dense_container_gives_the_same_model(small, blobs, convert):
    X, y = blobs
    expected = small().fit(X, y).decision_function(X)
    scores = small().fit(convert(X), y).decision_function(convert(X))
    np.testing.assert_allclose(scores, expected, atol=1e-3)
    assert scores.dtype == np.float32


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float16, bool, object])
def test_any_numeric_type(small, blobs, dtype):
    X = (blobs[0] > 0).astype(dtype)
    assert small().fit(X, blobs[1]).score(X, blobs[1]) > 0.6


@pytest.mark.parametrize(
    "names",
    [
        np.arange(1, 7),
        np.arange(-100, -94, dtype=np.int32),
        np.arange(0, 60, 10, dtype=np.uint16),
        np.arange(6.0),
        np.array(["", "NA", "a", "b b", "nan", "é"]),
        np.array(list("abcdef"), dtype=object),
    ],
)
def test_any_labels(small, blobs, names):
    X, y = blobs
    predicted = small().fit(X, names[y]).predict(X)
    assert predicted.dtype == names.dtype
    np.testing.assert_array_equal(predicted, names[small().fit(X, y).predict(X)])


@pytest.mark.parametrize(
    "column",
    [list, pd.Series, pd.Categorical, pl.Series, lambda y: pl.Series(y, dtype=pl.Categorical)],
)
def test_any_label_container(small, blobs, column):
    y = np.array(list("abcdef"))[blobs[1]].tolist()
    assert small().fit(blobs[0], column(y)).classes_.tolist() == list("abcdef")


@pytest.mark.parametrize(
    "y",
    [
        ["a", "b", None, "a"],
        ["a", "b", float("nan"), "a"],
        ["a", 1, "b", 1],
        pl.Series([None, "a", "b", "a"]),
        pd.Series([1, None, 0, 1], dtype="Int64"),
        [0, 1, float("nan"), 0],
        pd.Series(["a", "b", None, "a"]),
    ],
)
def test_missing_or_mixed_labels_are_refused(small, y):
    with pytest.raises(ValueError, match="missing"):
        small().fit(np.eye(4), y)


def test_reordered_columns_are_refused(small, blobs):
    X = pd.DataFrame(blobs[0], columns=list("abcdefgh"))
    with pytest.raises(ValueError, match="feature names"):
        small().fit(X, blobs[1]).predict(X[list("hgfedcba")])


@pytest.mark.parametrize("hidden", [(), (8,)])
@pytest.mark.parametrize("container", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_a_sparse_model_scores_dense_rows_alike(small, blobs, hidden, container):
    X, y = np.where(abs(blobs[0]) > 1, blobs[0], 0), blobs[1]
    X[5] = 0
    model = small(hidden_layer_sizes=hidden, max_epochs=12, standardize="shrink")
    model.fit(container(X), y)
    assert model.score(X, y) > 0.7
    np.testing.assert_allclose(
        model.decision_function(container(X)), model.decision_function(X), atol=1e-4
    )


def test_sparse_input_can_be_standardised_or_go_to_a_users_module(small, own, blobs):
    X, y = blobs
    shape = {"hidden_layer_sizes": (8,), "dropout": 0, "input_dropout": 0}
    options = {
        "standardize": True,
        "weight_decay": 0.1,
        "label_smoothing": 0,
        "cross_entropy_epochs": 2,
    }
    for model in (small(**shape, **options), own(module=UsersNet, **options)):
        expected = model.fit(X, y).decision_function(X)
        scores = model.fit(sparse.csr_array(X), y).decision_function(sparse.csr_array(X))
        np.testing.assert_allclose(scores, expected, atol=1e-3)


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8])
def test_a_read_only_memmap_is_never_copied(small, tmp_path, dtype):
    rng = np.random.default_rng(0)
    np.save(tmp_path / "X.npy", rng.integers(9, size=(20_000, 1000), dtype=np.uint8).astype(dtype))
    X, y = np.load(tmp_path / "X.npy", mmap_mode="r"), np.arange(20_000) % 3
    model = small(hidden_layer_sizes=(), max_epochs=1, batch_size=256, early_stopping=True)
    model.fit(X[:30], y[:30])  # so that imports do not count
    assert peak_bytes(lambda: model.fit(X, y).predict(X)) < 0.75 * X.nbytes


def test_a_sparse_matrix_is_never_made_dense(small):
    X = sparse.random_array((2000, 100_000), density=1e-4, format="csr", random_state=0)
    model = small(hidden_layer_sizes=(), max_epochs=1, batch_size=500)
    model.fit(X[:30], np.arange(30) % 3)
    assert peak_bytes(lambda: model.fit(X, np.arange(2000) % 3).predict(X)) < 20e6


@given(st.floats(-1e9, 1e9), st.floats(1e-3, 1e12))
@settings(max_examples=10)
def test_the_units_of_a_feature_do_not_matter(offset, scale):
    X, y = np.random.default_rng(0).normal(size=(40, 3)), np.arange(40) % 4
    model = AUTKCClassifier(hidden_layer_sizes=(), max_epochs=3, random_state=0)
    expected = model.fit(X, y).decision_function(X)
    X[:, 0] = offset + scale * X[:, 0]
    np.testing.assert_allclose(model.fit(X, y).decision_function(X), expected, atol=1e-3)


def test_a_constant_feature_does_not_blow_up_later(small, blobs):
    X, y = blobs
    X[:, 0] = 0.1
    model = small().fit(X, y)
    X[:, 0] = 0.1001
    assert model.score(X, y) > 0.7


@pytest.mark.parametrize(
    ("container", "value", "word"),
    [
        (np.asarray, np.inf, "infinity"),
        (sparse.csr_array, np.inf, "infinity"),
        (sparse.csr_array, np.nan, "NaN"),
    ],
)
def test_a_value_that_cannot_be_read_is_located(small, blobs, value, word, container):
    X, y = blobs
    fitted = small().fit(container(X), y)
    X[17, 3] = value
    for call in (lambda: small().fit(container(X), y), lambda: fitted.predict(container(X))):
        with pytest.raises(ValueError, match=rf"(?=.*{word})(?=.*row 17)(?=.*olumn 3)"):
            call()


def test_scores_that_overflow_are_an_error_not_class_zero(small, blobs):
    model = small(standardize=True).fit(*blobs)
    with pytest.raises(ValueError, match="row 1 are NaN or infinite"):
        model.predict(blobs[0][:2] * [[1], [1e300]])


def test_rows_of_weight_zero_are_left_out(small, blobs):
    X, y = blobs
    keep = np.arange(len(y)) % 5 != 0
    spoiled = np.where(keep[:, None], X, 1e6)
    weighted = small().fit(spoiled, y, sample_weight=7.0 * keep)
    np.testing.assert_allclose(
        weighted.decision_function(X), small().fit(X[keep], y[keep]).decision_function(X), atol=1e-4
    )


@pytest.mark.parametrize("loss", ["autkc_square", "cross_entropy", torch.nn.CrossEntropyLoss()])
def test_weights_decide_between_contradicting_rows(small, loss):
    X, y = np.ones((90, 2)), np.arange(90) % 3
    for label in range(3):
        by_row = small(loss=loss).fit(X, y, sample_weight=np.where(y == label, 5, 1))
        by_class = small(loss=loss, class_weight={label: 5}).fit(X, y)
        assert by_row.predict(X[:1]) == [label]
        np.testing.assert_array_equal(by_row.predict_proba(X), by_class.predict_proba(X))


def test_balanced_class_weight_evens_out_the_classes(small):
    X, y = np.ones((100, 1)), np.arange(100) < 10
    model = small(loss="cross_entropy", class_weight="balanced", batch_size=100, max_epochs=40)
    assert model.fit(X, y).predict_proba(X[:1])[0, 1] == pytest.approx(0.5, abs=0.05)


def test_a_class_missing_from_training_shifts_no_column():
    X, y = np.tile(np.eye(5), (4, 1)), np.tile(np.arange(5), 4)
    model = AUTKCClassifier(random_state=0).fit(X[y != 0], y[y != 0])
    assert make_autkc_scorer(k=1)(model, X[y != 4], y[y != 4]) == 0.75


@pytest.mark.parametrize("standardize", ["auto", "shrink"])
@pytest.mark.parametrize(("hidden", "n_columns"), [((), 10), ((16,), 10), ((), 200), ((16,), 200)])
def test_a_price_beside_one_hot_columns_does_not_drown_them(hidden, n_columns, standardize):
    y, price = np.arange(200) % 10, np.random.default_rng(0).normal(5e4, 1e4, 200)
    X = sparse.csr_array(np.column_stack([np.eye(n_columns)[y], price]))
    model = AUTKCClassifier(hidden_layer_sizes=hidden, max_epochs=20, random_state=0)
    assert model.set_params(standardize=standardize).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize(
    ("y", "kind"),
    [
        (pd.Series([2**60, 2**60 + 1] * 2, dtype="Int64"), "i"),
        (pd.Series([True, False] * 2, dtype="boolean"), "b"),
        (np.array([3, 4] * 2, dtype=object), "i"),
        (np.array(["a", "b"] * 2, dtype=np.dtypes.StringDType()), "O"),
    ],
)
def test_nullable_and_object_labels_keep_their_values(small, y, kind):
    classes = small().fit(np.eye(4), y).classes_
    assert (classes.tolist(), classes.dtype.kind) == (sorted(set(y.tolist())), kind)


@pytest.mark.parametrize(("n_rows", "expected"), [(500, 0.2), (12_000, 0.2), (48_000, 0.1)])
def test_many_numbers_are_dropped_less_where_rows_are_ample(n_rows, expected):
    X = np.random.default_rng(0).standard_normal((n_rows, 128), dtype=np.float32)
    model = AUTKCClassifier(hidden_layer_sizes=(4,), max_epochs=1, batch_size=4096)
    assert model.fit(X, X[:, :3].argmax(axis=1)).input_dropout_ == expected


def test_a_network_beyond_the_limit_is_refused_and_auto_counts_the_classes():
    X, y = sparse.eye_array(300_000, format="csr"), np.arange(300_000) % 5000
    with pytest.raises(ValueError, match="1,500,000,000 weights, and the limit is 500,000,000"):
        AUTKCClassifier(hidden_layer_sizes=(), max_epochs=1).fit(X, y)
    with (
        mock.patch.object(AUTKCClassifier, "_train", side_effect=EOFError) as train,
        pytest.raises(EOFError),
    ):
        AUTKCClassifier(max_epochs=1).fit(X, y)
    assert train.call_args.args[0].hidden_layer_sizes != ()
