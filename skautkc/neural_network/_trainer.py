"""The one trainer: a skorch net that runs the epochs and computes the loss, and its run state."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Self, TypeAlias, cast

import numpy as np
import torch
from sklearn.base import ClassifierMixin
from skorch import NeuralNet
from skorch.callbacks import Callback
from skorch.history import History
from skorch.utils import TeeGenerator
from torch import Tensor, nn

from skautkc._devices import (
    autocast,
    explain_out_of_memory,
    fit_to_device,
    plain_torch_modes,
    resolve_device,
    resolve_precision,
    seed_global_generator,
)
from skautkc._progress import progress_bar
from skautkc._tensors import (
    Weights,
    load_optimizer,
    load_weights,
    to_arrays,
    to_tensors,
    weights_of,
)
from skautkc.neural_network._architecture import Features
from skautkc.neural_network._batches import Batch, Rows, batch_sizes, source_maker
from skautkc.neural_network._callbacks import (
    CollapseWatch,
    NamedCallback,
    StopTraining,
    check_loss,
    check_weights,
    count_hits,
    guard_small_convolutions,
)
from skautkc.neural_network._modules import drawing_from
from skautkc.neural_network._optimizers import LazySteps, forget_moments
from skautkc.neural_network._settings import AUTOMATIC, Settings

if TYPE_CHECKING:
    from skautkc.neural_network._base import NeuralClassifier
    from skautkc.neural_network._checkpoints import Checkpoint

HistoryRow: TypeAlias = dict[str, float | str | None]
# The state dict of an optimizer or a gradient scaler. Its layout is torch's.
TorchState: TypeAlias = dict[str, Any]

_BATCH_HOOKS = ("on_batch_begin", "on_grad_computed", "on_batch_end")
_SHOWN = ("phase", "train_loss", "valid_autkc")


@dataclass(frozen=True)
class RunState:
    """Where a run stands. Checkpoints, streams and warm starts all begin from one."""

    weights: Weights
    history: list[HistoryRow] = field(default_factory=list)
    """The epochs of this run that are done."""
    finished: bool = False
    optimizer: TorchState | None = None
    """Without "param_groups", only the moments carry over, and the settings give the rates."""
    scaler: TorchState | None = None
    frozen: list[str] | None = None
    """The parameters that do not train. None leaves them as the module has them."""
    best_weights: Weights | None = None

    def to_state(self) -> dict[str, object]:
        return to_arrays({name: value for name, value in vars(self).items() if value is not None})

    @classmethod
    def from_state(cls, state: Mapping[str, object]) -> Self:
        return cls(**to_tensors({f.name: state[f.name] for f in fields(cls) if f.name in state}))


def train(
    module: nn.Module,
    settings: Settings,
    rows: Rows,
    valid: Rows | None = None,
    start: RunState | None = None,
    callbacks: Sequence[NamedCallback] = (),
    checkpoint: "Checkpoint | None" = None,
) -> tuple[RunState, "Net"]:
    """Train the module in place, from `start` to the settings' last epoch."""
    net = Net(module, settings, callbacks).initialize()
    if start is not None:
        net.restore(start)
        if start.finished:
            return start, net
    net.train(rows, valid, checkpoint)
    state = net.run_state()
    if checkpoint is not None:
        checkpoint.save(RunState(state.weights, state.history, finished=True))
    net.optimizer_.state.clear()  # twice the size of the weights, and on their device
    return state, net


def net_of(model: "NeuralClassifier") -> "Net":
    """The net that trained the model if it is still there, on the same device, or a new one."""
    network, used = model._network, {n: getattr(model, f"{n}_") for n in AUTOMATIC if n != "k"}
    settings = Settings(model, network.architecture, used, 0, has_begun=True)
    with plain_torch_modes():
        module = network.module().to(settings.device)  # a prediction may have moved it
        if network.net is None or network.net.device != settings.device:
            network.net = Net(module, settings).initialize()
            network.net.restore(RunState(module.state_dict(), model.history_))
    return network.net


