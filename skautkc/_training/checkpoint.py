"""Saves a fit after every epoch, and picks it up where it was killed."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from skorch.callbacks import Callback
from skorch.history import History

from skautkc._state.archive import read_archive, write_archive
from skautkc._training.early_stopping import RestoreBestEpoch
from skautkc._training.net import Net
from skautkc._training.tensors import (
    load_optimizer,
    load_weights,
    to_arrays,
    to_tensors,
    weights_of,
)


class Checkpoint(Callback):
    """Must be the last callback, so that it stores what all the others did."""

    def __init__(self, path: Path, early_stopping: RestoreBestEpoch | None) -> None:
        self.path = path
        self.early_stopping = early_stopping

    def resume(self, net: Net) -> bool:
        """Bring the net to the last stored epoch, if any. Returns whether training is finished."""
        if self.path.exists():
            try:
                state = to_tensors(read_archive(self.path, "checkpoint"))
            except ValueError as error:
                raise ValueError(f"{error} To train this fit anew, delete that file.") from error
            load_weights(net.module_, state["weights"], f"{self.path} is of another network.")
            net.history = History({"batches": [], **row} for row in state["history"])
            if state["finished"]:
                return True
            load_optimizer(net.optimizer_, state["optimizer"])
            net.scaler_.load_state_dict(state["scaler"])
            for name, parameter in net.module_.named_parameters():
                parameter.requires_grad_(name not in state["frozen"])
            if self.early_stopping is not None:
                self.early_stopping.best_weights_ = state["best_weights"]
        # Fail now, not after the first epoch.
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.path.parent).close()
        except OSError as error:
            message = f"Cannot write to checkpoint_dir: {error.strerror}"
            raise OSError(error.errno, message, str(self.path.parent)) from error
        return False

    def on_epoch_end(self, net: Net, **kwargs: Any) -> None:
        self._write(
            net,
            finished=False,
            optimizer=net.optimizer_.state_dict(),
            scaler=net.scaler_.state_dict(),
            frozen=[name for name, p in net.module_.named_parameters() if not p.requires_grad],
            best_weights=self.early_stopping and self.early_stopping.best_weights_,
        )

    def on_train_end(self, net: Net, **kwargs: Any) -> None:
        self._write(net, finished=True)

    def _write(self, net: Net, **state: Any) -> None:
        state |= {"weights": weights_of(net.module_), "history": scalar_history(net)}
        write_archive(self.path, "checkpoint", to_arrays(state))


def scalar_history(net: Net) -> list[dict[str, Any]]:
    """The net's history as plain rows, without what it holds for single batches."""
    return [
        {
            name: value.item() if isinstance(value, np.generic) else value
            for name, value in row.items()
            if isinstance(value, bool | int | float | str | np.number | np.bool_)
            and not name.endswith("_batch_count")
        }
        for row in net.history
    ]
