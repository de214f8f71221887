import copy
import os
import pickle
import tracemalloc
import warnings

import joblib
import numpy as np
import polars as pl
import pytest
import torch
from distributed import Client, LocalCluster
from scipy import sparse, special
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OutputCodeClassifier
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from skautkc import AUTKCEnsembleClassifier, make_autkc_scorer, predict_top_k
from skautkc.decision import AutoAcceptClassifier
from skautkc.ensemble import _classifier, _forest, _kernel
from skautkc.ensemble._classifier import BUILT_IN
from skautkc.model_selection import gpu_workers
from skautkc.persistence import load_model, save_model

FOLDS_DIFFER = "a repeated row can be in two folds, and a weighted one cannot"


def ensemble(members="auto", **params):
    return AUTKCEnsembleClassifier(members=members, cv=3, random_state=0, **params)


@pytest.fixture(scope="module")
def fitted(tickets):
    return ensemble(list(BUILT_IN)).fit(*tickets)


@parametrize_with_checks(
    [AUTKCEnsembleClassifier(members=["forest", "kernel"], cv=2)],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{kind}_data": FOLDS_DIFFER
        for kind in ("dense", "sparse")
    },
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_a_raw_frame_gives_a_short_list(fitted, tickets):
    X, y = tickets
    assert list(fitted.column_kinds_.values()) == ["number", "category", "date", "text"]
    assert list(fitted.members_) == list(fitted.weights_) == list(BUILT_IN)
    assert list(fitted.cv_scores_) == [*BUILT_IN, "blend"]
    assert sum(fitted.weights_.values()) == pytest.approx(1)
    assert fitted.cv_scores_["blend"] > 0.95
    assert np.mean(fitted.classes_[fitted.cv_proba_.argmax(axis=1)] == y) > 0.9
    proba = fitted.predict_proba(X)
    np.testing.assert_allclose(special.softmax(fitted.decision_function(X), 1), proba, atol=1e-6)
    np.testing.assert_array_equal(predict_top_k(fitted, X, k=3)[0][:, 0], fitted.predict(X))
    np.testing.assert_allclose(fitted.predict_proba(X[3:4]), proba[3:4], atol=1e-5)
    np.testing.assert_allclose(fitted.predict_proba(pl.from_pandas(X)), proba, atol=1e-6)


@pytest.mark.parametrize("kind", ["texts", "sparse", "categories", "constant"])
def test_every_member_takes_every_kind_of_input(tickets, kind):
    frame, y = tickets
    codes = np.unique(y, return_inverse=True)[1]
    X = {
        "texts": frame["body"].fillna("").tolist(),
        "sparse": sparse.csr_array(np.eye(7)[codes]),
        "categories": frame[["channel"]].assign(topic=y),
        "constant": frame[[]].assign(shop="north"),
    }[kind]
    has_terms = kind in ("texts", "sparse")
    model = ensemble([name for name in BUILT_IN if has_terms or name != "matcher"]).fit(X, y)
    assert np.isfinite(model.decision_function(X)).all()
    assert kind == "constant" or model.score(X, y) > 0.95


def test_auto_says_what_it_leaves_out_or_approximates(tickets, monkeypatch):
    monkeypatch.setattr(_kernel, "_SPARSE_LIMITS", (100, 50))
    monkeypatch.setattr(_forest, "_MAX_SPARSE_COLUMNS", 10)
    model = ensemble().fit(tickets[0][["body"]], tickets[1])
    assert model.member_notes_["kernel"] == "left out: the matcher takes its place on text"
    assert model.member_notes_["forest"].startswith("left out: ")
    assert "forest" not in model.members_
    notes = ensemble(["kernel"]).fit(*tickets).member_notes_
    assert notes["kernel"] == "approximated: the kernel is built on 50 of the rows"
    model = ensemble(["extra_trees"]).fit(*tickets)
    assert model.member_notes_ == {"extra_trees": "approximated: the trees do not read the text"}
    reworded = tickets[0].assign(body="help")
    np.testing.assert_array_equal(model.predict_proba(reworded), model.predict_proba(tickets[0]))


