import pickle
import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    RepeatedKFold,
    cross_val_predict,
)
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

from benchmarks.acceptance_promise import CASES, Case, Population, simulate
from skautkc import (
    AUTKCEnsembleClassifier,
    AutoAcceptClassifier,
    MirrorDescentClassifier,
    predict_top_k,
)
from skautkc.metrics import true_label_rank

LDA = LinearDiscriminantAnalysis()
POPULATION = Population(Case(LDA))
X, Y = POPULATION.draw(600, np.random.default_rng(0))
X_NEW, Y_NEW = POPULATION.draw(1500, np.random.default_rng(1))


def accepting(estimator=LDA, **params):
    return AutoAcceptClassifier(estimator, **{"target_accuracy": 0.9, "cv": 3} | params)


class Echo(ClassifierMixin, BaseEstimator):
    """Its scores are its input, times the number of training rows to the power of `growth`."""

    def __init__(self, growth=0):
        self.growth = growth

    def fit(self, X, y):
        self.classes_, self.scale_ = np.unique(y), len(y) ** self.growth
        return self

    def decision_function(self, X):
        return self.scale_ * X

    def predict(self, X):
        return self.classes_[X.argmax(axis=1)]


class Counting(GaussianNB):
    def fit(self, X, y):
        Counting.n_fits += 1
        return super().fit(X, y)


class Remembering(KNeighborsClassifier):
    """It is right on every training row, and keeps held-out probabilities as the ensemble does."""

    n_fits = 0

    def fit(self, X, y, groups=None):
        Remembering.n_fits += 1
        plain = KNeighborsClassifier(**self.get_params())
        self.cv_proba_ = cross_val_predict(plain, X, y, cv=3, method="predict_proba")
        self.groups_, self._cv_keeps_groups = groups, groups is not None
        self._cv_columns = np.unique(y, return_inverse=True)[1]
        return super().fit(X, y)


@pytest.mark.filterwarnings("ignore:target_accuracy=.* is out of reach")
@parametrize_with_checks([AutoAcceptClassifier(RidgeClassifier(), cv=2)])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:target_accuracy=.* is out of reach")
@pytest.mark.parametrize("case", ["few-rows", "broader-few-rows"])
def test_the_promise_holds_in_simulation(case):
    """The benchmark measures this finely, for many kinds of model."""
    means = simulate(replace(CASES[case], n_test=2000), draws=10).mean()
    assert means["missed"] <= 0.2
    assert means["false alarms"] <= 0.1
    assert means["answered"] > 0.3
    assert means["expected"] == pytest.approx(means["accepted"], abs=0.06)


@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegression(C=1e-3),
        GaussianNB(),
        KNeighborsClassifier(15),
        SVC(),
        MirrorDescentClassifier(max_epochs=5, random_state=0),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_it_accepts_the_surest_rows_and_keeps_labels_and_ranks(estimator):
    model = accepting(estimator).fit(X, Y)
    labels, accepted = model.predict(X_NEW), model.accept(X_NEW)
    assert_array_equal(labels, model.estimator_.predict(X_NEW))
    ours, theirs = (predict_top_k(m, X_NEW, 10)[0] for m in (model, model.estimator_))
    assert_array_equal(ours, theirs)
    confidence = model.predict_proba(X_NEW)[np.arange(len(labels)), labels]
    is_familiar = model.decide(X_NEW)["reason"].ne("unfamiliar").to_numpy()
    assert_array_equal(accepted, (confidence >= model.threshold_) & is_familiar, strict=True)
    assert np.mean(labels[accepted] == Y_NEW[accepted]) > 0.9
    assert model.accepted_share_ == pytest.approx(accepted.mean(), abs=0.1)
    assert model.accepted_accuracy_ > 0.9
    assert not hasattr(estimator, "classes_")


