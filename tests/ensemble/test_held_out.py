"""No member is judged on a row that it trained on."""

import numpy as np
import pytest
from sklearn.model_selection import GroupKFold, RepeatedKFold, TimeSeriesSplit
from sklearn.neighbors import KNeighborsClassifier

from skautkc import AUTKCEnsembleClassifier
from skautkc.ensemble._roster import BUILT_IN

MEMORISER = ("nearest", KNeighborsClassifier(1))
EVERYONE = [*BUILT_IN, MEMORISER]


def ensemble(members=("kernel", "linear"), **params):
    return AUTKCEnsembleClassifier(members=members, **{"cv": 3, "k": 1, "random_state": 0} | params)


def test_random_labels_score_as_chance():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 300)), rng.integers(5, size=200)
    model = ensemble(EVERYONE).fit(X, y)
    assert max(model.cv_scores_.values()) < 0.35
    assert model.cv_proba_.max(axis=1).mean() < 0.3


@pytest.mark.parametrize("cv", [3, GroupKFold(3)], ids=["number", "splitter"])
def test_every_member_keeps_groups_whole(cv):
    rng = np.random.default_rng(0)
    groups = np.arange(300) % 75
    X, y = rng.normal(size=(75, 5))[groups], rng.integers(5, size=75)[groups]
    assert ensemble(["kernel"]).fit(X, y).cv_scores_["kernel"] > 0.9
    model = ensemble(EVERYONE, cv=cv).fit(X, y, groups=groups.astype(str))
    assert max(model.cv_scores_.values()) < 0.4


def test_rows_that_are_never_held_out_have_no_probabilities(blobs):
    model = ensemble(["kernel", "network"], cv=TimeSeriesSplit(3)).fit(*blobs)
    assert np.isnan(model.cv_proba_[:60]).all()
    np.testing.assert_allclose(model.cv_proba_[60:].sum(axis=1), 1, rtol=1e-5)


def test_repeated_folds_are_averaged(blobs):
    model = ensemble(cv=RepeatedKFold(n_splits=2, n_repeats=2, random_state=0)).fit(*blobs)
    assert model.cv_scores_["blend"] == pytest.approx(
        np.mean(model.cv_proba_.argmax(1) == blobs[1])
    )
    assert model.cv_scores_["blend"] > 0.8


@pytest.mark.filterwarnings("ignore:The number of unique classes")
@pytest.mark.parametrize("y", [[0, 1], [0, 1, 2, 3], [0] * 9 + [1]], ids=len)
def test_classes_with_one_row(y):
    X = np.array(y, dtype=float)[:, None]
    model = ensemble(EVERYONE, cv=5).fit(X, y)
    assert np.isfinite(model.cv_proba_).all()
    assert model.predict(X).tolist() == y


def test_a_row_of_weight_zero_is_left_out(blobs):
    X, y = blobs
    is_kept = np.arange(240) >= 40
    weighted = ensemble().fit(X, np.where(is_kept, y, 0), sample_weight=3.0 * is_kept)
    without = ensemble().fit(X[is_kept], y[is_kept])
    np.testing.assert_allclose(weighted.predict_proba(X), without.predict_proba(X), atol=1e-6)
    np.testing.assert_allclose(weighted.cv_proba_[:40], without.predict_proba(X[:40]), atol=1e-6)


@pytest.mark.parametrize("member", ["forest", "kernel", "linear"])
def test_weights_move_the_probabilities(member):
    X, y = np.random.default_rng(0).normal(size=(200, 2)), np.arange(200) % 2
    model = ensemble([member], class_weight={1: 4.0}).fit(X, y)
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(0.8, abs=0.07)


@pytest.mark.parametrize(
    ("cv", "groups", "message"),
    [
        (1, None, "cv must be an integer of at least 2"),
        (None, None, "cv must be a number of folds"),
        ([], None, "no split"),
        ([([0, 1, 2], [2, 3])], None, "also holds out"),
        ([([0, 1], [999])], None, "does not fit X"),
        (3, np.zeros(240), "at least two groups"),
        (3, np.arange(10), "one value for each row"),
        (3, [np.nan, *range(239)], "groups has gaps"),
    ],
)
def test_bad_folds_are_refused(blobs, cv, groups, message):
    with pytest.raises(ValueError, match=message):
        ensemble(cv=cv).fit(*blobs, groups=groups)
