import itertools
import pickle

import numpy as np
import pytest
import torch
from skorch import callbacks as stock

from skautkc import make_autkc_scorer
from skautkc.neural_network import StopTraining


@pytest.mark.parametrize("use_caching", [True, False])
def test_epoch_scoring_takes_our_scorer(small, blobs, use_caching):
    X, y = blobs
    scoring = stock.EpochScoring(
        make_autkc_scorer(k=5), name="mine", lower_is_better=False, use_caching=use_caching
    )
    model = small(callbacks=[scoring]).fit(X, y, X_val=X[:77], y_val=y[:77])
    mine, ours = ([row[name] for row in model.history_] for name in ("mine", "valid_autkc"))
    assert mine == pytest.approx(ours)


@pytest.mark.parametrize("use_caching", [True, False])
def test_epoch_scoring_on_shuffled_training_rows(small, blobs, use_caching):
    scoring = stock.EpochScoring("accuracy", on_train=True, use_caching=use_caching)
    assert small(callbacks=[("acc", scoring)]).fit(*blobs).history_[-1]["accuracy"] > 0.8


def test_early_stopping_stops_but_not_in_the_warm_up(small, blobs):
    stopper = stock.EarlyStopping("train_loss", patience=2, threshold=0.9)
    model = small(callbacks=[stopper], cross_entropy_epochs=5, max_epochs=30).fit(*blobs)
    assert model.n_iter_ == 5 + 1 + 2


def test_gradient_clipping_limits_the_steps(small, blobs):
    def moved(**params):
        model = small(hidden_layer_sizes=(), optimizer="sgd", **params).fit(*blobs)
        return np.abs(model.decision_function(blobs[0])).max()

    assert moved(callbacks=[stock.GradientNormClipping(1e-4)]) < moved() / 100


def test_a_scheduler_sets_the_rate_and_leaves_no_tensor_behind(small, blobs):
    scheduler = stock.LRScheduler(torch.optim.lr_scheduler.ExponentialLR, gamma=0.5)
    model = small(callbacks=[scheduler], lr_schedule="constant").fit(*blobs)
    assert [row["lr"] for row in model.history_] == pytest.approx(0.03 * 0.5 ** np.arange(6))
    assert b"_rebuild_tensor" not in pickle.dumps(model)


def test_a_freezer_keeps_a_layer_as_it_was(small, blobs):
    model = small(hidden_layer_sizes=(), callbacks=[stock.Freezer("head.bias")]).fit(*blobs)
    assert not model.module_.head.bias.any()
    assert model.module_.head.weight.any()


@pytest.mark.parametrize(
    ("callback", "remedy"),
    [
        (stock.LRScheduler(), "lr_schedule='constant'"),
        (stock.EarlyStopping(), "early_stopping=True"),
        (stock.EpochScoring("accuracy"), "early_stopping=True"),
        (stock.Checkpoint(), "checkpoint_dir"),
        (stock.PrintLog(), "verbose=True"),
        (stock.Freezer("0.*"), "matches no parameter.*hidden0.weight"),
        (stock.EarlyStopping("valid_autkc"), "lower_is_better=False"),
        (print, "not a skorch"),
    ],
)
def test_a_callback_that_cannot_work_names_the_setting_to_use(small, blobs, callback, remedy):
    with pytest.raises(ValueError, match=remedy):
        small(callbacks=[callback]).fit(*blobs)


def test_a_plateau_is_not_measured_against_the_warm_up(small, blobs):
    scheduler = stock.LRScheduler("ReduceLROnPlateau", patience=0, threshold=0.99)
    model = small(callbacks=[scheduler], lr_schedule="constant", cross_entropy_epochs=3)
    rates = [row["lr"] for row in model.fit(*blobs).history_]
    assert rates == pytest.approx([0.03] * 5 + [0.003])


def test_a_scheduler_is_refused_in_a_stream(small, blobs):
    with pytest.raises(ValueError, match="restart in each partial_fit"):
        small(callbacks=[stock.LRScheduler()]).partial_fit(*blobs, classes=range(6))


def test_skorch_can_save_the_history(small, blobs, tmp_path):
    small(callbacks=[stock.TrainEndCheckpoint(dirname=tmp_path)]).fit(*blobs)
    assert "train_loss" in (tmp_path / "train_end_history.json").read_text()


def stop_at(hook, call):
    calls = itertools.count(1)

    def stop(self, net, **kwargs):
        if next(calls) == call:
            raise StopTraining

    return type("Stop", (stock.Callback,), {hook: stop})()


@pytest.mark.parametrize(
    ("hook", "call", "n_epochs"),
    [
        ("on_epoch_end", 3, 3),
        ("on_epoch_begin", 3, 2),
        ("on_batch_begin", 13, 2),  # an epoch has four training and two validation batches
        ("on_batch_end", 14, 3),
        ("on_batch_end", 17, 3),
        ("on_grad_computed", 10, 3),
    ],
)
def test_a_stop_from_any_hook_leaves_a_true_history_and_the_best_weights(
    small, blobs, hook, call, n_epochs
):
    X, y = blobs
    model = small(callbacks=[stop_at(hook, call)], early_stopping=True, cross_entropy_epochs=0)
    model.set_params(lr=0.01).fit(X[:128], y[:128], X_val=X[176:], y_val=y[176:])
    assert model.n_iter_ == model.best_epoch_ == n_epochs
    assert all(row["train_loss"] > 0 and row["lr"] > 0 for row in model.history_)
    score = make_autkc_scorer(5)(model, X[176:], y[176:])
    assert model.history_[-1]["valid_autkc"] == pytest.approx(score)
