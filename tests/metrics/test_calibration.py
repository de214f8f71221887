import numpy as np
from numpy.testing import assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_digits
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

from skautkc import AUTKCClassifier, MirrorDescentClassifier
from skautkc.metrics import true_label_rank


def test_temperature_scaling_tames_overconfidence_and_keeps_the_ranks():
    X, y = load_digits(return_X_y=True)
    rng = np.random.default_rng(0)
    y = np.where(rng.random(len(y)) < 0.3, rng.integers(10, size=len(y)), y)
    X, X_test, y, y_test = train_test_split(X, y, stratify=y, random_state=0)
    X, X_held, y, y_held = train_test_split(X, y, stratify=y, random_state=0)
    model = AUTKCClassifier(
        loss="autkc_square",
        hidden_layer_sizes=(),
        lr=0.1,
        weight_decay=0.0,
        max_epochs=20,
        cross_entropy_epochs=2,
        random_state=0,
    ).fit(X, y)
    calibrated = CalibratedClassifierCV(FrozenEstimator(model), method="temperature")
    calibrated.fit(X_held, y_held)

    before, after = (m.predict_proba(X_test).astype(np.float32) for m in (model, calibrated))
    assert before.max(axis=1).mean() > model.score(X_test, y_test) + 0.1
    assert log_loss(y_test, after) < log_loss(y_test, before) - 0.2
    ranks = true_label_rank(y_test, model.decision_function(X_test))
    assert_array_equal(true_label_rank(y_test, after), ranks)


def test_two_held_rows_a_class_are_enough_with_cv_2(blobs):
    X, y = blobs
    held = np.concatenate([np.flatnonzero(y == label)[:2] for label in range(6)])
    model = MirrorDescentClassifier(random_state=0).fit(np.delete(X, held, 0), np.delete(y, held))
    calibrated = CalibratedClassifierCV(FrozenEstimator(model), method="temperature", cv=2)
    assert_array_equal(calibrated.fit(X[held], y[held]).predict(X), model.predict(X))
