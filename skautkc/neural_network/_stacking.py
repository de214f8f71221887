"""Several runs as one, whose weights have a first axis with a place for each run.

The runs see the same batches and the same dropout, as they would alone with the same seed.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim import Optimizer

from skautkc._devices import send
from skautkc.neural_network._batches import MixedRows, SparseRows
from skautkc.neural_network._modules import Dropout, Float32Linear, SparseInputLinear
from skautkc.neural_network._optimizers import Schedule
from skautkc.neural_network._settings import Settings
from skautkc.neural_network._trainer import RunState, TorchState


def stack_network(network: nn.Module, n_runs: int) -> nn.Module:
    """Each run starts with the network's weights. Scores have shape (runs, rows, classes)."""
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    for name, layer in network.named_children():
        if isinstance(layer, nn.Linear | SparseInputLinear):
            kind = _Linear if isinstance(layer, nn.Linear) else _SparseInputLinear
            layers[name] = kind(layer, n_runs)
        elif isinstance(layer, Dropout) and name != "input_dropout":
            layers[name] = _SharedDropout(layer.p)
        else:  # it comes before any weights, or works on each number alone
            layers[name] = layer
    return nn.Sequential(layers)


def stack_settings(runs: Sequence[Settings], epoch: int) -> Settings:
    """The settings of all runs from this epoch, until one of them ends or changes its loss.

    They may differ in their length, their losses, their rate and their weight decay.
    """
    first, makers = runs[0], [run.make_optimizer for run in runs]
    rates, decays = (
        np.array([m.keywords[name] for m in makers]) for name in ("lr", "weight_decay")
    )
    schedules = [run.schedule for run in runs if run.schedule is not None]
    make_stacked: Callable[..., Optimizer] = _StackedOptimizer
    return replace(
        first,
        max_epochs=max(run.max_epochs for run in runs),
        cross_entropy_epochs=0,
        criterion=_StackedCriterion([run.criterion_in(epoch) for run in runs]),
        make_optimizer=partial(make_stacked, make_one=makers[0], lr=rates, decays=decays),
        schedule=_StackedSchedule.of(schedules) if schedules else None,
    )


def stack_states(states: Sequence[RunState], parameters: Iterable[str]) -> RunState:
    """Buffers are the same in every run, and stay as they are."""
    first = states[0]
    stacked = {name: torch.stack([state.weights[name] for state in states]) for name in parameters}
    moments = [(state.optimizer or {}).get("state", {}) for state in states]
    kept = {
        index: {
            name: torch.stack([one[index][name] for one in moments]) if value.ndim else value
            for name, value in values.items()
        }
        for index, values in moments[0].items()
    }
    return RunState(first.weights | stacked, first.history, optimizer={"state": kept})


def unstack_state(state: RunState, parameters: Iterable[str], place: int) -> RunState:
    """As a copy, since a view would keep the whole stack alive."""
    weights = state.weights | {name: state.weights[name][place].clone() for name in parameters}
    moments = {
        index: {name: value[place].clone() if value.ndim else value for name, value in kept.items()}
        for index, kept in (state.optimizer or {})["state"].items()
    }
    return RunState(weights, state.history, optimizer={"state": moments})


class _StackedCriterion(nn.Module):
    """Gives losses of shape (n_runs, n_rows). Neighbours with one criterion share a call."""

    def __init__(self, criteria: Sequence[nn.Module]) -> None:
        super().__init__()
        groups = [list(group) for _, group in groupby(criteria, key=repr)]
        self.criteria = nn.ModuleList(group[0] for group in groups)
        self.sizes = [len(group) for group in groups]

    def forward(self, scores: Tensor, target: Tensor) -> Tensor:
        n_runs, n_rows, _ = scores.shape
        if len(self.sizes) == 1:
            return self.criteria[0](scores.flatten(0, 1), target.repeat(n_runs)).view(n_runs, -1)
        sizes, targets = [size * n_rows for size in self.sizes], target.repeat(max(self.sizes))
        parts = zip(self.criteria, scores.flatten(0, 1).split(sizes), sizes, strict=True)
        return torch.cat([loss(part, targets[:size]) for loss, part, size in parts]).view(
            n_runs, -1
        )


