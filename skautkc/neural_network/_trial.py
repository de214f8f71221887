"""Learns how long to train, from a trial run on most of the rows.

The trial uses cross-entropy alone, so its answer holds for every `loss` and `k`. It runs at a
constant rate, which is the mean of a cosine's, and each epoch's weights are averaged with the last
few, which does what a cosine's end would. One run thus shows how runs of every length would do.
"""

import math
from dataclasses import dataclass, replace
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np
import torch
from skorch.callbacks import Callback
from torch import Tensor

from skautkc._devices import autocast
from skautkc._held_out import hold_out
from skautkc._validation import is_auto
from skautkc.neural_network._architecture import Architecture
from skautkc.neural_network._batches import Rows
from skautkc.neural_network._callbacks import StopTraining
from skautkc.neural_network._settings import Settings, Values, resolve_settings
from skautkc.neural_network._trainer import Net, train

if TYPE_CHECKING:
    from skautkc.neural_network._base import NeuralClassifier

_HELD_OUT_SHARE = 0.15
_MIN_HELD_OUT, _MAX_HELD_OUT = 50, 5000
_MAX_STEPS, _MIN_EPOCHS, _MAX_EPOCHS = 6000, 20, 100
_MIN_GAIN, _AS_GOOD = 0.001, 0.004  # in log-loss
# A ranking goes on improving for a while after the log-loss has stopped.
_LENGTH_PER_BEST_EPOCH = 1.3
_SHORTEST = 4
_MAX_AUTOMATIC_DECAY = 1.5
_COLDNESSES = np.logspace(-2, 1.5, 8, base=2, dtype=np.float32).tolist()


def needs_trial(
    model: "NeuralClassifier", architecture: Architecture, rows: Rows, seed: int
) -> bool:
    """A warm start has seen every row, early stopping finds its own length, and images are slow."""
    is_open = is_auto(model.max_epochs) and not model.early_stopping
    is_new = not model.__sklearn_is_fitted__() and architecture.backbone is None
    if not (is_open and is_new and _count_held_out(rows) >= _MIN_HELD_OUT):
        return False
    try:
        return rows.units is None or len(split_for_trial(rows, seed)[1]) >= _MIN_HELD_OUT / 2
    except ValueError:  # each group has a class that no other has
        return False


def run_trial(
    model: "NeuralClassifier",
    architecture: Architecture,
    rows: Rows,
    suggested: Values,
    seed: int,
    began: float,
) -> Values:
    """What the trial finds. It is the same for every loss, so fits can share it."""
    settings = trial_settings(resolve_settings(model, architecture, suggested, seed), rows)
    kept, held_out = split_for_trial(
        rows.opened(architecture, settings, None, reused=True)[0], seed
    )
    module, watch = model._starting_module(architecture, settings, kept), LengthWatch(held_out, 1)
    train(module, architecture, replace(settings, began=began), kept, callbacks=[watch])
    return watch.findings[0]


def with_findings(
    model: "NeuralClassifier", architecture: Architecture, suggested: Values, findings: Values
) -> tuple[Architecture, Values]:
    """The whole run's decay stays, so data that overfits early is regularised more at each step.

    A user's count of warm-up epochs is left room for the loss that follows it.
    """
    max_epochs = findings["max_epochs"]
    if isinstance(warmup := model.cross_entropy_epochs, Integral):
        max_epochs = max(max_epochs, math.ceil(warmup / suggested["cross_entropy_epochs"]))
    decay = suggested["weight_decay"] * suggested["max_epochs"] / max_epochs
    decay = float(f"{min(decay, _MAX_AUTOMATIC_DECAY):.2g}")
    return architecture, suggested | {"max_epochs": max_epochs, "weight_decay": decay}


