import copy
import pickle
import random
import sys
import warnings

import numpy as np
import pytest
import torch
from joblib import Parallel, delayed
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from skorch import NeuralNet
from skorch.callbacks import Callback
from torch import nn

from skautkc import AUTKCClassifier, autkc_score, make_autkc_scorer
from skautkc.losses import LOSS_NAMES, AUTKCLoss, MixedLoss, make_loss
from skautkc.neural_network import StopTraining
from tests.networks import UsersNet


def column(model, name):
    return [row[name] for row in model.history_]


def assert_same_model(a, b, X):
    np.testing.assert_array_equal(a.decision_function(X), b.decision_function(X))


@pytest.mark.parametrize("loss", LOSS_NAMES)
def test_every_loss_trains_by_name(small, blobs, loss):
    model = small(loss=loss, k=2, cross_entropy_epochs=1).fit(*blobs)
    assert make_autkc_scorer(k=3)(model, *blobs) > 0.8
    assert column(model, "train_loss")[-1] < column(model, "train_loss")[1]


def test_training_equals_a_bare_torch_loop(blobs):
    X, y = torch.tensor(blobs[0], dtype=torch.float32), torch.tensor(blobs[1])
    module = nn.Linear(8, 6)
    settings = {"lr": 0.1, "weight_decay": 0.01}
    model = AUTKCClassifier(module=module, standardize=False, loss="autkc_exp", k=2, **settings)
    model.set_params(optimizer="sgd", lr_schedule="constant", batch_size=240, max_epochs=5)
    model.set_params(cross_entropy_epochs=2, label_smoothing=0.2).fit(X, y)
    optimizer = torch.optim.SGD(module.parameters(), momentum=0.9, nesterov=True, **settings)
    losses = []
    for criterion in [nn.CrossEntropyLoss(label_smoothing=0.2)] * 2 + [
        make_loss("autkc_exp", 2)
    ] * 3:
        optimizer.zero_grad()
        losses.append(criterion(module(X), y))
        losses[-1].backward()
        optimizer.step()
    np.testing.assert_allclose(column(model, "train_loss"), torch.stack(losses).tolist(), rtol=1e-5)
    np.testing.assert_allclose(model.decision_function(X), module(X).detach(), atol=1e-5)


def test_outputs_agree_with_each_other(small, blobs):
    X, y = blobs
    model = small().fit(X, y)
    probabilities = model.predict_proba(X)
    np.testing.assert_allclose(probabilities.sum(1), 1, rtol=1e-5)
    np.testing.assert_allclose(np.exp(model.predict_log_proba(X)), probabilities, atol=1e-6)
    assert np.isfinite(model.predict_log_proba(1000 * X)).all()
    assert isinstance(model.net_, NeuralNet)
    np.testing.assert_allclose(model.net_.predict_proba(X), probabilities, atol=1e-5)
    assert small().fit(X, y < 3).decision_function(X).shape == (240,)


@pytest.mark.parametrize(
    ("warmup", "max_epochs", "expected"),
    [(2, 6, 2), (0, 6, 0), (0.5, 5, 2), (0.99, 1, 0), (0.29, 100, 29)],
)
def test_the_warm_up_is_a_count_or_a_fraction(small, blobs, warmup, max_epochs, expected):
    model = small(cross_entropy_epochs=warmup, max_epochs=max_epochs).fit(
        blobs[0][:12], blobs[1][:12]
    )
    assert column(model, "phase") == ["warmup"] * expected + ["main"] * (max_epochs - expected)
    assert column(model, "epoch") == list(range(1, max_epochs + 1))
    assert list(model.history_[0]) == ["epoch", "phase", "train_loss", "lr", "valid_autkc"]


def test_a_warm_up_that_leaves_the_loss_nothing_warns(small, blobs):
    with pytest.warns(UserWarning, match="leaves the chosen loss none") as caught:
        small(cross_entropy_epochs=6).fit(*blobs)
    assert caught[0].filename == __file__


