"""Trains the candidates of a search together, each as it would train alone.

Candidates with one rate, decay and length are one run until their warm-up ends, and branch there.
The epochs are cut into stages, in which no run branches or ends, and a stage's runs are stacked.
"""

import copy
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import TypeVar

from numpy.typing import ArrayLike
from sklearn.base import clone
from torch import nn

from skautkc._columns import Encoder
from skautkc._devices import explain_out_of_memory, free_gpu_bytes, plain_torch_modes
from skautkc._state.fingerprint import fingerprint
from skautkc._tensors import weights_of
from skautkc._validation import check_flag
from skautkc.neural_network._architecture import Architecture, Features
from skautkc.neural_network._batches import Rows
from skautkc.neural_network._callbacks import NamedCallback, check_loss, check_weights
from skautkc.neural_network._network import Network
from skautkc.neural_network._settings import (
    Settings,
    Values,
    resolve_settings,
    users_code,
    warn_if_all_warmup,
)
from skautkc.neural_network._stacking import (
    stack_network,
    stack_settings,
    stack_states,
    unstack_state,
)
from skautkc.neural_network._table_classifier import AUTKCClassifier
from skautkc.neural_network._trainer import RunState, train
from skautkc.neural_network._trial import (
    Curve,
    TrialWatch,
    needs_trial,
    run_trials,
    with_findings,
)

Item = TypeVar("Item")

# Candidates that differ in nothing else can train together.
BATCHED_PARAMS = frozenset(
    {
        "k",
        "loss",
        "loss_params",
        "cross_entropy_epochs",
        "cross_entropy_weight",
        "lr",
        "weight_decay",
    }
)

# On a CPU, stacking saves the overhead of small steps, and costs time once they leave the cache.
_CPU_STACK_NUMBERS = 2**20
_FEWEST_WORTH_STACKING = 4
_HOST_BYTES = 2**30
_GPU_SHARE = 0.5


def obstacle_to_batching(classifier: object) -> str | None:
    """What keeps this from training together with others, if anything does."""
    if type(classifier) is not AUTKCClassifier:
        return f"the estimator {type(classifier).__name__}"
    obstacles = dict.fromkeys(users_code(classifier), True) | {
        "early_stopping": bool(classifier.early_stopping),
        "checkpoint_dir": classifier.checkpoint_dir is not None,
        "an optimizer class": not isinstance(classifier.optimizer, str),
        "precision='float16'": classifier.precision == "float16",
        "compile": bool(classifier.compile),
    }
    return next((name for name, is_set in obstacles.items() if is_set), None)


@dataclass
class TrainingFold:
    """The rows that some groups of candidates train on. They are encoded once for all."""

    X: object
    y: ArrayLike
    sample_weight: ArrayLike | None
    _encoded: dict[str, tuple[Encoder | None, Rows]] = field(default_factory=dict)

    def group_of(self, classifier: AUTKCClassifier) -> "Group":
        check_flag(classifier.warm_start, "warm_start")  # a candidate always starts afresh
        defaults = {name: getattr(AUTKCClassifier(), name) for name in BATCHED_PARAMS}
        model = clone(classifier).set_params(**defaults)
        # A class's weight of 0 leaves its rows out.
        names = (
            "categorical_features",
            "text_features",
            "text_encoder",
            "class_weight",
            "codebook",
        )
        key, seed = (
            fingerprint(
                [
                    [getattr(model, name) for name in names],
                    model._minds_copies(model._check(self.X)),
                ]
            ),
            model._draw_seed(),
        )
        with plain_torch_modes():
            rows = model._labelled(self.X, self.y, self.sample_weight, None)
            if key not in self._encoded:
                rows = model._encode(rows.take(rows.positions))
                self._encoded[key] = model._encoder, rows
            encoder, rows = self._encoded[key]
            model._use_encoder(encoder)
            architecture = model._choose_architecture(rows, rows.n_distinct, seed)
        return Group(model, rows, architecture, model._suggest(architecture, len(rows)), seed)