def test_a_stored_model_predicts_the_same(fitted, tickets, tmp_path):
    save_model(fitted, tmp_path / "model")
    assert b"skautkc.ensemble._" not in pickle.dumps(fitted)
    for loaded in (load_model(tmp_path / "model"), pickle.loads(pickle.dumps(fitted))):
        np.testing.assert_array_equal(*(m.predict_proba(tickets[0]) for m in (loaded, fitted)))
        assert (loaded.weights_, loaded.cv_scores_) == (fitted.weights_, fitted.cv_scores_)


def test_a_pickle_for_a_missing_gpu_falls_back(fitted, tickets, monkeypatch):
    stored = pickle.dumps(copy.copy(fitted).set_params(device="cuda"))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with pytest.warns(UserWarning, match="auto"):
        loaded = pickle.loads(stored)
    assert loaded.device == "auto"
    assert loaded.score(*tickets) > 0.9


def test_too_many_rows_and_classes_are_refused_at_once():
    with pytest.raises(ValueError, match=r"at most 1,500,000,000 rows times.*Use AUTKCClassifier"):
        ensemble().fit(np.zeros((500_000, 1)), np.arange(500_000) % 5000)


def test_many_small_classes_warn_once_and_are_predicted_in_blocks(monkeypatch, recwarn):
    X = np.random.default_rng(0).normal(size=(10_000, 2))
    warnings.simplefilter("always")
    model = ensemble(["forest", "linear"]).fit(X[:100], np.arange(100) % 60)
    assert len(recwarn) <= 1
    expected = model.classes_[model.predict_proba(X).argmax(axis=1)]
    monkeypatch.setattr(_classifier, "_BLOCK_CELLS", 2**14)
    tracemalloc.start()
    labels, peak = model.predict(X), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.mean(labels == expected) > 0.999
    assert peak < 4 * 10_000 * 60


def test_a_users_member_needs_pickle(blobs, tmp_path):
    model = ensemble([("kernel", GaussianNB())]).fit(*blobs)
    with pytest.raises(ValueError, match="GaussianNB, which only pickle can store"):
        save_model(model, tmp_path / "model")
    loaded = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(loaded.predict_proba(blobs[0]), model.predict_proba(blobs[0]))


@pytest.mark.parametrize(
    "classifier",
    [
        make_pipeline(StandardScaler(), LogisticRegression(class_weight={"card": 2})),
        make_pipeline(StandardScaler(), RidgeClassifier()),
        OutputCodeClassifier(GaussianNB(), code_size=4),
    ],
    ids=["probabilities", "margins", "labels"],
)
def test_any_classifier_can_be_a_member(tickets, classifier):
    model = ensemble([("mine", classifier), ("guess", DummyClassifier(strategy="uniform"))], k=1)
    model.fit(*tickets)
    assert model.cv_scores_["mine"] > 0.7
    assert model.weights_["mine"] > 0.85
    assert model.members_["mine"].classes_.tolist() == model.classes_.tolist()
    assert not hasattr(classifier, "classes_")


def test_a_users_member_gets_the_numbers_and_the_weights(blobs):
    X, y, weights = np.abs(blobs[0]), blobs[1], np.tile([0.5, 1.5], 120)
    model = ensemble([("counts", make_pipeline(MultinomialNB()))]).fit(X, y, weights)
    expected = MultinomialNB().fit(X, y, weights).feature_count_
    np.testing.assert_allclose(model.members_["counts"][-1].feature_count_, expected)