def test_schedules(small, blobs):
    def rates(**params):
        return column(small(lr=0.01, **params).fit(*blobs), "lr")

    assert rates(lr_schedule="constant") == [0.01] * 6
    assert rates(lr_schedule="step") == pytest.approx([1e-2, 1e-2, 1e-3, 1e-3, 1e-4, 1e-4])
    halved = rates(lr_schedule="step", lr_schedule_params={"step_size": 4, "gamma": 0.5})
    assert halved == [0.01] * 4 + [0.005] * 2
    cosine = 0.005 * (1 + np.cos(np.pi * np.arange(6) / 6))
    assert rates(lr_schedule_params={"ramp": 0}) == pytest.approx(cosine)


def test_few_rows_are_regularised_more_unless_they_start_a_stream():
    X, y = np.random.default_rng(0).normal(size=(12_000, 4)), np.arange(12_000) % 7
    few, many = (AUTKCClassifier(max_epochs=1).fit(X[:n], y[:n]) for n in (500, 12_000))
    stream = AUTKCClassifier().partial_fit(X[:500], y[:500], classes=range(7))
    assert few.dropout_ > many.dropout_ == stream.dropout_
    assert few.weight_decay_ > 10 * max(many.weight_decay_, stream.weight_decay_)


def test_auto_values_are_in_fitted_attributes(blobs):
    blobs = [part[:30] for part in blobs]
    model = AUTKCClassifier(random_state=0).fit(*blobs)
    autos = [
        name
        for name, value in model.get_params().items()
        if value == "auto" and name not in ("device", "verbose")
    ]
    values = {name: getattr(model, f"{name}_") for name in autos}
    assert values.pop("hidden_layer_sizes") == (512, 256)  # only "auto" starts at the class shares
    explicit = clone(model).set_params(**values)
    assert_same_model(explicit.fit(*blobs), model, blobs[0])
    assert model.score(*blobs) > 0.9


def test_k_is_capped_below_the_number_of_classes(small, blobs):
    assert_same_model(small(k=50).fit(*blobs), small(k=5).fit(*blobs), blobs[0])
    assert small(k=50).fit(*blobs).k_ == 5


@pytest.mark.parametrize(
    "params",
    [
        {"optimizer": "sgd", "lr": "auto"},
        {"optimizer": "sgd", "optimizer_params": {"momentum": 0}, "lr": 0.5},
        {"optimizer": torch.optim.RMSprop, "lr": "auto"},
        {
            "optimizer": torch.optim.LBFGS,
            "lr": 0.1,
            "batch_size": 240,
            "dropout": 0,
            "max_epochs": 2,
            "lr_schedule": "constant",
        },
        {"optimizer_params": {"foreach": True}},
        {"loss": AUTKCLoss(2)},
        {"loss": nn.MultiMarginLoss()},
        {"precision": "bfloat16"},
        {"precision": "float16"},
    ],
)
def test_other_optimizers_losses_and_precisions(small, blobs, params):
    model = small(**params).fit(*blobs)
    assert model.score(*blobs) > 0.8
    assert all(p.dtype == torch.float32 for p in model.module_.parameters())


def test_compile_trains_through_the_compiler_and_keeps_the_module_plain(small, blobs):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    with torch.compiler.set_stance(force_backend=backend):
        compiled = small(compile=True, dropout=0.2).fit(*blobs)
    assert len(graphs) == 1
    assert type(compiled.module_) is nn.Sequential
    assert_same_model(compiled, small(dropout=0.2).fit(*blobs), blobs[0])


def test_early_stopping_ignores_the_warm_up_and_restores_the_best_epoch(small, blobs):
    X, y = blobs
    model = small(early_stopping=True, n_iter_no_change=2, cross_entropy_epochs=8, max_epochs=60)
    model.set_params(lr=0.3, validation_k=2).fit(X[:120], y[:120], X_val=X[120:], y_val=y[120:])
    scores = column(model, "valid_autkc")
    assert model.best_epoch_ == 9 + np.argmax(scores[8:])
    assert model.n_iter_ == model.best_epoch_ + 2 < 60
    restored = autkc_score(y[120:], model.decision_function(X[120:]), k=2)
    assert restored == pytest.approx(max(scores[8:]))


def test_early_stopping_holds_out_rows_even_with_classes_of_one_row(small, blobs):
    X, y = blobs
    y[:3] = [10, 11, 12]
    model = small(early_stopping=True).fit(X, y)
    assert len(model.classes_) == 9
    assert column(model, "valid_autkc")[-1] > 0.8


