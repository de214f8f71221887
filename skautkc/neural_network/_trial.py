"""Learns from held-out rows how long to train, which layers to have, and how far to trust scores.

A trial uses cross-entropy alone, so its answer holds for every `loss` and `k`. It runs at a
constant rate, which is the mean of a cosine's, and each epoch's weights are averaged with the last
few, which does what a cosine's end would. One run thus shows how runs of every length would do.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
import torch
from scipy import optimize, special
from skorch.callbacks import Callback
from torch import Tensor

from skautkc._devices import autocast
from skautkc._held_out import hold_out
from skautkc._validation import is_auto
from skautkc.neural_network._architecture import Architecture
from skautkc.neural_network._batches import Rows
from skautkc.neural_network._callbacks import StopTraining
from skautkc.neural_network._defaults import with_one_wide_layer
from skautkc.neural_network._settings import Settings, Values, count_sampled
from skautkc.neural_network._trainer import Net, train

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
_COLDNESSES = np.logspace(-2, 1.5, 8, base=2, dtype=np.float32).tolist()

# Trains these trials on the kept rows, and watches the held-out ones.
TrainTrials: TypeAlias = Callable[[Architecture, Sequence[Settings], Rows, Rows], list["Curve"]]


def needs_trial(
    model: "NeuralClassifier", architecture: Architecture, rows: Rows, seed: int
) -> bool:
    """A warm start has seen every row, early stopping finds its own length, and images are slow."""
    is_open = is_auto(model.max_epochs) and not model.early_stopping
    is_new = not model.__sklearn_is_fitted__() and architecture.backbone is None
    return is_open and is_new and bool(_folds(model, rows, seed))


def run_trials(
    model: "NeuralClassifier",
    architecture: Architecture,
    rows: Rows,
    runs: Sequence[Settings],
    train_trials: TrainTrials | None = None,
) -> list[Values]:
    """The findings for each run. They are the same for every loss, so fits can share them."""

    def train_alone(
        shape: Architecture, trials: Sequence[Settings], kept: Rows, held_out: Rows
    ) -> list[Curve]:
        [trial], watch = trials, TrialWatch(held_out, 1)
        train(model._starting_module(shape, trial, kept), shape, trial, kept, callbacks=[watch])
        return watch.curves

    if rows.source is None:
        rows = rows.opened(architecture, runs[0], None, reused=True)[0]
    # The log-loss of a text with many classes creeps down long after its ranking is settled.
    longest = _MAX_EPOCHS // 4 if architecture.reads_terms else _MAX_EPOCHS
    trials = [_as_trial(run, rows, longest) for run in runs]
    folds = _folds(model, rows, runs[0].seed)
    train_trials = train_trials or train_alone
    by_fold = [train_trials(architecture, trials, *fold) for fold in folds]
    by_run = [list(curves) for curves in zip(*by_fold, strict=True)]
    is_wide = [False] * len(runs)
    if len(folds) > 1 and (wide := _other_shape(model, architecture)):
        for at, first in enumerate(train_trials(wide, trials, *folds[0])):
            if min(first.losses) < min(by_run[at][0].losses):  # or it is not worth more folds
                curves = [first, *(train_trials(wide, [trials[at]], *f)[0] for f in folds[1:])]
                gain = _mean_losses(by_run[at]).min() - _mean_losses(curves).min()
                if gain > 2 * _chance(folds):
                    by_run[at], is_wide[at] = curves, True
    has_offsets = model.codebook is not None and architecture.is_ours
    spare_epochs = 0
    if architecture.reads_terms:
        spare_epochs = int(np.clip(_SPARE_STEPS * runs[0].batch_size // len(rows), *_SPARE_EPOCHS))
    return [
        _findings(curves, folds, spare_epochs, has_offsets) | {"is_wide": int(won)}
        for curves, won in zip(by_run, is_wide, strict=True)
    ]


def with_findings(
    model: "NeuralClassifier", architecture: Architecture, suggested: Values, findings: Values
) -> tuple[Architecture, Values]:
    """The whole run's decay stays, so data that overfits early is regularised more at each step.

    A user's count of warm-up epochs is left room for the loss that follows it.
    """
    max_epochs = findings["max_epochs"]
    if isinstance(warmup := model.cross_entropy_epochs, Integral):
        max_epochs = max(max_epochs, math.ceil(warmup / suggested["cross_entropy_epochs"]))
    decay = suggested["weight_decay"]
    if not architecture.reads_terms:  # rare terms would fade before their next row
        decay = min(decay * suggested["max_epochs"] / max_epochs, _MAX_AUTOMATIC_DECAY)
    if findings.get("is_wide"):
        architecture = _other_shape(model, architecture) or architecture
    chosen = {"max_epochs": max_epochs, "weight_decay": float(f"{decay:.2g}")}
    if "temperature" in findings:
        is_sampled = count_sampled(architecture, int(suggested["batch_size"])) > 0
        is_top_k = model.loss != "cross_entropy" and not is_sampled
        chosen["temperature"] = findings["temperature"] * _SHARPENING[is_top_k]
    return architecture, suggested | findings | chosen


@torch.no_grad()
def add_class_offsets(module: torch.nn.Module, settings: Settings, rows: Rows) -> None:
    """Training gives a class with only a description too little, and a common one too much."""
    offsets = _traits(rows, settings.n_classes) @ [settings.new_class_offset, settings.count_offset]
    bias = module.get_parameter("head.bias")
    bias.add_(torch.from_numpy(offsets.astype(np.float32)).to(bias.device))


def _traits(rows: Rows, n_classes: int) -> np.ndarray:
    """For each class, whether it has no rows, and the log of how many."""
    counts = np.bincount(rows.codes[rows.real_positions], minlength=n_classes)
    return np.column_stack([counts == 0, np.log1p(counts)])


def _other_shape(model: "NeuralClassifier", architecture: Architecture) -> Architecture | None:
    params = model.get_params(deep=False)
    is_deep = len(architecture.hidden_layer_sizes or ()) > 1
    if not (is_deep and is_auto(params["hidden_layer_sizes"]) and architecture.dense_width):
        return None
    wide = with_one_wide_layer(architecture)
    return wide if is_auto(params["dropout"]) else replace(wide, dropout=architecture.dropout)


def _as_trial(settings: Settings, rows: Rows, longest: int) -> Settings:
    steps_per_epoch = math.ceil(len(rows) / settings.batch_size)
    n_epochs = min(longest, max(_MIN_EPOCHS, _MAX_STEPS // steps_per_epoch))
    return replace(
        settings,
        max_epochs=n_epochs,
        cross_entropy_epochs=n_epochs,
        schedule=_half_rate,
        compile=False,
        may_diverge=True,
        title="Choosing max_epochs, ",
    )


def _half_rate(epoch: int, done: float) -> float:
    return 0.5 if epoch else 0.005 + 0.495 * done


def _folds(model: "NeuralClassifier", rows: Rows, seed: int) -> list[tuple[Rows, Rows]]:
    """Kept and held-out rows: several pairs of a small table, and none of a tiny one.

    Every class keeps a row, unless there is a codebook: then rows tell how often a new code comes.
    """
    real = rows.real_positions
    codes = rows.codes if model.codebook is None else np.zeros_like(rows.codes)
    n_spare = len(real) - len(np.unique(codes[real]))
    count = min(round(_HELD_OUT_SHARE * len(real)), n_spare // 2, _MAX_HELD_OUT)
    if count < _MIN_HELD_OUT:
        return []
    # Descriptions make a trial dear, however few the rows are.
    n_folds = min(_MAX_FOLDS, math.ceil(_ENOUGH_HELD_OUT / (_HELD_OUT_SHARE * len(rows))))
    try:
        parts = [
            hold_out(real, codes, count / len(real), seed + fold, rows.units)[1]
            for fold in range(n_folds)
        ]
    except ValueError:  # each group has a class that no other has
        return []
    return [
        (replace(rows, positions=np.setdiff1d(rows.positions, part)), replace(rows, positions=part))
        for part in parts
        if len(part) >= _MIN_HELD_OUT / 2
    ]


class _Scores(NamedTuple):
    """What matters of each held-out row's scores, however many classes there are."""

    values: np.ndarray
    """The true class's, then the highest, and last one that stands for each of the rest."""
    classes: np.ndarray
    """Of all but the last."""
    n_classes: int


