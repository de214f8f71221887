"""Fits the user's skorch callbacks to our net, or refuses those that cannot work with it."""

import copy
from typing import Any

from skorch import callbacks as stock

from skautkc._training.net import Net, StopTraining

_REPLACED = {
    stock.LoadInitState: "checkpoint_dir to resume a fit, or warm_start to continue one",
    stock.InputShapeSetter: "a module class that takes n_features",
}


class StockEarlyStopping(stock.Callback):
    """Runs skorch's EarlyStopping after the warm-up only, so that it never compares two losses."""

    def __init__(self, stopper: stock.EarlyStopping) -> None:
        self.stopper = stopper

    def on_train_begin(self, net: Net, **kwargs: Any) -> None:
        self.stopper.on_train_begin(net, **kwargs)

    def on_epoch_end(self, net: Net, **kwargs: Any) -> None:
        if net.history[-1, "phase"] == "warmup":
            return
        try:
            self.stopper.on_epoch_end(net, **kwargs)
        except KeyboardInterrupt:
            if self.stopper.misses_ < self.stopper.patience:  # a real Ctrl-C
                raise
            raise StopTraining from None

    def on_train_end(self, net: Net, **kwargs: Any) -> None:
        self.stopper.on_train_end(net, **kwargs)


def adapt_callbacks(
    callbacks: Any, *, has_validation: bool, has_schedule: bool, has_checkpoints: bool
) -> list[Any]:
    """Copies of the callbacks, so that a fit leaves no tensor in the estimator's parameters."""
    if not isinstance(callbacks, list | tuple):
        raise ValueError(f"callbacks must be a list of skorch callbacks, got {callbacks!r}.")
    adapted = []
    for entry in callbacks:
        name, given = entry if isinstance(entry, tuple | list) else (None, entry)
        callback = given() if isinstance(given, type) else copy.copy(given)
        remedy = _conflict(callback, has_validation, has_schedule, has_checkpoints)
        if remedy:
            raise ValueError(f"The callback {type(callback).__name__} cannot be used: {remedy}.")
        if isinstance(callback, stock.EarlyStopping):
            callback = StockEarlyStopping(callback)
        adapted.append(callback if name is None else (name, callback))
    return adapted


def _conflict(
    callback: Any, has_validation: bool, has_schedule: bool, has_checkpoints: bool
) -> str | None:
    if not isinstance(callback, stock.Callback):
        return "it is not a skorch.callbacks.Callback"
    for kind, setting in _REPLACED.items():
        if isinstance(callback, kind):
            return f"use {setting}"
    if isinstance(callback, stock.PrintLog):
        return "use verbose=True"
    if isinstance(callback, stock.LRScheduler) and has_schedule:
        return "it would fight the built-in schedule. Set lr_schedule='constant'"
    if isinstance(callback, stock.LRScheduler | stock.EarlyStopping) and has_checkpoints:
        return "a checkpoint cannot hold its state. Use lr_schedule and early_stopping instead"
    if isinstance(callback, stock.Checkpoint) and callback.monitor is not None:
        return (
            "the losses before and after the warm-up cannot be compared. Use early_stopping=True "
            "to keep the best epoch, or checkpoint_dir to survive a crash"
        )
    scores_validation = getattr(callback, "on_train", True) is False
    watches_validation = str(getattr(callback, "monitor", "")).startswith("valid_")
    if (scores_validation or watches_validation) and not has_validation:
        return "it needs validation rows. Set early_stopping=True, or pass X_val and y_val to fit"
    return None