def test_validation_rows_alone_only_record(small, blobs):
    X, y = blobs
    watched = small().fit(X, y, X_val=X[:4], y_val=[y[0], 77, 77, 77])
    assert_same_model(watched, small().fit(X, y), X)
    assert 0 < column(watched, "valid_autkc")[-1] <= 0.25


def test_the_seed_decides_the_model_and_no_global_generator_moves(small, own, blobs):
    def states():
        numpy_state = np.random.get_state()  # noqa: NPY002
        return pickle.dumps([torch.get_rng_state().numpy(), numpy_state, random.getstate()])

    for model in (small(dropout=0.3, loss="noised_top_k_hinge"), own(module=UsersNet)):
        before = states()
        first = pickle.loads(pickle.dumps(clone(model).fit(*blobs)))
        unseeded = clone(model).set_params(random_state=None).fit(*blobs)
        assert states() == before
        torch.rand(1)
        assert_same_model(clone(model).fit(*blobs), first, blobs[0])
        assert unseeded.history_ != first.history_


def test_our_networks_are_reproducible_in_threads(small, blobs):
    model = small(dropout=0.3, input_dropout=0.1, loss="noised_top_k_hinge")
    fits = Parallel(n_jobs=3, prefer="threads")(delayed(clone(model).fit)(*blobs) for _ in range(3))
    for fitted in fits:
        assert_same_model(fitted, model.fit(*blobs), blobs[0])


def test_a_module_instance_is_copied(own, blobs):
    module = UsersNet()
    before = copy.deepcopy(module.state_dict())
    assert own(module=module, max_epochs=12).fit(*blobs).score(*blobs) > 0.7
    torch.testing.assert_close(module.state_dict(), before)


def test_module_params_reach_a_class_and_a_lazy_module_works(own, blobs):
    model = own(module=UsersNet, standardize=False).set_params(module__width=5).fit(*blobs)
    assert model.module_[0].out_features == 5
    lazy = own(module=lambda n_features, n_classes: nn.LazyLinear(n_classes)).fit(*blobs)
    assert_same_model(copy.deepcopy(lazy), lazy, blobs[0])


def test_batch_norm_survives_a_last_batch_of_one_row(own, blobs):
    X, y = blobs[0][:129], blobs[1][:129]
    model = own(module=UsersNet, batch_size=128).fit(X, y)
    assert len(model.predict(X)) == 129
    assert len(model.predict(X[:1])) == 1


def test_warm_start_goes_on_from_the_weights_with_no_warm_up(small, blobs):
    X, y = blobs
    model = small(warm_start=True, max_epochs=3).fit(X, y)
    before = model.decision_function(X)
    model.set_params(lr=1e-9, dropout=0.5).fit(X[y < 3] + 1, y[y < 3])
    np.testing.assert_allclose(model.decision_function(X), before, atol=1e-4)
    assert column(model, "epoch") == [1, 2, 3, 4, 5, 6]
    assert column(model, "phase")[3:] == ["main"] * 3
    with pytest.raises(ValueError, match="call add_classes"):
        model.fit(X, y + 1)
    with pytest.raises(ValueError, match="cannot change the shape"):
        model.set_params(hidden_layer_sizes=(5,)).fit(X, y)


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_partial_fit_equals_fit_at_a_constant_rate_even_across_pickles(small, blobs, optimizer):
    options = {"lr_schedule": "constant", "cross_entropy_epochs": 2, "optimizer": optimizer}
    options["weight_decay"] = 1e-3  # "auto" plans for more rows in a stream
    stream = small(**options)
    for _ in range(6):
        stream = pickle.loads(pickle.dumps(stream.partial_fit(*blobs, classes=range(6))))
    whole = small(**options).fit(*blobs)
    assert stream.history_ == whole.history_
    assert_same_model(stream, whole, blobs[0])


def test_partial_fit_learns_from_chunks_and_follows_a_new_rate(small, blobs):
    X, y = blobs
    model = small()
    for rows in np.array_split(np.arange(240), 12):
        model.partial_fit(X[rows], y[rows], classes=np.arange(7))
    model.set_params(lr=0.001).partial_fit(X[:1], y[:1])
    assert model.score(X, y) > 0.7
    assert column(model, "lr")[-2:] == [0.03, 0.001]


