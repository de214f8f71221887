"""Columns in any unit, and what a loaded model needs to score them."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_wine
from sklearn.model_selection import cross_val_score
from sklearn.utils import gen_batches, shuffle

from skautkc import MirrorDescentClassifier
from skautkc._held_out import has_seen
from skautkc.persistence import load_model, save_model

WINE = shuffle(*load_wine(return_X_y=True), random_state=0)
every_solver = pytest.mark.parametrize("kernel", [None, "linear", "rbf"])


def seeded(**params):
    return MirrorDescentClassifier(random_state=0, **params)


@pytest.mark.parametrize(("kernel", "accuracy"), [(None, 0.96), ("rbf", 0.95)])
def test_raw_wine(kernel, accuracy):
    assert cross_val_score(seeded(kernel=kernel), *WINE).mean() > accuracy


@pytest.mark.parametrize("batch_size", [1, 7, 60])
def test_a_stream_of_raw_wine_in_batches_of_any_size(batch_size, tmp_path):
    (X, y), model = WINE, seeded()
    for batch in gen_batches(120, batch_size):
        model.partial_fit(X[batch], y[batch], classes=range(3))
        if batch.start == 0:
            save_model(model, tmp_path / "model")
            model = load_model(tmp_path / "model")
    assert model.score(X[120:], y[120:]) > 0.92
    assert model.n_steps_ == 120
    assert X[0].tobytes() not in pickle.dumps(model)
    assert has_seen(model._seen_rows, X[:120])
    assert not has_seen(model._seen_rows, X[120:])


@every_solver
def test_it_is_the_plain_model_of_the_standardised_columns(blobs, kernel):
    def train(model, X, y):
        model.fit(X[y < 5], y[y < 5]).add_classes([5]).partial_fit(sparse.csr_array(X), y)
        return model.decision_function(X)

    X, y = blobs[0] * np.geomspace(1e-4, 1e4, 8) + np.arange(8) * 10, blobs[1]
    model = seeded(kernel=kernel, max_epochs=3)
    scores = train(model, X, y)
    plain = clone(model).set_params(standardize=False)
    np.testing.assert_allclose(scores, train(plain, (X - model.mean_) / model.scale_, y), atol=1e-6)
    np.testing.assert_allclose(scores, train(clone(model), *blobs), atol=1e-6)
    np.testing.assert_allclose(scores, model.decision_function(sparse.csr_array(X)))


def test_rare_and_constant_columns_are_not_blown_up():
    rounding = 0.3 + 1e-16 * (np.arange(1000) % 2)
    X = np.c_[np.arange(1000) == 0, np.arange(1000) % 3, np.zeros(1000), rounding]
    np.testing.assert_allclose(seeded(max_epochs=1).fit(X, X[:, 1]).scale_, 1)


@pytest.mark.parametrize(
    "params",
    [
        {"radius": 3},
        {"intercept_scaling": 2},
        {"kernel": "rbf", "gamma": 0.1},
        {"kernel": "cosine"},
        {"kernel": "chi2"},
    ],
)
def test_settings_in_the_unit_of_x_keep_their_meaning(params):
    model = seeded(max_epochs=1, **params)
    assert model.fit(*WINE).scale_ is None
    assert model.set_params(standardize=True).fit(*WINE).scale_.shape == (13,)


def test_the_bound_is_that_of_the_standardised_columns():
    (X, y), model = WINE, seeded(radius=1, standardize=True).fit(*WINE)
    plain = seeded(radius=1).fit((X - model.mean_) / model.scale_, y)
    assert model.excess_risk_bound() == pytest.approx(plain.excess_risk_bound())


def test_sparse_rows_stay_sparse():
    X = sparse.csr_array(WINE[0])
    assert seeded(max_epochs=1).fit(X, WINE[1]).scale_ is None
    with pytest.raises(ValueError, match="MaxAbsScaler"):
        seeded(standardize=True).fit(X, WINE[1])


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_an_old_model_never_standardises(version):
    model = load_model(Path(__file__).parents[1] / "stored" / version / "mirror.safetensors")
    assert model.scale_ is None
    assert clone(model).fit(*WINE).scale_ is None


def test_a_prediction_needs_neither_numba_nor_torch(tmp_path):
    models = [seeded(kernel=kernel, max_epochs=2).fit(*WINE) for kernel in (None, "rbf")]
    for number, model in enumerate(models):
        save_model(model, tmp_path / str(number))
    program = f"""
import sys
from skautkc.persistence import load_model
print(*(load_model(name).decision_function([{WINE[0][0].tolist()}])[0, 0] for name in "01"))
assert not {{"numba", "torch"}} & set(sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path)
    expected = [model.decision_function(WINE[0][:1])[0, 0] for model in models]
    assert list(map(float, printed.split())) == pytest.approx(expected)
