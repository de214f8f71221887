"""The course of `partial_fit`, for either neural classifier."""

import dataclasses
import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from skautkc._devices import resolve_device
from skautkc._training.net import Net
from skautkc._training.rows import Rows
from skautkc._training.tensors import load_optimizer, to_arrays
from skautkc._validation import (
    check_flag,
    check_labels,
    draw_seed,
    encode_known_labels,
    partial_fit_classes,
    training_weights,
)
from skautkc.neural_network._planning import (
    optimizer_name,
    resolve_settings,
)
from skautkc.neural_network._run import describe_network, make_callbacks, plan_run, record_run
from skautkc.neural_network._starting_module import starting_module

# A chunk's size says nothing of the stream's, and must not move the automatic rates.
_TYPICAL_STREAM_ROWS = 50_000
_STREAM_WARMUP_CALLS = 10


def partial_fit(
    model: Any, X: Any, y: ArrayLike, classes: ArrayLike | None, sample_weight: ArrayLike | None
) -> None:
    _refuse_whole_set_settings(model)
    goes_on = hasattr(model, "module_")
    X = model._check_inputs(X, reset=not goes_on)
    model.classes_ = partial_fit_classes(classes, model.classes_ if goes_on else None)
    codes = encode_known_labels(check_labels(y, X.shape[0], "y"), model.classes_)
    seed = draw_seed(model.random_state)
    describe_network(model, X, _TYPICAL_STREAM_ROWS, goes_on, seed)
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
    plan = plan_run(model, settings, seed)
    plan = dataclasses.replace(plan, n_epochs=1, n_warmup_epochs=int(warms_up), schedule=None)
    module = starting_module(model, plan, train, goes_on)
    callbacks = make_callbacks(model, module, plan, train, None, is_stream=True)
    net = Net(module, plan, model._source_factory(plan.device), callbacks).initialize()
    kind = type(net.optimizer_).__name__
    if stream["optimizer"] == kind:
        # The moments carry over, while lr and the like are read afresh.
        groups = net.optimizer_.state_dict()["param_groups"]
        load_optimizer(net.optimizer_, {"state": stream["state"], "param_groups": groups})
    net.train(train, None)
    state = to_arrays(net.optimizer_.state_dict()["state"])
    model._stream = {"optimizer": kind, "state": state, "weight_sum": weight_sum, "n_rows": n_rows}
    record_run(model, net, settings)
    model.best_epoch_ = model._hold_out_seed = None


def _refuse_whole_set_settings(model: Any) -> None:
    conflicts = {
        "early_stopping=True": check_flag(model.early_stopping, "early_stopping"),
        "checkpoint_dir": model.checkpoint_dir is not None,
        "class_weight='balanced'": isinstance(model.class_weight, str),
    }
    for setting, is_set in conflicts.items():
        if is_set:
            raise ValueError(f"{setting} needs all the rows at once. Unset it, or use fit.")