@dataclass(frozen=True)
class Group:
    """What the candidates that can train together have in common."""

    model: AUTKCClassifier
    """It knows the classes and the encoder, and has every batched parameter at its default."""
    rows: Rows
    architecture: Architecture
    suggested: Values
    seed: int

    def settings_of(self, classifier: AUTKCClassifier) -> Settings:
        """It raises here, for this candidate alone, if one of the batched parameters is bad."""
        return self._settled(classifier, None)[1]

    def _settled(
        self, classifier: AUTKCClassifier, findings: Values | None
    ) -> tuple[Architecture, Settings]:
        model, architecture, suggested = self._draft(classifier), self.architecture, self.suggested
        if findings is not None:
            architecture, suggested = with_findings(model, architecture, suggested, findings)
        settings = resolve_settings(model, architecture, suggested, self.seed)
        return architecture, replace(settings, verbose=False)

    def fit(
        self, classifiers: Sequence[AUTKCClassifier], test_folds: Iterable[object]
    ) -> Iterator[tuple[int, AUTKCClassifier | ValueError]]:
        """Yield each candidate's position once it has ended, with its fitted copy or its error."""
        memory: dict[int, Features | None] = dict.fromkeys(map(id, test_folds))
        results = self._train(classifiers)
        for _ in classifiers:
            with plain_torch_modes(), explain_out_of_memory(self.model._size_settings):
                at, result = next(results)
            if not isinstance(result, ValueError):
                result._read_before = memory
            yield at, result

    def _draft(self, classifier: AUTKCClassifier) -> AUTKCClassifier:
        draft = self.model._snapshot()
        draft.__dict__.update({name: getattr(classifier, name) for name in BATCHED_PARAMS})
        return draft

    def _train(
        self, classifiers: Sequence[AUTKCClassifier]
    ) -> Iterator[tuple[int, AUTKCClassifier | ValueError]]:
        runs = [self.settings_of(classifier) for classifier in classifiers]
        rows, _ = self.rows.opened(self.architecture, runs[0], None, reused=True)
        shapes = [self.architecture] * len(runs)
        trunks = group_by(range(len(runs)), lambda at: trunk_of(runs[at]))
        if needs_trial(self.model, self.architecture, rows, self.seed):
            leaders = [runs[trunk[0]] for trunk in trunks]
            found = run_trials(self.model, self.architecture, rows, leaders, self._train_trials)
            for trunk, findings in zip(trunks, found, strict=True):
                for at in trunk:
                    shapes[at], runs[at] = self._settled(classifiers[at], findings)
        in_order = [at for trunk in trunks for at in trunk]
        for alike in group_by(in_order, lambda at: shapes[at].hidden_layer_sizes):
            stack = self._stack(shapes[alike[0]], [runs[at] for at in alike], rows)
            for wave in _cut(alike, stack.n_kept):
                ends = stack.train_in_stages([runs[at] for at in wave], rows)
                for at in wave:
                    yield at, self._fitted(classifiers[at], stack, runs[at], ends.pop(0))

    def _stack(self, architecture: Architecture, runs: Sequence[Settings], rows: Rows) -> "_Stack":
        module = self.model._starting_module(architecture, runs[0], rows)
        n_stacked, n_kept = estimate_capacity(architecture, module, runs[0])
        # Lazy steps are for layers too large to gain from stacking.
        if any(run.has_lazy_steps or not run.is_plain_loss for run in runs):
            n_stacked = 1
        return _Stack(module, architecture, n_stacked, max(1, n_kept))

    def _train_trials(
        self, architecture: Architecture, trials: Sequence[Settings], kept: Rows, held_out: Rows
    ) -> list[Curve]:
        stack, curves = self._stack(architecture, trials, kept), []
        for part in _cut(list(trials), stack.size):
            watch, start = TrialWatch(held_out, len(part)), RunState(weights_of(stack.module))
            stack.train(part, [start] * len(part), kept, part[0].max_epochs, [watch])
            curves += watch.curves
        return curves

    def _fitted(
        self, classifier: AUTKCClassifier, stack: "_Stack", settings: Settings, end: RunState
    ) -> AUTKCClassifier | ValueError:
        warn_if_all_warmup(settings)
        module = copy.deepcopy(stack.module)
        module.load_state_dict(end.weights)
        try:
            for epoch, row in enumerate(end.history, 1):
                check_loss(float(row["train_loss"] or 0), epoch, settings.lr)
            check_weights(module, len(end.history), settings.lr)
        except ValueError as error:
            return error
        model = self._draft(classifier)
        model._adopt(Network(stack.architecture, module.eval()), settings, end)
        model._show(settings)
        model._calibrate(settings, self.rows, None)
        return model