def test_weights_count_across_calls_of_partial_fit(small, blobs):
    def shift(weight):
        model = small(optimizer="sgd", optimizer_params={"momentum": 0}, weight_decay=0)
        before = model.partial_fit(*blobs, classes=range(6)).decision_function(blobs[0])
        model.partial_fit(blobs[0][:9], blobs[1][:9], sample_weight=np.full(9, weight))
        return np.abs(model.decision_function(blobs[0]) - before).max()

    assert shift(0.01) < shift(1) / 50


class Interrupt(Callback):
    def on_epoch_end(self, net, **kwargs):
        raise KeyboardInterrupt


def test_ctrl_c_ends_a_search(small, blobs):
    with pytest.raises(KeyboardInterrupt):
        GridSearchCV(small(callbacks=[Interrupt()]), {"k": [1, 2]}, cv=2).fit(*blobs)


@pytest.mark.parametrize("warm_start", [False, True])
@pytest.mark.parametrize(
    "failure", [{"callbacks": [Interrupt()]}, {"optimizer": "sgd", "lr": 1e20}]
)
def test_a_failed_fit_leaves_what_was_there(small, blobs, warm_start, failure):
    X, y = blobs
    fresh, fitted = small(warm_start=warm_start), small(warm_start=warm_start).fit(X, y)
    for model in (fresh, fitted):
        with pytest.raises((KeyboardInterrupt, ValueError)):
            model.set_params(**failure).fit(X[::-1], y)
    with pytest.raises(NotFittedError):
        fresh.predict(X)
    assert_same_model(fitted, small().fit(X, y), X)
    assert len(fitted.history_) == 6


def test_only_verbose_prints(small, blobs, capsys):
    small().fit(*blobs)
    assert capsys.readouterr() == ("", "")
    small(verbose=True).fit(*blobs)
    assert "epoch 6/6: 100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"loss": "autkc"}, "autkc_square"),
        ({"loss": nn.CrossEntropyLoss}, "instance of a torch criterion"),
        ({"k": 0}, "k must be"),
        ({"k": 2.5}, "k must be"),
        ({"k": 3, "loss": AUTKCLoss(2)}, "k has no effect"),
        ({"loss_params": {"a": 1}, "loss": AUTKCLoss(2)}, "loss_params has no effect"),
        ({"loss": nn.Linear(1, 1)}, "would not train"),
        ({"loss_params": {"temperature": 1}}, "no option 'temperature'"),
        ({"loss_params": {"k": 1}}, "use k"),
        ({"optimizer": "adam"}, "'adamw', 'sgd'"),
        ({"optimizer_params": {"lr": 1}}, "use lr"),
        ({"optimizer_params": {"momentum": 0.5}}, "AdamW.*momentum"),
        ({"optimizer": "sgd", "lr": 1e20}, "diverged.*Lower lr"),
        ({"lr": float("nan")}, "lr must be"),
        ({"lr_schedule": "linear"}, "cosine"),
        ({"lr_schedule_params": {"gamma": 0.1}}, "no option 'gamma'"),
        ({"cross_entropy_epochs": 1.5}, "cross_entropy_epochs"),
        ({"max_epochs": 0}, "max_epochs"),
        ({"batch_size": -1}, "batch_size"),
        ({"hidden_layer_sizes": (4, 0)}, "hidden_layer_sizes"),
        ({"dropout": 1}, "dropout"),
        ({"standardize": "yes"}, "standardize"),
        ({"class_weight": "even"}, "class_weight"),
        ({"device": "cuda:99"}, "not available.*'cpu'"),
        ({"device": "gpu"}, "device must be"),
        ({"precision": "int8"}, "precision"),
        ({"random_state": "seed"}, "random_state"),
        ({"module_params": {"width": 2}}, "module_params has no effect"),
        ({"module": UsersNet, "dropout": 0.1}, "dropout has no effect"),
        ({"module": UsersNet, "module_params": {"depth": 2}}, "depth"),
        ({"module": nn.Linear}, "n_features="),
        ({"module": "mlp"}, "module must be"),
        ({"module": nn.Linear(8, 9)}, r"shape \(n_rows, 6\).*\(2, 9\)"),
        ({"module": nn.Linear(3, 6)}, "fails on a batch"),
        ({"loss": AUTKCLoss(reduction="sum")}, "reduction='mean'"),
    ],
)
def test_a_bad_setting_is_named(own, blobs, params, message):
    with pytest.raises(ValueError, match=message):
        own(**params).fit(*blobs)


