"""Frames, text, gaps, and columns in awkward units."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from skautkc import AUTKCClassifier
from skautkc.persistence import load_model, save_model
from tests.networks import UsersNet
from tests.tickets import tickets

X, Y = tickets(240)
X_NEW, Y_NEW = tickets(120, seed=1)


def quick(**params):
    options = {"hidden_layer_sizes": (24,), "max_epochs": 8, "lr": 0.03, "random_state": 0}
    return AUTKCClassifier(**options | params)


@pytest.fixture(scope="module")
def fitted():
    return quick().fit(X, Y)


def test_every_kind_of_column_counts(fitted):
    assert fitted.column_kinds_ == {
        "id": "ignored",
        "text": "text",
        "channel": "category",
        "amount": "number",
        "opened": "date",
        "version": "ignored",
    }
    assert (fitted.categorical_features_, fitted.text_features_) == (["channel"], ["text"])
    assert fitted.score(X_NEW, Y_NEW) > 0.85  # without any one of three columns, at most 0.6


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_any_frame_gives_the_same_model(fitted, convert):
    scores = quick().fit(convert(X), Y).decision_function(convert(X_NEW))
    np.testing.assert_allclose(scores, fitted.decision_function(X_NEW), atol=1e-5)


@pytest.mark.parametrize("container", [list, pd.Series, np.array])
@pytest.mark.parametrize("hidden", [(), (24,)])
def test_texts_alone(container, hidden):
    topics = Y.str.split("/").str[0]
    model = quick(hidden_layer_sizes=hidden).fit(container(X["text"].tolist()), topics)
    assert model.predict(["my parcel", "the invoice"]).tolist() == ["parcel", "invoice"]


def test_what_training_never_saw_is_ordinary_input(fitted):
    row = X[:1].assign(text="", channel="pigeon", amount=np.nan, opened=pd.NaT, id=None)
    assert fitted.predict_proba(row).sum() == pytest.approx(1)


def test_a_row_scores_the_same_alone_as_among_others(fitted):
    alone = np.vstack([fitted.decision_function(X_NEW[row : row + 1]) for row in range(8)])
    np.testing.assert_allclose(alone, fitted.decision_function(X_NEW)[:8], atol=1e-5)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda X: X.drop(columns="amount"),
        lambda X: X.rename(columns={"amount": "sum"}),
        lambda X: X.assign(amount="a lot"),
    ],
)
def test_an_unreadable_column_is_named(fitted, spoil):
    with pytest.raises(ValueError, match="amount"):
        fitted.predict(spoil(X_NEW))


def test_a_stored_model_reads_raw_rows_and_goes_on_alike(tmp_path):
    model = quick().fit(X, Y)
    save_model(model, tmp_path / "model.safetensors")
    copies = [load_model(tmp_path / "model.safetensors"), pickle.loads(pickle.dumps(model))]
    expected = model.partial_fit(X_NEW, Y_NEW).decision_function(X)
    for copy in copies:
        assert copy.column_kinds_ == model.column_kinds_
        np.testing.assert_array_equal(copy.partial_fit(X_NEW, Y_NEW).decision_function(X), expected)


def test_a_checkpoint_of_a_frame_is_found_again(fitted, tmp_path, epochs):
    for trained in (list(range(1, 9)), []):
        epochs.clear()
        model = quick(checkpoint_dir=tmp_path).fit(X.copy(), Y)
        assert epochs == trained
        np.testing.assert_array_equal(model.predict_proba(X), fitted.predict_proba(X))


def test_rows_of_weight_zero_teach_the_encoder_nothing(fitted):
    junk = X_NEW.assign(text="zebra crossing", channel="fax", amount=1e9)
    rows, y = pd.concat([X, junk]), pd.concat([Y, Y_NEW])
    model = quick(batch_size=fitted.batch_size_).fit(rows, y, np.arange(len(y)) < len(Y))
    np.testing.assert_allclose(model.decision_function(X), fitted.decision_function(X), atol=1e-4)


def test_a_users_module_gets_a_frame_as_one_dense_batch():
    model = quick(hidden_layer_sizes="auto", module=UsersNet, module_params={"width": 24})
    assert model.fit(X, Y).score(X_NEW, Y_NEW) > 0.7


def test_a_users_module_keeps_the_columns_of_a_numeric_frame(blobs):
    frame = pd.DataFrame(blobs[0]).add_prefix("x").assign(x0=np.arange(240), x1=7)
    frame = frame.assign(x2=frame["x2"] > 0, x3=pd.Categorical(blobs[1]))
    model = AUTKCClassifier(module=UsersNet(), standardize=False, max_epochs=1).fit(frame, blobs[1])
    expected = model.module_(torch.tensor(frame.to_numpy(np.float32))).detach()
    np.testing.assert_allclose(model.decision_function(frame), expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("standardize", ["auto", True, False, "shrink"])
def test_a_gap_can_be_the_signal(blobs, standardize):
    X, y = blobs[0], np.arange(240) % 2
    X[y == 1, 3] = np.nan
    assert quick(standardize=standardize).fit(X, y).score(X, y) > 0.95


def test_a_linear_model_is_linear(blobs):
    model = quick(hidden_layer_sizes=()).fit(*blobs)
    first, second = blobs[0][:50], blobs[0][50:100]
    ends = model.decision_function(first) + model.decision_function(second)
    np.testing.assert_allclose(model.decision_function((first + second) / 2), ends / 2, atol=1e-4)


@pytest.mark.parametrize("standardize", ["auto", True])
@pytest.mark.parametrize("hidden", [(), (24,)])
def test_a_constant_column_has_no_effect(blobs, hidden, standardize):
    X, y = blobs
    X[:, 0] = 20241231
    model = quick(hidden_layer_sizes=hidden, standardize=standardize).fit(X, y)
    expected = model.decision_function(X)
    X[:, 0] = 20250101
    np.testing.assert_array_equal(model.decision_function(X), expected)


@pytest.mark.parametrize("hidden", [(), (24,)])
@pytest.mark.parametrize(("where", "value"), [(np.s_[7], 999999), (np.s_[::120, 2], -9999)])
def test_sentinel_values_cost_only_their_rows(blobs, hidden, where, value):
    X, y = blobs
    spoiled = X.copy()
    spoiled[where] = value
    clean, dirty = (quick(hidden_layer_sizes=hidden).fit(r, y).score(X, y) for r in (X, spoiled))
    assert dirty > clean - 0.03


def test_a_float32_timestamp_keeps_its_minutes():
    y = np.arange(200) % 4
    X = (1.7e9 + 800 * y[:, None]).astype(np.float32)
    assert quick(max_epochs=20).fit(X, y).score(X, y) == 1


def word_counts(n_rows, seed, n_tokens=200):
    """Ten classes, each with its own tilt of 300 words of Zipf's law."""
    chances = np.exp(0.25 * np.random.default_rng(0).normal(size=(10, 300))) / np.arange(1, 301)
    y = np.arange(n_rows) % 10
    counts = np.random.default_rng(seed).multinomial(n_tokens, (chances.T / chances.sum(1)).T[y])
    return sparse.csr_array(counts.astype(float)), y


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_raw_counts_do_as_well_as_in_logistic_regression():
    train, test = word_counts(500, 1), word_counts(500, 2)
    peer = LogisticRegression().fit(*train).score(*test)
    assert AUTKCClassifier(random_state=0).fit(*train).score(*test) > peer - 0.02