def trunk_of(settings: Settings) -> tuple[float, float]:
    """Candidates with the same one can share their trial and their first epochs."""
    return settings.lr, settings.weight_decay


def estimate_capacity(
    architecture: Architecture, module: nn.Module, settings: Settings
) -> tuple[int, int]:
    """How many runs to stack, and how many can wait on the device for their next stage."""
    n_weights = sum(weight.numel() for weight in module.parameters())
    widths = sum(architecture.hidden_layer_sizes or ()) + architecture.n_classes
    n_outputs = settings.batch_size * (round(architecture.entries_per_row) + widths)
    # A run keeps its weights and two moments. Stacked, it has a copy of those, a gradient and
    # a step, and several values for each output.
    kept, stacked = 4 * 3 * n_weights, 4 * (8 * n_weights + 10 * n_outputs)
    if settings.device.type == "cuda":
        n_runs = max(1, int(_GPU_SHARE * free_gpu_bytes(settings.device) / (kept + stacked)))
        return n_runs, n_runs
    n_stacked = _CPU_STACK_NUMBERS // (n_weights + n_outputs)
    return n_stacked if n_stacked >= _FEWEST_WORTH_STACKING else 1, _HOST_BYTES // kept


@dataclass(frozen=True)
class _Stack:
    module: nn.Module
    """As every candidate starts. It never trains."""
    architecture: Architecture
    size: int
    n_kept: int

    def train_in_stages(self, runs: Sequence[Settings], rows: Rows) -> list[RunState]:
        states = [RunState(weights_of(self.module))] * len(runs)
        changes = {min(run.cross_entropy_epochs, run.max_epochs) for run in runs}
        for first, last in pairwise(sorted({0, *changes, *(run.max_epochs for run in runs)})):
            keys = {
                at: self._key(run, first) for at, run in enumerate(runs) if run.max_epochs > first
            }
            for stack in _cut(
                group_by(sorted(keys, key=keys.__getitem__), keys.__getitem__), self.size
            ):
                leaders = [alike[0] for alike in stack]
                ends = self.train(
                    [runs[at] for at in leaders], [states[at] for at in leaders], rows, last
                )
                for alike, end in zip(stack, ends, strict=True):
                    for at in alike:
                        states[at] = end
        return states

    def _key(self, run: Settings, epoch: int) -> tuple[str, int, float, float, int]:
        """Equal for runs that are the same up to the end of this epoch. It sorts by the loss."""
        since = run.cross_entropy_epochs if epoch >= run.cross_entropy_epochs else -1
        # A loss that stacks has only numbers and names for options, so its repr is whole.
        loss = (repr if self.size > 1 else fingerprint)(run.criterion_in(epoch))
        return loss, since, run.lr, run.weight_decay, run.max_epochs

    def train(
        self,
        runs: Sequence[Settings],
        starts: Sequence[RunState],
        rows: Rows,
        until: int,
        callbacks: Sequence[NamedCallback] = (),
    ) -> list[RunState]:
        module, first = copy.deepcopy(self.module), len(starts[0].history)
        parameters = [name for name, _ in module.named_parameters()]
        settings, start = runs[0], starts[0]
        if len(runs) > 1:
            module = stack_network(module, len(runs))
            settings, start = stack_settings(runs, first), stack_states(starts, parameters)
        settings = replace(settings, pauses_after=until, may_diverge=True)
        end, net = train(module, self.architecture, settings, rows, None, start, callbacks)
        if len(runs) == 1:
            return [end]
        ends = []
        for place, (run, start) in enumerate(zip(runs, starts, strict=True)):
            phase = "warmup" if first < run.cross_entropy_epochs else "main"
            epochs = [
                {"epoch": row["epoch"], "phase": phase}
                | {name: float(row[name][place]) for name in ("lr", "train_loss")}
                for row in net.history[first:]
            ]
            one = unstack_state(end, parameters, place)
            ends.append(replace(one, history=[*start.history, *epochs]))
        return ends


def group_by(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def _cut(items: list[Item], size: int) -> list[list[Item]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
