"""Streams, feedback and new classes, with automatic settings."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_digits
from torch import nn

from skautkc import AUTKCClassifier, AUTKCImageClassifier, make_autkc_scorer
from skautkc._columns import Encoder
from skautkc.persistence import load_model, save_model
from tests.networks import UsersNet, tiny_backbone
from tests.stored import samples
from tests.tickets import tickets

DIGITS = load_digits(return_X_y=True)
(X, Y), (X_NEW, Y_NEW) = ([part[half::2] for part in DIGITS] for half in (0, 1))
IS_OLD = ~np.isin(Y, [0, 5])
autkc = make_autkc_scorer(k=3)


def chunks(size):
    return [np.s_[start : start + size] for start in range(0, len(Y), size)]


@pytest.fixture(scope="module", params=[(), (64,)], ids=["linear", "mlp"])
def trained(request):
    model = AUTKCClassifier(hidden_layer_sizes=request.param, max_epochs=15, random_state=0)
    return model.fit(X[IS_OLD], Y[IS_OLD])


@pytest.fixture
def model(trained):
    return copy.deepcopy(trained)


def test_a_stream_goes_on_improving_after_its_warm_up():
    model, scores = AUTKCClassifier(hidden_layer_sizes=(64,), random_state=0), []
    for _ in range(3):
        for rows in chunks(90):
            model.partial_fit(X[rows], Y[rows], classes=range(10))
        scores.append(autkc(model, X_NEW, Y_NEW))
    assert 0.9 < scores[0] < scores[1] < scores[2]


def test_classes_whose_rows_come_after_the_warm_up_are_learnt():
    model = AUTKCClassifier(hidden_layer_sizes=(64,), random_state=0)
    for rows in chunks(60):
        model.partial_fit(X[rows][IS_OLD[rows]], Y[rows][IS_OLD[rows]], classes=range(10))
    for rows in 3 * chunks(200):
        model.partial_fit(X[rows], Y[rows])
    assert model.score(X[~IS_OLD], Y[~IS_OLD]) > 0.8


def test_feedback_one_row_at_a_time_loses_nothing(model):
    is_known = np.isin(Y_NEW, model.classes_)
    rows, y = X_NEW[is_known], Y_NEW[is_known]
    before = model.score(rows, y)
    for row in np.flatnonzero(model.predict(rows) != y)[:10]:
        model.partial_fit(rows[[row]], y[[row]])
    assert model.score(rows, y) >= before - 0.005


def test_a_repeated_correction_changes_the_answer(model):
    is_wrong = (model.predict(X_NEW) != Y_NEW) & np.isin(Y_NEW, model.classes_)
    row = np.flatnonzero(is_wrong)[:1]
    assert any(
        model.partial_fit(X_NEW[row], Y_NEW[row]).predict(X_NEW[row]) == Y_NEW[row]
        for _ in range(60)
    )


def test_new_classes_leave_the_old_scores_and_are_then_learnt(model):
    model.partial_fit(X[IS_OLD], Y[IS_OLD])  # so that the optimizer has moments to widen
    before = model.decision_function(X_NEW)
    model = pickle.loads(pickle.dumps(model.add_classes([5, 0, 3])))
    assert model.classes_.tolist() == list(range(10))
    np.testing.assert_allclose(
        np.delete(model.decision_function(X_NEW), [0, 5], 1), before, 0, 1e-5
    )
    assert not np.isin(model.predict(X_NEW), [0, 5]).any()
    for _ in range(8):
        model.partial_fit(X, Y)
    is_new = np.isin(Y_NEW, [0, 5])
    old, new = (autkc(model, X_NEW[rows], Y_NEW[rows]) for rows in (~is_new, is_new))
    assert new > old - 0.03 > 0.9


def kinds_of_model():
    frame, labels = tickets(60)
    own = AUTKCClassifier(module=UsersNet, max_epochs=1)
    images = AUTKCImageClassifier(tiny_backbone(), image_size=4, max_epochs=1)
    stored = load_model(Path(__file__).parents[1] / "stored/v1/sparse.safetensors")
    yield AUTKCClassifier(hidden_layer_sizes=(), max_epochs=1).fit(frame, labels), frame, "other"
    yield copy.deepcopy(own).fit(frame, labels), frame, "other"
    yield own.fit(X, Y), X, -1
    yield images.fit(samples.IMAGES, np.arange(len(samples.IMAGES)) % 3), samples.IMAGES, -1
    yield stored, samples.X, type(stored.classes_[0].item())(-1)


def test_every_kind_of_model_can_be_widened():
    for model, rows, label in kinds_of_model():
        before = model.decision_function(rows)
        after = model.add_classes([label]).decision_function(rows)
        np.testing.assert_allclose(after[:, model.classes_ != label], before, atol=1e-5)
        assert model.partial_fit(rows[:4], [label] * 4).net_.classes_.size == after.shape[1]


def mixing_classes(n_features, n_classes):
    return nn.Sequential(nn.Linear(n_features, n_classes), nn.LayerNorm(n_classes))


@pytest.mark.parametrize(
    ("params", "labels", "message"),
    [
        ({"hidden_layer_sizes": ()}, ["ten"], "same type"),
        ({"module": UsersNet(64, 10)}, [10], "cannot be widened"),
        ({"module": mixing_classes}, [10], "cannot be widened"),
    ],
)
def test_an_error_leaves_the_model_as_it_was(params, labels, message):
    model = AUTKCClassifier(max_epochs=1, **params).fit(X, Y)
    before = model.decision_function(X)
    with pytest.raises(ValueError, match=message):
        model.add_classes(labels)
    assert len(model.classes_) == 10
    np.testing.assert_array_equal(model.decision_function(X), before)


def test_an_unknown_label_points_to_add_classes(model):
    with pytest.raises(ValueError, match="add_classes"):
        model.partial_fit(X, Y)


def test_a_prediction_sees_one_state_while_classes_are_added(model, monkeypatch):
    expected, read = model.predict(X_NEW), Encoder.transform

    def read_while_another_thread_adds(*args, **kwargs):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(model.add_classes, [-1]).result()
        return read(*args, **kwargs)

    monkeypatch.setattr(Encoder, "transform", read_while_another_thread_adds)
    np.testing.assert_array_equal(model.predict(X_NEW), expected)
    assert model.classes_[0] == -1


def test_updates_from_several_threads_are_all_kept(model):
    def update(label):
        model.add_classes([label]).partial_fit(X[IS_OLD][:50], Y[IS_OLD][:50])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(update, range(10, 18)))
    assert (len(model.classes_), len(model.history_)) == (8 + 8, 15 + 8)


@pytest.mark.parametrize("rows_per_call", [1, 200])
def test_rows_of_only_the_new_classes_are_refused_before_the_old_fade(model, rows_per_call):
    is_old = np.isin(Y_NEW, model.classes_)
    before = model.score(X_NEW[is_old], Y_NEW[is_old])
    model.add_classes([0]).add_classes([5])

    def teach():
        for rows in chunks(rows_per_call):
            model.partial_fit(X[~IS_OLD][rows], Y[~IS_OLD][rows])

    with pytest.raises(ValueError, match="rows of the old classes"):
        teach()
    assert model.score(X_NEW[is_old], Y_NEW[is_old]) > before - 0.03


def test_a_very_long_stream_is_saved(model, tmp_path):
    model.history_ += [model.history_[-1] | {"epoch": n} for n in range(16, 20_000)]
    save_model(model, tmp_path / "model")
    assert int.from_bytes((tmp_path / "model").read_bytes()[:8], "little") < 20_000  # its header
    assert load_model(tmp_path / "model").history_ == model.history_
