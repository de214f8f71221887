import pickle
from unittest import mock

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from imblearn.over_sampling import RandomOverSampler
from imblearn.pipeline import make_pipeline as make_resampling_pipeline
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.decomposition import PCA, KernelPCA
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, ShuffleSplit
from sklearn.pipeline import make_pipeline

from skautkc import AUTKCClassifier, make_autkc_scorer
from skautkc._columns import Encoder
from skautkc.losses import AUTKCLoss, MixedLoss
from skautkc.metrics import make_multi_scorer
from skautkc.model_selection import BatchedGridSearchCV
from skautkc.neural_network import _stacking
from skautkc.plotting import SensitivityDisplay
from tests.networks import UsersNet
from tests.tickets import tickets

X, Y = make_blobs(120, n_features=6, centers=6, cluster_std=4, random_state=0)
ONE_SPLIT = ShuffleSplit(1, test_size=0.1, random_state=0)
GRID = {"k": [1, 3], "lr": [0.003, 0.03], "weight_decay": [0.01, 0.5]}


def small(**params):
    options = {"hidden_layer_sizes": (8,), "max_epochs": 4, "batch_size": 32, "random_state": 0}
    return AUTKCClassifier(**options | params)


def trace(model, X, y):
    """A scorer whose scores tell two models apart if any of their steps differed."""
    classifier = model[-1] if hasattr(model, "steps") else model
    epochs = {
        name: sum(row["epoch"] * row[name] for row in classifier.history_)
        for name in ("train_loss", "lr")
    }
    n_warm = sum(row["phase"] == "warmup" for row in classifier.history_)
    return epochs | {"scores": np.abs(model.decision_function(X)).mean(), "warm": n_warm}


def both(model, grid, X=X, y=Y, fit_params=None, **options):
    options = {"scoring": trace, "refit": False, "cv": ONE_SPLIT} | options
    kinds = (GridSearchCV, BatchedGridSearchCV)
    return [kind(model, grid, **options).fit(X, y, **fit_params or {}) for kind in kinds]


def assert_same_results(stock, batched, rtol=1e-3):
    assert list(batched.cv_results_) == list(stock.cv_results_)
    for name, expected in stock.cv_results_.items():
        if name.startswith(("split", "mean_t")):
            np.testing.assert_allclose(batched.cv_results_[name], expected, rtol, err_msg=name)


@pytest.mark.parametrize(
    ("params", "grid"),
    [
        ({}, GRID),
        ({"optimizer": "sgd", "lr_schedule": "step"}, GRID),
        ({"hidden_layer_sizes": (), "lr_schedule": "constant"}, GRID),
        ({"input_dropout": 0.2}, {"cross_entropy_epochs": [0, 1, 3], "k": [1, 2]}),
        ({}, {"loss": ["cross_entropy", "top_k_entropy"], "cross_entropy_weight": [0, 1]}),
        ({"loss": "autkc_sigmoid"}, {"loss__temperature": [0.3, 3], "dropout": [0, 0.5]}),
        ({}, {"loss": ["noised_top_k_hinge", AUTKCLoss(2), AUTKCLoss(3)]}),
        ({"optimizer_params": {"amsgrad": True}}, [{"lr": [0.01, 0.1]}, {"max_epochs": [2]}]),
    ],
)
def test_a_batch_follows_the_steps_of_its_single_fits(params, grid):
    assert_same_results(*both(small(**params), grid))


@pytest.mark.parametrize("hidden", [(), (8,)])
@pytest.mark.parametrize("kind", ["frame", "sparse"])
def test_frames_and_sparse_rows_with_weights(kind, hidden):
    rows, y = tickets(100)
    if kind == "sparse":
        rows = sparse.random_array((100, 400), density=0.02, format="csr", random_state=0)
    model, weights = small(hidden_layer_sizes=hidden, class_weight="balanced"), np.arange(100) % 4

    def weighted_trace(model, X, y, sample_weight):
        return trace(model, X, y) | {"weight": sample_weight.sum()}

    grid, params = {"k": [1, 3], "lr": [0.003, 0.03]}, {"sample_weight": weights}
    assert_same_results(*both(model, grid, rows, y, params, scoring=weighted_trace))


@pytest.mark.parametrize("capacity", [(1, 1), (3, 5)])
def test_a_group_that_is_cut_gives_the_same(capacity):
    with mock.patch.object(_stacking, "estimate_capacity", return_value=capacity):
        assert_same_results(*both(small(), GRID))


