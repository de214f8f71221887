"""No member is judged on a row that it trained on."""

import numpy as np
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GroupKFold, KFold, RepeatedKFold, TimeSeriesSplit
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from skautkc import AUTKCClassifier, AUTKCEnsembleClassifier
from skautkc.decision import find_label_issues
from skautkc.ensemble import _task
from skautkc.ensemble._classifier import BUILT_IN

MEMORISER = ("nearest", KNeighborsClassifier(1))
EVERYONE = [*(name for name in BUILT_IN if name != "matcher"), MEMORISER]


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
    X = X + 0.01 * rng.normal(size=X.shape)
    assert ensemble(["kernel"]).fit(X, y).cv_scores_["kernel"] > 0.9
    model = ensemble(EVERYONE, cv=cv).fit(X, y, groups=groups.astype(str))
    assert max(model.cv_scores_.values()) < 0.4


def test_groups_reach_the_networks(blobs, monkeypatch):
    fit, counts = AUTKCClassifier.fit, []

    def spy(self, *args, groups):
        counts.append(len(set(groups)))
        return fit(self, *args, groups=groups)

    monkeypatch.setattr(AUTKCClassifier, "fit", spy)
    ensemble(["network"], cv=2).fit(*blobs, groups=np.arange(240) // 10)
    assert counts == [24, 12, 12]


@pytest.mark.parametrize("cv", [3, KFold(4, shuffle=True, random_state=0)], ids=["number", "own"])
def test_no_member_is_judged_on_a_copy(cv):
    rng = np.random.default_rng(0)
    X, y, rows = rng.normal(size=(120, 5)), rng.integers(5, size=120), np.r_[:120, :90]
    model = ensemble(EVERYONE, cv=cv).fit(X[rows], y[rows])
    assert max(model.cv_scores_.values()) < 0.35
    np.testing.assert_array_equal(model.cv_proba_[120:], model.cv_proba_[:90])
    assert model.members_["nearest"].n_samples_fit_ == 210


def test_copies_with_numbers_of_their_own_are_held_out_together_but_not_merged():
    rng = np.random.default_rng(0)
    X, y, rows = rng.normal(size=(120, 9)), rng.integers(5, size=120), np.r_[:120, :90]
    stamps = 1e6 * rng.permutation(5000)[:210]
    model = ensemble(["extra_trees", "kernel"]).fit(np.column_stack([X[rows], stamps]), y[rows])
    assert max(model.cv_scores_.values()) < 0.35
    assert len(model.members_["kernel"].coefficients) == 210


def test_held_out_networks_are_as_sure_as_the_final_one(monkeypatch):
    monkeypatch.setitem(BUILT_IN, "network", type(BUILT_IN["network"])())
    rng = np.random.default_rng(0)
    words, y = np.array([f"w{n}x" for n in range(200)]), rng.integers(20, size=2500)
    X = [" ".join(rng.choice([*words[10 * code :][:10].repeat(16), *words], 5)) for code in y]
    fit, networks = AUTKCClassifier.fit, []
    monkeypatch.setattr(AUTKCClassifier, "fit", lambda *a, **k: networks.append(fit(*a, **k)))
    model = ensemble(["network"]).fit(X[:500], y[:500])
    assert [network.temperature_ for network in networks] == 4 * [networks[0].temperature_]
    assert networks[0].temperature_ != 1
    sureness = [
        proba.max(axis=1).mean() for proba in (model.cv_proba_, model.predict_proba(X[500:]))
    ]
    assert sureness[1] - model.score(X[500:], y[500:]) == pytest.approx(0, abs=0.07)
    assert sureness[0] == pytest.approx(sureness[1], abs=0.09)


def test_doubled_rows_give_the_same_model_and_show_their_wrong_labels(blobs):
    X, y = blobs[0], np.append((blobs[1][:40] + 1) % 6, blobs[1][40:])
    once, twice = ensemble().fit(X, y), ensemble().fit(np.tile(X, (2, 1)), np.tile(y, 2))
    np.testing.assert_array_equal(twice.predict_proba(X), once.predict_proba(X))
    issues = find_label_issues(np.tile(y, 2), twice.cv_proba_, labels=twice.classes_)
    assert np.isin(np.r_[:40, 240:280], issues[0]).mean() > 0.9


def test_rows_of_few_categories_are_new_observations():
    kinds = np.random.default_rng(0).integers(12, size=200)
    X = np.array([[f"kind{kind}"] for kind in kinds], dtype=object)
    assert min(ensemble().fit(X, kinds % 6).cv_scores_.values()) > 0.95


@pytest.mark.parametrize("wrap", [lambda model: model, make_pipeline], ids=["plain", "pipeline"])
def test_a_frozen_member_is_refused(blobs, wrap):
    frozen = FrozenEstimator(KNeighborsClassifier(1).fit(*blobs))
    with pytest.raises(ValueError, match="'mine' has a frozen classifier"):
        ensemble([("mine", wrap(frozen))]).fit(*blobs)


def test_a_large_task_blends_from_a_sample(blobs, monkeypatch):
    monkeypatch.setattr(_task, "MAX_SCORES", 40 * 6)
    model = ensemble(["forest", "kernel", "linear"], cv="auto").fit(*blobs)
    assert model.cv_proba_.shape == (40, 6)
    assert np.mean(model.cv_proba_.argmax(axis=1) == blobs[1][model.cv_rows_]) > 0.8
    assert min(model.cv_scores_.values()) > 0.6
    assert model.member_notes_["blend"] == "approximated: it learns from 40 of the rows"


def test_many_texts_hold_out_one_part_unless_told_otherwise(tickets, monkeypatch):
    monkeypatch.setattr(_task, "_MANY_TEXTS", 100)
    for cv, n_held_out in (("auto", 24), (2, 120)):
        model = ensemble(["matcher"], cv=cv).fit(*tickets)
        assert np.isfinite(model.cv_proba_).all(axis=1).sum() == pytest.approx(n_held_out, abs=1)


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
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(0.8, abs=0.1)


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
