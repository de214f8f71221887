"""What "auto" learns from held-out rows."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.datasets import make_blobs
from skorch.callbacks import GradientNormClipping

from skautkc import AUTKCClassifier
from skautkc.model_selection import BatchedGridSearchCV
from skautkc.neural_network import _defaults, _trial

X, Y = make_blobs(400, n_features=20, centers=8, cluster_std=12, random_state=0)


def fit(y=Y, sample_weight=None, **params):
    options = {"hidden_layer_sizes": (64,), "batch_size": 128, "lr": 0.03, "random_state": 0}
    return AUTKCClassifier(**options | params).fit(X, y, sample_weight)


@pytest.fixture(scope="module")
def chosen():
    return fit()


def test_classes_that_overlap_get_a_shorter_run_than_labels_free_of_noise(chosen):
    exact = (X[:, 0] > 0) + 2 * (X[:, 1] * X[:, 2] > 0)
    assert fit(exact).max_epochs_ > 2 * chosen.max_epochs_


def test_a_slower_rate_gets_a_longer_run(chosen):
    assert fit(lr=0.005).max_epochs_ > 2 * chosen.max_epochs_


@pytest.mark.parametrize(
    "params",
    [
        {"k": 2},
        {"loss": "cross_entropy"},
        {"loss": "top_k_entropy", "cross_entropy_weight": 1.0},
        {"callbacks": [GradientNormClipping(1e-3)]},
    ],
)
def test_the_length_does_not_depend_on_the_loss_or_callbacks(chosen, params):
    assert fit(**params).max_epochs_ == chosen.max_epochs_


def test_the_model_is_that_of_the_chosen_length_on_all_rows(chosen, epochs):
    given = fit(max_epochs=chosen.max_epochs_, weight_decay=chosen.weight_decay_)
    assert epochs == list(range(1, chosen.max_epochs_ + 1))
    scores = chosen.decision_function(X) * chosen.temperature_
    np.testing.assert_allclose(given.decision_function(X), scores, rtol=1e-5)


def test_a_count_of_warm_up_epochs_leaves_the_loss_some():
    assert fit(cross_entropy_epochs=30).history_[-1]["phase"] == "main"


def test_classes_of_one_row_stay():
    y = np.where(np.arange(400) < 250, 8 + np.arange(400), Y)
    assert len(fit(y, np.linspace(1, 2, 400)).classes_) == 258


def test_a_diverging_trial_ends_in_the_usual_error():
    with pytest.raises(ValueError, match="diverged"):
        fit(optimizer="sgd", lr=1e30)


def test_fits_that_differ_in_their_loss_share_the_trial(chosen, tmp_path, epochs):
    fit(checkpoint_dir=tmp_path)
    epochs.clear()
    other = fit(checkpoint_dir=tmp_path, k=2)
    assert epochs == list(range(other.cross_entropy_epochs_ + 1, chosen.max_epochs_ + 1))


def test_a_shared_trial_does_not_pass_on_another_fits_warm_up(chosen, tmp_path):
    assert fit(checkpoint_dir=tmp_path, cross_entropy_epochs=30).max_epochs_ == 43
    assert fit(checkpoint_dir=tmp_path, cross_entropy_epochs=1).max_epochs_ == chosen.max_epochs_


def test_the_temperature_makes_confidence_match_accuracy():
    rows, y = make_blobs(6000, n_features=10, centers=8, cluster_std=5, random_state=0)
    model = AUTKCClassifier(
        hidden_layer_sizes=(32,), label_smoothing=0.3, lr=0.03, random_state=0
    ).fit(rows[:3000], y[:3000])
    accuracy, scores = model.score(rows[3000:], y[3000:]), model.decision_function(rows[3000:])
    assert softmax(scores, 1).max(1).mean() == pytest.approx(accuracy, abs=0.03)
    assert softmax(scores * model.temperature_, 1).max(1).mean() < accuracy - 0.1


def test_folds_give_a_small_table_the_shape_that_is_clearly_better(monkeypatch):
    # Of the two shapes, one that can hardly learn must lose, whichever it is.
    suggest = _defaults.suggest_network
    for deep, wide, best in [((1, 1), (32,), (32,)), ((32, 32), (1,), (32, 32))]:
        first = lambda *args, deep=deep: replace(suggest(*args), hidden_layer_sizes=deep)  # noqa: E731
        monkeypatch.setattr(_defaults, "suggest_network", first)
        monkeypatch.setattr(
            _trial, "with_one_wide_layer", partial(replace, hidden_layer_sizes=wide)
        )
        monkeypatch.setattr(_trial, "_MAX_EPOCHS", 6)
        model = AUTKCClassifier(batch_size=128, lr=0.03, random_state=0)
        search = BatchedGridSearchCV(
            model,
            {"k": [1, 2]},
            scoring=lambda fitted, X, y, best=best: fitted.hidden_layer_sizes_ == best,
            cv=[(np.arange(400), np.arange(9))],
        ).fit(X, Y)
        assert search.cv_results_["mean_test_score"].tolist() == [1, 1]
        assert search.best_estimator_.hidden_layer_sizes_ == best
