"""How weights move: our two optimizers, any of torch's, the schedules, and lazy steps.

A lazy step costs what its batch holds, however many terms, categories or classes there are.
A batch uses few rows of the first layer's weights, so only those rows move. They take the
optimizer's step without its momentum, which only spreads a step over time, and with one mean
square for the whole row. A row's weight decay waits until it next moves, or the epoch ends.

Of very many classes, a batch sees its own and a sample of the rest, whose rows move likewise. With
a codebook, a class's weights are its own plus a share of each ancestor's. Those are added into
its own when the epoch ends, so that between epochs the module is a plain one.
"""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

import numba
import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim import SGD, AdamW, Optimizer

from skautkc._devices import send
from skautkc._validation import check_choice, check_count, check_number
from skautkc.neural_network._architecture import Options, Values
from skautkc.neural_network._batches import Batch, SparseRows

if TYPE_CHECKING:
    from skautkc.neural_network._settings import Settings

_ANCESTORS_SHARE = 0.5
_OPTIMIZERS: dict[str, tuple[type[Optimizer], Options]] = {
    "adamw": (AdamW, {"fused": True}),
    "sgd": (SGD, {"fused": True, "momentum": 0.9}),
}


def optimizer_name(optimizer: str | type[Optimizer]) -> str | None:
    """The name of one of our two optimizers, or None for a torch class."""
    if isinstance(optimizer, type) and issubclass(optimizer, Optimizer):
        return None
    return check_choice(optimizer, "optimizer, unless a torch.optim class,", _OPTIMIZERS)


def optimizer_class(optimizer: str | type[Optimizer]) -> type[Optimizer]:
    name = optimizer_name(optimizer)
    return optimizer if isinstance(optimizer, type) else _OPTIMIZERS[str(name)][0]


def can_be_lazy(optimizer: str | type[Optimizer], options: Options) -> bool:
    """Whether `LazySteps` knows this optimizer's step."""
    is_unusual = any(options.get(name) for name in ("amsgrad", "dampening", "maximize"))
    return isinstance(optimizer, str) and not is_unusual and options.get("momentum", 0) < 1


def own_defaults(optimizer: str | type[Optimizer], needs_lr: bool) -> Values:
    """The learning rate and the weight decay that a torch class has by default."""
    if optimizer_name(optimizer) is not None:
        return {}
    accepted = inspect.signature(kind := optimizer_class(optimizer)).parameters
    defaults = {n: float(p.default) for n, p in accepted.items() if isinstance(p.default, Real)}
    if needs_lr and "lr" not in defaults:
        raise ValueError(f"{kind.__name__} has no default learning rate, so set lr.")
    return {name: defaults.get(name, 0.0) for name in ("lr", "weight_decay")}


def optimizer_factory(
    optimizer: str | type[Optimizer],
    options: Options,
    lr: float,
    weight_decay: float,
    adamw_eps: float | None,
) -> partial[Optimizer]:
    name, kind = optimizer_name(optimizer), optimizer_class(optimizer)
    defaults = {} if name is None else _OPTIMIZERS[name][1]
    if name == "adamw" and adamw_eps is not None:
        defaults = defaults | {"eps": adamw_eps}
    if options.get("foreach"):  # torch allows only one of the two
        defaults = defaults | {"fused": False}
    options = defaults | options | {"lr": lr}
    if name == "sgd":
        options.setdefault("nesterov", options["momentum"] != 0 and not options.get("dampening"))
    signature = inspect.signature(kind)
    if weight_decay or "weight_decay" in signature.parameters:
        options["weight_decay"] = weight_decay
    try:
        signature.bind([], **options)
    except TypeError as error:
        raise ValueError(f"Check optimizer_params: {kind.__name__} {error}.") from error
    return partial(kind, **options)


# Takes the epoch (from 0) and the share of it that is done. Stacked runs have a factor each.
Schedule = Callable[[int, float], float | np.ndarray]


@dataclass(frozen=True)
class Cosine:
    n_epochs: int
    ramp: float = 0.1

    def __post_init__(self) -> None:
        check_number(self.ramp, "lr_schedule__ramp", at_least=0, below=1)

    def __call__(self, epoch: int, done: float) -> float:
        progress, ramp = (epoch + done) / self.n_epochs, float(self.ramp)
        if progress < ramp:
            return 0.01 + 0.99 * progress / ramp
        return (1 + math.cos(math.pi * (progress - ramp) / (1 - ramp))) / 2


