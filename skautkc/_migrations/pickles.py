"""The names that old pickles of a `net_` or a `module_` hold, and that have since gone."""

import sys
from types import ModuleType

import numpy as np
import torch
from skorch.callbacks import Callback
from torch import Tensor, nn

from skautkc._migrations.networks import State
from skautkc.neural_network import _batches, _callbacks, _optimizers, _trainer
from skautkc.neural_network._architecture import Architecture, Matrix
from skautkc.neural_network._settings import Settings


class Standardize(nn.Module):
    __module__ = "skautkc.neural_network"
    mean: Tensor
    scale: Tensor

    def forward(self, inputs: Tensor) -> Tensor:
        return (inputs - self.mean.to(inputs.dtype)).div_(self.scale.to(inputs.dtype)).float()


class Shrink(nn.Module):
    __module__ = "skautkc.neural_network"
    scale: Tensor

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs / self.scale


class _Net(_trainer.Net):
    def __setstate__(self, state: State) -> None:
        plan = state.pop("plan")
        state["settings"] = plan.but(cross_entropy_epochs=plan.n_warmup_epochs)
        self.__class__ = _trainer.Net
        self.__setstate__({"best_weights_": None} | state)


class _Finished(Callback):
    """One of our callbacks, whose work ended with its fit."""


def _feature_source(
    X: Matrix, *, device: torch.device, keep_sparse: bool, keep_float64: bool, reused: bool
) -> _batches.Source:
    return _batches.dense_source(X, device=device, keep_float64=keep_float64, reused=reused)


def _mixed_source(
    X: Matrix, *, dense_columns: np.ndarray, sparse_columns: np.ndarray, device: torch.device
) -> _batches.Source:
    split: State = {"dense_columns": dense_columns, "sparse_columns": sparse_columns}
    columns = Architecture(n_classes=0, seed=0, n_features=X.shape[1], **split)
    return _batches.MixedSource(X, architecture=columns, device=device)


_TRAINING: dict[str, dict[str, object]] = {
    "checkpoint": {"Checkpoint": _Finished},
    "early_stopping": {"RestoreBestEpoch": _Finished},
    "mixed": {"MixedSource": _mixed_source},
    "net": {"Net": _Net},
    "plan": {"Plan": Settings},
    "progress": {"Progress": _Finished},
    "schedules": {"Cosine": _optimizers.Cosine, "Step": _optimizers.Step},
    "skorch_callbacks": {"AfterWarmup": _callbacks.AfterWarmup},
    "sources": {"feature_source": _feature_source},
}


def register_training_modules() -> None:
    for name, contents in _TRAINING.items():
        module = sys.modules[f"skautkc._training.{name}"] = ModuleType(f"skautkc._training.{name}")
        vars(module).update(contents)
