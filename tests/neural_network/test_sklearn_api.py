import inspect
import pickle

import joblib
import numpy as np
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import VotingClassifier
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    GridSearchCV,
    HalvingGridSearchCV,
    cross_val_predict,
    cross_val_score,
)
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from skautkc import AUTKCClassifier, AUTKCImageClassifier, make_autkc_scorer, predict_top_k

SCORER = make_autkc_scorer(k=3)
BATCHES_DIFFER = "a repeated row falls into other batches than a weighted one"


@parametrize_with_checks(
    [AUTKCClassifier(hidden_layer_sizes=(16,), max_epochs=6, lr=0.05)],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{kind}_data": BATCHES_DIFFER
        for kind in ("dense", "sparse")
    },
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_a_parallel_search_gets_the_serial_scores(small, blobs):
    grid = {"autkcclassifier__k": [1, 3], "autkcclassifier__lr": [1e-5, 0.03]}
    search = GridSearchCV(make_pipeline(StandardScaler(), small()), grid, scoring=SCORER, cv=2)
    serial = clone(search).fit(*blobs)
    with joblib.parallel_config("threading"):  # test_dask.py has worker processes
        parallel = search.set_params(n_jobs=2).fit(*blobs)
    scores = [fitted.cv_results_["mean_test_score"] for fitted in (serial, parallel)]
    np.testing.assert_allclose(*scores)
    assert parallel.best_params_["autkcclassifier__lr"] == 0.03
    labels, _ = predict_top_k(parallel, blobs[0], k=3)
    np.testing.assert_array_equal(labels[:, 0], parallel.predict(blobs[0]))


@pytest.mark.parametrize(
    "resource", [{}, {"resource": "max_epochs", "min_resources": 1, "max_resources": 9}]
)
def test_halving_search(small, blobs, resource):
    grid = {"lr": [1e-6, 1e-5, 0.03]}
    search = HalvingGridSearchCV(small(), grid, scoring=SCORER, cv=2, random_state=0, **resource)
    assert search.fit(*blobs).best_params_["lr"] == 0.03


def test_cross_validation_and_meta_estimators(small, blobs):
    X, y = blobs
    assert cross_val_score(small(), X, y, scoring=SCORER, cv=2).min() > 0.8
    assert (
        cross_val_predict(small(), X, y, cv=2, method="predict_proba").argmax(1) == y
    ).mean() > 0.7
    voting = VotingClassifier([("ours", small()), ("lr", LogisticRegression())], voting="soft")
    calibrated = [
        CalibratedClassifierCV(small(), cv=2, method=m) for m in ("sigmoid", "temperature")
    ]
    for model in (voting, *calibrated):
        assert SCORER(model.fit(X, y), X, y) > 0.9


def test_a_pipeline_can_transform_the_validation_rows(small, blobs):
    X, y = blobs
    with config_context(enable_metadata_routing=True):
        model = small(standardize=False).set_fit_request(X_val=True, y_val=True)
        steps = [("scale", StandardScaler()), ("model", model)]
        pipeline = Pipeline(steps, transform_input=["X_val"])
        pipeline.fit(X + 100, y, X_val=X[:50] + 100, y_val=y[:50])
    assert model.history_[-1]["valid_autkc"] > 0.9


def test_score_is_accuracy_whatever_k_is(small, blobs):
    model = small(k=4).fit(*blobs)
    assert model.score(*blobs) == np.mean(model.predict(blobs[0]) == blobs[1]) < 1


def test_pickle_and_joblib_keep_predictions_and_history(small, blobs, tmp_path):
    model = small(dropout=0.2).fit(*blobs)
    joblib.dump(model, tmp_path / "model.joblib")
    mapped = joblib.load(tmp_path / "model.joblib", mmap_mode="r")
    for copy in (pickle.loads(pickle.dumps(model)), mapped):
        np.testing.assert_array_equal(copy.predict_proba(blobs[0]), model.predict_proba(blobs[0]))
        assert copy.history_ == model.history_
        assert copy.net_.module_ is copy.module_
        assert len(copy.net_.history) == 6


def test_a_pickle_names_neither_torch_nor_private_modules(small, blobs):
    data = pickle.dumps(small().fit(*blobs))
    assert not any(word in data for word in (b"torch", b"skorch", b"skautkc._", b"network._"))
    assert b"network._" not in pickle.dumps(small(dropout=0.1).fit(*blobs).module_)


def test_set_params_keeps_the_fitted_model_even_through_a_pickle(small, blobs):
    model = small().fit(*blobs)
    before = model.decision_function(blobs[0])
    model.set_params(hidden_layer_sizes=(3, 3), loss="hinge", lr=1.0, standardize=False)
    for kept in (model, pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(kept.decision_function(blobs[0]), before)


def test_an_old_pickle_gets_the_default_of_a_new_parameter(small, blobs):
    state = small().fit(*blobs).__getstate__()
    del state["params"]["compile"]
    model = AUTKCClassifier.__new__(AUTKCClassifier)
    model.__setstate__(state)
    assert model.compile is False
    with pytest.raises(ValueError, match="Upgrade skautkc"):
        model.__setstate__(state | {"format_version": 99})


def test_nested_parameters_write_into_a_copy():
    given = {"temperature": 2.0}
    model = AUTKCClassifier(loss="autkc_sigmoid", loss_params=given)
    model.set_params(loss__temperature=0.5, optimizer__eps=1e-4)
    assert given == {"temperature": 2.0}
    params = clone(model).get_params()
    assert (params["loss__temperature"], params["optimizer_params"]) == (0.5, {"eps": 1e-4})
    model.set_params(loss__margin=3, loss_params={"n_draws": 2})
    assert model.loss_params == {"margin": 3, "n_draws": 2}


def test_a_grid_over_a_loss_option_changes_the_model(small, blobs):
    search = GridSearchCV(
        small(loss="autkc_sigmoid"), {"loss__temperature": [0.1, 5]}, scoring="neg_log_loss", cv=2
    )
    assert len(set(search.fit(*blobs).cv_results_["mean_test_score"])) == 2


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        ("criterion", "use loss"),
        ("criterion__k", "use k"),
        ("optimizer__lr", "use lr"),
        ("optimizer__weight_decay", "use weight_decay"),
        ("loss__k", "use k"),
        ("callbacks__x", "loss__"),
        ("learning_rate", "Invalid parameter"),
    ],
)
def test_a_setting_has_one_name(name, remedy):
    with pytest.raises(ValueError, match=remedy):
        AUTKCClassifier().set_params(**{name: 1})


@pytest.mark.parametrize("estimator", [AUTKCClassifier, AUTKCImageClassifier])
def test_every_parameter_is_documented(estimator):
    headings = [
        line.partition(" : ")[0] for line in estimator.__doc__.splitlines() if " : " in line
    ]
    assert set(inspect.signature(estimator).parameters) <= set(", ".join(headings).split(", "))