@given(st.floats(1e-6, 1e6))
@settings(max_examples=4)
def test_the_unit_of_sparse_values_does_not_matter(unit):
    X, y = word_counts(60, 1, n_tokens=20)
    expected = quick(max_epochs=2).fit(X, y).decision_function(X)
    scores = quick(max_epochs=2).fit(X * unit, y).decision_function(X * unit)
    np.testing.assert_allclose(scores, expected, atol=1e-3)


@pytest.mark.parametrize("n_columns", [20, 300])
def test_storage_does_not_matter(n_columns):
    counts, y = word_counts(100, 1, n_tokens=20)
    X = sparse.hstack([counts[:, :n_columns], sparse.csr_array(y[:, None] * 1e3 - 500)]).tocsr()
    repeated = sparse.csr_array((X.data.repeat(2) / 2, X.indices.repeat(2), X.indptr * 2))
    model = quick().fit(X, y)
    expected = model.decision_function(X)
    for stored in (X.toarray(), repeated):
        np.testing.assert_allclose(
            quick().fit(stored, y).decision_function(stored), expected, 0, 1e-4
        )
    exported = model.module_(torch.tensor(X.toarray())).detach()
    np.testing.assert_allclose(exported, expected, atol=1e-4)


def hashed(X, n_columns, shift=0):
    places = np.sort(np.random.default_rng(0).choice(n_columns - 1, X.shape[1], replace=False))
    return sparse.csr_array((X.data, places[X.indices] + shift, X.indptr), (X.shape[0], n_columns))


