"""The one place that overrides skorch."""

import copy
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from typing import Any, Self, TypeAlias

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
    borrowed_global_generator,
    fit_to_device,
    seed_global_generator,
)
from skautkc._training.collapse import CollapseWatch, check_loss, check_weights, true_ranks
from skautkc._training.early_stopping import best_epoch
from skautkc._training.noise import drawing_from
from skautkc._training.plan import Plan
from skautkc._training.rows import Rows, batch_sizes
from skautkc._training.run_state import HistoryRow, RunState
from skautkc._training.small_convolutions import guard_small_convolutions
from skautkc._training.sources import SourceFactory
from skautkc._training.tensors import Weights, load_optimizer, load_weights, weights_of

NamedCallback: TypeAlias = Callback | tuple[str, Callback]

_BATCH_HOOKS = ("on_batch_begin", "on_grad_computed", "on_batch_end")


class StopTraining(Exception):
    """Raise this in a callback to end training and keep the model.

    skorch uses KeyboardInterrupt for that, which here abandons the fit, as Ctrl-C should.
    """

    __module__ = "skautkc.neural_network"


class Net(ClassifierMixin, NeuralNet):
    """A skorch net that follows a `Plan`. Its classes are the indices 0 to C - 1.

    Each epoch's randomness is a function of the seed and the epoch's number alone, so a run can
    resume from any epoch with no random state stored. The module may hold several runs: see
    `stacking`.
    """

    def __init__(
        self,
        module: nn.Module,
        plan: Plan,
        make_source: SourceFactory,
        callbacks: list[NamedCallback],
    ) -> None:
        super().__init__(
            fit_to_device(module, plan.device),
            plan.criterion,
            max_epochs=plan.n_epochs,
            batch_size=plan.batch_size,
            train_split=None,
            callbacks=callbacks,
            predict_nonlinearity=nn.Softmax(dim=1),
            verbose=0,
            device=plan.device,
        )
        self.plan = plan
        self.make_source = make_source
        self.best_weights_: Weights | None = None
        # Unlike skorch's batch hooks, this passes no loss, and so never waits for the device.
        self.after_step: Callable[[], object] | None = None

    @property
    def classes_(self) -> np.ndarray:
        return np.arange(self.plan.n_classes)

    def get_default_callbacks(self) -> list[tuple[str, Callback]]:
        return []

    def initialize_optimizer(self, triggered_directly: None = None) -> Self:
        self.optimizer_ = self.plan.make_optimizer(self.module_.parameters())
        self.optimizer = type(self.optimizer_)
        self.lr = self.optimizer_.defaults["lr"]
        self.scaler_ = torch.amp.GradScaler(
            self.device.type, enabled=self.plan.precision == torch.float16
        )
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

    def train(self, train: Rows, valid: Rows | None) -> None:
        """Run the plan's epochs, from wherever the history stands."""
        plan = self.plan
        epoch_data = {"dataset_train": train, "dataset_valid": valid}
        if any(rows.weights is not None for rows in (train, valid) if rows is not None):
            self.criterion_.reduction = "none"  # torch's way to ask for a loss for each row
        # A compiled wrapper is kept apart, so that module_ stays plain to pickle and export.
        forward = torch.compile(self.module_) if plan.compile else self.module_
        watch, n_epochs = CollapseWatch(), plan.pauses_after or plan.n_epochs
        if self.scaler_.is_enabled():
            _start_momentum(self.optimizer_)
        with (
            borrowed_global_generator(self.device) if plan.uses_global_generator else nullcontext(),
            guard_small_convolutions(self.module_, self.device, plan.precision),
        ):
            self._seed_epoch(-1)
            self.notify("on_train_begin", X=train.source.X, y=train.codes)
            with suppress(StopTraining):
                while len(self.history) < n_epochs and not self._is_out_of_patience():
                    shuffle, generator = self._seed_epoch(len(self.history))
                    try:
                        self.notify("on_epoch_begin", **epoch_data)
                        self.history.record("phase", "warmup" if self._in_warmup() else "main")
                        with drawing_from(generator):
                            self._train_epoch(train, forward, shuffle, generator, watch)
                        if valid is not None:
                            self._validate(valid, self._reports_batches())
                    except StopTraining:
                        self._close_stopped_epoch(valid)
                        raise
                    self._keep_if_best()
                    self.notify("on_epoch_end", **epoch_data)
            if not plan.may_diverge:
                check_weights(self.module_, len(self.history), self.lr)
            self.notify("on_train_end", X=train.source.X, y=train.codes)
        if self.best_weights_ is not None:
            self.module_.load_state_dict(self.best_weights_)
            self.best_weights_ = None
        elif not plan.may_diverge:
            watch.warn(self.lr)
        self._lend_generator(None)
        self.module_.eval().zero_grad()

    def get_loss(
        self,
        y_pred: Tensor,
        y_true: Tensor,
        X: Any = None,
        training: bool = False,
        weights: Tensor | None = None,
    ) -> Tensor:
        criterion = self.plan.warmup_criterion if self._in_warmup() else self.criterion_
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

    def forward_iter(self, X: Any, training: bool = False, device: Any = "cpu") -> Iterator[Tensor]:
        if isinstance(X, Rows):
            source, rows = X.source, X.positions
        else:
            source, rows = self.make_source(X), np.arange(X.shape[0])
        self.module_.train(training)
        for inputs in source.read(rows, batch_sizes(len(rows), self.batch_size)):
            with torch.set_grad_enabled(training), autocast(self.device, self.plan.precision):
                scores = self.module_(inputs)
            yield scores.float().to(device)

    def decision_function(self, X: Any) -> np.ndarray:
        scores = self.forward(X).detach().numpy()
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict(self, X: Any) -> np.ndarray:
        return self.forward(X).argmax(1).numpy()

    def _in_warmup(self) -> bool:
        return len(self.history) <= self.plan.n_warmup_epochs

    def _close_stopped_epoch(self, valid: Rows | None) -> None:
        """An epoch that a callback cut short counts if it took a step."""
        if "train_loss" not in self.history[-1]:
            self.history.pop()
            return
        if valid is not None:
            self._validate(valid, report=False)
        self._keep_if_best()

    def _keep_if_best(self) -> None:
        if self.plan.patience is not None and best_epoch(self.history) == len(self.history):
            self.best_weights_ = copy.deepcopy(self.module_.state_dict())

    def _is_out_of_patience(self) -> bool:
        if self.plan.patience is None or (best := best_epoch(self.history)) is None:
            return False
        return len(self.history) - best >= self.plan.patience

    def _seed_epoch(self, epoch: int) -> tuple[np.random.Generator, torch.Generator]:
        shuffle = np.random.default_rng([self.plan.seed, self.plan.epochs_before + epoch + 1])
        private_seed, global_seed = shuffle.integers(2**63, size=2).tolist()
        generator = torch.Generator(self.device).manual_seed(private_seed)
        self._lend_generator(generator)
        if self.plan.uses_global_generator:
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

    def _report_batch(self, prefix: str, batch: Any, loss: Tensor, y_pred: Tensor) -> None:
        self.history.record_batch(f"{prefix}_loss", loss.item())
        self.history.record_batch(f"{prefix}_batch_size", len(y_pred))
        training = prefix == "train"
        self.notify("on_batch_end", batch=batch, training=training, loss=loss, y_pred=y_pred)

    def _train_epoch(
        self,
        train: Rows,
        forward: Callable[[Any], Tensor],
        shuffle: np.random.Generator,
        generator: torch.Generator,
        watch: CollapseWatch,
    ) -> None:
        plan, groups, report = self.plan, self.optimizer_.param_groups, self._reports_batches()
        epoch, sizes = len(self.history) - 1, batch_sizes(len(train), self.batch_size)
        _set_training_mode(self.module_)
        self.criterion_.train()
        losses, rates = [], []
        last: deque[tuple[Tensor, Tensor]] = deque(maxlen=watch.n_watched_batches(self.batch_size))
        batches = train.batches(self.batch_size, self.device, shuffle)
        try:
            for step, (inputs, codes, weights) in enumerate(batches):
                if plan.schedule is not None:
                    lr = self.lr * plan.schedule(epoch, step / len(sizes))
                    for group in groups:
                        group["lr"] = lr
                if plan.augment is not None:
                    inputs = plan.augment(inputs, generator)
                if report:
                    self.notify("on_batch_begin", batch=(inputs, codes), training=True)
                # An odd last batch is not worth compiling for.
                network = forward if sizes[step] == sizes[0] else self.module_
                loss, scores = self._step(network, inputs, codes, weights, report)
                rates.append(groups[0]["lr"])
                losses.append(loss)
                last.append((scores, codes))
                if self.after_step is not None:
                    self.after_step()
                if report:
                    self._report_batch("train", (inputs, codes), loss, scores)
        except StopTraining:
            if losses:
                self._record_training(losses, sizes[: len(losses)], rates, report)
            raise
        if not plan.may_diverge:
            watch.note_epoch(last)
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
        if not self.plan.may_diverge:
            check_loss(mean_loss, len(self.history), self.lr)

    def _step(
        self,
        forward: Callable[[Any], Tensor],
        inputs: Any,
        codes: Tensor,
        weights: Tensor | None,
        report: bool,
    ) -> tuple[Tensor, Tensor]:
        optimizer, scaler = self.optimizer_, self.scaler_
        evaluations = []

        def evaluate() -> Tensor:
            for group in optimizer.param_groups:  # zero_grad, without its profiling overhead
                for parameter in group["params"]:
                    parameter.grad = None
            with autocast(self.device, self.plan.precision):
                scores = forward(inputs)
            loss = self.get_loss(scores, codes, inputs, training=True, weights=weights)
            scaler.scale(loss.sum() if loss.ndim else loss).backward()
            if report:
                scaler.unscale_(optimizer)
                self.notify(
                    "on_grad_computed",
                    named_parameters=TeeGenerator(self.module_.named_parameters()),
                    batch=(inputs, codes),
                    training=True,
                )
            evaluations.append((loss.detach(), scores.detach().float()))
            return loss

        if scaler.is_enabled():
            evaluate()
            scaler.step(optimizer)
            scaler.update()
        else:
            optimizer.step(evaluate)  # type: ignore[arg-type]
        return evaluations[0]

    @torch.no_grad()
    def _validate(self, valid: Rows, report: bool) -> None:
        self.module_.eval()
        self.criterion_.eval()
        losses, ranks = [], []
        for inputs, codes, weights in valid.batches(self.batch_size, self.device):
            if report:
                self.notify("on_batch_begin", batch=(inputs, codes), training=False)
            with autocast(self.device, self.plan.precision):
                scores = self.module_(inputs).float()
            # Rows of unknown classes borrow class 0 here, and are then counted as misses.
            true = codes.clamp(min=0)
            losses.append(self.get_loss(scores, true, inputs, weights=weights))
            ranks.append(true_ranks(scores, true))
            if report:
                self._report_batch("valid", (inputs, codes), losses[-1], scores)
        k, sizes = self.plan.validation_k, batch_sizes(len(valid), self.batch_size)
        credit = (k + 1 - torch.cat(ranks).cpu().numpy()).clip(min=0) / k * (valid.y >= 0)
        row_weights = None if valid.weights is None else valid.weights[valid.positions]
        mean_loss = np.average(torch.stack(losses).tolist(), weights=sizes)
        self.history.record("valid_autkc", float(np.average(credit, weights=row_weights)))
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