def test_each_candidate_gets_the_length_that_it_would_choose_alone():
    rows, y = make_blobs(400, n_features=20, centers=8, cluster_std=12, random_state=0)
    model = small(hidden_layer_sizes=(), max_epochs="auto", batch_size=128)
    stock, batched = both(model, {"k": [1, 3], "lr": [0.03, 0.3]}, rows, y)
    assert len(set(stock.cv_results_["mean_test_warm"])) == 2
    assert_same_results(stock, batched, rtol=1e-2)  # rounding grows in a long run


def test_the_warm_up_is_shared(epochs):
    with mock.patch.object(_stacking, "estimate_capacity", return_value=(1, 9)):
        search = BatchedGridSearchCV(small(cross_entropy_epochs=3), {"k": [1, 2, 3]}, cv=ONE_SPLIT)
        search.set_params(refit=False).fit(X, Y)
    assert epochs == [1, 2, 3, 4, 4, 4]


def test_a_fold_is_encoded_once():
    grid = {"k": [1, 3], "lr": [0.01, 0.1], "dropout": [0, 0.1]}
    with (
        mock.patch.object(Encoder, "fit_transform", wraps=Encoder.fit_transform) as fitted,
        mock.patch.object(
            Encoder, "transform", autospec=True, side_effect=Encoder.transform
        ) as read,
    ):
        BatchedGridSearchCV(small(max_epochs=1), grid, cv=2, refit=False).fit(*tickets(60))
    assert fitted.call_count == 2
    assert read.call_count == 4  # a test fold, once for each group


def test_it_has_the_attributes_of_a_stock_search():
    model = make_pipeline(PCA(), small())
    grid = [
        {"pca__n_components": [1, 4], "autkcclassifier__lr": [1e-4, 0.1]},
        {"autkcclassifier__hidden_layer_sizes": [(), (3, 3)], "pca": ["passthrough"]},
    ]
    options = {"scoring": {"autkc": make_autkc_scorer(3), "loss": "neg_log_loss"}, "refit": "loss"}
    params = {"groups": np.arange(120) % 7, "autkcclassifier__sample_weight": 1 + Y}
    stock, batched = both(
        model, grid, fit_params=params, cv=GroupKFold(2), return_train_score=True, **options
    )
    batched = pickle.loads(pickle.dumps(batched))
    assert_same_results(stock, batched)
    public = [name for name in vars(stock) if name.endswith("_")]
    assert [name for name in public if not hasattr(batched, name)] == []
    for name in ("best_index_", "best_params_", "n_splits_", "multimetric_"):
        assert getattr(batched, name) == getattr(stock, name)
    for name in ("rank_test_loss", "param_pca__n_components", "param_pca"):
        assert batched.cv_results_[name].tolist() == stock.cv_results_[name].tolist()
        assert batched.cv_results_[name].dtype == stock.cv_results_[name].dtype
    assert type(batched.best_estimator_[-1]) is AUTKCClassifier
    assert batched.score(X, Y) == stock.score(X, Y)


def test_one_scorer_with_many_scores_a_plot_and_progress(capsys):
    options = {"scoring": make_multi_scorer(), "refit": "autkc_3", "cv": 2, "verbose": 1}
    search = BatchedGridSearchCV(small(max_epochs=2), GRID, **options).fit(X, Y)
    assert "16/16" in capsys.readouterr().err
    assert search.best_score_ == search.cv_results_["mean_test_autkc_3"].max()
    assert SensitivityDisplay.from_cv_results(
        search.cv_results_, "lr", score_name="autkc_3"
    ).figure_.axes
    with pytest.raises(ValueError, match="refit must be"):
        search.set_params(refit=True).fit(X, Y)
    assert search.set_params(refit=lambda results: 5).fit(X, Y).best_index_ == 5


def test_routed_weights_reach_the_classifier_and_the_scorer():
    with config_context(enable_metadata_routing=True):
        model = small().set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        params = {"sample_weight": 1.0 + Y}
        assert_same_results(*both(model, {"k": [1, 3]}, fit_params=params, scoring=None))


