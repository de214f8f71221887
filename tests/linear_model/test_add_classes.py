import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.exceptions import NotFittedError
from sklearn.utils import gen_batches

from skautkc import MirrorDescentClassifier
from tests.linear_model.literal_descent import GEOMETRIES

NAMES = np.array(["ant", "bee", "caterpillar", "dog", "eel", "fox"])


def fit_without(new, X, y, **params):
    old = ~np.isin(y, new)
    return MirrorDescentClassifier(max_epochs=5, random_state=0, **params).fit(X[old], y[old])


@pytest.mark.parametrize("geometry", GEOMETRIES)
@pytest.mark.parametrize("kernel", [None, "linear", "rbf"])
def test_old_scores_stay_and_new_classes_are_learnt(blobs, geometry, kernel):
    X, y, new = blobs[0], NAMES[blobs[1]], ["caterpillar", "ant"]
    model = fit_without(new, X, y, geometry=geometry, kernel=kernel)
    before = model.decision_function(X)
    model = pickle.loads(pickle.dumps(model)).add_classes([*new, "bee"])
    assert model.classes_.tolist() == NAMES.tolist()
    widened = model.decision_function(X)
    np.testing.assert_allclose(widened[:, [1, 3, 4, 5]], before, atol=1e-12)
    # The average has only the iterate before the step, which must be the model itself.
    np.testing.assert_allclose(
        model.partial_fit(X[:1], y[:1]).decision_function(X), widened, atol=1e-8
    )
    for _ in range(6):
        model.partial_fit(X, y)
    is_new = np.isin(y, new)
    assert min(model.score(X[is_new], y[is_new]), model.score(X[~is_new], y[~is_new])) > 0.8


@pytest.mark.parametrize("kernel", [None, "rbf"])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_two_classes_keep_their_difference(blobs, kernel, fit_intercept):
    X, y = sparse.csr_array(blobs[0]), blobs[1] % 3
    model = fit_without([1], X, y, kernel=kernel, fit_intercept=fit_intercept, k=5)
    before = model.decision_function(X)
    after = model.add_classes([1]).partial_fit(X[:1], y[:1]).decision_function(X)
    np.testing.assert_allclose(after[:, 2] - after[:, 0], before, atol=1e-8)
    assert model.k_ == 2


@pytest.mark.parametrize("batch_size", [1, 200])
def test_rows_of_only_new_classes_are_refused_before_the_old_ones_suffer(batch_size):
    X, y = load_digits(return_X_y=True)
    model, new = fit_without([8, 9], X, y), np.flatnonzero(y == 8)
    before = model.score(X[y < 8], y[y < 8])
    model.add_classes([8]).add_classes([9])

    def feed(rows):
        for batch in gen_batches(len(rows), batch_size):
            model.partial_fit(X[rows[batch]], y[rows[batch]])

    with pytest.raises(ValueError, match="only 0 of the old ones"):
        feed(new)
    assert model.score(X[y < 8], y[y < 8]) > before - 0.03
    assert model.partial_fit(X, y).partial_fit(X, y).score(X[new], y[new]) > 0.75


def test_a_prediction_sees_one_state_and_every_update_is_kept(blobs):
    X, y = blobs[0], blobs[1] + 100
    model = fit_without([], X, y)
    expected, revision = model.predict(X), model._revision
    with ThreadPoolExecutor(3) as pool:
        calls = [
            (pool.submit(model.add_classes, [n]), pool.submit(model.predict, X)) for n in range(40)
        ]
    assert min(np.mean(prediction.result() == expected) for _, prediction in calls) > 0.95
    assert len(model.classes_) == 46
    assert model._revision == revision + 40


@pytest.mark.parametrize("labels", [[], [0, 5], [1.0]])
def test_known_labels_change_nothing(blobs, labels):
    model = fit_without([], *blobs)
    before = pickle.dumps(model)
    assert pickle.dumps(model.add_classes(labels)) == before


@pytest.mark.parametrize("labels", [["7"], [7.5], [7, None], [np.nan], "owl", [[7, 8]]])
def test_bad_labels_change_nothing(blobs, labels):
    model = fit_without([], *blobs)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match="labels"):
        model.add_classes(labels)
    assert pickle.dumps(model) == before


def test_it_needs_a_model_and_ends_its_bound(blobs):
    with pytest.raises(NotFittedError):
        MirrorDescentClassifier().add_classes([1])
    model = fit_without([], *blobs, radius=1, sampling="single_pass").add_classes([9])
    with pytest.raises(ValueError, match="after add_classes"):
        model.partial_fit(*blobs).excess_risk_bound()
    assert model.fit(*blobs).excess_risk_bound() > 0