def trial_settings(settings: Settings, rows: Rows) -> Settings:
    steps_per_epoch = math.ceil(len(rows) / settings.batch_size)
    n_epochs = min(_MAX_EPOCHS, max(_MIN_EPOCHS, _MAX_STEPS // steps_per_epoch))
    return replace(
        settings,
        max_epochs=n_epochs,
        cross_entropy_epochs=n_epochs,
        schedule=_half_rate,
        compile=False,
        may_diverge=True,
        title="Choosing max_epochs, ",
    )


def split_for_trial(rows: Rows, seed: int) -> tuple[Rows, Rows]:
    real = rows.real_positions
    _, held_out = hold_out(real, rows.codes, _count_held_out(rows) / len(real), seed, rows.units)
    kept = np.setdiff1d(rows.positions, held_out)
    return replace(rows, positions=kept), replace(rows, positions=held_out)


def _half_rate(epoch: int, done: float) -> float:
    return 0.5 if epoch else 0.005 + 0.495 * done


def _count_held_out(rows: Rows) -> int:
    """Every class keeps a row to train on."""
    codes = rows.codes[rows.real_positions]
    n_spare = len(codes) - len(np.unique(codes))
    return min(round(_HELD_OUT_SHARE * len(codes)), n_spare // 2, _MAX_HELD_OUT)


@dataclass
class _Curve:
    """The held-out loss of one run."""

    lowest: float = math.inf
    lowest_at: int = 0
    best_epoch: int = 0
    """The last that was about as good as any. On a level loss, longer runs rank better."""
    is_over: bool = False

    def note(self, epoch: int, loss: float) -> None:
        if self.is_over:
            return
        if loss < self.lowest - _MIN_GAIN:
            self.lowest, self.lowest_at = loss, epoch
        if loss < self.lowest + _AS_GOOD:
            self.best_epoch = epoch
        self.is_over = epoch >= 1.25 * self.lowest_at + 4 or math.isnan(loss)


class LengthWatch(Callback):
    """Ends the trial once the averaged weights have stopped improving on the held-out rows.

    The net may hold several runs, stacked.
    """

    def __init__(self, held_out: Rows, n_runs: int) -> None:
        self.held_out, self.n_runs = held_out, n_runs
        self._curves = [_Curve() for _ in range(n_runs)]
        self._average: dict[str, Tensor] = {}

    @property
    def findings(self) -> list[Values]:
        lengths = (round(_LENGTH_PER_BEST_EPOCH * curve.best_epoch) for curve in self._curves)
        return [{"max_epochs": max(_SHORTEST, length)} for length in lengths]

    @torch.no_grad()
    def on_epoch_end(self, net: Net, **kwargs: object) -> None:
        epoch = len(net.history)
        for name, weight in net.module_.named_parameters():
            if epoch == 1:
                self._average[name] = weight.detach().clone()
            self._average[name].lerp_(weight, 5 / (epoch + 4))
        losses = self._losses(net)
        for curve, loss in zip(self._curves, losses, strict=True):
            curve.note(epoch, loss)
        if all(curve.is_over for curve in self._curves):
            raise StopTraining

    def _losses(self, net: Net) -> list[float]:
        """Each run's log-loss at its best temperature, since confidence is no part of a ranking."""
        module, settings = net.module_.eval(), net.settings
        totals = torch.zeros(len(_COLDNESSES), self.n_runs, device=settings.device)
        for inputs, codes, weights in self.held_out.batches(settings.batch_size, settings.device):
            with autocast(settings.device, settings.precision):
                scores = torch.func.functional_call(module, self._average, (inputs,))
            scores = scores.float().reshape(self.n_runs, len(codes), -1)
            true = codes.expand(self.n_runs, -1)[..., None]
            for total, factor in zip(totals, _COLDNESSES, strict=True):
                losses = -(scores * factor).log_softmax(-1).gather(-1, true)[..., 0]
                total += (losses if weights is None else losses * weights).sum(-1)
        return [_lowest(curve) / len(self.held_out) for curve in np.array(totals.T.tolist())]


def _lowest(values: np.ndarray) -> float:
    """The minimum of a parabola through the lowest of evenly spaced values and its neighbours."""
    at = int(values.argmin())
    if not 0 < at < len(values) - 1:
        return float(values[at])
    left, middle, right = values[at - 1 : at + 2]
    return float(middle - (right - left) ** 2 / (8 * (left + right - 2 * middle) + 1e-12))