def test_bad_calls_are_named(small, blobs):
    X, y = blobs
    calls = {
        "only one class": lambda: small().fit(X, 0 * y),
        "240 rows, but 239 labels": lambda: small().fit(X, y[1:]),
        "passed together": lambda: small().fit(X, y, X_val=X),
        "No label of y_val": lambda: small().fit(X, y, X_val=X, y_val=y.astype(str)),
        "expecting 8 features": lambda: small().fit(X, y, X_val=X[:, 1:], y_val=y),
        "classes must be passed": lambda: small().partial_fit(X, y),
        "needs all the rows": lambda: small(early_stopping=True).partial_fit(X, y, classes=y),
        "negative": lambda: small().fit(X, y, sample_weight=y - 1),
    }
    for message, call in calls.items():
        with pytest.raises(ValueError, match=message):
            call()


def test_a_module_that_returns_probabilities_is_refused(own, blobs):
    with pytest.raises(ValueError, match="final softmax"):
        own(module=nn.Sequential(nn.Linear(8, 6), nn.Softmax(1))).fit(*blobs)


def test_a_function_that_reuses_its_layers_leaks_nothing(own, blobs):
    layer = nn.Linear(8, 6)
    before = layer.weight.clone()
    own(module=lambda n_features, n_classes: nn.Sequential(layer)).fit(*blobs)
    assert torch.equal(layer.weight, before)


def test_a_frozen_batch_norm_keeps_its_statistics(own, blobs):
    module = UsersNet()
    module[1].requires_grad_(False)
    assert not own(module=module, standardize=False).fit(*blobs).module_[1].running_mean.any()


def test_a_warm_start_never_validates_on_rows_that_it_trained_on(small):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 50)), rng.integers(10, size=200)
    options = {"hidden_layer_sizes": (64,), "max_epochs": 10, "validation_k": 1, "warm_start": True}
    options["cross_entropy_epochs"] = 7
    model = small(early_stopping=True, **options).fit(X, y).set_params(random_state=1).fit(X, y)
    assert model.score(X, y) > 0.8
    assert max(column(model, "valid_autkc")) < 0.4
    with pytest.raises(ValueError, match="validate on training data"):
        small(**options).fit(X, y).set_params(early_stopping=True).fit(X, y)
    small(**options).fit(X[:100], y[:100]).set_params(early_stopping=True).fit(X[100:], y[100:])


def test_validation_can_watch_the_whole_area(small, blobs):
    X, y = blobs
    model = small(validation_k=None).fit(X, y, X_val=X, y_val=y)
    expected = autkc_score(y, model.decision_function(X), k=None)
    assert column(model, "valid_autkc")[-1] == pytest.approx(expected)


def test_a_stream_warms_up_for_ten_calls_at_a_rate_that_falls(blobs):
    model = AUTKCClassifier(hidden_layer_sizes=(8,))
    with pytest.warns(UserWarning, match="only 5 rows"):
        model.partial_fit(blobs[0][:5], blobs[1][:5], classes=range(6))
    for _ in range(11):
        model.partial_fit(*blobs)
    assert column(model, "phase") == ["warmup"] * 10 + ["main"] * 2
    for_few_rows, *rates = column(model, "lr")
    assert rates == sorted(rates, reverse=True)
    assert for_few_rows < rates[0] > rates[-1]


def test_a_callback_can_stop_training(small, blobs):
    class Stop(Callback):
        def on_epoch_end(self, net, **kwargs):
            raise StopTraining

    assert small(callbacks=[Stop()]).fit(*blobs).n_iter_ == 1


def test_torchs_default_type_does_not_matter(small, blobs):
    torch.set_default_dtype(torch.float64)
    try:
        assert small().fit(*blobs).score(*blobs) > 0.8
    finally:
        torch.set_default_dtype(torch.float32)


