"""The course of `fit`, for either neural classifier."""

from typing import Any

from numpy.typing import ArrayLike

from skautkc._training.checkpoint import Checkpoint
from skautkc._training.early_stopping import RestoreBestEpoch, best_epoch
from skautkc._training.net import Net
from skautkc._validation import (
    check_count,
    check_flag,
    check_labels,
    draw_seed,
    encode_known_labels,
    encode_labels,
)
from skautkc.neural_network._checkpoint_key import checkpoint_path
from skautkc.neural_network._planning import (
    optimizer_name,
    resolve_settings,
    warn_if_all_warmup,
)
from skautkc.neural_network._run import describe_network, make_callbacks, plan_run, record_run
from skautkc.neural_network._splitting import split
from skautkc.neural_network._starting_module import starting_module


def fit(
    model: Any, X: Any, y: ArrayLike, sample_weight: ArrayLike | None, X_val: Any, y_val: Any
) -> None:
    goes_on = check_flag(model.warm_start, "warm_start") and hasattr(model, "module_")
    X = model._check_inputs(X, reset=not goes_on)
    labels = check_labels(y, X.shape[0], "y")
    if goes_on:
        codes = encode_known_labels(labels, model.classes_)
    else:
        model.classes_, codes = encode_labels(labels)
        model.history_, model._hold_out_seed = [], None
    # A resumed fit must draw what the killed one drew.
    needs_fixed_seed = model.random_state is None and model.checkpoint_dir is not None
    seed = 0 if needs_fixed_seed else draw_seed(model.random_state)
    describe_network(model, X, len(codes), goes_on, seed)
    train, valid = split(model, X, codes, sample_weight, X_val, y_val, seed)

    suggested = model._suggest_settings(len(train), optimizer_name(model.optimizer))
    settings = resolve_settings(model, suggested)
    if goes_on:
        settings["cross_entropy_epochs"] = 0
    warn_if_all_warmup(settings)
    plan = plan_run(model, settings, seed)
    module = starting_module(model, plan, train, goes_on)
    callbacks = make_callbacks(model, module, plan, train, valid)
    stopper = checkpoint = None
    if model.early_stopping:
        stopper = RestoreBestEpoch(check_count(model.n_iter_no_change, "n_iter_no_change"))
        callbacks.append(stopper)
    if model.checkpoint_dir is not None:
        path = checkpoint_path(model, settings, plan, module, [train, valid])
        checkpoint = Checkpoint(path, stopper)
        callbacks.append(checkpoint)

    net = Net(module, plan, model._source_factory(plan.device), callbacks).initialize()
    if checkpoint is None or not checkpoint.resume(net):
        net.train(train, valid)
    record_run(model, net, settings)
    best = best_epoch(net.history) if stopper else None
    model.best_epoch_ = None if best is None else plan.epochs_before + best
    model._stream = None
