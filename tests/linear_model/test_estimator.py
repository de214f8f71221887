"""MirrorDescentClassifier as a scikit-learn estimator."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_digits, make_circles
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from examples.banking77_data import load_banking77
from skautkc import MirrorDescentClassifier, make_autkc_scorer, predict_top_k
from skautkc.datasets import load_features
from skautkc.linear_model import _solvers
from skautkc.persistence import load_model, save_model
from tests.linear_model.literal_descent import GEOMETRIES

linear_and_kernel = pytest.mark.parametrize("kernel", [None, "rbf"])


def seeded(**params):
    return MirrorDescentClassifier(random_state=0, **params)


def scores_after_fit(X, y, sample_weight=None, **params):
    return seeded(**params).fit(X, y, sample_weight).decision_function(X)


def peak_bytes(run):
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@parametrize_with_checks(
    [
        MirrorDescentClassifier(),
        MirrorDescentClassifier(geometry="l1l2", k=2, sampling="reshuffle", max_epochs=10),
        MirrorDescentClassifier(geometry="prior", kernel="rbf", max_epochs=10),
    ],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{kind}_data": "Repeating a row changes the draws."
        for kind in ("dense", "sparse")
    },
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("geometry", GEOMETRIES)
@pytest.mark.parametrize("kernel", [None, "rbf", "laplacian"])
def test_defaults_learn_and_ignore_the_unit_of_x(blobs, geometry, kernel):
    X, y = blobs
    params = {"geometry": geometry, "kernel": kernel, "max_epochs": 5}
    scores = scores_after_fit(X, y, **params)
    assert np.mean(scores.argmax(axis=1) == y) > 0.85
    for unit in (2.0**-100, 2.0**100):
        np.testing.assert_allclose(scores_after_fit(X * unit, y, **params), scores, atol=1e-6)


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_one_long_row_does_not_stall_the_defaults(geometry):
    X, y = load_digits(return_X_y=True)
    model = seeded(geometry=geometry, max_epochs=10).fit(np.r_[X, 30 * X[:1]], np.r_[y, y[0]])
    assert model.score(X, y) > 0.96


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_one_heavy_row_does_not_stall_the_defaults(geometry):
    X, y = load_digits(return_X_y=True)
    weights = np.r_[300.0, np.ones(len(y) - 1)]
    model = seeded(geometry=geometry, max_epochs=10).fit(X, y, weights)
    assert model.score(X, y) > 0.92


@pytest.mark.parametrize("sampling", ["replacement", "reshuffle", "single_pass"])
def test_balanced_weights_help_a_long_tail_of_overlapping_classes(sampling):
    rng = np.random.default_rng(0)
    y, y_test = np.repeat(range(12), np.geomspace(1200, 3, 12).astype(int)), np.arange(2400) % 12
    centres = rng.normal(size=(12, 4))
    X, X_test = (centres[labels] + rng.normal(size=(len(labels), 4)) for labels in (y, y_test))
    plain, weighted = (
        make_autkc_scorer(3)(seeded(sampling=sampling, class_weight=w).fit(X, y), X_test, y_test)
        for w in (None, "balanced")
    )
    assert weighted > plain + 0.03


def test_a_loaded_model_scores_a_sparse_row_without_copying_its_weights(tmp_path):
    X = sparse.eye_array(60, 20_000, format="csr")
    save_model(seeded(max_epochs=1).fit(X, np.arange(60) % 20), tmp_path / "model")
    model = load_model(tmp_path / "model")
    assert peak_bytes(lambda: model.predict(X[[0]])) < model.coef_.nbytes / 10


@pytest.mark.gpu
def test_every_method_takes_tensors_on_a_gpu(blobs):
    import torch

    def run(convert):
        X, y, weights = map(convert, (*blobs, np.linspace(1, 2, 240)))
        model = seeded(geometry="prior", priors=convert(np.arange(1, 7))).fit(X, y, weights)
        model.add_classes(convert(np.array([9])))
        model.partial_fit(X, y, convert(model.classes_), weights)
        return model.decision_function(X), model.predict(X), model.score(X, y, weights)

    np.testing.assert_equal(run(lambda values: torch.tensor(values).cuda()), run(np.asarray))


def test_a_kernel_bends_the_boundary():
    X, y = make_circles(200, noise=0.05, factor=0.5, random_state=0)
    assert seeded().fit(X, y).score(X, y) < 0.75
    assert seeded(kernel="rbf").fit(X, y).score(X, y) == 1


def test_the_intercept_is_optional():
    X, y = np.arange(1.0, 21)[:, None], np.arange(20) >= 10
    assert seeded().fit(X, y).score(X, y) >= 0.95
    assert not seeded(fit_intercept=False).fit(X, y).intercept_.any()


@pytest.mark.parametrize("n_classes", [2, 6])
def test_scores_come_from_the_public_weights(blobs, n_classes):
    X, y = blobs[0], np.array(list("fedcba"))[blobs[1] % n_classes]
    model = seeded().fit(X, y)
    expected = (X @ model.coef_.T + model.intercept_).squeeze()
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-12)
    np.testing.assert_array_equal(predict_top_k(model, X, 2)[0][:, 0], model.predict(X))


@linear_and_kernel
@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        lambda X: X.astype(np.uint8),
        lambda X: X.astype(np.float16),
        lambda X: sparse.csr_matrix(X.astype(np.uint8)),
        sparse.coo_array,
        pd.DataFrame,
        pl.DataFrame,
    ],
)
def test_the_container_does_not_matter(blobs, convert, kernel):
    X, y = np.round(blobs[0] * 10 + 100), blobs[1]
    params = {"kernel": kernel, "max_epochs": 2, "standardize": not sparse.issparse(convert(X))}
    expected = scores_after_fit(X, y, **params)
    np.testing.assert_allclose(scores_after_fit(convert(X), y, **params), expected, atol=1e-7)


@pytest.mark.parametrize("kernel", [None, "linear", "poly", "rbf", "laplacian", "cosine"])
def test_sparse_rows_with_long_indices_mix_with_dense_ones(blobs, kernel):
    X, y = blobs[0].clip(0), blobs[1]
    rows = sparse.csr_array(X)
    rows.indices, rows.indptr = rows.indices.astype(np.int64), rows.indptr.astype(np.int64)
    model = seeded(kernel=kernel, max_epochs=2, standardize=False)
    expected = model.fit(X, y).decision_function(rows)
    np.testing.assert_allclose(model.fit(rows, y).decision_function(X), expected, atol=1e-8)


@linear_and_kernel
def test_rows_of_weight_zero_are_left_out(blobs, kernel):
    X, y = blobs
    padded = np.r_[X, 1e6 * X[:9]], np.r_[y, y[:9]], np.r_[np.ones(240), np.zeros(9)]
    scores = scores_after_fit(*padded, kernel=kernel, geometry="prior")[:240]
    np.testing.assert_allclose(
        scores, scores_after_fit(X, y, kernel=kernel, geometry="prior"), atol=1e-8
    )


def test_class_weights_are_sample_weights_and_only_ratios_matter(blobs):
    X, y = blobs
    expected = scores_after_fit(X, y, np.where(y == 1, 40, 8))
    np.testing.assert_allclose(scores_after_fit(X, y, class_weight={1: 5}), expected)


def test_priors_are_smoothed_counts_unless_given():
    X, y = np.eye(4), [0, 0, 0, 1]
    model = seeded(geometry="prior").partial_fit(X, y, classes=[0, 1, 2])
    np.testing.assert_allclose(model.priors_, np.array([4, 2, 1]) / 7)
    np.testing.assert_allclose(model.set_params(priors=[1, 3]).fit(X, y).priors_, [0.25, 0.75])


def test_priors_from_value_counts_must_be_sorted_by_label():
    X, y = np.eye(4), pd.Series(["a", "b", "b", "b"])
    model = seeded(geometry="prior", priors=y.value_counts())
    with pytest.raises(ValueError, match="sort_index"):
        model.fit(X, y)
    model.set_params(priors=y.value_counts().sort_index())
    np.testing.assert_allclose(model.fit(X, y).priors_, [0.25, 0.75])


@pytest.mark.parametrize(
    "y",
    [
        ["a", "b", np.nan, "a"],
        ["a", "b", 1, "1"],
        pd.Series(["a", "b", None, "a"], dtype="string"),
    ],
)
def test_a_missing_label_does_not_become_a_class(y):
    with pytest.raises(ValueError, match="missing"):
        seeded().fit(np.eye(4), y)
    with pytest.raises(ValueError, match="missing"):
        seeded().partial_fit(np.eye(4), y, classes=["1", "a", "b", "nan"])


def test_none_in_a_list_of_rows_is_a_missing_value():
    with pytest.raises(ValueError, match="X contains NaN"):
        seeded().fit([[0, None], [1, 1]], [0, 1])
    with pytest.raises(ValueError, match="X contains NaN"):
        seeded().fit(np.eye(2), [0, 1]).predict([[0, None]])


def test_an_unseeded_fit_leaves_numpys_global_stream_alone(blobs):
    before = pickle.dumps(np.random.get_bit_generator())
    MirrorDescentClassifier(max_epochs=1).fit(*blobs)
    assert pickle.dumps(np.random.get_bit_generator()) == before


def test_k_stops_at_the_number_of_rivals(blobs):
    np.testing.assert_array_equal(scores_after_fit(*blobs, k=99), scores_after_fit(*blobs, k=5))


def test_a_search_over_k_and_calibration(blobs):
    search = GridSearchCV(seeded(), {"k": [1, 3]}, scoring=make_autkc_scorer(k=3), cv=2)
    assert search.fit(*blobs).best_score_ > 0.9
    assert not hasattr(search, "predict_proba")
    probabilities = CalibratedClassifierCV(seeded(), cv=2).fit(*blobs).predict_proba(blobs[0])
    assert np.mean(probabilities.argmax(axis=1) == blobs[1]) > 0.85


def test_a_stream_of_single_rows_learns(blobs):
    X, y = blobs
    model = seeded()
    for row in range(240):
        model.partial_fit(X[[row]], y[[row]], classes=range(6))
    assert model.score(X, y) > 0.75


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("geometry", "l2"),
        ("radius", 0),
        ("radius", np.inf),
        ("radius", "scale"),
        ("k", 0),
        ("k", 1.5),
        ("priors", [1, 1]),
        ("priors", [1, 1, 1, 1, 1, 0]),
        ("priors", {0: 1}),
        ("sampling", "shuffle"),
        ("step_scale", np.nan),
        ("max_epochs", 0),
        ("kernel", "sigmoid"),
        ("kernel", np.dot),
        ("gamma", -1),
        ("degree", 0),
        ("coef0", -1),
        ("fit_intercept", "no"),
        ("intercept_scaling", 0),
        ("standardize", "yes"),
        ("class_weight", "even"),
        ("random_state", -1),
        ("random_state", "seed"),
    ],
)
def test_a_bad_setting_is_named(blobs, name, value):
    with pytest.raises(ValueError, match=name):
        seeded(geometry="prior").set_params(**{name: value}).fit(*blobs)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("unit", "params", "message"),
    [
        (1e200, {}, "Rescale X"),
        (1e-200, {}, "Rescale X"),
        (1e200, {"kernel": "rbf"}, "Rescale X"),
        (1, {"kernel": "poly", "degree": 900}, "kernel overflows"),
        (1, {"step_scale": 1e300}, "step_scale"),
        (1, {"radius": 1e300}, "radius"),
        (1, {"radius": 1e-300}, "radius"),
        (1, {"kernel": "rbf", "intercept_scaling": 1e300}, "intercept_scaling"),
        (1, {"kernel": "chi2"}, "Negative"),
    ],
)
def test_numbers_out_of_range_are_refused(blobs, unit, params, message):
    with pytest.raises(ValueError, match=message):
        seeded(**params).fit(blobs[0] * unit, blobs[1])


def test_steps_that_overflow_are_refused(blobs):
    with pytest.raises(ValueError, match="weights"):
        seeded().fit(*blobs, sample_weight=1e-320)


@pytest.mark.filterwarnings("error")
def test_an_automatic_radius_that_overflows_is_refused():
    X, y = np.r_[np.eye(200), np.full((1, 200), 1e70)], np.arange(201) % 100
    with pytest.raises(ValueError, match="too large or too small"):
        seeded(geometry="l1l2", standardize=False).fit(X, y)


def test_scores_that_overflow_are_refused(blobs):
    model = seeded().fit(blobs[0] * 1e-9, blobs[1])
    with pytest.raises(ValueError, match="overflow"):
        model.predict(blobs[0] * 1e303)


@linear_and_kernel
@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("X", [np.zeros((6, 2)), sparse.csr_array((6, 2))])
def test_rows_of_zeros_give_finite_scores(X, fit_intercept, kernel):
    scores = scores_after_fit(X, np.arange(6) % 3, kernel=kernel, fit_intercept=fit_intercept)
    assert np.isfinite(scores).all()


def test_partial_fit_refuses_what_it_cannot_go_on_with(blobs):
    X, y = blobs
    with pytest.raises(ValueError, match="classes must be passed"):
        seeded().partial_fit(X, y)
    with pytest.raises(ValueError, match="balanced"):
        seeded(class_weight="balanced").partial_fit(X, y, range(6))
    model = seeded().partial_fit(X, y, range(6))
    with pytest.raises(ValueError, match="not among the model's classes: 6"):
        model.partial_fit(X, y + 1)
    with pytest.raises(ValueError, match="geometry changed"):
        model.set_params(geometry="l1l2").partial_fit(X, y)


@linear_and_kernel
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_an_interrupt_leaves_the_model_as_it_was(blobs, kernel, method, monkeypatch):
    X, y = blobs
    model = seeded(kernel=kernel, max_epochs=2).fit(X, y)
    before = pickle.dumps(model)
    name = "kernel_steps" if kernel else "dense_steps"
    steps = getattr(_solvers, name)

    def step_and_interrupt(*args):
        steps(*args)
        raise KeyboardInterrupt

    monkeypatch.setattr(_solvers, name, step_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        getattr(model, method)(2 * X, y % 3)
    assert pickle.dumps(model) == before


def test_compiled_calls_are_short_enough_for_ctrl_c(monkeypatch):
    work = []
    monkeypatch.setattr(_solvers, "dense_steps", lambda X, *_: work.append(X.size * 1000))
    seeded(max_epochs=20).fit(np.ones((3000, 50)), np.arange(3000) % 1000)
    assert max(work) < 1e8 < sum(work)


@linear_and_kernel
def test_state_is_plain_data_and_training_goes_on_from_it(blobs, kernel):
    X, y = sparse.csr_matrix(blobs[0]), blobs[1]
    model = seeded(kernel=kernel, geometry="prior").partial_fit(X[:99], y[:99], range(6))

    def is_plain(value):
        if type(value) in (dict, list, tuple):
            return all(map(is_plain, value.values() if type(value) is dict else value))
        return value is None or isinstance(value, int | float | str | np.ndarray | sparse.csr_array)

    assert is_plain(model.__getstate__())
    stored = pickle.dumps(model)
    assert b"skautkc.linear_model._" not in stored
    copy = pickle.loads(stored)
    np.testing.assert_array_equal(
        copy.partial_fit(X[99:], y[99:]).decision_function(X),
        model.partial_fit(X[99:], y[99:]).decision_function(X),
    )


def test_a_refit_forgets_the_previous_model(blobs):
    model = seeded(kernel="rbf", max_epochs=2).fit(*blobs).set_params(kernel=None).fit(*blobs)
    fresh = clone(model).fit(*blobs)
    assert vars(model).keys() == vars(fresh).keys()
    np.testing.assert_array_equal(model.coef_, fresh.coef_)


def test_a_kernel_never_holds_the_gram_matrix():
    X, y = make_circles(8000, noise=0.1, factor=0.5, random_state=0)
    model = seeded(kernel="rbf", max_epochs=2).fit(X[:50], y[:50])
    assert peak_bytes(lambda: model.fit(X, y).predict(X)) < 8 * 8000**2 / 30
    assert len(model.support_vectors_) < 2000


def test_x_is_never_copied_whole(blobs):
    X, y = np.tile(blobs[0].astype(np.float32), (100, 50)), np.tile(blobs[1], 100)
    model = seeded(max_epochs=1).fit(*blobs)
    assert peak_bytes(lambda: model.fit(X, y).predict(X)) < X.nbytes / 3


@pytest.mark.parametrize(
    ("kernel", "n_rows", "accuracy"), [(None, 16000, 0.77), ("rbf", 2000, 0.84)]
)
def test_letter(real_data, kernel, n_rows, accuracy):
    path = real_data / "letter" / "letter-recognition.data"
    X, y = load_features(path, target=0, return_X_y=True)
    model = seeded(kernel=kernel).fit(X[:n_rows], y[:n_rows])
    assert model.score(X[16000:], y[16000:]) >= accuracy


def test_balanced_weights_help_on_abalone(real_data):
    train, test = (pd.read_csv(real_data / f"suite/abalone/{s}.csv.gz") for s in ("train", "test"))
    X, X_test = (pd.get_dummies(rows.drop(columns="label")) for rows in (train, test))
    scorer, scores = make_autkc_scorer(average="macro"), []
    for class_weight in (None, "balanced"):
        model = make_pipeline(StandardScaler(), seeded(class_weight=class_weight))
        scores.append(scorer(model.fit(X, train["label"]), X_test, test["label"]))
    assert scores[1] > max(scores[0], 0.39)


def test_banking77(real_data):
    texts, y, test_texts, y_test = load_banking77(real_data / "banking77")
    model = make_pipeline(TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True), seeded())
    assert make_autkc_scorer(k=5)(model.fit(texts, y), test_texts, y_test) >= 0.945