@pytest.mark.parametrize("factor", [1e-6, 1, 1e6])
def test_the_temperature_undoes_any_scale(factor):
    chances = POPULATION.chances(X_NEW)
    model = accepting(Echo()).fit(factor * np.log(chances), Y_NEW)
    assert model.temperature_ == pytest.approx(factor, rel=0.1)
    assert_allclose(model.predict_proba(factor * np.log(chances)), chances, atol=0.04)


def test_the_threshold_holds_for_a_final_model_that_is_sharper_than_its_folds():
    scores = np.log(POPULATION.chances(X))
    steady, sharpening = (accepting(Echo(growth)).fit(scores, Y) for growth in (0, 3))
    assert 0 < steady.accept(scores).mean() < 1
    assert_array_equal(sharpening.accept(scores), steady.accept(scores))


def test_an_unreachable_target_accepts_nothing_and_names_one_that_is_reachable():
    noisy = np.where(np.arange(600) % 5, Y, (Y + 1) % 10)
    with pytest.warns(UserWarning, match="out of reach") as caught:
        model = accepting(target_accuracy=0.95).fit(X, noisy)
    assert caught[0].filename == __file__
    assert (model.threshold_, model.accepted_share_) == (np.inf, 0)
    assert not model.accept(1000 * X).any()
    reachable = float(str(caught[0].message).split("accuracy of ")[1].split(". ")[0])
    assert 0.65 < reachable < 0.85
    assert accepting(target_accuracy=reachable).fit(X, noisy).accept(X).any()


@pytest.mark.filterwarnings("error")
def test_the_defaults_take_149_rows_without_an_error():
    y = np.arange(149) % 3
    assert AutoAcceptClassifier(Echo()).fit(np.eye(3)[y], y).accepted_share_ == 1
    with pytest.warns(UserWarning, match="takes 149 rows"):
        AutoAcceptClassifier(Echo()).fit(np.eye(3)[y[1:]], y[1:])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("estimator", [RidgeClassifier(), KNeighborsClassifier(9)])
def test_one_row_classes_and_a_shuffled_index(estimator):
    y = np.array([f"class {label}" for label in Y], dtype=object)
    y[:4] = "a", "b", "y", "z"
    index = np.random.default_rng(0).permutation(600) + 7
    frame, series = pd.DataFrame(X, index, list("abcdefgh")), pd.Series(y, index)
    model, plain = accepting(estimator).fit(frame, series), accepting(estimator).fit(X, y)
    assert model.predict_proba(frame).shape == (600, 14)
    assert model.accept(frame).any()
    assert_array_equal(model.accept(frame), plain.accept(X))
    assert model.feature_names_in_.tolist() == list("abcdefgh")


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        sparse.coo_matrix,
        pl.DataFrame,
        lambda X: pa.table(dict(zip("abcdefgh", X.T, strict=True))),
    ],
)
def test_any_container(convert):
    expected = accepting(KNeighborsClassifier(9)).fit(X, Y).accept(X)
    model = accepting(KNeighborsClassifier(9)).fit(convert(X), Y)
    assert_array_equal(model.accept(convert(X)), expected)


@pytest.mark.parametrize("convert", [list, iter, pd.Series])
def test_texts_and_two_classes(convert):
    texts, y = ["lost card", "late refund", "hello", "hello"] * 50, ["card", "refund"] * 100
    model = accepting(make_pipeline(CountVectorizer(), MultinomialNB())).fit(convert(texts), y)
    assert model.accept(convert(texts[:3])).tolist() == [True, True, False]
    margins = model.decision_function(texts)
    assert_allclose(special.expit(margins), model.predict_proba(texts)[:, 1])


def test_rows_are_accepted_in_blocks_and_after_pickling(monkeypatch):
    model = accepting().fit(X, Y)
    expected = model.accept(X)
    monkeypatch.setattr("skautkc._ranking.estimators._BLOCK_CELLS", 700)
    monkeypatch.setattr("skautkc.decision._evidence._BLOCK_CELLS", 700)
    assert_array_equal(pickle.loads(pickle.dumps(model)).accept(X), expected)
    assert accepting().fit(X, Y).threshold_ == pytest.approx(model.threshold_)


