"""Copies and groups stay on one side wherever a fit holds rows out."""

import numpy as np
import pytest
from sklearn import config_context
from sklearn.model_selection import GridSearchCV, GroupKFold

from skautkc import AUTKCClassifier
from tests.tickets import tickets


def noisy(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 10))
    return X, (X[:, :6] + 1.5 * rng.normal(size=(n_rows, 6))).argmax(1)


def twice(X, y):
    return np.tile(X, (2, 1)), np.tile(y, 2)


def network(**params):
    return AUTKCClassifier(**{"hidden_layer_sizes": (128,), "random_state": 0} | params)


def test_copies_do_not_lengthen_the_fit():
    X, y = noisy(400)
    assert network().fit(*twice(X, y)).max_epochs_ <= 1.5 * network().fit(X, y).max_epochs_


def test_copies_and_groups_get_no_waves():
    X, y = twice(*noisy(600))
    model = AUTKCClassifier(max_epochs=1, random_state=0)
    assert not hasattr(model.fit(X, y).module_, "waves")
    X += np.random.default_rng(1).normal(0, 1e-4, X.shape)
    assert hasattr(model.fit(X, y).module_, "waves")
    assert not hasattr(model.fit(X, y, groups=np.arange(1200) % 600).module_, "waves")


@pytest.mark.parametrize("jitter", [0, 1e-4])
def test_early_stopping_is_not_fooled_by_copies_or_groups(jitter):
    rng = np.random.default_rng(0)
    X, y = twice(rng.normal(size=(200, 50)), rng.integers(10, size=200))
    X += rng.normal(0, jitter, X.shape)
    model = network(early_stopping=True, max_epochs=8, validation_k=1, validation_fraction=0.3)
    model.fit(X, y, groups=np.arange(400) % 200 if jitter else None)
    assert max(row["valid_autkc"] for row in model.history_) < 0.3


def test_a_copied_identifier_is_still_ignored():
    X, y = tickets(60)
    model = network(max_epochs=1).fit(X.iloc[np.arange(120) % 60], np.tile(y, 2))
    assert model.column_kinds_["id"] == "ignored"


def test_groups_that_each_own_a_class_leave_no_trial():
    X, y = noisy(400)
    assert network(hidden_layer_sizes=(), batch_size=400).fit(X, y, groups=y).max_epochs_ == 60


def test_groups_can_be_routed_to_a_splitter_alone(blobs):
    search = GridSearchCV(network(max_epochs=1), {"k": [1]}, cv=GroupKFold(2), error_score="raise")
    with config_context(enable_metadata_routing=True):
        assert search.fit(*blobs, groups=np.arange(240) // 8).best_score_ > 0.3


def test_early_stopping_calibrates_on_its_rows_and_feedback_keeps_the_temperature():
    (X, y), (X_new, y_new) = noisy(2000), noisy(3000, seed=1)
    model = network(early_stopping=True, max_epochs=4, label_smoothing=0.5, validation_fraction=0.4)
    confidence = model.fit(X, y).predict_proba(X_new).max(1).mean()
    assert confidence == pytest.approx(model.score(X_new, y_new), abs=0.04)
    temperature = model.temperature_
    assert (
        model.set_params(early_stopping=False).partial_fit(X[:1], y[:1]).temperature_ == temperature
    )
    assert abs(temperature - 1) > 0.1
    assert network(max_epochs=1).fit(X, y).temperature_ == 1