def module_scores(model: "NeuralClassifier", X: Features) -> Iterator[np.ndarray]:
    """The float32 scores of a fitted model's module, batch by batch."""
    module, architecture = model._network.module(), model._network.architecture
    device, n_rows, batch_size = resolve_device(model.device), X.shape[0], model.batch_size_
    dtype = resolve_precision(model.precision, device)
    if architecture.is_ours:  # training has shown that its batches fit, and a few MB more do
        row_cells = max(architecture.widest_layer, round(architecture.entries_per_row))
        batch_size = max(batch_size, 2**20 // row_cells)
    too_large = "batch_size or image_size" if architecture.backbone else "batch_size"
    with plain_torch_modes(), explain_out_of_memory(too_large):
        fit_to_device(module, device).to(device).eval()
    source = source_maker(architecture, device, model.n_jobs)(X)
    for inputs in source.read(np.arange(n_rows), batch_sizes(n_rows, batch_size)):
        with (
            plain_torch_modes(),
            explain_out_of_memory(too_large),
            torch.no_grad(),
            autocast(device, dtype),
        ):
            scores = module(inputs).float().cpu().numpy()
        yield scores


class Net(ClassifierMixin, NeuralNet):
    """A skorch net that follows a `Settings`. Its classes are the indices 0 to C - 1.

    Each epoch's randomness is a function of the seed and the epoch's number alone, so a run can
    resume from any epoch with no random state stored. The module may hold several runs: see
    `_stacking`.
    """

    def __init__(
        self, module: nn.Module, settings: Settings, callbacks: Sequence[NamedCallback] = ()
    ) -> None:
        super().__init__(
            fit_to_device(module, settings.device),
            settings.criterion,
            max_epochs=settings.max_epochs,
            batch_size=settings.batch_size,
            train_split=None,
            callbacks=list(callbacks),
            predict_nonlinearity=nn.Softmax(dim=1),
            verbose=0,
            device=settings.device,
        )
        self.settings, self.make_source = settings, settings.make_source
        self.best_weights_: Weights | None = None

    @property
    def classes_(self) -> np.ndarray:
        return np.arange(self.settings.n_classes)

    def get_default_callbacks(self) -> list[tuple[str, Callback]]:
        return []

    def initialize_optimizer(self, triggered_directly: None = None) -> Self:
        self.optimizer_ = self.settings.make_optimizer(self.module_.parameters())
        self.optimizer = type(self.optimizer_)
        self.lr = self.optimizer_.defaults["lr"]
        is_half = self.settings.precision == torch.float16
        self.scaler_ = torch.amp.GradScaler(self.device.type, enabled=is_half)
        return self

    def restore(self, state: RunState) -> None:
        load_weights(
            self.module_,
            state.weights,
            "A model that goes on training cannot change the shape of its network. Restore the "
            "old settings, or fit with warm_start=False.",
        )
        self.history = History({"batches": [], **row} for row in state.history)
        self.best_weights_ = state.best_weights
        if state.optimizer is not None:
            load_optimizer(self.optimizer_, state.optimizer)
        if state.scaler and self.scaler_.is_enabled():
            self.scaler_.load_state_dict(state.scaler)
        if state.frozen is not None:
            for name, parameter in self.module_.named_parameters():
                parameter.requires_grad_(name not in state.frozen)

    def run_state(self) -> RunState:
        """It shares its tensors with the net."""
        return RunState(
            weights_of(self.module_),
            [_scalars_of(row) for row in self.history],
            optimizer=self.optimizer_.state_dict(),
            scaler=self.scaler_.state_dict(),
            frozen=[name for name, p in self.module_.named_parameters() if not p.requires_grad],
            best_weights=self.best_weights_,
        )

    def train(self, rows: Rows, valid: Rows | None, checkpoint: "Checkpoint | None") -> None:
        """Run the epochs, from wherever the history stands."""
        settings, epoch_data = self.settings, {"dataset_train": rows, "dataset_valid": valid}
        if any(part.weights is not None for part in (rows, valid) if part is not None):
            self.criterion_.reduction = "none"  # torch's way to ask for a loss for each row
        if self.scaler_.is_enabled():
            _start_momentum(self.optimizer_)
        # A compiled wrapper is kept apart, so that module_ stays plain to pickle and export.
        forward = torch.compile(self.module_) if settings.compile else self.module_
        watch = CollapseWatch(self.batch_size)
        n_epochs = settings.pauses_after or settings.max_epochs
        n_steps = len(batch_sizes(len(rows), self.batch_size))
        bar = progress_bar(settings.verbose, n_steps * n_epochs, unit="step", began=settings.began)
        with (
            bar,
            settings.global_generator(),
            guard_small_convolutions(self.module_, self.device, settings.precision),
        ):
            self._seed_epoch(-1)
            bar.update(n_steps * len(self.history))
            self.notify("on_train_begin", X=rows.inputs, y=rows.codes)
            with suppress(StopTraining):
                while len(self.history) < n_epochs and not self._is_out_of_patience():
                    epoch = f"{settings.title}epoch {len(self.history) + 1}/{n_epochs}"
                    bar.set_description(epoch, refresh=False)
                    shuffle, generator = self._seed_epoch(len(self.history))
                    try:
                        self.notify("on_epoch_begin", **epoch_data)
                        self.history.record("phase", "warmup" if self._in_warmup() else "main")
                        with drawing_from(generator):
                            self._train_epoch(rows, forward, shuffle, generator, watch, bar.update)
                        self._judge_epoch(valid, self._reports_batches())
                    except StopTraining:
                        # An epoch that a callback cut short counts if it took a step.
                        if "train_loss" in self.history[-1]:
                            self._judge_epoch(valid, report=False)
                        else:
                            self.history.pop()
                        raise
                    self.notify("on_epoch_end", **epoch_data)
                    shown = {n: v for n, v in self.history[-1].items() if n in _SHOWN}
                    bar.set_postfix(shown, refresh=False)
                    if checkpoint is not None:  # last, so that it stores what the callbacks did
                        checkpoint.save(self.run_state())
            if not settings.may_diverge:
                check_weights(self.module_, len(self.history), self.lr)
            self.notify("on_train_end", X=rows.inputs, y=rows.codes)
        if self.best_weights_ is not None:
            self.module_.load_state_dict(self.best_weights_)
            self.best_weights_ = None
        else:
            watch.warn(self.lr)
        self._lend_generator(None)
        self.module_.eval().zero_grad()

    def get_loss(
        self,
        y_pred: Tensor,
        y_true: Tensor,
        X: Batch | None = None,
        training: bool = False,
        weights: Tensor | None = None,
    ) -> Tensor:
        criterion = self.settings.warmup_criterion if self._in_warmup() else self.criterion_
        losses, is_stacked = criterion(y_pred.float(), y_true), y_pred.ndim == 3
        if weights is None:
            return losses.mean(-1) if is_stacked else losses.mean() if losses.ndim else losses
        if losses.shape[is_stacked:] != weights.shape:
            raise ValueError(
                "sample_weight and class_weight need a loss for each row, but "
                f"{type(criterion).__name__} returned shape {tuple(losses.shape)}. Make it return "
                "shape (n_rows,), always or when its `reduction` attribute is 'none'."
            )
        return (losses * weights).mean(-1)

    def forward_iter(
        self, X: Features | Rows, training: bool = False, device: str | torch.device = "cpu"
    ) -> Iterator[Tensor]:
        source = X if isinstance(X, Rows) else self.make_source(X)
        rows = X.positions if isinstance(X, Rows) else np.arange(X.shape[0])
        self.module_.train(training)
        for inputs in source.read(rows, batch_sizes(len(rows), self.batch_size)):
            with torch.set_grad_enabled(training), autocast(self.device, self.settings.precision):
                scores = self.module_(inputs)
            yield scores.float().to(device)

    def decision_function(self, X: Features) -> np.ndarray:
        scores = self.forward(X).detach().numpy()
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict(self, X: Features) -> np.ndarray:
        return self.forward(X).argmax(1).numpy()

    def _in_warmup(self) -> bool:
        return len(self.history) <= self.settings.cross_entropy_epochs

    def _is_out_of_patience(self) -> bool:
        if self.settings.patience is None or (best := best_epoch(self.history)) is None:
            return False
        return len(self.history) - best >= self.settings.patience

    def _seed_epoch(self, epoch: int) -> tuple[np.random.Generator, torch.Generator]:
        number = self.settings.epochs_before + epoch + 1
        shuffle = np.random.default_rng([self.settings.seed, number])
        private_seed, global_seed = shuffle.integers(2**63, size=2).tolist()
        generator = torch.Generator(self.device).manual_seed(private_seed)
        self._lend_generator(generator)
        if self.settings.uses_global_generator:
            seed_global_generator(global_seed, self.device)
        return shuffle, generator

    def _lend_generator(self, generator: torch.Generator | None) -> None:
        for module in self.criterion_.modules():
            if getattr(module, "_borrows_generator", False):
                module.generator = generator

    def _reports_batches(self) -> bool:
        """Whether a callback watches batches. Telling it makes every step wait for the device."""
        return any(
            getattr(type(callback), hook, None) is not getattr(Callback, hook)
            for _, callback in self.callbacks_
            for hook in _BATCH_HOOKS
        )

    def _report_batch(
        self, prefix: str, batch: tuple[Batch, Tensor], loss: Tensor, y_pred: Tensor
    ) -> None:
        self.history.record_batch(f"{prefix}_loss", loss.item())
        self.history.record_batch(f"{prefix}_batch_size", len(y_pred))
        training = prefix == "train"
        self.notify("on_batch_end", batch=batch, training=training, loss=loss, y_pred=y_pred)

    def _train_epoch(
        self,
        rows: Rows,
        forward: Callable[[Batch], Tensor],
        shuffle: np.random.Generator,
        generator: torch.Generator,
        watch: CollapseWatch,
        after_step: Callable[[], object],
    ) -> None:
        settings, optimizer, report = self.settings, self.optimizer_, self._reports_batches()
        epoch, sizes = len(self.history) - 1, batch_sizes(len(rows), self.batch_size)
        _set_training_mode(self.module_)
        self.criterion_.train()
        losses, rates, lazy = [], [], None
        batches = rows.batches(self.batch_size, self.device, shuffle)
        if settings.has_lazy_steps:
            lazy = LazySteps(
                self.module_, optimizer, settings, generator, self._in_warmup(), report
            )
        if settings.extras.get("lazy"):
            forget_moments(optimizer, lazy)
        try:
            for step, (inputs, codes, weights) in enumerate(batches):
                if settings.schedule is not None:
                    lr = self.lr * settings.schedule(epoch, step / len(sizes))
                    for group in optimizer.param_groups:
                        group["lr"] = lr
                if settings.augment is not None:
                    inputs = settings.augment(cast(Tensor, inputs), generator)
                if report:
                    self.notify("on_batch_begin", batch=(inputs, codes), training=True)
                # An odd last batch is not worth compiling for.
                network = forward if sizes[step] == sizes[0] else self.module_
                loss, scores, columns = self._step(network, lazy, inputs, codes, weights, report)
                rates.append(optimizer.param_groups[0]["lr"])
                losses.append(loss)
                watch.steps.append((scores, columns))
                after_step()
                if report:
                    self._report_batch("train", (inputs, codes), loss, scores)
        except StopTraining:
            if losses:
                self._record_training(losses, sizes[: len(losses)], rates, report)
            raise
        finally:
            if lazy is not None:
                lazy.end_epoch()
        if not settings.may_diverge:
            watch.end_epoch()
        self._record_training(losses, sizes, rates, report)

    def _record_training(
        self, losses: list[Tensor], sizes: list[int], rates: list[float], reported: bool
    ) -> None:
        # The epoch's only wait for the device. Stacked runs record a list of numbers.
        mean_loss = np.average(torch.stack(losses).tolist(), axis=0, weights=sizes).tolist()
        if not reported:  # skorch's own readers of the history expect a batch in every epoch
            self.history.new_batch()
            self.history.record_batch("train_loss", mean_loss)
            self.history.record_batch("train_batch_size", sum(sizes))
        self.history.record("lr", np.max(np.array(rates, dtype=float), axis=0).tolist())
        self.history.record("train_loss", mean_loss)
        self.history.record("train_batch_count", len(sizes))
        if not self.settings.may_diverge:
            check_loss(mean_loss, len(self.history), self.lr)

    def _step(
        self,
        forward: Callable[[Batch], Tensor],
        lazy: LazySteps | None,
        inputs: Batch,
        codes: Tensor,
        weights: Tensor | None,
        report: bool,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The loss, the scores, and the column of each row's class in them."""
        optimizer, scaler = self.optimizer_, self.scaler_
        evaluations = []

        def evaluate() -> Tensor:
            for group in optimizer.param_groups:  # zero_grad, without its profiling overhead
                for parameter in group["params"]:
                    parameter.grad = None
            with autocast(self.device, self.settings.precision):
                scores, columns = lazy.forward(inputs, codes) if lazy else (forward(inputs), codes)
            loss = self.get_loss(scores, columns, inputs, training=True, weights=weights)
            scaler.scale(loss.sum() if loss.ndim else loss).backward()
            if report:
                scaler.unscale_(optimizer)
                self.notify(
                    "on_grad_computed",
                    named_parameters=TeeGenerator(self.module_.named_parameters()),
                    batch=(inputs, codes),
                    training=True,
                )
                if lazy:
                    lazy.take_gradient()
            evaluations.append((loss.detach(), scores.detach().float(), columns))
            return loss

        scale = None
        if scaler.is_enabled():
            scale = scaler.scale(torch.ones_like(evaluate()))
            scaler.step(optimizer)
            scaler.update()
        else:
            optimizer.step(evaluate)  # type: ignore[arg-type]
        if lazy:
            lazy.step(scale)
        return evaluations[0]

    def _judge_epoch(self, valid: Rows | None, report: bool) -> None:
        """Score the validation rows, and keep the weights if they are the best so far."""
        if valid is not None:
            self._validate(valid, report)
        if self.settings.patience is not None and best_epoch(self.history) == len(self.history):
            self.best_weights_ = copy.deepcopy(self.module_.state_dict())

    @torch.no_grad()
    def _validate(self, valid: Rows, report: bool) -> None:
        self.module_.eval()
        self.criterion_.eval()
        losses, hits, k = [], [], self.settings.validation_k
        for inputs, codes, weights in valid.batches(self.batch_size, self.device):
            if report:
                self.notify("on_batch_begin", batch=(inputs, codes), training=False)
            with autocast(self.device, self.settings.precision):
                scores = self.module_(inputs).float()
            # Rows of unknown classes borrow class 0 here, and are then counted as misses.
            true = codes.clamp(min=0)
            losses.append(self.get_loss(scores, true, inputs, weights=weights))
            hits.append(count_hits(scores, true, k))
            if report:
                self._report_batch("valid", (inputs, codes), losses[-1], scores)
        credit = torch.cat(hits).cpu().numpy() / k * (valid.y >= 0)
        sizes = batch_sizes(len(valid), self.batch_size)
        mean_loss = np.average(torch.stack(losses).tolist(), weights=sizes)
        self.history.record("valid_autkc", float(np.average(credit, weights=valid.y_weights)))
        self.history.record("valid_loss", float(mean_loss))
        self.history.record("valid_batch_count", len(sizes))


def _start_momentum(optimizer: torch.optim.Optimizer) -> None:
    """If the scaler skips fused SGD's first step, its momentum stays uninitialised memory."""
    if isinstance(optimizer, torch.optim.SGD) and optimizer.defaults["momentum"]:
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                if optimizer.state[parameter].get("momentum_buffer") is None:
                    optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)


def _scalars_of(row: dict[str, object]) -> HistoryRow:
    """An epoch of skorch's history as plain values, without what it holds for single batches."""
    return {
        name: value.item() if isinstance(value, np.generic) else value
        for name, value in row.items()
        if isinstance(value, bool | int | float | str | np.number | np.bool_)
        and not name.endswith("_batch_count")
    }


def _set_training_mode(module: nn.Module) -> None:
    """Frozen means unchanged, so a frozen BatchNorm keeps its statistics too."""
    for layer in module.train().modules():
        if getattr(layer, "track_running_stats", False):
            trains = [parameter.requires_grad for parameter in layer.parameters()]
            if trains and not any(trains):
                layer.eval()


def best_epoch(history: Sequence[HistoryRow]) -> int | None:
    """The first best epoch, from 1. The warm-up does not count: the chosen loss has not run."""
    scores = {
        epoch: float(row["valid_autkc"] or 0)
        for epoch, row in enumerate(history, 1)
        if row["phase"] == "main"
    }
    return max(scores, key=scores.__getitem__, default=None)