def test_the_size_of_a_model_follows_the_columns_in_use():
    X, y = word_counts(100, 1, n_tokens=20)
    narrow, wide = (quick().fit(hashed(X, 2**bits), y) for bits in (14, 20))
    sizes = [sum(w.numel() for w in m.module_.state_dict().values()) for m in (narrow, wide)]
    assert sizes[0] == sizes[1] < 300 * 30


@pytest.mark.parametrize("hidden", [(), (24,)])
def test_a_stream_takes_in_columns_that_were_empty(hidden):
    y = np.arange(100) % 10
    X = sparse.csr_array(np.eye(10)[y])
    model = quick(hidden_layer_sizes=hidden).partial_fit(hashed(X, 2**14), y, classes=range(10))
    for _ in range(15):
        model = pickle.loads(pickle.dumps(model.partial_fit(hashed(X, 2**14, shift=1), y)))
    assert model.score(hashed(X, 2**14, shift=1), y) == 1


def test_a_stream_takes_in_a_column_that_was_constant():
    y = np.arange(100) % 2
    model = quick().partial_fit(np.full((100, 1), 5.0), y, classes=[0, 1])
    for _ in range(15):
        model.partial_fit(5.0 + 100 * y[:, None], y)
    assert model.predict([[5.0], [105.0]]).tolist() == [0, 1]


def test_a_stream_that_starts_with_one_row_learns_words_and_categories():
    rows, y = X[["text", "channel"]], Y.str.rpartition("/")[0]
    model = quick(lr="auto").partial_fit(rows[:1], y[:1], classes=y)
    for _ in range(12):
        model = pickle.loads(pickle.dumps(model.partial_fit(rows, y)))
    assert model.score(X_NEW[["text", "channel"]], Y_NEW.str.rpartition("/")[0]) > 0.9


@pytest.mark.parametrize("hidden", [(), (24,)])
def test_a_new_class_is_learnt_from_new_words(hidden):
    topics = Y.str.split("/").str[0]
    model = quick(hidden_layer_sizes=hidden).fit(X["text"], topics).add_classes(["zoo"])
    for _ in range(10):
        model.partial_fit(
            [*X["text"][:20], *["okapi", "quagga"] * 5], [*topics[:20], *["zoo"] * 10]
        )
    assert model.predict(["okapi", "my parcel", "invoice"]).tolist() == ["zoo", "parcel", "invoice"]
    assert model.predict_proba(["okapi"])[0, 2] > model.predict_proba(["xxxxx"])[0, 2] + 0.2


def test_a_stream_says_which_columns_it_will_never_read():
    with pytest.warns(UserWarning, match=r"\['amount'\] are empty"):
        quick().partial_fit(X[["channel"]].assign(amount=np.nan), Y, classes=Y)


def test_only_a_number_with_fine_detail_gets_waves():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 40, (1500, 2))
    y = X[:, 1].astype(int) % 4  # a timetable
    model = AUTKCClassifier(max_epochs=12, random_state=0).fit(X[:1200], y[:1200])
    assert set(model.module_.waves.columns.tolist()) == {1}
    assert model.score(X[1200:], y[1200:]) > 0.7


def test_a_stream_that_comes_to_use_every_column_keeps_their_order():
    y = np.arange(100) % 5
    X = sparse.csr_array(np.eye(200)[100 + y])
    model = AUTKCClassifier(hidden_layer_sizes=(), random_state=0).fit(X, y)
    model.partial_fit(sparse.csr_array(np.eye(200)), np.arange(200) % 5)
    assert model.score(X, y) == 1
