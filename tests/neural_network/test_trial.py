"""The number of epochs that "auto" learns from held-out rows."""

import numpy as np
import pytest
from sklearn.datasets import make_blobs
from skorch.callbacks import GradientNormClipping

from skautkc import AUTKCClassifier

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
