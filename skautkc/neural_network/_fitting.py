"""The course of `fit` and `partial_fit`, for either neural classifier."""

import dataclasses
import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from skorch.history import History
from torch import nn

from skautkc._devices import resolve_device
from skautkc._training.checkpoint import Checkpoint, scalar_history
from skautkc._training.early_stopping import RestoreBestEpoch, best_epoch
from skautkc._training.net import Net
from skautkc._training.plan import Plan
from skautkc._training.progress import Progress
from skautkc._training.rows import Rows
from skautkc._training.skorch_callbacks import Context, adapt_callbacks
from skautkc._training.tensors import load_optimizer, to_arrays
from skautkc._validation import (
    check_count,
    check_flag,
    check_labels,
    draw_seed,
    encode_known_labels,
    encode_labels,
    partial_fit_classes,
    training_weights,
)
from skautkc.neural_network._checkpoint_key import checkpoint_path
from skautkc.neural_network._planning import (
    AUTO_SETTINGS,
    make_plan,
    optimizer_name,
    resolve_settings,
    warn_if_all_warmup,
)
from skautkc.neural_network._splitting import split
from skautkc.neural_network._starting_module import starting_module

# A chunk's size says nothing of the stream's, and must not move the automatic rates.
_TYPICAL_STREAM_ROWS = 50_000
_STREAM_WARMUP_CALLS = 10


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
    _describe_network(model, X, goes_on, seed)
    train, valid = split(model, X, codes, sample_weight, X_val, y_val, seed)

    suggested = model._suggest_settings(len(train), optimizer_name(model.optimizer))
    settings = resolve_settings(model, suggested)
    if goes_on:
        settings["cross_entropy_epochs"] = 0
    warn_if_all_warmup(settings)
    plan = _plan(model, settings, seed)
    module = starting_module(model, plan, train, goes_on)
    callbacks = _callbacks(model, module, plan, train, valid)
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
    _record(model, net, settings)
    best = best_epoch(net.history) if stopper else None
    model.best_epoch_ = None if best is None else plan.epochs_before + best
    model._stream = None


def partial_fit(
    model: Any, X: Any, y: ArrayLike, classes: ArrayLike | None, sample_weight: ArrayLike | None
) -> None:
    _refuse_whole_set_settings(model)
    goes_on = hasattr(model, "module_")
    X = model._check_inputs(X, reset=not goes_on)
    model.classes_ = partial_fit_classes(classes, model.classes_ if goes_on else None)
    codes = encode_known_labels(check_labels(y, X.shape[0], "y"), model.classes_)
    seed = draw_seed(model.random_state)
    _describe_network(model, X, goes_on, seed)
    if not goes_on:
        model.history_, model._stream = [], None
        if len(codes) < 10 and model._architecture.get("standardize") is True:
            warnings.warn(
                f"The first call fixes the standardisation, and has only {len(codes)} rows. Start "
                "with more, or scale the features yourself and set standardize=False.",
                stacklevel=3,
            )
    stream = model._stream or {"optimizer": None, "weight_sum": 0.0, "n_rows": 0}

    # Weights are relative to all rows so far, so that one call can count for more than another.
    weights = training_weights(codes, model.classes_, sample_weight, model.class_weight)
    weights = np.ones(len(codes)) if weights is None else weights
    positions = np.flatnonzero(weights)
    weight_sum, n_rows = stream["weight_sum"] + weights.sum(), stream["n_rows"] + len(positions)
    weights = weights * (n_rows / weight_sum)
    source = model._source_factory(resolve_device(model.device))(X)
    train = Rows(source, positions, codes, None if (weights == 1).all() else weights)

    optimizer = optimizer_name(model.optimizer)
    batch_size = model._suggest_settings(len(train), optimizer)["batch_size"]
    overrides = {"batch_size": batch_size, "cross_entropy_epochs": _STREAM_WARMUP_CALLS}
    suggested = model._suggest_settings(_TYPICAL_STREAM_ROWS, optimizer)
    settings = resolve_settings(model, suggested | overrides)
    phases = [row["phase"] for row in model.history_[-1:]]
    warms_up = "main" not in phases and len(model.history_) < settings["cross_entropy_epochs"]
    plan = _plan(model, settings, seed)
    plan = dataclasses.replace(plan, n_epochs=1, n_warmup_epochs=int(warms_up), schedule=None)
    module = starting_module(model, plan, train, goes_on)
    callbacks = _callbacks(model, module, plan, train, None, is_stream=True)
    net = Net(module, plan, model._source_factory(plan.device), callbacks).initialize()
    kind = type(net.optimizer_).__name__
    if stream["optimizer"] == kind:
        # The moments carry over, while lr and the like are read afresh.
        groups = net.optimizer_.state_dict()["param_groups"]
        load_optimizer(net.optimizer_, {"state": stream["state"], "param_groups": groups})
    net.train(train, None)
    state = to_arrays(net.optimizer_.state_dict()["state"])
    model._stream = {"optimizer": kind, "state": state, "weight_sum": weight_sum, "n_rows": n_rows}
    _record(model, net, settings)
    model.best_epoch_ = model._hold_out_seed = None