def test_sgd_survives_a_first_step_that_float16_skips(small, blobs):
    X, y = 30 * blobs[0], blobs[1]
    model = small(optimizer="sgd", precision="float16", standardize=False, lr=1e-3).fit(X, y)
    assert model.net_.scaler_.get_scale() < 2**16
    assert model.score(X, y) > 0.6


def test_a_float16_stream_keeps_its_gradient_scale(small, blobs):
    X, y = 30 * blobs[0], blobs[1]
    scores = []
    for precision in ("float32", "float16"):
        model = small(precision=precision, standardize=False, lr=0.01, loss="cross_entropy")
        for rows in np.array_split(np.arange(240), 60):
            model = copy.deepcopy(model.partial_fit(X[rows], y[rows], classes=range(6)))
        scores.append(model.score(X, y))
    assert scores[1] > scores[0] - 0.1 > 0.5


@pytest.mark.parametrize(
    "mode", [torch.inference_mode, torch.no_grad, lambda: torch.autocast("cpu")]
)
def test_the_callers_torch_mode_does_not_reach_in(small, blobs, mode):
    expected = small().fit(*blobs).decision_function(blobs[0])
    with mode():
        model = pickle.loads(pickle.dumps(small().fit(*blobs)))
        np.testing.assert_array_equal(model.decision_function(blobs[0]), expected)
    assert not model.module_.head.weight.is_inference()


def test_a_fit_that_ends_far_worse_than_it_was_warns(small, blobs):
    class Wreck(Callback):
        def on_epoch_begin(self, net, **kwargs):
            if len(net.history) == 6:
                net.module_.head.weight.data.neg_()

    with pytest.warns(UserWarning, match=r"far worse.*from 0\.9\d to 0\.\d\d. Lower lr") as caught:
        small(callbacks=[Wreck()]).fit(*blobs)
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        small().fit(blobs[0], np.random.default_rng(0).permutation(blobs[1]))


@pytest.mark.parametrize(
    "params",
    [
        {"class_weight": {"a": 2, "z": 3}},
        {"loss": "noised_top_k_hinge", "loss_params": {"margin": {"a": 2, "z": 3}}},
    ],
)
def test_settings_by_label_may_name_one_that_a_fold_lacks(small, blobs, params):
    X, y = blobs[0], np.array(list("abcdef"))[blobs[1]]
    assert small(**params).fit(X, y).score(X, y) > 0.8


def test_class_weights_of_another_type_are_refused(small, blobs):
    with pytest.raises(ValueError, match="label '0', but the classes are 0, 1"):
        small(class_weight={"0": 2}).fit(*blobs)


@pytest.mark.parametrize("schedule", ["cosine", "step", "constant"])
def test_the_net_pickles(small, blobs, schedule, tmp_path):
    model = small(lr_schedule=schedule, verbose=True, checkpoint_dir=tmp_path).fit(*blobs)
    net = pickle.loads(pickle.dumps(model.net_))
    np.testing.assert_array_equal(net.predict(blobs[0]), model.predict(blobs[0]))


def test_early_stopping_has_room_to_stop_with_automatic_lengths(small):
    X, y = np.zeros((32_000, 1)), np.arange(32_000) % 3
    model = small(max_epochs="auto", batch_size=16_000, early_stopping=True).fit(X, y)
    assert model.n_iter_ == model.best_epoch_ + 10 < model.max_epochs_


def test_cross_entropy_is_mixed_in_unless_the_warm_up_is_the_users(small, blobs):
    def weight(**params):
        return small(max_epochs=2, **params).fit(*blobs).cross_entropy_weight_

    assert weight() > 0 == weight(cross_entropy_epochs=1) == weight(loss="cross_entropy")
    options = {"cross_entropy_epochs": 1, "label_smoothing": 0}
    by_name = small(cross_entropy_weight=0.5, **options).fit(*blobs)
    by_instance = small(loss=MixedLoss(AUTKCLoss(), 0.5), **options).fit(*blobs)
    np.testing.assert_allclose(
        *(m.decision_function(blobs[0]) for m in (by_name, by_instance)), atol=1e-4
    )


def test_listing_a_models_names_needs_no_torch(small, blobs, monkeypatch):
    model = small(max_epochs=1).fit(*blobs)
    assert "module_" in dir(model)
    monkeypatch.setitem(sys.modules, "torch", None)
    assert not {"module_", "net_"} & set(dir(model))