@pytest.mark.parametrize("bad", [1e30, -1])
def test_a_candidate_that_fails_leaves_the_others_untouched(bad):
    model, options = small(optimizer="sgd"), {"cv": 2, "scoring": "neg_log_loss"}
    alone = BatchedGridSearchCV(model, {"lr": [0.01, 0.1]}, **options).fit(X, Y)
    search = BatchedGridSearchCV(model, {"lr": [0.01, bad, 0.1]}, error_score=-9, **options)
    with pytest.warns(FitFailedWarning, match=r"(?s)2 of 6 fits failed.*lr"):
        first, failed, last = search.fit(X, Y).cv_results_["mean_test_score"]
    assert failed == -9
    np.testing.assert_allclose([first, last], alone.cv_results_["mean_test_score"], 1e-5)
    with pytest.raises(ValueError, match="lr"):
        search.set_params(error_score="raise").fit(X, Y)
    with pytest.raises(ValueError, match="All the 2 fits failed"):
        search.set_params(error_score=0, param_grid={"lr": [bad]}).fit(X, Y)


@pytest.mark.parametrize(
    ("model", "grid", "reason"),
    [
        (small(hidden_layer_sizes="auto", module=UsersNet), {"k": [1, 2]}, "2 of 2.*module"),
        (small(), {"early_stopping": [False, True], "k": [1, 2]}, "2 of 4.*early_stopping"),
        (small(), {"optimizer": ["sgd", torch.optim.RMSprop]}, "optimizer class"),
        (small(), {"loss": [MixedLoss(torch.nn.MultiMarginLoss(p), 0.1) for p in (1, 2)]}, "loss"),
        (LogisticRegression(max_iter=1000), {"C": [0.1, 1]}, "LogisticRegression"),
    ],
)
def test_what_cannot_be_batched_is_fitted_one_by_one_with_one_warning(model, grid, reason):
    with pytest.warns(UserWarning, match=reason) as caught:
        searches = both(model, grid, scoring="neg_log_loss", cv=2)
    assert len(caught) == 1
    assert_same_results(*searches)


@pytest.mark.parametrize(
    ("model", "rows", "reason"),
    [
        (make_resampling_pipeline(RandomOverSampler(random_state=0), small()), X, "subclass"),
        (make_pipeline(KernelPCA(3, kernel="precomputed"), small()), X @ X.T, "precomputed"),
    ],
)
def test_pipelines_that_treat_rows_in_their_own_way_get_the_stock_search(model, rows, reason):
    with pytest.warns(UserWarning, match=f"2 of 2.*{reason}"):
        assert_same_results(*both(model, {"autkcclassifier__k": [1, 2]}, rows))


@pytest.mark.skipif(not hasattr(GridSearchCV, "set_callbacks"), reason="needs scikit-learn 1.9")
def test_scikit_learns_callbacks_are_called():
    class Tasks(list):
        def setup(self, estimator, context): ...
        def teardown(self, estimator, context): ...
        def on_fit_task_begin(self, estimator, context): ...
        def on_fit_task_end(self, estimator, context):
            self.append(context.task_name)

    stock, batched, args = Tasks(), Tasks(), (small(max_epochs=1), {"k": [1, 2]})
    GridSearchCV(*args, cv=ONE_SPLIT).set_callbacks(stock).fit(X, Y)
    with pytest.warns(UserWarning, match="set_callbacks"):
        BatchedGridSearchCV(*args, cv=ONE_SPLIT).set_callbacks(batched).fit(X, Y)
    assert batched == stock != []


@pytest.mark.parametrize(
    "convert", [np.ndarray.tolist, pd.DataFrame, pl.DataFrame, sparse.coo_array]
)
def test_folds_are_taken_by_position_from_any_container(convert):
    y, weights = (pd.Series(values, index=range(120, 0, -1)) for values in (Y, 1 + Y))
    options = {"fit_params": {"sample_weight": weights}, "scoring": "neg_log_loss"}
    options["cv"] = ShuffleSplit(1, test_size=0.5, random_state=0)
    assert_same_results(*both(small(max_epochs=1), {"k": [1, 2]}, convert(X), y, **options))


def test_progress_under_a_backend_that_returns_everything_at_once(capsys):
    search = BatchedGridSearchCV(small(max_epochs=1), {"k": [1, 2]}, cv=2, verbose=1, n_jobs=1)
    with joblib.parallel_config("multiprocessing"):
        search.fit(X, Y)
    assert "4/4" in capsys.readouterr().err


def test_workers_share_a_group():
    search = BatchedGridSearchCV(small(), GRID, scoring=trace, refit=False, cv=ONE_SPLIT)
    with joblib.parallel_config("threading"):
        shared = clone(search).set_params(n_jobs=2).fit(X, Y)
    assert_same_results(search.fit(X, Y), shared)
