import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import (
    BaggingClassifier,
    HistGradientBoostingClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.exceptions import NotFittedError, UndefinedMetricWarning
from sklearn.feature_selection import RFE
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV, Ridge, RidgeClassifier
from sklearn.metrics import accuracy_score
from sklearn.model_selection import GridSearchCV, KFold, LeaveOneOut, cross_validate
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.semi_supervised import SelfTrainingClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from skautkc import AUTKCClassifier, MirrorDescentClassifier
from skautkc.metrics import (
    autkc_score,
    make_autkc_scorer,
    make_multi_scorer,
    make_top_k_scorer,
    predict_top_k,
    reciprocal_rank_score,
    top_k_accuracy_score,
)

NAMES = np.array(["fox", "cat", "owl", "ant", "dog", "eel"])
CLASSIFIERS = [
    LogisticRegression(),
    RidgeClassifier(),
    LinearDiscriminantAnalysis(),
    GaussianNB(),
    KNeighborsClassifier(),
    DecisionTreeClassifier(max_depth=3, random_state=0),
    SVC(),
    OneVsOneClassifier(RidgeClassifier()),
    OneVsRestClassifier(SVC(decision_function_shape="ovo")),
    CalibratedClassifierCV(RidgeClassifier(), cv=2),
    VotingClassifier([("a", GaussianNB()), ("b", LogisticRegression())], voting="soft"),
    make_pipeline(StandardScaler(), LogisticRegression()),
    GridSearchCV(make_pipeline(StandardScaler(), SVC()), {"svc__C": [0.1, 1]}, cv=2),
]


@pytest.mark.parametrize("n_classes", [2, 6])
@pytest.mark.parametrize("classifier", CLASSIFIERS, ids=lambda c: type(c).__name__)
def test_any_classifier_is_scored_and_predicts(blobs, classifier, n_classes):
    X, y = blobs[0], NAMES[blobs[1] % n_classes]
    model = clone(classifier).fit(X[:120], y[:120])
    scores = (getattr(model, "decision_function", None) or model.predict_proba)(X)
    k = n_classes // 2
    assert make_autkc_scorer(k)(model, X, y) == autkc_score(y, scores, k=k)
    assert (predict_top_k(model, X, 2)[0][:, 0] == model.predict(X)).all()


def test_options_reach_the_metric(blobs):
    X, y = blobs[0][:200], blobs[1][:200]
    model = DecisionTreeClassifier(max_depth=2, random_state=0).fit(X, y)
    scores, weights = model.predict_proba(X), np.arange(200)
    options = {"average": "macro", "ties": "expected"}
    area = autkc_score(y, scores, k=4, k_min=2, sample_weight=weights, **options)
    top = top_k_accuracy_score(y, scores, k=3, sample_weight=weights, **options)
    assert make_autkc_scorer(4, k_min=2, **options)(model, X, y, weights) == area
    assert make_top_k_scorer(3, **options)(model, X, y, weights) == top
    assert make_multi_scorer((), 3, **options)(model, X, y, weights) == {"top_3": top}
    assert make_autkc_scorer(None)(model, X, y) == autkc_score(y, scores, k=None)


@pytest.mark.filterwarnings("error")
def test_columns_do_not_shift_when_training_and_test_classes_differ():
    X, y = np.tile(np.eye(5), (4, 1)), np.tile(np.arange(5), 4)
    model = LogisticRegression().fit(X[y != 0], y[y != 0])
    assert make_top_k_scorer(1)(model, X[y != 4], y[y != 4]) == 0.75


def test_search_finds_the_best_candidate_when_folds_lack_a_rare_class(blobs):
    X, y = blobs
    y[0] = 6
    search = GridSearchCV(
        KNeighborsClassifier(), {"n_neighbors": [1, 15]}, scoring=make_autkc_scorer(3), cv=KFold(3)
    ).fit(X, y)
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()
    assert search.best_params_ == {"n_neighbors": 15}


def test_raw_scores_are_preferred_to_probabilities_that_underflow(echo):
    logits = [[200, 50, 0, -10]]
    assert make_top_k_scorer(2)(echo(4), logits, [1]) == 1
    assert make_top_k_scorer(2, response_method="predict_proba")(echo(4), logits, [1]) == 0


@pytest.mark.parametrize(
    "wrap",
    [
        lambda svc: svc,
        lambda svc: make_pipeline(StandardScaler(), svc),
        lambda svc: GridSearchCV(SVC(kernel="linear"), {"decision_function_shape": ["ovo"]}, cv=2),
        lambda svc: BaggingClassifier(svc, n_estimators=2),
        lambda svc: RFE(svc, n_features_to_select=7),
        lambda svc: StackingClassifier([("nb", GaussianNB())], svc, cv=2),
        lambda svc: SelfTrainingClassifier(make_pipeline(svc), max_iter=0),
    ],
)
@pytest.mark.filterwarnings("ignore:y contains no unlabeled")
def test_scores_of_pairs_are_not_taken_for_three_classes(blobs, wrap):
    X, y = blobs[0], blobs[1] % 3
    model = wrap(SVC(kernel="linear", decision_function_shape="ovo")).fit(X, y)
    for fitted in (model, FrozenEstimator(model)):
        with pytest.raises(ValueError, match=r"'ovo'.*decision_function_shape='ovr'"):
            make_top_k_scorer(1)(fitted, X, y)
        with pytest.raises(ValueError, match="'ovo'"):
            predict_top_k(fitted, X, 2)


def test_multi_scorer_predicts_once(echo):
    model = echo(6)
    scores = make_multi_scorer()(model, [[6, 5, 4, 3, 2, 1]] * 2, [0, 3])
    assert scores == pytest.approx({"autkc_3": 0.5, "autkc_5": 0.7, "top_1": 0.5, "top_5": 1})
    assert model.calls == [("decision_function", 2)]


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize(
    ("scoring", "key"),
    [
        (make_autkc_scorer(3), "score"),
        (make_multi_scorer(3, 1), "autkc_3"),
        ({"area": make_autkc_scorer(3), "top": make_top_k_scorer(1)}, "area"),
    ],
    ids=["single", "multi", "dict"],
)
@pytest.mark.filterwarnings("error")
def test_search_weights_the_test_folds(blobs, scoring, key, routing):
    X, y = blobs
    weights = np.random.default_rng(0).exponential(size=len(y))
    train, test = np.arange(30), np.arange(30, 240)
    with config_context(enable_metadata_routing=routing):
        model = GaussianNB().set_fit_request(sample_weight=True) if routing else GaussianNB()
        search = GridSearchCV(model, {}, scoring=scoring, cv=[(train, test)], refit=key)
        search.fit(X, y, sample_weight=weights)
        assert search.score(X, y) == autkc_score(y, search.predict_proba(X), k=3)
    scores = GaussianNB().fit(X[train], y[train], weights[train]).predict_proba(X[test])
    weighted = autkc_score(y[test], scores, k=3, sample_weight=weights[test])
    assert search.cv_results_[f"mean_test_{key}"] == pytest.approx([weighted])
    assert weighted != pytest.approx(autkc_score(y[test], scores, k=3))


@pytest.mark.parametrize("request_", ["test_weight", False])
def test_routed_weights_can_be_renamed_or_declined(blobs, request_):
    X, y = blobs
    weights = np.arange(240.0)
    with config_context(enable_metadata_routing=True):
        result = cross_validate(
            GaussianNB().set_fit_request(sample_weight=True),
            X,
            y,
            scoring=make_autkc_scorer(3).set_score_request(sample_weight=request_),
            cv=[(np.arange(30), np.arange(240))],
            params={request_ or "sample_weight": weights},
            return_estimator=True,
        )
    scores = result["estimator"][0].predict_proba(X)
    expected = autkc_score(y, scores, k=3, sample_weight=weights if request_ else None)
    assert_allclose(result["test_score"], expected)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_other_users_of_scorers(blobs):
    X, y = blobs[0], NAMES[blobs[1]]
    scorer = make_top_k_scorer(1)
    ours, theirs = (
        LogisticRegressionCV(Cs=[1e-3, 1], cv=2, scoring=scoring).fit(X, y)
        for scoring in (scorer, "accuracy")
    )
    assert_allclose(ours.scores_["fox"], theirs.scores_["fox"])
    assert ours.score(X, y) == accuracy_score(y, ours.predict(X))
    importances = [
        permutation_importance(ours, X, y, scoring=scoring, n_repeats=1, random_state=0)
        for scoring in (make_multi_scorer(3, 1), "accuracy")
    ]
    assert_allclose(importances[0]["top_1"].importances, importances[1].importances)
    boosted = HistGradientBoostingClassifier(max_iter=2, early_stopping=True, scoring=scorer)
    assert boosted.fit(X, y).train_score_[-1] > 0.7


@pytest.mark.parametrize(
    "convert",
    [
        np.asarray,
        np.ndarray.tolist,
        sparse.coo_matrix,
        sparse.csc_array,
        lambda X: pd.DataFrame(X, index=np.arange(len(X))[::-1] / 2),
        lambda X: pl.DataFrame(X, orient="row"),
    ],
)
@pytest.mark.usefixtures("small_blocks")
def test_large_input_is_scored_in_blocks(blobs, echo, convert):
    X, y, model = blobs[0][:25, :6], blobs[1][:25], echo(6)
    assert make_autkc_scorer(3)(model, convert(X), y) == autkc_score(y, X, k=3)
    assert [n_rows for _, n_rows in model.calls] == [10, 10, 5]
    assert (predict_top_k(model, convert(X), 3)[0] == np.argsort(-X)[:, :3]).all()


@pytest.mark.usefixtures("small_blocks")
def test_nan_is_reported_by_its_row_in_the_whole_input(echo):
    X = np.zeros((25, 6))
    X[23, 1] = np.nan
    with pytest.raises(ValueError, match="row 23"):
        make_autkc_scorer(3)(echo(6), X, [0] * 25)
    with pytest.raises(ValueError, match="row 23"):
        predict_top_k(echo(6), X, 3)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("n_labels", [3, 24, 26])
def test_rows_from_a_generator_need_as_many_labels(echo, n_labels):
    with pytest.raises(ValueError, match=f"{n_labels} rows but X has 25"):
        make_autkc_scorer(3)(echo(6), iter(np.zeros((25, 6))), [0] * n_labels)


def test_scorer_pickles_under_a_public_name(echo):
    pickled = pickle.dumps(make_autkc_scorer(2, ties="expected"))
    assert b"skautkc.metrics._" not in pickled
    assert pickle.loads(pickled)(echo(4), [[0, 0, 0, 0]], [1]) == 0.375


def test_k_past_the_classes_warns_once(echo):
    with pytest.warns(UndefinedMetricWarning, match="k=5") as caught:
        make_multi_scorer()(echo(3), [[3, 2, 1]], [0])
    assert len(caught) == 1


@pytest.mark.parametrize(
    "make",
    [
        lambda: make_autkc_scorer(0),
        lambda: make_autkc_scorer(2, k_min=3),
        lambda: make_autkc_scorer(response_method="predict"),
        lambda: make_top_k_scorer(None),
        lambda: make_top_k_scorer(1, ties="first"),
        lambda: make_multi_scorer((), ()),
        lambda: make_multi_scorer("35"),
    ],
)
def test_bad_options_fail_before_any_search(make):
    with pytest.raises(ValueError, match=r"must|at least one"):
        make()


def test_what_cannot_be_scored(blobs):
    X, y = blobs
    scorer, ridge = make_autkc_scorer(3), RidgeClassifier().fit(X, y)
    with pytest.raises(NotFittedError):
        scorer(RidgeClassifier(), X, y)
    with pytest.raises(ValueError, match="Ridge has no classes_"):
        scorer(Ridge().fit(X, y), X, y)
    with pytest.raises(ValueError, match="several outputs"):
        scorer(KNeighborsClassifier().fit(X, np.column_stack([y, y])), X, y)
    with pytest.raises(ValueError, match="has no predict_proba"):
        make_autkc_scorer(response_method="predict_proba")(ridge, X, y)
    with pytest.raises(ValueError, match="same type"):
        scorer(ridge, X, y.astype(str))
    with pytest.raises(ValueError, match="239 rows but X has 240"):
        scorer(ridge, X, y[1:])


@pytest.mark.filterwarnings("error")
def test_a_fold_of_unseen_labels_scores_zero():
    X, y = np.c_[[0, 0.1, 1, 1.1, 2, 2.1, 9]], [0, 0, 1, 1, 2, 2, 3]
    grid = {"n_neighbors": [5, 1]}
    search = GridSearchCV(
        KNeighborsClassifier(), grid, scoring=make_autkc_scorer(1), cv=LeaveOneOut()
    )
    assert_allclose(search.fit(X, y).cv_results_["mean_test_score"], [0, 6 / 7])


def test_bagging_that_lost_a_class_points_to_probabilities(blobs):
    X, y = blobs
    y[:3] = 6, 7, 8
    model = BaggingClassifier(make_pipeline(RidgeClassifier()), 3, random_state=0).fit(X, y)
    with pytest.raises(ValueError, match='response_method="predict_proba"'):
        make_autkc_scorer()(model, X, y)
    assert make_autkc_scorer(response_method="predict_proba")(model, X, y) > 0.8
    labels, _ = predict_top_k(model, X, 3, response_method="predict_proba")
    assert (labels[:, 0] == model.predict(X)).all()


def test_dates_are_scored_in_any_unit_and_none_may_be_missing(blobs):
    X, y = blobs[0], np.datetime64("2024-01-01") + blobs[1]
    model, scorer = MirrorDescentClassifier(max_epochs=2).fit(X, y), make_autkc_scorer()
    assert scorer(model, X, pd.Series(y)) == scorer(model, X, y) > 0.5
    y[3] = np.datetime64("NaT", "D")
    for classifier in (MirrorDescentClassifier(), AUTKCClassifier()):
        with pytest.raises(ValueError, match=r"missing \(NaT\)"):
            classifier.fit(X, y)


def test_reciprocal_rank_is_a_key_on_request(echo):
    X, y, weights = [[3, 2, 2, 0]] * 3, [0, 1, 1], [1, 2, 3]
    options = {"average": "macro", "ties": "expected"}
    scorer = make_multi_scorer((), (), reciprocal_rank=True, **options)
    expected = reciprocal_rank_score(y, X, sample_weight=weights, **options)
    assert scorer(echo(4), X, y, weights) == {"reciprocal_rank": expected}
    assert expected == pytest.approx((1 + (1 / 2 + 1 / 3) / 2) / 2)
    from_the_release = make_multi_scorer(2, ())
    del from_the_release.reciprocal_rank
    assert list(from_the_release(echo(4), X, y)) == ["autkc_2"]
