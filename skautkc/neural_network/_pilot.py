"""Learns how long to train, from a trial run on most of the rows.

The trial uses cross-entropy alone, so its answer holds for every `loss` and `k`. It runs at a
constant rate, which is the mean of a cosine's, and each epoch's weights are averaged with the last
few, which does what a cosine's end would. One run thus shows how runs of every length would do.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from skorch.callbacks import Callback
from torch import Tensor

from skautkc._devices import autocast
from skautkc._training.net import Net, StopTraining
from skautkc._training.plan import Plan
from skautkc._training.progress import Progress
from skautkc._training.rows import Rows, hold_out
from skautkc._training.train import train
from skautkc.neural_network._design import Inputs, Raw, Spec
from skautkc.neural_network._job import Job
from skautkc.neural_network._running import plan_job
from skautkc.neural_network._starting_module import starting_module

_HELD_OUT_SHARE = 0.15
_MIN_HELD_OUT, _MAX_HELD_OUT = 50, 5000
_MAX_STEPS, _MIN_EPOCHS, _MAX_EPOCHS = 6000, 20, 100
_MIN_GAIN, _AS_GOOD = 0.001, 0.004  # in log-loss
# A ranking goes on improving for a while after the log-loss has stopped.
_LENGTH_PER_BEST_EPOCH = 1.3
_SHORTEST = 4


def needs_pilot(job: Job[Raw, Inputs, Spec]) -> bool:
    """A warm start has seen every row, and early stopping finds its own length."""
    params = job.params
    is_open = isinstance(params.max_epochs, str) and not params.early_stopping
    return is_open and job.start is None and _count_held_out(job) >= _MIN_HELD_OUT


def choose_length(job: Job[Raw, Inputs, Spec]) -> int:
    plan = plan_pilot(job)
    rows, held_out = split_for_pilot(job, replace(job, valid=None).rows(plan.device)[0])
    watch = LengthWatch(held_out, n_runs=1)
    progress = [Progress(len(rows), "Choosing max_epochs")] if job.params.verbose else []
    module = starting_module(job, plan, rows)
    make_source = job.design.source_factory(job.spec, plan.device, reused=False)
    train(module, plan, rows, None, None, make_source=make_source, callbacks=[watch, *progress])
    return watch.lengths[0]


def plan_pilot(job: Job[Raw, Inputs, Spec]) -> Plan:
    steps_per_epoch = math.ceil(len(job.train.positions) / job.settings.batch_size)
    n_epochs = min(_MAX_EPOCHS, max(_MIN_EPOCHS, _MAX_STEPS // steps_per_epoch))
    return replace(
        plan_job(job),
        n_epochs=n_epochs,
        n_warmup_epochs=n_epochs,
        schedule=_half_rate,
        compile=False,
        may_diverge=True,
    )


def split_for_pilot(job: Job[Raw, Inputs, Spec], rows: Rows) -> tuple[Rows, Rows]:
    fraction = _count_held_out(job) / len(rows)
    kept, held_out = hold_out(rows.positions, rows.codes, fraction, job.seed)
    return replace(rows, positions=kept), replace(rows, positions=held_out)


def _half_rate(epoch: int, done: float) -> float:
    return 0.5 if epoch else 0.005 + 0.495 * done


def _count_held_out(job: Job[Raw, Inputs, Spec]) -> int:
    """Every class keeps a row to train on."""
    codes = job.train.codes[job.train.positions]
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
    def lengths(self) -> list[int]:
        return [max(_SHORTEST, round(_LENGTH_PER_BEST_EPOCH * c.best_epoch)) for c in self._curves]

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
        module, plan = net.module_.eval(), net.plan
        coldness = torch.logspace(-2, 1.5, 8, base=2, device=plan.device)
        totals = torch.zeros(len(coldness), self.n_runs, device=plan.device)
        for inputs, codes, weights in self.held_out.batches(plan.batch_size, plan.device):
            with autocast(plan.device, plan.precision):
                scores = torch.func.functional_call(module, self._average, (inputs,))
            scores = scores.float().reshape(self.n_runs, len(codes), -1)
            true = codes.expand(self.n_runs, -1)[..., None]
            for total, factor in zip(totals, coldness, strict=True):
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