class Wide(Echo):
    """A row holds the one class that it scores higher than all others."""

    def decision_function(self, X):
        return 20.0 * (self.classes_ == X)

    def predict(self, X):
        return X[:, 0]


def test_fit_holds_no_matrix_of_rows_by_classes(monkeypatch):
    monkeypatch.setattr("skautkc.decision._evidence._BLOCK_CELLS", 2**16)
    monkeypatch.setattr("skautkc.decision._evidence._TEMPERATURE_ROWS", 500)
    y = np.arange(12_000) % 500
    tracemalloc.start()
    model = accepting(Wide(), target_accuracy=0.99).fit(y[:, None], y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.accepted_share_ == 1
    assert peak < 2 * 12_000 * 500


def test_no_more_folds_are_fitted_than_the_evidence_needs():
    X_many, y_many = POPULATION.draw(5000, np.random.default_rng(2))
    for target, n_fits in {0.7: 3, 0.9: 6}.items():
        Counting.n_fits = 0
        accepting(Counting(), target_accuracy=target, cv=5).fit(X_many, y_many)
        assert Counting.n_fits == n_fits


@pytest.mark.parametrize("frozen", [False, True])
def test_copies_count_once(frozen):
    """The rows that are easiest come ten times, and the rest as they are."""
    chances = POPULATION.chances(X)
    rows = np.r_[:600, np.argsort(-chances.max(axis=1))[:100].repeat(9)]
    estimator = FrozenEstimator(Echo().fit(X, Y)) if frozen else Echo()
    once, copied = (accepting(estimator).fit(np.log(chances)[r], Y[r]) for r in (rows[:600], rows))
    assert copied.threshold_ == pytest.approx(once.threshold_)


@pytest.mark.parametrize("convert", [np.asarray, np.ndarray.tolist, pd.DataFrame, pl.DataFrame])
def test_a_number_in_the_wrong_unit_is_unfamiliar_but_a_later_serial_number_is_not(convert):
    # Not "passthrough", which scikit-learn 1.8 cannot do on a frame of polars 2.
    model = accepting(make_pipeline(make_column_transformer((StandardScaler(), slice(8))), LDA))
    model.fit(convert(np.column_stack([X, np.arange(600)])), Y)
    later = np.column_stack([X_NEW, 10**6 + np.arange(1500)])
    assert model.accept(convert(later)).mean() > 0.5
    later[:, 3] = 1000
    assert set(model.decide(convert(later))["reason"]) == {"unfamiliar"}


def as_records(X):
    return [dict(zip("abcdefgh", row, strict=True), note="none") for row in X]


@pytest.mark.parametrize(
    ("reader", "convert"),
    [
        (DictVectorizer(sparse=False), as_records),
        ("passthrough", list),
        ("passthrough", lambda X: [list(row) for row in X]),
        (SimpleImputer(), lambda X: [[None, *row[1:]] for row in X[:1]] + X[1:].tolist()),
        (
            FunctionTransformer(lambda X: np.array(X)[:, :8].astype(float)),
            lambda X: [[*r, "a"] for r in X],
        ),
    ],
)
def test_a_number_in_the_wrong_unit_is_unfamiliar_in_any_kind_of_row(reader, convert):
    model, later = accepting(make_pipeline(reader, LDA)).fit(convert(X), Y), X_NEW[:200].copy()
    assert model.accept(convert(later)).mean() > 0.5
    later[:, 3] = 1000
    assert set(model.decide(convert(later))["reason"]) == {"unfamiliar"}


def test_a_rare_field_of_dicts_has_no_familiar_range():
    records = [row | {f"word {i // 2}": 1 + i % 2} for i, row in enumerate(as_records(X))]
    model = accepting(make_pipeline(DictVectorizer(), KNeighborsClassifier(9))).fit(records, Y)
    assert model._ranges["names"].tolist() == list("abcdefgh")


def test_honest_repeats_are_new_evidence():
    y = np.random.default_rng(0).integers(12, size=900)
    assert accepting(LogisticRegression()).fit(np.eye(12)[y], y).accept(np.eye(12)).all()


@pytest.mark.parametrize("estimator", [MirrorDescentClassifier(max_epochs=5), GaussianNB()])
def test_an_estimator_that_trained_on_needs_a_new_threshold(estimator):
    model = accepting(estimator).fit(X, Y)
    model.estimator_.partial_fit(X[:50], Y[:50])
    for method in (model.accept, model.decide, model.predict_proba, model.audit):
        with pytest.raises(ValueError, match=r"has changed.*FrozenEstimator"):
            method(X)
    assert accepting(FrozenEstimator(model.estimator_)).fit(X_NEW, Y_NEW).accept(X).any()


@pytest.mark.parametrize("steps", [[], [StandardScaler()]])
def test_a_frozen_model_of_ours_knows_its_training_rows(steps):
    fitted = make_pipeline(*steps, MirrorDescentClassifier(max_epochs=5)).fit(X, Y)
    with pytest.raises(ValueError, match="trained on these rows"):
        accepting(FrozenEstimator(fitted)).fit(X[::-2], Y[::-2])


def test_neither_a_copy_nor_a_row_of_its_group_vouches_for_a_row():
    groups = np.arange(100).repeat(6)
    X_copies, y = X[groups], np.random.default_rng(0).integers(3, size=100)[groups]
    model = accepting(DecisionTreeClassifier(random_state=0))
    with pytest.warns(UserWarning, match="out of reach"):
        model.fit(X_copies, y)
    X_copies = X_copies + 1e-6 * X
    assert model.fit(X_copies, y).accepted_share_ == 1
    with pytest.warns(UserWarning, match="out of reach"):
        model.fit(X_copies, y, groups=[f"customer {group}" for group in groups])


def test_groups_reach_an_estimator_that_splits_by_them():
    groups = np.arange(600) // 2
    assert accepting(Remembering(15)).fit(X, Y, groups=groups).estimator_.groups_ is not None
    search = GridSearchCV(LDA, {}, cv=GroupKFold(2))
    assert accepting(search).fit(X, Y, groups=groups).accepted_share_ > 0


def test_a_row_that_is_held_out_again_is_no_new_evidence():
    once = accepting(cv=KFold(3, shuffle=True, random_state=0)).fit(X, Y)
    again = accepting(cv=RepeatedKFold(n_splits=3, n_repeats=4, random_state=0)).fit(X, Y)
    assert again.threshold_ == once.threshold_


def test_a_frozen_model_is_not_fitted_and_a_class_it_lacks_is_an_error():
    fitted = LinearDiscriminantAnalysis().fit(X, Y)
    model = accepting(FrozenEstimator(fitted)).fit(X_NEW, Y_NEW)
    accepted = model.accept(X_NEW)
    assert model.estimator_ is fitted
    assert model.accepted_share_ == accepted.mean()
    assert model.accepted_accuracy_ == pytest.approx(fitted.score(X_NEW[accepted], Y_NEW[accepted]))
    with pytest.warns(UserWarning, match="out of reach"):
        model.fit(X_NEW, np.where(np.arange(1500) % 4, Y_NEW, 99))


def test_calibration_needs_neither_every_class_nor_an_index_from_zero():
    fitted, rows = LinearDiscriminantAnalysis().fit(X, Y), np.flatnonzero(Y_NEW > 0)
    model = accepting(FrozenEstimator(fitted)).fit(X_NEW[rows], pd.Series(Y_NEW[rows], rows + 1))
    assert_allclose(model.predict_proba(X), fitted.predict_proba(X), atol=0.1)


def test_kept_held_out_probabilities_are_reused(monkeypatch):
    monkeypatch.setattr(Remembering, "n_fits", 0)
    model = accepting(Remembering(15, weights="distance")).fit(X, Y)
    frozen = accepting(FrozenEstimator(model.estimator_)).fit(X, Y)
    assert Remembering.n_fits == 1
    assert model.score(X, Y) == 1
    assert 0.3 < frozen.accepted_share_ == model.accepted_share_ < 0.95
    # As many rows as it trained on, but new ones.
    frozen.fit(X_NEW[:600], Y_NEW[:600])
    assert frozen.accepted_share_ == frozen.accept(X_NEW[:600]).mean()


def test_scores_of_minus_infinity_stay_last():
    scores = np.log(POPULATION.chances(X))
    scores[scores < -5] = -np.inf
    model = accepting(Echo()).fit(scores, Y)
    assert 0.5 < model.temperature_ < 2
    assert_array_equal(true_label_rank(Y, model.predict_proba(scores)), true_label_rank(Y, scores))


@pytest.mark.parametrize(
    ("params", "groups", "message"),
    [
        ({"target_accuracy": 98}, None, "target_accuracy must be"),
        ({"target_accuracy": 1}, None, "target_accuracy must be"),
        ({"confidence_level": 0}, None, "confidence_level must be"),
        ({"cv": 1}, None, "cv must be"),
        ({"cv": []}, None, "no split with"),
        ({"cv": [(np.arange(600), np.arange(100))]}, None, "rows that it also holds out"),
        ({"cv": list(KFold(2).split(X))}, np.arange(600) % 7, "groups that it also holds out"),
        ({}, [0, 1], "one value for each row"),
        ({}, [0] * 600, "at least two groups"),
        ({"estimator": SVC(kernel="precomputed")}, None, "FrozenEstimator"),
        ({"estimator": SVC(decision_function_shape="ovo")}, None, "pair of classes"),
    ],
)
def test_bad_settings(params, groups, message):
    model = accepting(**params)
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y, groups=groups)
    with pytest.raises(NotFittedError):
        model.accept(X)