def rebuild_net(model: Any) -> Net:
    """A net for a model that was stored without one."""
    fitted = {name: getattr(model, f"{name}_") for name in AUTO_SETTINGS}
    plan = _plan(model, resolve_settings(model, fitted), seed=0)
    net = Net(model.module_, plan, model._source_factory(plan.device), []).initialize()
    net.history = History({"batches": [], **row} for row in model.history_)
    return net


def _refuse_whole_set_settings(model: Any) -> None:
    conflicts = {
        "early_stopping=True": check_flag(model.early_stopping, "early_stopping"),
        "checkpoint_dir": model.checkpoint_dir is not None,
        "class_weight='balanced'": isinstance(model.class_weight, str),
    }
    for setting, is_set in conflicts.items():
        if is_set:
            raise ValueError(f"{setting} needs all the rows at once. Unset it, or use fit.")


def _describe_network(model: Any, X: Any, goes_on: bool, seed: int) -> None:
    previous = model._architecture if goes_on else None
    first_seed = previous["seed"] if previous else seed
    model._architecture = model._describe_network(X, previous) | {"seed": first_seed}


def _plan(model: Any, settings: dict[str, Any], seed: int) -> Plan:
    return make_plan(
        model,
        settings,
        n_classes=len(model.classes_),
        epochs_before=len(model.history_),
        seed=seed,
        augment=model._make_augment(),
    )


def _callbacks(
    model: Any,
    module: nn.Module,
    plan: Plan,
    train: Rows,
    valid: Rows | None,
    is_stream: bool = False,
) -> list[Any]:
    callbacks = adapt_callbacks(
        [] if model.callbacks is None else model.callbacks,
        Context(
            parameter_names=[name for name, _ in module.named_parameters()],
            has_validation=valid is not None,
            has_schedule=plan.schedule is not None,
            has_checkpoints=model.checkpoint_dir is not None,
            is_stream=is_stream,
        ),
    )
    return [*callbacks, Progress(len(train))] if model.verbose else callbacks


def _record(model: Any, net: Net, settings: dict[str, Any]) -> None:
    before = len(model.history_)
    rows = [
        {"epoch": 0, "phase": "", "train_loss": 0.0, "lr": 0.0, "valid_autkc": None}
        | row
        | {"epoch": before + row["epoch"]}
        for row in scalar_history(net)
    ]
    model.history_ = [*model.history_, *rows]
    model.n_iter_ = len(rows)
    vars(model).update({f"{name}_": value for name, value in settings.items()})
    if model.k_ is not None:
        model.k_ = min(model.k_, len(model.classes_) - 1)
    model.optimizer_params_ = {
        name: value
        for name, value in net.plan.make_optimizer.keywords.items()
        if name not in settings
    }
    net.optimizer_.state.clear()  # twice the size of the weights, and on their device
    model.module_, model._net = net.module_.eval(), net