@dataclass(frozen=True)
class Step:
    n_epochs: int
    step_size: int | None = None
    gamma: float = 0.1

    def __post_init__(self) -> None:
        check_number(self.gamma, "lr_schedule__gamma", above=0, at_most=1)
        if self.step_size is not None:
            check_count(self.step_size, "lr_schedule__step_size")

    def __call__(self, epoch: int, done: float) -> float:
        if self.step_size is None:
            return float(self.gamma) ** min(epoch, 3 * epoch // self.n_epochs)
        return float(self.gamma) ** (epoch // int(self.step_size))


def make_schedule(name: str, n_epochs: int, options: Options) -> Schedule | None:
    # "constant" is no schedule, so that a callback is free to set the rate.
    kinds = {"cosine": Cosine, "step": Step, "constant": None}
    make = kinds[check_choice(name, "lr_schedule", kinds)]
    known = [] if make is None else [field.name for field in fields(make)[1:]]
    if unknown := [option for option in options if option not in known]:
        listed = ", ".join(known) or "none"
        raise ValueError(f"lr_schedule={name!r} has no option {unknown[0]!r}; it has {listed}.")
    return None if make is None else make(n_epochs, **options)


@dataclass(frozen=True)
class _Step:
    """The optimizer's settings for one step. Without a `beta`, it is SGD's."""

    rate: float
    log_decay: float
    beta: float | None = None
    eps: float = 0.0

    @classmethod
    def of(cls, optimizer: Optimizer) -> Self:
        options = optimizer.param_groups[0]
        is_sgd = isinstance(optimizer, SGD)
        rate = options["lr"] / (1 - options["momentum"]) if is_sgd else options["lr"]
        log_decay = math.log(max(1 - rate * options["weight_decay"], 1e-6))
        if is_sgd:
            return cls(rate, log_decay)
        return cls(rate, log_decay, options["betas"][1], options["eps"])


class _LazyRows:
    """A matrix of weights whose rows move only when they have a gradient, for one epoch."""

    def __init__(self, weight: Tensor, state: dict[str, Tensor]) -> None:
        """`state` is where the optimizer keeps this weight's moments."""
        if "mean_square" not in state:
            state.clear()
            state.update(step=weight.new_zeros(()), mean_square=weight.new_zeros(len(weight)))
        self.weight, self.state = weight.detach(), state
        self._log_decay, self._decayed = 0.0, weight.new_zeros(len(weight))
        self._newest = np.full(len(weight) if weight.is_cpu else 0, -1, np.int32)

    def move(self, entries: SparseRows, gradient: Tensor, step: _Step) -> None:
        """`gradient` is that of `entries.times(weight)`."""
        if not self.weight.is_cpu:
            self.move_rows(*_gradient_of_rows(entries, gradient), step)
            return
        n_steps = float(self._count(step))
        _move_on_cpu(
            entries.columns.numpy(),
            entries.offsets.numpy(),
            entries.values.numpy(),
            gradient.contiguous().numpy(),
            self.weight.numpy(),
            self.state["mean_square"].numpy(),
            self._decayed.numpy(),
            self._newest,
            float(step.rate),
            self._log_decay,
            -1.0 if step.beta is None else float(step.beta),
            float(step.eps),
            n_steps,
        )

    def move_rows(self, rows: Tensor, gradient: Tensor, step: _Step) -> None:
        """A row may be listed several times, if all but one of its gradients are zero."""
        n_steps, square = self._count(step), gradient.square().mean(1)
        moves, change = square != 0, gradient * -step.rate
        if step.beta is not None:
            mean_square = self.state["mean_square"]
            mean_square.index_add_(0, rows, moves * (1 - step.beta) * (square - mean_square[rows]))
            spread = (mean_square[rows] / (1 - step.beta**n_steps)).sqrt() + step.eps
            change /= spread.where(moves, 1.0)[:, None]
        due = moves * (self._log_decay - self._decayed[rows])
        self._decayed.index_add_(0, rows, due)
        self.weight.index_add_(0, rows, change.addcmul_(self.weight[rows], due.expm1()[:, None]))

    def settle(self) -> None:
        """Apply all the decay that is due."""
        self.weight.mul_((self._log_decay - self._decayed).exp()[:, None])

    def _count(self, step: _Step) -> Tensor:
        self._log_decay += step.log_decay
        return self.state["step"].add_(1)


class LazySteps:
    """The forward pass of one epoch, and the steps that the optimizer is spared."""

    def __init__(
        self,
        module: nn.Module,
        optimizer: Optimizer,
        settings: "Settings",
        generator: torch.Generator,
        in_warmup: bool,
        is_watched: bool,
    ) -> None:
        """`is_watched`: callbacks see every class's score, and the first layer's whole gradient."""
        self._layers, self._optimizer = list(module.children()), optimizer
        self._generator, self._is_watched = generator, is_watched
        self._first = next(layer for layer in self._layers if list(layer.parameters()))
        self._head, self._n_sampled = self._layers[-1], settings.n_sampled_classes
        self._uses: list[tuple[_LazyRows, SparseRows, Tensor]] = []
        self._shown: Tensor | None = None
        self._columns = self._classes = self._ancestors = None
        first, head = self._first.get_parameter("weight"), self._head.get_parameter("weight")
        if settings.has_lazy_columns and first.requires_grad:
            self._columns = _LazyRows(first, optimizer.state[first])
        may_sample = (in_warmup or settings.is_plain_loss) and not is_watched
        if self._n_sampled and may_sample and head.requires_grad:
            self._classes = _LazyRows(head, optimizer.state[head])
        if settings.ancestry is not None and head.requires_grad:
            self._paths = _paths(settings.ancestry, head.device)
            shares = head.new_zeros(settings.ancestry.shape[1], head.shape[1])
            self._ancestors = _LazyRows(shares, {})

    def keeps(self, state: dict[str, Tensor]) -> bool:
        return any(rows and rows.state is state for rows in (self._columns, self._classes))

    def forward(self, inputs: Batch, codes: Tensor) -> tuple[Tensor, Tensor]:
        """Scores, and the column of each row's class in them."""
        self._uses.clear()
        values: Any = inputs
        for layer in self._layers:
            if layer is self._head and (self._classes or self._ancestors):
                with torch.autocast(codes.device.type, enabled=False):
                    return self._score(values.float(), codes)
            if layer is self._first and self._columns and not self._is_watched:
                values = layer(values, self._use(self._columns, values.sparse))
            else:
                values = layer(values)
        return values, codes

    def take_gradient(self) -> None:
        """Once callbacks have seen it, so that the optimizer takes no step of its own."""
        if self._columns:
            weight = self._first.get_parameter("weight")
            self._shown, weight.grad = weight.grad, None

    @torch.no_grad()
    def step(self, scale: Tensor | None) -> None:
        """`scale` is what float16 multiplies the loss by. A step that overflowed is skipped."""
        step = _Step.of(self._optimizer)
        for rows, entries, sums in self._uses:
            assert sums.grad is not None
            rows.move(entries, sums.grad if scale is None else _if_finite(sums.grad / scale), step)
        if self._columns and (shown := self._shown) is not None:
            every = torch.arange(len(shown), device=shown.device)
            self._columns.move_rows(every, shown if scale is None else _if_finite(shown), step)

    @torch.no_grad()
    def end_epoch(self) -> None:
        for rows in filter(None, (self._columns, self._classes, self._ancestors)):
            rows.settle()
        if self._ancestors:
            self._head.get_parameter("weight").add_(
                _entries(*self._paths).times(self._ancestors.weight)
            )

    def _use(self, rows: _LazyRows, entries: SparseRows) -> Tensor:
        sums = entries.times(rows.weight).requires_grad_()
        self._uses.append((rows, entries, sums))
        return sums

    def _score(self, hidden: Tensor, codes: Tensor) -> tuple[Tensor, Tensor]:
        weight: Tensor = self._head.get_parameter("weight")
        bias: Tensor = self._head.get_parameter("bias")
        classes: Tensor | slice = slice(None)
        if self._classes:
            classes, log_counts = self._sample(codes, len(bias))
            own = _entries(classes[:, None], torch.ones_like(log_counts))
            weight, bias = self._use(self._classes, own), bias.index_select(0, classes) + log_counts
            codes = torch.searchsorted(classes, codes)
        if self._ancestors:
            paths = _entries(*(part[classes] for part in self._paths))
            weight = weight + self._use(self._ancestors, paths)
        return F.linear(hidden, weight, bias), codes

    def _sample(self, codes: Tensor, n_classes: int) -> tuple[Tensor, Tensor]:
        """The batch's classes and others, in order, and the log of how many each stands for."""
        draws = torch.rand(
            n_classes, generator=self._generator, device=codes.device, dtype=torch.float32
        ).index_fill_(0, codes, 2.0)
        classes = draws.topk(self._n_sampled, sorted=False).indices.sort().values
        is_drawn = draws[classes] < 2
        return classes, is_drawn * ((n_classes - self._n_sampled) / is_drawn.sum()).log1p().float()


def forget_moments(optimizer: Optimizer, lazy: LazySteps | None) -> None:
    """Those that earlier lazy steps left for weights which the optimizer now moves itself."""
    for state in optimizer.state.values():
        if "mean_square" in state and not (lazy and lazy.keeps(state)):
            state.clear()


def _entries(columns: Tensor, values: Tensor) -> SparseRows:
    """Rows that all have as many entries."""
    offsets = torch.arange(0, columns.numel(), columns.shape[1], device=columns.device)
    return SparseRows(columns.flatten(), offsets, values.flatten())


def _paths(ancestry: sparse.csr_array, device: torch.device) -> tuple[Tensor, Tensor]:
    """Each class's ancestors and their shares, filled up with shares of zero."""
    depths = np.diff(ancestry.indptr)
    is_ancestor = np.arange(depths.max()) < depths[:, None]
    ancestors = np.zeros(is_ancestor.shape, np.int64)
    ancestors[is_ancestor] = ancestry.indices
    shares = np.float32(_ANCESTORS_SHARE) * is_ancestor
    return send(torch.from_numpy(ancestors), device), send(torch.from_numpy(shares), device)


def _if_finite(gradient: Tensor) -> Tensor:
    return gradient.where(gradient.isfinite().all(), 0.0)


def _gradient_of_rows(entries: SparseRows, gradient: Tensor) -> tuple[Tensor, Tensor]:
    """Each entry's row of weights, in order, with the row's whole gradient at its last entry.

    To list each row once, the CPU would have to wait for the device to count them.
    """
    columns, order = entries.columns.sort(stable=True)
    sums = torch.searchsorted(entries.offsets, order, right=True) - 1
    by_column = SparseRows(sums, torch.searchsorted(columns, columns), entries.values[order])
    return columns, by_column.times(gradient)


@numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
def _move_on_cpu(
    columns: np.ndarray,
    offsets: np.ndarray,
    values: np.ndarray,
    gradient: np.ndarray,
    weight: np.ndarray,
    mean_square: np.ndarray,
    decayed: np.ndarray,
    newest: np.ndarray,
    rate: float,
    log_decay: float,
    beta: float,
    eps: float,
    n_steps: float,
) -> None:
    """`_LazyRows.move_rows` in one pass over each row. `newest` is all -1, before and after."""
    # Chain the entries of each column, from the newest back.
    earlier, sums = np.empty(len(columns), np.int32), np.empty(len(columns), np.int32)
    for at in range(len(offsets)):
        for entry in range(offsets[at], offsets[at + 1] if at + 1 < len(offsets) else len(columns)):
            if values[entry] != 0:
                earlier[entry], sums[entry] = newest[columns[entry]], at
                newest[columns[entry]] = entry
    width, correction = weight.shape[1], 1 - abs(beta) ** n_steps
    total = np.empty(width, np.float32)
    for column in columns:
        entry, newest[column] = newest[column], -1
        if entry < 0:
            continue
        total[:] = 0
        while entry >= 0:
            value, part = values[entry], gradient[sums[entry]]
            for unit in range(width):
                total[unit] += value * part[unit]
            entry = earlier[entry]
        square = np.float32(0)
        for unit in range(width):
            square += total[unit] * total[unit]
        if square == 0:
            continue
        length = np.float32(rate)
        if beta >= 0:
            mean_square[column] += (1 - beta) * (square / width - mean_square[column])
            length = np.float32(rate / (math.sqrt(mean_square[column] / correction) + eps))
        kept, row = np.float32(math.exp(log_decay - decayed[column])), weight[column]
        decayed[column] = log_decay
        for unit in range(width):
            row[unit] = kept * row[unit] - length * total[unit]
