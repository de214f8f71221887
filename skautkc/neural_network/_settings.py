"""Settles every "auto", checks the training parameters, and gathers them in one `Settings`."""

import copy
import math
from contextlib import AbstractContextManager, nullcontext
from numbers import Integral
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy import sparse
from torch import nn

from skautkc._devices import resolve_device, resolve_precision, seeded_global_generator
from skautkc._validation import check_choice, check_count, check_flag, check_number, is_auto
from skautkc._vision.augmentation import make_augment
from skautkc._warn import warn_user
from skautkc.losses import LOSS_NAMES, CrossEntropyLoss, MixedLoss, NoisedTopKHingeLoss, make_loss
from skautkc.neural_network._architecture import MANY_COLUMNS, Architecture, Values
from skautkc.neural_network._batches import source_maker
from skautkc.neural_network._optimizers import (
    can_be_lazy,
    make_schedule,
    optimizer_factory,
    own_defaults,
)
from skautkc.neural_network._parameters import checked_options

if TYPE_CHECKING:
    from skautkc.neural_network._base import NeuralClassifier

AUTOMATIC = (
    "max_epochs",
    "batch_size",
    "lr",
    "weight_decay",
    "label_smoothing",
    "cross_entropy_epochs",
    "cross_entropy_weight",
    "k",
)
# What no parameter sets: AdamW's own eps, whether the fit began with lazy steps, and what a trial
# has found for the trained network's scores.
_EXTRAS = ("eps", "lazy", "temperature", "new_class_offset", "count_offset")


class Settings:
    """Everything that one run of training needs to know, already checked."""

    title = ""
    began: float | None = None
    """For the progress bar: what the run is for, and when its fit began."""
    may_diverge = False
    """The caller judges the run, so one that diverges or collapses goes on quietly."""
    pauses_after: int | None = None
    """End after this epoch, for other runs to go on from."""

    def __init__(
        self,
        model: "NeuralClassifier",
        architecture: Architecture,
        suggested: Values,
        seed: int,
        *,
        has_begun: bool = False,
    ) -> None:
        """The model's parameters, with `suggested` for each that is "auto".

        `has_begun`: the values are those that this fit began with, so no rule may change them.
        """
        given = {name: getattr(model, name) for name in AUTOMATIC}
        chosen = _adjusted(model, suggested) | (suggested if has_begun else {})
        chosen |= {name: value for name, value in given.items() if not is_auto(value)}
        is_fitted, is_stream = model.__sklearn_is_fitted__(), model._stream is not None
        self.extras = {name: chosen[name] for name in _EXTRAS if chosen.get(name) is not None}
        self.seed, self.n_classes = seed, architecture.n_classes

        # The epochs.
        self.max_epochs = check_count(chosen["max_epochs"], "max_epochs")
        self.batch_size = check_count(chosen["batch_size"], "batch_size")
        self.epochs_before = len(model.history_) if is_fitted else 0
        validation_k = self.n_classes if model.validation_k is None else model.validation_k
        self.validation_k = check_count(validation_k, "validation_k")
        patience = model.n_iter_no_change
        self.patience = check_count(patience, "n_iter_no_change") if model.early_stopping else None

        # The losses. An instance has no k, and a warm start no warm-up.
        loss = _loss_name(model)
        self.k = None if loss is None else check_count(chosen["k"], "k")
        smoothing = check_number(chosen["label_smoothing"], "label_smoothing", at_least=0, below=1)
        mixed_in = check_number(chosen["cross_entropy_weight"], "cross_entropy_weight", at_least=0)
        warmup = count_warmup(chosen["cross_entropy_epochs"], self.max_epochs)
        if loss == "cross_entropy":
            warmup, mixed_in = 0, 0.0
        self.label_smoothing, self.cross_entropy_weight = smoothing, mixed_in
        self.cross_entropy_epochs = 0 if is_fitted and not is_stream else warmup
        self.warmup_criterion = CrossEntropyLoss(label_smoothing=smoothing, reduction="none")
        self.criterion = _make_criterion(model, self.k, smoothing, mixed_in)
        # An instance, or a loss that draws noise, cannot be stacked or given a sample of classes.
        self.is_plain_loss = loss not in (None, "noised_top_k_hinge")

        # The steps.
        self.lr = check_number(chosen["lr"], "lr", above=0)
        self.weight_decay = check_number(chosen["weight_decay"], "weight_decay", at_least=0)
        options = checked_options(model.optimizer_params, "optimizer")
        self.make_optimizer = optimizer_factory(
            model.optimizer, options, self.lr, self.weight_decay, chosen.get("eps")
        )
        schedule_options = checked_options(model.lr_schedule_params, "lr_schedule")
        self.schedule = make_schedule(model.lr_schedule, self.max_epochs, schedule_options)
        is_lazy = bool(chosen.get("lazy")) and can_be_lazy(model.optimizer, options)
        self.has_lazy_columns = is_lazy and len(architecture.sparse_columns) > MANY_COLUMNS
        self.n_sampled_classes = count_sampled(architecture, self.batch_size) if is_lazy else 0
        self.ancestry = _ancestry(model, architecture) if is_lazy else None

        # Where and how it runs.
        self.uses_global_generator = bool(users_code(model)) or not architecture.is_ours
        self.device = resolve_device(model.device)
        self.precision = resolve_precision(model.precision, self.device)
        self.compile, self.verbose = check_flag(model.compile, "compile"), model.verbose
        self.augment = make_augment(model.augment)
        self.make_source = source_maker(architecture, self.device, model.n_jobs, not is_stream)

    def but(self, **changes: object) -> Self:
        """A copy with these changes."""
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed

    @property
    def has_lazy_steps(self) -> bool:
        return self.has_lazy_columns or self.n_sampled_classes > 0 or self.ancestry is not None

    def criterion_in(self, epoch: int) -> nn.Module:
        """Epochs count from 0."""
        return self.warmup_criterion if epoch < self.cross_entropy_epochs else self.criterion

    def global_generator(self) -> AbstractContextManager[None]:
        """Code that is not ours may draw from torch's, so that is then seeded, and put back."""
        if self.uses_global_generator:
            return seeded_global_generator(self.seed, self.device)
        return nullcontext()

    def values(self) -> Values:
        """From these, a later release makes the same settings."""
        values = {name: getattr(self, name) for name in AUTOMATIC}
        return {name: value for name, value in values.items() if value is not None} | self.extras

    def attributes(self) -> dict[str, object]:
        options = self.make_optimizer.keywords
        return {name: getattr(self, name) for name in AUTOMATIC} | {
            "k": self.k and min(self.k, self.n_classes - 1),
            "optimizer_params": {n: value for n, value in options.items() if n not in AUTOMATIC},
        }

    def warn_if_all_warmup(self) -> None:
        if self.cross_entropy_epochs >= self.max_epochs:
            warn_user(
                f"cross_entropy_epochs={self.cross_entropy_epochs} leaves the chosen loss none "
                f"of max_epochs={self.max_epochs}, so loss and k have no effect. Lower it, or "
                "give it as a fraction."
            )