@dataclass
class Curve:
    """The held-out loss of one trial after each epoch, and the scores at its last good one."""

    losses: list[float] = field(default_factory=list)
    scores: _Scores | None = None
    is_over: bool = False

    def note(self, loss: float, scores: _Scores, steps_per_epoch: int) -> None:
        if self.is_over:
            return
        self.losses.append(loss if math.isfinite(loss) else math.inf)
        if self.losses[-1] <= min(self.losses) + _CHANCE / len(scores.values):
            self.scores = scores
        epoch = len(self.losses)
        patience = max(epoch // 3, math.ceil(_PATIENT_STEPS / steps_per_epoch))
        gain = min(self.losses[:-patience], default=math.inf) - min(self.losses[-patience:])
        is_level = gain < _GAIN_PER_STEP * min(epoch * steps_per_epoch, _MAX_STEPS)
        self.is_over = is_level or not math.isfinite(loss)


class TrialWatch(Callback):
    """Ends the trial once the averaged weights gain little more on the held-out rows.

    The net may hold several runs, stacked.
    """

    def __init__(self, held_out: Rows, n_runs: int) -> None:
        self.held_out, self.n_runs = held_out, n_runs
        self.curves = [Curve() for _ in range(n_runs)]
        self._average: dict[str, Tensor] = {}

    @torch.no_grad()
    def on_epoch_end(self, net: Net, **kwargs: object) -> None:
        epoch, n_classes = len(net.history), net.settings.n_classes
        for name, weight in net.module_.named_parameters():
            if epoch == 1:
                self._average[name] = weight.detach().clone()
            self._average[name].lerp_(weight, 5 / (epoch + 4))
        # Each run's log-loss is taken at its best temperature, since that is no part of a ranking.
        for curve, *parts in zip(self.curves, *self._score(net), strict=True):
            totals, values, classes = parts
            loss, scores = _lowest(totals) / len(values), _Scores(values, classes, n_classes)
            curve.note(loss, scores, net.history[-1, "train_batch_count"])
        if all(curve.is_over for curve in self.curves):
            raise StopTraining

    def _score(self, net: Net) -> list[np.ndarray]:
        """For each run: its total loss at each coldness, and the parts of its `_Scores`."""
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
        return [
            part.cpu().numpy() for part in (totals, torch.cat(values, 1), torch.cat(classes, 1))
        ]


def _lowest(values: np.ndarray) -> float:
    """The minimum of a parabola through the lowest of evenly spaced values and its neighbours."""
    at = int(values.argmin())
    if not 0 < at < len(values) - 1:
        return float(values[at])
    left, middle, right = values[at - 1 : at + 2].tolist()
    return float(middle - (right - left) ** 2 / (8 * (left + right - 2 * middle) + 1e-12))


def _findings(
    curves: Sequence[Curve], folds: list[tuple[Rows, Rows]], spare_epochs: int, has_offsets: bool
) -> Values:
    """Of the epochs that chance cannot tell from the best, the last one counts."""
    losses = _mean_losses(curves)
    if not np.isfinite(losses.min()):  # the fit itself will say that it diverges
        return {"max_epochs": _MIN_EPOCHS}
    best = 1 + int(np.flatnonzero(losses <= losses.min() + _chance(folds))[-1])
    length = max(round(_LENGTH_PER_BEST_EPOCH * best), best + min(spare_epochs, 2 * best))
    scores = [curve.scores for curve in curves if curve.scores is not None]
    return {"max_epochs": max(_MIN_EPOCHS, length)} | _calibration(scores, folds, has_offsets)


def _chance(folds: list[tuple[Rows, Rows]]) -> float:
    return _CHANCE / sum(len(held_out) for _, held_out in folds)


def _mean_losses(curves: Sequence[Curve]) -> np.ndarray:
    """Over the folds. One that ended early is taken to stay as it was."""
    n_epochs = max(len(curve.losses) for curve in curves)
    return np.mean([np.pad(c.losses, (0, n_epochs - len(c.losses)), "edge") for c in curves], 0)


def _calibration(
    scores: list[_Scores], folds: list[tuple[Rows, Rows]], has_offsets: bool
) -> Values:
    """The temperature, and with a codebook the offset of a class's score for each of its traits."""
    values, n_classes = (
        np.vstack([part.values for part in scores], dtype=float),
        scores[0].n_classes,
    )
    weights = np.concatenate(
        [np.ones(len(r)) if r.weights is None else r.weights[r.positions] for _, r in folds]
    )
    weights, log_sizes = weights / weights.mean(), np.zeros(values.shape[1] - 1)
    log_sizes[-1] = math.log(n_classes - len(log_sizes) + 1)
    found: Values = {}
    if has_offsets:
        by_fold = []
        for part, (kept, _) in zip(scores, folds, strict=True):
            own = _traits(kept, n_classes)
            with_rest = np.pad(part.classes, [(0, 0), (0, 1)], constant_values=n_classes)
            by_fold.append(np.vstack([own, own.mean(0)])[with_rest])
        traits = np.vstack(by_fold)
        offsets = _fit_offsets(values, traits, log_sizes, weights)
        values = values + traits @ offsets
        found = {"new_class_offset": float(offsets[0]), "count_offset": float(offsets[1])}
    return found | {"temperature": _fit_temperature(values, log_sizes, weights)}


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


def _fit_temperature(values: np.ndarray, log_sizes: np.ndarray, weights: np.ndarray) -> float:
    """Under which the first choice's probability best tells whether it is right.

    Label smoothing flattens the low scores, and the least log-loss would pay for those with this.
    """
    gaps = values[:, 1:] - values[:, 1:].max(1, keepdims=True)
    is_right = values[:, 0] >= values[:, 1:].max(1)
    # As if one more row were right and one more wrong, since no sample proves certainty.
    targets = (len(values) * is_right + 1) / (len(values) + 2)

    def loss(log_temperature: float) -> float:
        top = 1 / np.exp(gaps / math.exp(log_temperature) + log_sizes).sum(1)
        return -weights @ (targets * np.log(top) + (1 - targets) * np.log1p(1e-9 - top))

    return float(f"{math.exp(optimize.minimize_scalar(loss, bounds=(-3, 5)).x):.3g}")
