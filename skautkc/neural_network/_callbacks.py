"""What watches a run: the user's skorch callbacks, and our own guards against a spoilt fit."""

import copy
import math
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, TypeAlias

import torch
from skorch import NeuralNet
from skorch import callbacks as stock
from torch import Tensor, nn
from torch.nn import functional as F

from skautkc._warn import warn_user

if TYPE_CHECKING:
    from skautkc.neural_network._base import NeuralClassifier

NamedCallback: TypeAlias = stock.Callback | tuple[str, stock.Callback]

# The loss changes with the phase, so epochs are compared by the AUTKC of their last few rows.
_ROWS = 128
_K = 5
_FAR_WORSE = 0.2

_REPLACED = {
    stock.PrintLog: "verbose=True",
    stock.LoadInitState: "checkpoint_dir to resume a fit, or warm_start to continue one",
    stock.InputShapeSetter: "a module class that takes n_features",
}


class StopTraining(Exception):
    """Raise this in a callback to end training and keep the model.

    skorch uses KeyboardInterrupt for that, which here abandons the fit, as Ctrl-C should.
    """

    __module__ = "skautkc.neural_network"


class AfterWarmup(stock.Callback):
    """Runs a callback that compares epochs after the warm-up only, so it never sees two losses."""

    def __init__(self, watcher: stock.Callback) -> None:
        self.watcher = watcher

    def initialize(self) -> "AfterWarmup":
        self.watcher.initialize()
        return self

    def on_train_begin(self, net: NeuralNet, **kwargs: object) -> None:
        self.watcher.on_train_begin(net, **kwargs)

    def on_epoch_end(self, net: NeuralNet, **kwargs: object) -> None:
        if net.history[-1, "phase"] == "warmup":
            return
        try:
            self.watcher.on_epoch_end(net, **kwargs)
        except KeyboardInterrupt:
            watcher = self.watcher
            if isinstance(watcher, stock.EarlyStopping) and watcher.misses_ >= watcher.patience:
                raise StopTraining from None
            raise  # a real Ctrl-C

    def on_train_end(self, net: NeuralNet, **kwargs: object) -> None:
        self.watcher.on_train_end(net, **kwargs)


def adapt_callbacks(
    model: "NeuralClassifier", module: nn.Module, *, has_validation: bool
) -> list[NamedCallback]:
    """Copies of the callbacks, so that a fit leaves no tensor in the estimator's parameters."""
    callbacks = [] if model.callbacks is None else model.callbacks
    if not isinstance(callbacks, list | tuple):
        raise ValueError(f"callbacks must be a list of skorch callbacks, got {callbacks!r}.")
    adapted = []
    for entry in callbacks:
        name, given = entry if isinstance(entry, tuple | list) else (None, entry)
        callback = given() if isinstance(given, type) else copy.copy(given)
        if remedy := _conflict(callback, model, module, has_validation):
            raise ValueError(f"The callback {type(callback).__name__} cannot be used: {remedy}.")
        if _compares_epochs(callback):
            callback = AfterWarmup(callback)
        adapted.append(callback if name is None else (name, callback))
    return adapted


def _compares_epochs(callback: stock.Callback) -> bool:
    if isinstance(callback, stock.LRScheduler) and callback.step_every == "epoch":
        return getattr(callback.policy, "__name__", callback.policy) == "ReduceLROnPlateau"
    return isinstance(callback, stock.EarlyStopping)


def _conflict(
    callback: object, model: "NeuralClassifier", module: nn.Module, has_validation: bool
) -> str | None:
    if not isinstance(callback, stock.Callback):
        return "it is not a skorch.callbacks.Callback"
    for kind, setting in _REPLACED.items():
        if isinstance(callback, kind):
            return f"use {setting}"
    if isinstance(callback, stock.ParamMapper):
        return _unmatched_patterns(callback, [name for name, _ in module.named_parameters()])
    if isinstance(callback, stock.LRScheduler | stock.EarlyStopping):
        if model._stream is not None:
            return "it would restart in each partial_fit. Call set_params(lr=...) between them"
        if model.checkpoint_dir is not None:
            return "a checkpoint cannot hold its state. Use lr_schedule and early_stopping instead"
    if isinstance(callback, stock.LRScheduler) and model.lr_schedule != "constant":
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
    if (scores_validation or monitor.startswith("valid_")) and not has_validation:
        return "it needs validation rows. Set early_stopping=True, or pass X_val and y_val to fit"
    return None