def _loss_name(model: "NeuralClassifier") -> str | None:
    return model.loss if isinstance(model.loss, str) else None


def _adjusted(model: "NeuralClassifier", suggested: Values) -> Values:
    """The suggestions for the input, changed to suit the user's other parameters."""
    values = suggested | {"k": 5, "cross_entropy_weight": 0.3}
    values |= own_defaults(model.optimizer, needs_lr=is_auto(model.lr))
    if not is_auto(model.cross_entropy_epochs):
        values["cross_entropy_weight"] = 0.0
    elif _loss_name(model) == "smooth_top_k_hinge":
        # It pulls as hard on rows that are right as on wrong ones, and drowns a smaller share.
        values["cross_entropy_weight"] = 1.0
    if model.early_stopping:
        # Patience starts after the warm-up, so that must be short and the run long enough.
        needed = min(2 * check_count(model.n_iter_no_change, "n_iter_no_change") + 2, 100)
        values |= {"max_epochs": max(values["max_epochs"], needed), "cross_entropy_epochs": 0.1}
    return values


def count_sampled(architecture: Architecture, batch_size: int) -> int:
    """How many classes a batch sees, or 0 where a sample would save too little."""
    n_sampled = max(min(architecture.n_classes // 3, 2048), 1024, 4 * batch_size)
    is_worth_it = architecture.hidden_layer_sizes and 2 * n_sampled <= architecture.n_classes
    return n_sampled if is_worth_it else 0


def _ancestry(model: "NeuralClassifier", architecture: Architecture) -> sparse.csr_array | None:
    """With a codebook: ones of shape (n_classes, n_codes) at each class's ancestors."""
    if model.codebook is None or not architecture.hidden_layer_sizes:
        return None
    ancestry = model.codebook._ancestry(model.classes_)
    return ancestry[:, np.unique(ancestry.indices)] if ancestry.nnz else None


def count_warmup(warmup: float, max_epochs: int) -> int:
    name = "cross_entropy_epochs"
    if isinstance(warmup, Integral):
        return check_count(warmup, name, minimum=0)
    fraction = check_number(warmup, f"{name}, unless an integer count,", at_least=0, below=1)
    return min(math.floor(fraction * max_epochs + 1e-9), max_epochs - 1)  # 0.29 * 100 < 29


def _make_criterion(
    model: "NeuralClassifier", k: int | None, smoothing: float, mixed_in: float
) -> nn.Module:
    loss, options = model.loss, checked_options(model.loss_params, "loss")
    if not isinstance(loss, nn.Module):
        name = check_choice(loss, "loss, unless an instance of a torch criterion,", LOSS_NAMES)
        if name == "cross_entropy":
            options["label_smoothing"] = smoothing
        loss = make_loss(name, check_count(k, "k"), reduction="none", **options)
    elif options or not is_auto(model.k):
        raise ValueError(
            f"{'loss_params' if options else 'k'} has no effect on a loss that is an instance. Set "
            "it on the instance, or give the loss by name."
        )
    elif any(parameter.requires_grad for parameter in loss.parameters()):
        raise ValueError("The loss has parameters, which would not train. Move them to the module.")
    elif getattr(loss, "reduction", None) == "sum":
        raise ValueError("The loss must have reduction='mean' or 'none': lr is set for a mean.")
    else:
        loss = copy.deepcopy(loss)
    for part in loss.modules():
        if isinstance(part, NoisedTopKHingeLoss):
            part.set_classes(model.classes_)
    return MixedLoss(loss, mixed_in, label_smoothing=smoothing) if mixed_in else loss


def users_code(model: "NeuralClassifier") -> list[str]:
    """The parameters that hold code which is neither ours nor one of torch's optimizers."""
    params = model.get_params(deep=False).items()
    return [name for name, value in params if _is_code(value) or (name == "callbacks" and value)]


def _is_code(value: object) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return any(map(_is_code, value))
    if isinstance(value, MixedLoss):
        return _is_code(value.loss)
    home = getattr(value, "__module__", None) or ""
    return callable(value) and not home.startswith(("skautkc.losses", "torch.optim."))