def test_a_member_that_fails_is_named_and_the_old_fit_stays(blobs):
    model = ensemble(["kernel"]).fit(*blobs)
    before = model.predict_proba(blobs[0])
    with pytest.raises(ValueError, match=r"member 'counts' failed.*Negative values"):
        model.set_params(members=["kernel", ("counts", MultinomialNB())]).fit(*blobs)
    np.testing.assert_array_equal(model.predict_proba(blobs[0]), before)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"members": "forest"}, "members must be 'auto', or a list"),
        ({"members": []}, "members must be 'auto', or a list"),
        ({"members": ["boosting"]}, "must be one of 'network'"),
        ({"members": [GaussianNB()]}, "pair of a name and"),
        ({"members": [("line", LinearRegression())]}, "scikit-learn classifier"),
        ({"members": ["kernel", ("kernel", GaussianNB())]}, "'kernel' twice"),
        ({"members": [("blend", GaussianNB())]}, "cannot be 'blend'"),
        ({"k": 0}, "k must be"),
        ({"n_jobs": 0}, "n_jobs must be"),
        ({"device": "abacus"}, "device must be"),
    ],
)
def test_bad_parameters_are_refused(blobs, params, message):
    with pytest.raises(ValueError, match=message):
        AUTKCEnsembleClassifier(**params).fit(*blobs)


def test_a_search_reaches_a_users_member_in_a_pipeline(blobs):
    model = make_pipeline(StandardScaler(), ensemble([("bayes", GaussianNB())]))
    grid = {"autkcensembleclassifier__bayes__priors": [[1, 0, 0, 0, 0, 0], None]}
    with np.errstate(divide="ignore"):
        search = GridSearchCV(model, grid, scoring=make_autkc_scorer(k=3), cv=2).fit(*blobs)
    assert search.best_index_ == 1
    assert search.best_score_ > 0.9


def test_accepting_reuses_the_held_out_probabilities(blobs):
    model = AutoAcceptClassifier(ensemble(["kernel"]), target_accuracy=0.8).fit(*blobs)
    assert model.accept(blobs[0]).mean() > 0.8


def test_verbose_shows_progress(blobs, capsys):
    ensemble(["linear"]).fit(*blobs)
    assert capsys.readouterr() == ("", "")
    ensemble(["linear"], verbose=True).fit(*blobs)
    assert "4/4" in capsys.readouterr().err


class GpuReporter(GaussianNB):
    def fit(self, X, y):
        self.gpu_ = os.environ.get("CUDA_VISIBLE_DEVICES")
        return super().fit(X, y)


@pytest.fixture(scope="module")
def serial(tickets):
    members = [*BUILT_IN, ("unseeded", RandomForestClassifier(3)), ("reporter", GpuReporter())]
    return ensemble(members, device="cpu").fit(*tickets)


def refit_and_compare(serial, tickets, n_jobs=None):
    model = clone(serial).set_params(n_jobs=n_jobs).fit(*tickets)
    np.testing.assert_array_equal(model.cv_proba_, serial.cv_proba_)
    np.testing.assert_array_equal(*(m.predict_proba(tickets[0]) for m in (model, serial)))
    return model


def test_the_multiprocessing_backend_gives_the_serial_result(blobs):
    serial = ensemble(["forest", "kernel"]).fit(*blobs)
    with joblib.parallel_config("multiprocessing"):
        refit_and_compare(serial, blobs, n_jobs=2)


def test_threads_give_the_serial_result(serial, tickets):
    with joblib.parallel_config("threading"):
        refit_and_compare(serial, tickets, n_jobs=2)


@pytest.mark.filterwarnings("ignore:torch sees no GPU")
def test_gpu_workers_with_read_only_data_give_the_serial_result(serial, tickets, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    with gpu_workers([0], workers_per_device=2), joblib.parallel_config(max_nbytes=1):
        model = refit_and_compare(serial, tickets)
    assert model.members_["reporter"].gpu_ == "3"


def test_a_dask_cluster_gives_the_serial_result(serial, tickets):
    # Its workers live in this process, but over TCP everything is still serialised.
    options = {"n_workers": 2, "threads_per_worker": 1, "processes": False, "protocol": "tcp://"}
    cluster = LocalCluster(host="127.0.0.1", dashboard_address=None, **options)
    with cluster, Client(cluster) as client:
        with joblib.parallel_config("dask"):
            refit_and_compare(serial, tickets, n_jobs=-1)
        n_tasks = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert sum(n_tasks.values()) >= 2 * len(serial.members_)