def _unmatched_patterns(mapper: stock.ParamMapper, names: list[str]) -> str | None:
    patterns = mapper.initialize().patterns
    if any(mapper.filter_parameters(patterns, [(name, None) for name in names])):
        return None
    return f"{mapper.patterns!r} matches no parameter; they have names like {', '.join(names[:4])}"


def check_loss(loss: float, epoch: int, lr: float) -> None:
    if not math.isfinite(loss):
        raise _divergence_error(epoch, f"the loss was {loss}", lr)


def check_weights(module: nn.Module, epoch: int, lr: float) -> None:
    """The last step has no loss after it that would show its damage."""
    if not all(parameter.isfinite().all() for parameter in module.parameters()):
        raise _divergence_error(epoch, "the weights became NaN or infinite", lr)


def _divergence_error(epoch: int, symptom: str, lr: float) -> ValueError:
    return ValueError(
        f"Training diverged: in epoch {epoch}, {symptom}. Lower lr (now {lr:g}) or weight_decay, "
        "or bring the features to a common scale."
    )


def count_hits(scores: Tensor, true: Tensor, k: int) -> Tensor:
    """For each row, how many of the top-1 to top-k lists hold its class. A tie is a miss."""
    ranks = scores.shape[1] - (scores < scores.gather(1, true[:, None])).sum(1)
    return (k + 1 - ranks).clamp(min=0)


class CollapseWatch:
    """It keeps its numbers on the device until the end, so it adds no wait to an epoch."""

    def __init__(self, batch_size: int) -> None:
        self._credits: list[Tensor] = []
        # The scores and the classes of the epoch's last steps, of which the last may be short.
        self.steps: deque[tuple[Tensor, Tensor]] = deque(maxlen=math.ceil(_ROWS / batch_size) + 1)

    def end_epoch(self) -> None:
        scores, codes = (torch.cat(parts) for parts in zip(*self.steps, strict=True))
        self.steps.clear()
        if len(codes) >= _ROWS:
            k = min(_K, scores.shape[1] - 1)
            self._credits.append((count_hits(scores, codes, k) / k).mean())

    def warn(self, lr: float) -> None:
        credits = torch.stack(self._credits).tolist() if len(self._credits) > 1 else [0.0]
        if credits[-1] < max(credits) - _FAR_WORSE:
            warn_user(
                f"Training ended far worse than it had been: AUTKC on the training rows fell from "
                f"{max(credits):.2f} to {credits[-1]:.2f}. Lower lr (now {lr:g})."
            )


@contextmanager
def guard_small_convolutions(
    module: nn.Module, device: torch.device, precision: torch.dtype
) -> Iterator[None]:
    """Work around wrong gradients in torch's bfloat16 convolution on a CPU.

    When the input is smaller than the stride, as deep inside a network fed very small images, the
    weights' gradient is read from uninitialised memory (seen in torch 2.14).
    """
    with ExitStack() as hooks:
        if device.type == "cpu" and precision == torch.bfloat16:
            for layer in module.modules():
                if isinstance(layer, nn.Conv2d) and _can_be_padded(layer):
                    hooks.enter_context(layer.register_forward_pre_hook(_pad_to_stride))
        yield


def _can_be_padded(layer: nn.Conv2d) -> bool:
    """Whether zeros up to the stride's length leave the layer's output the same."""
    return (
        max(layer.stride) > 1
        and layer.padding_mode == "zeros"
        and not isinstance(layer.padding, str)
        and all(0 < 2 * p < k for p, k in zip(layer.padding, layer.kernel_size, strict=True))
    )


def _pad_to_stride(layer: nn.Conv2d, inputs: tuple[Tensor, ...]) -> Tensor | None:
    sides = zip(inputs[0].shape[-2:], layer.stride, strict=True)
    below, right = (max(0, stride - side) for side, stride in sides)
    return F.pad(inputs[0], (0, right, 0, below)) if below or right else None
