"""Several runs as one, whose weights have a first axis with a place for each run.

The runs see the same batches and the same dropout, as they would alone with the same seed. Those
with one rate, decay and length are one run until their warm-up ends, and branch there. So the
epochs are cut into stages, in which no run branches or ends, and a stage's runs are stacked.
"""

import copy
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby, pairwise
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from skautkc._devices import free_gpu_bytes, send
from skautkc._state.fingerprint import fingerprint
from skautkc._tensors import weights_of
from skautkc.neural_network._architecture import Architecture
from skautkc.neural_network._batches import MixedRows, Rows, SparseRows
from skautkc.neural_network._callbacks import NamedCallback
from skautkc.neural_network._modules import Dropout, Float32Linear, SparseInputLinear
from skautkc.neural_network._optimizers import Schedule
from skautkc.neural_network._settings import Settings
from skautkc.neural_network._trainer import HistoryRow, RunState, TorchState, train

Item = TypeVar("Item")

# On a CPU, stacking saves the overhead of small steps, and costs time once they leave the cache.
_CPU_STACK_NUMBERS = 2**20
_FEWEST_WORTH_STACKING = 4
_HOST_BYTES = 2**30
_GPU_SHARE = 0.5


def group_by(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def cut(items: Sequence[Item], size: int) -> list[Sequence[Item]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def estimate_capacity(architecture: Architecture, runs: Sequence[Settings]) -> tuple[int, int]:
    """How many runs to stack, and how many can wait on the device for their next stage."""
    n_weights, device = architecture.n_weights, runs[0].device
    widths = sum(architecture.hidden_layer_sizes or ()) + architecture.n_classes
    n_outputs = runs[0].batch_size * (round(architecture.entries_per_row) + widths)
    # A run keeps its weights and two moments. Stacked, it has a copy of those, a gradient and
    # a step, and several values for each output.
    kept, stacked = 4 * 3 * n_weights, 4 * (8 * n_weights + 10 * n_outputs)
    if device.type == "cuda":
        n_stacked = n_kept = int(_GPU_SHARE * free_gpu_bytes(device) / (kept + stacked))
    else:
        n_stacked, n_kept = _CPU_STACK_NUMBERS // (n_weights + n_outputs), _HOST_BYTES // kept
        n_stacked = n_stacked if n_stacked >= _FEWEST_WORTH_STACKING else 1
    # Lazy steps are for layers too large to gain from stacking.
    if any(run.has_lazy_steps or not run.is_plain_loss for run in runs):
        n_stacked = 1
    return max(1, n_stacked), max(1, n_kept)


def train_in_stages(
    module: nn.Module, architecture: Architecture, runs: Sequence[Settings], rows: Rows
) -> Iterator[RunState]:
    """Yield each run's end, in order. All start from `module`, which itself never trains."""
    n_stacked, n_kept = estimate_capacity(architecture, runs)
    for wave in cut(runs, n_kept):
        states = dict.fromkeys(wave, RunState(weights_of(module)))
        branches = {min(run.cross_entropy_epochs, run.max_epochs) for run in wave}
        for first, last in pairwise(sorted({0, *branches, *(run.max_epochs for run in wave)})):
            keys = {run: _branch(run, first) for run in wave if run.max_epochs > first}
            same_so_far = group_by(sorted(keys, key=keys.__getitem__), keys.__getitem__)
            for stack in cut(same_so_far, n_stacked):
                starts = {alike[0]: states[alike[0]] for alike in stack}
                ends = train_stacked(copy.deepcopy(module), starts, rows, last)
                for alike, end in zip(stack, ends, strict=True):
                    states |= dict.fromkeys(alike, end)
        yield from map(states.pop, wave)


def _branch(run: Settings, epoch: int) -> tuple[str, int, float, float, int]:
    """Equal for runs that are the same up to the end of this epoch. It sorts by the loss."""
    since = run.cross_entropy_epochs if epoch >= run.cross_entropy_epochs else -1
    # A plain loss has only numbers and names for options, so its repr is whole.
    is_plain = run.is_plain_loss or since < 0
    loss = (repr if is_plain else fingerprint)(run.criterion_in(epoch))
    return loss, since, run.lr, run.weight_decay, run.max_epochs


def train_stacked(
    module: nn.Module,
    starts: dict[Settings, RunState],
    rows: Rows,
    until: int,
    callbacks: Sequence[NamedCallback] = (),
) -> list[RunState]:
    """Train runs that have had as many epochs, and change no loss up to the epoch `until`."""
    runs, states = list(starts), list(starts.values())
    settings = runs[0].but(pauses_after=until, may_diverge=True)
    if len(runs) == 1:
        return [train(module, settings, rows, None, states[0], callbacks)[0]]
    first, parameters = len(states[0].history), [name for name, _ in module.named_parameters()]
    rates, decays = np.array([(run.lr, run.weight_decay) for run in runs]).T
    schedules = [run.schedule for run in runs if run.schedule is not None]
    settings = settings.but(
        max_epochs=until,
        cross_entropy_epochs=0,
        criterion=_StackedCriterion([run.criterion_in(first) for run in runs]),
        make_optimizer=partial(_StackedOptimizer, settings.make_optimizer, rates, decays),
        schedule=_stack_schedules(schedules) if schedules else None,
    )
    stacked, start = _stack_network(module, len(runs)), _stack_states(states, parameters)
    end, net = train(stacked, settings, rows, None, start, callbacks)
    ends = []
    for place, (run, state) in enumerate(starts.items()):
        phase = "warmup" if first < run.cross_entropy_epochs else "main"
        epochs: list[HistoryRow] = [
            {"epoch": row["epoch"], "phase": phase}
            | {name: float(row[name][place]) for name in ("lr", "train_loss")}
            for row in net.history[first:]
        ]
        ends.append(_unstack_state(end, parameters, place, state.history + epochs))
    return ends


def _stack_network(network: nn.Module, n_runs: int) -> nn.Module:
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


def _stack_schedules(schedules: list[Schedule]) -> Schedule:
    distinct = list(dict.fromkeys(schedules))
    places = np.array([distinct.index(schedule) for schedule in schedules])
    return lambda epoch, done: np.array([schedule(epoch, done) for schedule in distinct])[places]


def _stack_states(states: Sequence[RunState], parameters: Iterable[str]) -> RunState:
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


def _unstack_state(
    state: RunState, parameters: Iterable[str], place: int, history: list[HistoryRow]
) -> RunState:
    """As a copy, since a view would keep the whole stack alive."""
    weights = state.weights | {name: state.weights[name][place].clone() for name in parameters}
    moments = {
        index: {name: value[place].clone() if value.ndim else value for name, value in kept.items()}
        for index, kept in (state.optimizer or {})["state"].items()
    }
    return RunState(weights, history, optimizer={"state": moments})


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
        losses = [criterion(part, targets[:size]) for criterion, part, size in parts]
        return torch.cat(losses).view(n_runs, -1)


class _StackedOptimizer(Optimizer):
    """torch's AdamW or SGD, with a rate and a decay for each run.

    The direction of a step depends on neither, but for SGD's decay, which joins the gradient. So
    torch's own optimizer takes a step from zero at a rate of 1, and each run gets its share of it.
    """

    def __init__(
        self, make_one: partial[Optimizer], lr: np.ndarray, decays: np.ndarray, params: list[Tensor]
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
        repeated = SparseRows(
            terms.columns.add(runs, alpha=self.weight.shape[1]).flatten(),
            terms.offsets.add(runs, alpha=len(terms.columns)).flatten(),
            terms.values.repeat(self.n_runs),
        )
        sums = repeated.times(self.weight.flatten(0, 1))
        outputs = sums.unflatten(0, (self.n_runs, -1)) + self.bias[:, None]
        return outputs if dense is None else outputs + dense @ self.dense_weight


class _SharedDropout(Dropout):
    def _mask(self, values: Tensor) -> Tensor:
        return super()._mask(values[0])
