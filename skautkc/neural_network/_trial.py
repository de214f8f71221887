"""Learns from held-out rows how long to train, which layers to have, and how far to trust scores.

A trial uses cross-entropy alone, so its answer holds for every `loss` and `k`. It runs at a
constant rate, which is the mean of a cosine's, and each epoch's weights are averaged with the last
few, which does what a cosine's end would. One run thus shows how runs of every length would do.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy import optimize, special
from skorch.callbacks import Callback
from torch import Tensor

from skautkc._cached import cached
from skautkc._calibration import fit_top_temperature
from skautkc._devices import autocast
from skautkc._held_out import hold_out
from skautkc._tensors import weights_of
from skautkc._validation import is_auto
from skautkc.neural_network._architecture import Architecture, Values
from skautkc.neural_network._batches import Rows
from skautkc.neural_network._callbacks import StopTraining
from skautkc.neural_network._defaults import with_one_wide_layer
from skautkc.neural_network._settings import Settings, count_sampled
from skautkc.neural_network._stacking import cut, estimate_capacity, train_stacked
from skautkc.neural_network._trainer import Net, RunState

if TYPE_CHECKING:
    from skautkc.neural_network._base import NeuralClassifier

_HELD_OUT_SHARE = 0.15
_MIN_HELD_OUT, _ENOUGH_HELD_OUT, _MAX_HELD_OUT = 50, 300, 3000
_MAX_FOLDS = 3
_MIN_EPOCHS, _MAX_EPOCHS, _MAX_STEPS = 4, 100, 4000
_PATIENT_STEPS = 100
_GAIN_PER_STEP = 1e-5  # in log-loss: the longer a trial has run, the more it must still gain
_CHANCE = 5.0  # a difference in the held-out rows' total log-loss that says little
# A ranking goes on improving for a while after the log-loss has stopped.
_LENGTH_PER_BEST_EPOCH = 1.5
# That of text goes on for longer still, as its rare terms catch up.
_SPARE_STEPS, _SPARE_EPOCHS = 1000, (5, 12)
_MAX_AUTOMATIC_DECAY = 1.5
# A whole run ends more sure of itself than its trial, and a top-k loss on all classes adds to that.
# On ten real sets this varied less than any statistic of the two networks' scores.
_SHARPENING = (1.07, 1.17)
_KEPT_SCORES = 64
_OFFSETS = ("new_class_offset", "count_offset")
_COLDNESSES = np.logspace(-2, 1.5, 8, base=2, dtype=np.float32).tolist()


class Curve:
    """The held-out loss of one trial after each epoch, and the scores at its last good one."""

    scores: np.ndarray
    """Of each row: the true class's, the highest, and one that stands for each of the rest."""
    classes: np.ndarray
    """Of all those but the last."""

    def __init__(self) -> None:
        self.losses: list[float] = []
        self.is_over = False

    def note(self, loss: float, scores: np.ndarray, classes: np.ndarray, n_steps: int) -> None:
        """`n_steps`: how many an epoch has."""
        self.losses.append(loss if math.isfinite(loss) else math.inf)
        if self.losses[-1] <= min(self.losses) + _CHANCE / len(scores):
            self.scores, self.classes = scores, classes
        epoch = len(self.losses)
        patience = max(epoch // 3, math.ceil(_PATIENT_STEPS / n_steps))
        gain = min(self.losses[:-patience], default=math.inf) - min(self.losses[-patience:])
        is_level = gain < _GAIN_PER_STEP * min(epoch * n_steps, _MAX_STEPS)
        self.is_over = is_level or not math.isfinite(loss)


@dataclass(frozen=True, eq=False)
class Trial:
    """Of one network on some encoded rows. Fits that differ only in rates and losses share one."""

    model: "NeuralClassifier"
    architecture: Architecture
    rows: Rows
    seed: int

    @cached
    def folds(self) -> list[np.ndarray]:
        """The positions to hold out: several sets of a small table, and none if there is no trial.

        A warm start has seen every row, early stopping finds its own length, and images are slow.
        """
        model, rows, real = self.model, self.rows, self.rows.real_positions
        is_open = is_auto(model.max_epochs) and not model.early_stopping
        if not is_open or model.__sklearn_is_fitted__() or self.architecture.backbone is not None:
            return []
        # Every class keeps a row, but with a codebook the rows tell how often a new code comes.
        codes = rows.codes if model.codebook is None else np.zeros_like(rows.codes)
        n_spare = len(real) - len(np.unique(codes[real]))
        count = min(round(_HELD_OUT_SHARE * len(real)), n_spare // 2, _MAX_HELD_OUT)
        if count < _MIN_HELD_OUT:
            return []
        # Descriptions make a trial dear, however few the rows are.
        n_folds = min(_MAX_FOLDS, math.ceil(_ENOUGH_HELD_OUT / (_HELD_OUT_SHARE * len(rows))))
        seeds, share = range(self.seed, self.seed + n_folds), count / len(real)
        try:
            folds = [hold_out(real, codes, share, seed, rows.units)[1] for seed in seeds]
        except ValueError:  # each group has a class that no other has
            return []
        return [fold for fold in folds if len(fold) >= _MIN_HELD_OUT / 2]

    def run(self, runs: Sequence[Settings]) -> list[Values]:
        """The findings for each run. They are the same for every loss, so fits can share them."""
        trials, (first, *others) = [self._as_trial(run) for run in runs], self.folds
        by_fold = [self._train(self.architecture, trials, fold) for fold in self.folds]
        by_run = [list(curves) for curves in zip(*by_fold, strict=True)]
        is_wide = [False] * len(runs)
        if others and (wide := self._other_shape()):
            for at, curve in enumerate(self._train(wide, trials, first)):
                if min(curve.losses) < min(by_run[at][0].losses):  # or it is not worth more folds
                    curves = [curve, *(self._train(wide, [trials[at]], one)[0] for one in others)]
                    gain = _mean_losses(by_run[at]).min() - _mean_losses(curves).min()
                    if gain > 2 * self._chance:
                        by_run[at], is_wide[at] = curves, True
        return [
            self._findings(curves, runs[0].batch_size) | {"is_wide": int(won)}
            for curves, won in zip(by_run, is_wide, strict=True)
        ]

    def settle(
        self, model: "NeuralClassifier", findings: Values | None = None
    ) -> tuple[Architecture, Settings]:
        """The network and the settings of a model's run, given any findings of its trial."""
        architecture = self.architecture
        suggested = model._suggest(architecture, len(self.rows))
        if findings is None:
            return architecture, Settings(model, architecture, suggested, self.seed)
        max_epochs, decay = findings["max_epochs"], suggested["weight_decay"]
        if isinstance(warmup := model.cross_entropy_epochs, Integral):  # leave room for the loss
            max_epochs = max(max_epochs, math.ceil(warmup / suggested["cross_entropy_epochs"]))
        # The whole run's decay stays, so data that overfits early is regularised more at each step.
        if not architecture.reads_terms:  # rare terms would fade before their next row
            decay = min(decay * suggested["max_epochs"] / max_epochs, _MAX_AUTOMATIC_DECAY)
        if findings.get("is_wide"):
            architecture = self._other_shape() or architecture
        suggested |= findings | {"max_epochs": max_epochs, "weight_decay": float(f"{decay:.2g}")}
        if "temperature" in findings:
            is_sampled = count_sampled(architecture, int(suggested["batch_size"])) > 0
            is_top_k = model.loss != "cross_entropy" and not is_sampled
            suggested["temperature"] *= _SHARPENING[is_top_k]
        return architecture, Settings(model, architecture, suggested, self.seed)

    @property
    def _chance(self) -> float:
        return _CHANCE / sum(map(len, self.folds))

    def _other_shape(self) -> Architecture | None:
        params, own = self.model.get_params(deep=False), self.architecture
        is_deep = len(own.hidden_layer_sizes or ()) > 1
        if not (is_deep and is_auto(params["hidden_layer_sizes"]) and own.dense_width):
            return None
        wide = with_one_wide_layer(own)
        return wide if is_auto(params["dropout"]) else replace(wide, dropout=own.dropout)

    def _as_trial(self, run: Settings) -> Settings:
        # The log-loss of a text with many classes creeps down long after its ranking is settled.
        longest = _MAX_EPOCHS // 4 if self.architecture.reads_terms else _MAX_EPOCHS
        steps_per_epoch = math.ceil(len(self.rows) / run.batch_size)
        n_epochs = min(longest, max(_MIN_EPOCHS, _MAX_STEPS // steps_per_epoch))
        return run.but(
            max_epochs=n_epochs,
            cross_entropy_epochs=n_epochs,
            schedule=_half_rate,
            compile=False,
            title="Choosing max_epochs, ",
        )

    def _train(self, shape: Architecture, trials: list[Settings], fold: np.ndarray) -> list[Curve]:
        rows, curves = self.rows.opened(trials[0].make_source), []
        kept = replace(rows, positions=np.setdiff1d(rows.positions, fold))
        for stack in cut(trials, estimate_capacity(shape, trials)[0]):
            module = self.model._starting_module(shape, stack[0], kept)
            starts = dict.fromkeys(stack, RunState(weights_of(module)))
            watch = _Watch(replace(rows, positions=fold), len(stack))
            train_stacked(module, starts, kept, stack[0].max_epochs, [watch])
            curves += watch.curves
        return curves

    def _findings(self, curves: list[Curve], batch_size: int) -> Values:
        """Of the epochs that chance cannot tell from the best, the last one counts."""
        losses = _mean_losses(curves)
        if not np.isfinite(losses.min()):  # the fit itself will say that it diverges
            return {"max_epochs": _MIN_EPOCHS}
        best = 1 + int(np.flatnonzero(losses <= losses.min() + self._chance)[-1])
        length = max(_MIN_EPOCHS, round(_LENGTH_PER_BEST_EPOCH * best))
        if self.architecture.reads_terms:
            spare = int(np.clip(_SPARE_STEPS * batch_size // len(self.rows), *_SPARE_EPOCHS))
            length = max(length, best + min(spare, 2 * best))
        return {"max_epochs": length} | self._calibration(curves)

    def _calibration(self, curves: list[Curve]) -> Values:
        """The temperature, and with a codebook a class's offset for each of its traits."""
        rows, n_classes = self.rows, self.architecture.n_classes
        scores = np.vstack([curve.scores for curve in curves], dtype=float)
        held_out = np.concatenate(self.folds)
        weights = np.ones(len(held_out)) if rows.weights is None else rows.weights[held_out]
        weights, sizes = weights / weights.mean(), np.ones(scores.shape[1] - 1)
        sizes[-1] = n_classes - len(sizes) + 1
        found: Values = {}
        if self.model.codebook is not None and self.architecture.is_ours:
            by_fold = []
            for curve, fold in zip(curves, self.folds, strict=True):
                own = _traits(rows.codes[np.setdiff1d(rows.real_positions, fold)], n_classes)
                with_rest = np.pad(curve.classes, [(0, 0), (0, 1)], constant_values=n_classes)
                by_fold.append(np.vstack([own, own.mean(0)])[with_rest])
            traits = np.vstack(by_fold)
            offsets = _fit_offsets(scores, traits, np.log(sizes), weights)
            scores = scores + traits @ offsets
            found = dict(zip(_OFFSETS, offsets.tolist(), strict=True))
        is_right = scores[:, 0] >= scores[:, 1:].max(1)
        return found | {"temperature": fit_top_temperature(scores[:, 1:], sizes, is_right, weights)}


@torch.no_grad()
def add_class_offsets(module: torch.nn.Module, settings: Settings, rows: Rows) -> None:
    """Training gives a class with only a description too little, and a common one too much."""
    if _OFFSETS[0] in settings.extras:
        traits = _traits(rows.codes[rows.real_positions], settings.n_classes)
        offsets = traits @ [settings.extras[name] for name in _OFFSETS]
        bias = module.get_parameter("head.bias")
        bias.add_(torch.from_numpy(offsets.astype(np.float32)).to(bias.device))


def _traits(codes: np.ndarray, n_classes: int) -> np.ndarray:
    """For each class, whether it has no rows, and the log of how many."""
    counts = np.bincount(codes, minlength=n_classes)
    return np.column_stack([counts == 0, np.log1p(counts)])


def _half_rate(epoch: int, done: float) -> float:
    return 0.5 if epoch else 0.005 + 0.495 * done


class _Watch(Callback):
    """Ends the trial once the averaged weights gain little more on the held-out rows.

    The net may hold several runs, stacked.
    """

    def __init__(self, held_out: Rows, n_runs: int) -> None:
        self.held_out, self.n_runs = held_out, n_runs
        self.curves = [Curve() for _ in range(n_runs)]
        self._average: dict[str, Tensor] = {}

    @torch.no_grad()
    def on_epoch_end(self, net: Net, **kwargs: object) -> None:
        epoch, n_steps = len(net.history), net.history[-1, "train_batch_count"]
        for name, weight in net.module_.named_parameters():
            if epoch == 1:
                self._average[name] = weight.detach().clone()
            self._average[name].lerp_(weight, 5 / (epoch + 4))
        # Each run's log-loss is taken at its best temperature, since that is no part of a ranking.
        for curve, totals, scores, classes in zip(self.curves, *self._score(net), strict=True):
            if not curve.is_over:
                curve.note(_lowest(totals) / len(scores), scores, classes, n_steps)
        if all(curve.is_over for curve in self.curves):
            raise StopTraining

    def _score(self, net: Net) -> list[np.ndarray]:
        """For each run: its total loss at each coldness, and its curve's scores and classes."""
        module, settings = net.module_.eval(), net.settings
        n_kept = min(_KEPT_SCORES, settings.n_classes - 1)
        log_rest = math.log(settings.n_classes - n_kept)
        totals = torch.zeros(self.n_runs, len(_COLDNESSES), device=settings.device)
        values, classes = [], []
        for inputs, codes, weights in self.held_out.batches(settings.batch_size, settings.device):
            with autocast(settings.device, settings.precision):
                scores = torch.func.functional_call(module, self._average, (inputs,))
            scores = scores.float().reshape(self.n_runs, len(codes), -1)
            true, best = codes.expand(self.n_runs, -1)[..., None], scores.topk(n_kept)
            rest = scores.scatter(-1, best.indices, -torch.inf).logsumexp(-1, keepdim=True)
            values.append(torch.cat([scores.gather(-1, true), best.values, rest - log_rest], -1))
            classes.append(torch.cat([true, best.indices], -1))
            logits = torch.stack([values[-1] * coldness for coldness in _COLDNESSES], 1)
            logits[..., -1] += log_rest
            losses = logits[..., 1:].logsumexp(-1) - logits[..., 0]
            totals += (losses if weights is None else losses * weights).sum(-1)
        parts = totals, torch.cat(values, 1), torch.cat(classes, 1)
        return [part.cpu().numpy() for part in parts]


def _lowest(values: np.ndarray) -> float:
    """The minimum of a parabola through the lowest of evenly spaced values and its neighbours."""
    at = int(values.argmin())
    if not 0 < at < len(values) - 1:
        return float(values[at])
    left, middle, right = values[at - 1 : at + 2].tolist()
    return float(middle - (right - left) ** 2 / (8 * (left + right - 2 * middle) + 1e-12))


def _mean_losses(curves: Sequence[Curve]) -> np.ndarray:
    """Over the folds. One that ended early is taken to stay as it was."""
    n_epochs = max(len(curve.losses) for curve in curves)
    return np.mean([np.pad(c.losses, (0, n_epochs - len(c.losses)), "edge") for c in curves], 0)


def _fit_offsets(
    values: np.ndarray, traits: np.ndarray, log_sizes: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """By the least log-loss, drawn slightly towards none.

    They never favour the common classes: that gains no rank, and new codes would be lost.
    """
    inputs = np.dstack([values, traits])

    def loss(factors: np.ndarray) -> tuple[float, np.ndarray]:
        logits, away = inputs @ factors, factors - [1, 0, 0]
        totals = special.logsumexp(logits[:, 1:] + log_sizes, axis=1, keepdims=True)
        shares = np.exp(logits[:, 1:] + log_sizes - totals)
        gradients = np.einsum("rc,rcf->rf", shares, inputs[:, 1:]) - inputs[:, 0]
        return weights @ (totals[:, 0] - logits[:, 0]) + away @ away, weights @ gradients + 2 * away

    bounds = [(_COLDNESSES[0], None), (0, None), (None, 0)]
    coldness, *offsets = optimize.minimize(loss, [1.0, 0.0, 0.0], jac=True, bounds=bounds).x
    return np.array(offsets) / coldness