@pytest.mark.filterwarnings("ignore:target_accuracy=.* is out of reach")
def test_a_frozen_ensemble_never_passes_its_training_scores_for_held_out_ones():
    rows, noise = X[:300], np.random.default_rng(0).integers(20, size=300)
    ensemble = AUTKCEnsembleClassifier(members=["extra_trees"], random_state=0).fit(rows, noise)
    model = AutoAcceptClassifier(FrozenEstimator(ensemble), target_accuracy=0.8)
    assert model.fit(rows, noise).accepted_share_ == 0
    with pytest.raises(ValueError, match="in the order of its fit"):
        model.fit(rows[::-1], noise[::-1])
    with pytest.raises(ValueError, match="without groups"):
        model.fit(rows, noise, groups=np.arange(300) // 3)
    with pytest.raises(ValueError, match="groups that it also holds out"):
        ensemble.set_params(cv=[(range(150), range(150, 300))]).fit(rows, noise, groups=noise)


def test_a_splitter_goes_before_the_estimators_own_folds():
    Remembering.n_fits = 0
    accepting(Remembering()).set_params(cv=[(range(300), range(300, 600))]).fit(X, Y)
    assert Remembering.n_fits == 2


def test_a_frozen_ensemble_scores_new_rows_that_have_its_labels():
    ensemble = AUTKCEnsembleClassifier(members=[("lda", LDA)], random_state=0).fit(X, Y)
    assert accepting(FrozenEstimator(ensemble)).fit(X, Y).accepted_share_ > 0.5
    with pytest.warns(UserWarning, match="out of reach"):
        accepting(FrozenEstimator(ensemble)).fit(X_NEW[:600], Y)