@dataclass(frozen=True, eq=False)
class _StackedSchedule:
    distinct: list[Schedule]
    places: np.ndarray

    @classmethod
    def of(cls, schedules: Sequence[Schedule]) -> "_StackedSchedule":
        distinct = list(dict.fromkeys(schedules))
        return cls(distinct, np.array([distinct.index(schedule) for schedule in schedules]))

    def __call__(self, epoch: int, done: float) -> np.ndarray:
        return np.array([schedule(epoch, done) for schedule in self.distinct])[self.places]


class _StackedOptimizer(Optimizer):
    """torch's AdamW or SGD, with a rate and a decay for each run.

    The direction of a step depends on neither, but for SGD's decay, which joins the gradient. So
    torch's own optimizer takes a step from zero at a rate of 1, and each run gets its share of it.
    """

    def __init__(
        self,
        params: Iterable[Tensor],
        make_one: partial[Optimizer],
        lr: np.ndarray,
        decays: np.ndarray,
    ) -> None:
        super().__init__(params, {"lr": lr})
        self._weights: list[Tensor] = self.param_groups[0]["params"]
        self._steps = [torch.zeros_like(weight) for weight in self._weights]
        self._one = make_one(self._steps, lr=1.0, weight_decay=0.0)
        self._decays = decays

    def step(self, closure: Callable[[], Tensor]) -> Tensor:  # type: ignore[override]
        loss, rates = closure(), self.param_groups[0]["lr"]
        is_decoupled = isinstance(self._one, torch.optim.AdamW)
        factors = np.stack([rates, 1 - rates * self._decays if is_decoupled else self._decays])
        sent = send(torch.from_numpy(factors.astype(np.float32)), self._weights[0].device)
        shaped = {2: sent[..., None].unbind(), 3: sent[..., None, None].unbind()}
        with torch.no_grad():
            for weight, step in zip(self._weights, self._steps, strict=True):
                step.zero_().grad = weight.grad
                if is_decoupled:
                    weight.mul_(shaped[weight.ndim][1])
                elif weight.grad is not None:
                    weight.grad.addcmul_(weight, shaped[weight.ndim][1])
            self._one.step()
            for weight, step in zip(self._weights, self._steps, strict=True):
                weight.addcmul_(step, shaped[weight.ndim][0])
        return loss

    def state_dict(self) -> TorchState:
        return self._one.state_dict()

    def load_state_dict(self, state_dict: TorchState) -> None:
        self._one.load_state_dict(state_dict)


class _Stacked(nn.Module):
    weight: Tensor
    bias: Tensor

    def __init__(self, layer: nn.Module, n_runs: int) -> None:
        super().__init__()
        self.n_runs, self.is_float32 = n_runs, isinstance(layer, Float32Linear)
        for name, weight in layer.named_parameters():
            self.register_parameter(name, nn.Parameter(torch.stack([weight.detach()] * n_runs)))


class _Linear(_Stacked):
    def forward(self, inputs: Tensor) -> Tensor:
        if self.is_float32 and torch.is_autocast_enabled(inputs.device.type):
            with torch.autocast(inputs.device.type, enabled=False):
                return self.forward(inputs.float())
        return torch.baddbmm(self.bias[:, None], inputs.expand(self.n_runs, -1, -1), self.weight.mT)


class _SparseInputLinear(_Stacked):
    dense_weight: Tensor

    def forward(self, inputs: MixedRows) -> Tensor:
        dense, terms = inputs
        assert isinstance(terms, SparseRows)
        # One long batch, in which each run's copy of the rows looks up that run's weights.
        runs = torch.arange(self.n_runs, device=self.weight.device)[:, None]
        sums = F.embedding_bag(
            terms.columns.add(runs, alpha=self.weight.shape[1]).flatten(),
            self.weight.flatten(0, 1),
            terms.offsets.add(runs, alpha=len(terms.columns)).flatten(),
            mode="sum",
            per_sample_weights=terms.values.repeat(self.n_runs),
        )
        outputs = sums.unflatten(0, (self.n_runs, -1)) + self.bias[:, None]
        return outputs if dense is None else outputs + dense @ self.dense_weight


class _SharedDropout(Dropout):
    def _mask(self, values: Tensor) -> Tensor:
        return super()._mask(values[0])
