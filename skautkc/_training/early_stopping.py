"""Stops when validation AUTKC no longer rises, and goes back to the best epoch."""

import copy
from typing import Any

from skorch.callbacks import Callback

from skautkc._training.net import Net, StopTraining


def best_epoch(history: Any) -> int | None:
    """The first epoch after the warm-up that has the highest validation AUTKC."""
    candidates = [row for row in history if row["phase"] == "main"]
    return max(candidates, key=lambda row: row["valid_autkc"])["epoch"] if candidates else None


class RestoreBestEpoch(Callback):
    """Warm-up epochs neither use up patience nor count as best: the chosen loss has not run."""

    def __init__(self, patience: int) -> None:
        self.patience = patience
        self.best_weights_: dict[str, Any] | None = None

    def on_epoch_end(self, net: Net, **kwargs: Any) -> None:
        best = best_epoch(net.history)
        if best == len(net.history):
            self.best_weights_ = copy.deepcopy(net.module_.state_dict())
        elif best is not None and len(net.history) - best >= self.patience:
            raise StopTraining

    def on_train_end(self, net: Net, **kwargs: Any) -> None:
        if self.best_weights_ is not None:
            net.module_.load_state_dict(self.best_weights_)
            self.best_weights_ = None
