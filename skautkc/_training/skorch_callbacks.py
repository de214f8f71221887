"""Fits the user's skorch callbacks to our net, or refuses those that cannot work with it."""

import copy
from dataclasses import dataclass

from skorch import callbacks as stock

from skautkc._training.net import NamedCallback, Net, StopTraining

_REPLACED = {
    stock.PrintLog: "verbose=True",
    stock.LoadInitState: "checkpoint_dir to resume a fit, or warm_start to continue one",
    stock.InputShapeSetter: "a module class that takes n_features",
}


@dataclass(frozen=True)
class Context:
    """What decides whether a callback can work in a fit."""

    parameter_names: list[str]
    has_validation: bool
    has_schedule: bool
    has_checkpoints: bool
    is_stream: bool


class AfterWarmup(stock.Callback):
    """Runs a callback that compares epochs after the warm-up only, so it never sees two losses."""

    def __init__(self, watcher: stock.Callback) -> None:
        self.watcher = watcher

    def initialize(self) -> "AfterWarmup":
        self.watcher.initialize()
        return self

    def on_train_begin(self, net: Net, **kwargs: object) -> None:
        self.watcher.on_train_begin(net, **kwargs)

    def on_epoch_end(self, net: Net, **kwargs: object) -> None:
        if net.history[-1, "phase"] == "warmup":
            return
        try:
            self.watcher.on_epoch_end(net, **kwargs)
        except KeyboardInterrupt:
            watcher = self.watcher
            if isinstance(watcher, stock.EarlyStopping) and watcher.misses_ >= watcher.patience:
                raise StopTraining from None
            raise  # a real Ctrl-C

    def on_train_end(self, net: Net, **kwargs: object) -> None:
        self.watcher.on_train_end(net, **kwargs)


def adapt_callbacks(callbacks: object, context: Context) -> list[NamedCallback]:
    """Copies of the callbacks, so that a fit leaves no tensor in the estimator's parameters."""
    if not isinstance(callbacks, list | tuple):
        raise ValueError(f"callbacks must be a list of skorch callbacks, got {callbacks!r}.")
    adapted = []
    for entry in callbacks:
        name, given = entry if isinstance(entry, tuple | list) else (None, entry)
        callback = given() if isinstance(given, type) else copy.copy(given)
        remedy = _conflict(callback, context)
        if remedy:
            raise ValueError(f"The callback {type(callback).__name__} cannot be used: {remedy}.")
        if _compares_epochs(callback):
            callback = AfterWarmup(callback)
        adapted.append(callback if name is None else (name, callback))
    return adapted


def _compares_epochs(callback: stock.Callback) -> bool:
    if isinstance(callback, stock.LRScheduler) and callback.step_every == "epoch":
        return getattr(callback.policy, "__name__", callback.policy) == "ReduceLROnPlateau"
    return isinstance(callback, stock.EarlyStopping)


def _conflict(callback: object, context: Context) -> str | None:
    if not isinstance(callback, stock.Callback):
        return "it is not a skorch.callbacks.Callback"
    for kind, setting in _REPLACED.items():
        if isinstance(callback, kind):
            return f"use {setting}"
    if isinstance(callback, stock.ParamMapper):
        return _unmatched_patterns(callback, context.parameter_names)
    if isinstance(callback, stock.LRScheduler | stock.EarlyStopping):
        if context.is_stream:
            return "it would restart in each partial_fit. Call set_params(lr=...) between them"
        if context.has_checkpoints:
            return "a checkpoint cannot hold its state. Use lr_schedule and early_stopping instead"
    if isinstance(callback, stock.LRScheduler) and context.has_schedule:
        return "it would fight the built-in schedule. Set lr_schedule='constant'"
    if isinstance(callback, stock.Checkpoint) and callback.monitor is not None:
        return (
            "the losses before and after the warm-up cannot be compared. Use early_stopping=True "
            "to keep the best epoch, or checkpoint_dir to survive a crash"
        )
    monitor = str(getattr(callback, "monitor", ""))
    if monitor == "valid_autkc" and getattr(callback, "lower_is_better", False):
        return "a higher valid_autkc is better. Give it lower_is_better=False"
    scores_validation = getattr(callback, "on_train", True) is False
    if (scores_validation or monitor.startswith("valid_")) and not context.has_validation:
        return "it needs validation rows. Set early_stopping=True, or pass X_val and y_val to fit"
    return None


def _unmatched_patterns(mapper: stock.ParamMapper, names: list[str]) -> str | None:
    patterns = mapper.initialize().patterns
    if any(mapper.filter_parameters(patterns, [(name, None) for name in names])):
        return None
    return f"{mapper.patterns!r} matches no parameter; they have names like {', '.join(names[:4])}"
