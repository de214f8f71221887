"""Settles every "auto", checks the training parameters, and gathers them in one `Settings`."""

import copy
import math
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import torch
from scipy import sparse
from torch import nn

from skautkc._devices import resolve_device, resolve_precision
from skautkc._validation import check_choice, check_count, check_flag, check_number, is_auto
from skautkc._vision.augmentation import Augment, make_augment
from skautkc._warn import warn_user
from skautkc.losses import LOSS_NAMES, CrossEntropyLoss, MixedLoss, NoisedTopKHingeLoss, make_loss
from skautkc.neural_network._architecture import MANY_COLUMNS, Architecture
from skautkc.neural_network._optimizers import (
    Schedule,
    can_be_lazy,
    make_schedule,
    optimizer_class,
    optimizer_factory,
    optimizer_name,
    own_defaults,
)
from skautkc.neural_network._parameters import checked_options

if TYPE_CHECKING:
    from skautkc.neural_network._base import NeuralClassifier

# What "auto" means for each parameter in `AUTOMATIC`, and perhaps for those in `_OPTIONAL`.
Values: TypeAlias = dict[str, float]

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
_OPTIONAL = ("eps", "lazy", "temperature", "new_class_offset", "count_offset")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Everything that one run of training needs to know, already checked."""

    max_epochs: int
    batch_size: int
    lr: float
    weight_decay: float
    label_smoothing: float
    cross_entropy_epochs: int
    cross_entropy_weight: float
    k: int | None
    """None for a loss that is an instance."""
    eps: float | None
    """The automatic one of AdamW, if that is not torch's own."""
    temperature: float | None
    new_class_offset: float | None
    count_offset: float | None
    """The last three are what a trial has found for the trained network's scores."""

    n_classes: int
    lazy: float | None
    """1 if the run began with the steps of `_lazy_steps`, which the next three then ask for."""
    has_lazy_columns: bool
    n_sampled_classes: int
    """How many classes a batch sees, or 0 for all."""
    ancestry: sparse.csr_array | None
    """With a codebook: ones of shape (n_classes, n_codes) at each class's ancestors."""
    warmup_criterion: nn.Module
    criterion: nn.Module
    is_plain_loss: bool
    """One that is an instance, or draws noise, cannot be stacked or given a sample of classes."""
    make_optimizer: partial[torch.optim.Optimizer]
    schedule: Schedule | None
    augment: Augment | None
    validation_k: int
    patience: int | None
    """Stop after this many epochs without a better validation AUTKC, and restore the best."""
    seed: int
    epochs_before: int
    """How many epochs the model has had in earlier calls."""
    uses_global_generator: bool
    """Whether code that is not ours takes part, and may draw from torch's global generator."""
    device: torch.device
    precision: torch.dtype
    compile: bool
    n_decoders: int | None
    """Threads that decode images."""

    verbose: bool | str
    title: str = ""
    began: float | None = None
    """For the progress bar: what the run is for, and when its fit began."""
    may_diverge: bool = False
    """The caller judges the run, so one that diverges or collapses goes on quietly."""
    pauses_after: int | None = None
    """End after this epoch, for other runs to go on from."""

    @property
    def has_lazy_steps(self) -> bool:
        return self.has_lazy_columns or self.n_sampled_classes > 0 or self.ancestry is not None

    def criterion_in(self, epoch: int) -> nn.Module:
        """Epochs count from 0."""
        return self.warmup_criterion if epoch < self.cross_entropy_epochs else self.criterion

    def values(self) -> Values:
        """From these, a later release makes the same settings."""
        values = {name: getattr(self, name) for name in (*AUTOMATIC, *_OPTIONAL)}
        return {name: value for name, value in values.items() if value is not None}

    def attributes(self) -> dict[str, object]:
        options = self.make_optimizer.keywords
        return {name: getattr(self, name) for name in AUTOMATIC} | {
            "k": self.k and min(self.k, self.n_classes - 1),
            "optimizer_params": {n: value for n, value in options.items() if n not in AUTOMATIC},
        }


def resolve_settings(
    model: "NeuralClassifier",
    architecture: Architecture,
    suggested: Values,
    seed: int,
    *,
    has_begun: bool = False,
    is_stream: bool = False,
) -> Settings:
    """The model's parameters, with `suggested` for each that is "auto".

    `has_begun`: the values are those that this fit began with, so no rule may change them.
    """
    automatic = _adjusted(model, suggested) | (suggested if has_begun else {})
    chosen = automatic | {n: getattr(model, n) for n in AUTOMATIC if not is_auto(getattr(model, n))}
    max_epochs = check_count(chosen["max_epochs"], "max_epochs")
    warmup = _count_warmup(chosen["cross_entropy_epochs"], max_epochs)
    lr = check_number(chosen["lr"], "lr", above=0)
    weight_decay = check_number(chosen["weight_decay"], "weight_decay", at_least=0)
    smoothing = check_number(chosen["label_smoothing"], "label_smoothing", at_least=0, below=1)
    mixed_in = check_number(chosen["cross_entropy_weight"], "cross_entropy_weight", at_least=0)
    k = check_count(chosen["k"], "k") if isinstance(model.loss, str) else None
    is_fitted, device = model.__sklearn_is_fitted__(), resolve_device(model.device)
    if isinstance(model.loss, str) and model.loss == "cross_entropy":
        warmup, mixed_in = 0, 0.0
    options = checked_options(model.optimizer_params, "optimizer")
    schedule_options = checked_options(model.lr_schedule_params, "lr_schedule")
    validation_k = architecture.n_classes if model.validation_k is None else model.validation_k
    patience, batch_size = model.n_iter_no_change, check_count(chosen["batch_size"], "batch_size")
    is_lazy = bool(chosen.get("lazy")) and can_be_lazy(model.optimizer, options)
    return Settings(
        max_epochs=max_epochs,
        batch_size=batch_size,
        lr=lr,
        weight_decay=weight_decay,
        label_smoothing=smoothing,
        cross_entropy_epochs=0 if is_fitted and not is_stream else warmup,  # a warm start has none
        cross_entropy_weight=mixed_in,
        k=k,
        eps=chosen.get("eps"),
        lazy=chosen.get("lazy"),
        temperature=chosen.get("temperature"),
        new_class_offset=chosen.get("new_class_offset"),
        count_offset=chosen.get("count_offset"),
        n_classes=architecture.n_classes,
        has_lazy_columns=is_lazy and len(architecture.sparse_columns) > MANY_COLUMNS,
        n_sampled_classes=count_sampled(architecture, batch_size) if is_lazy else 0,
        ancestry=_ancestry(model, architecture) if is_lazy else None,
        warmup_criterion=CrossEntropyLoss(label_smoothing=smoothing, reduction="none"),
        criterion=_make_criterion(model, k, smoothing, mixed_in, model.classes_),
        is_plain_loss=isinstance(model.loss, str) and model.loss != "noised_top_k_hinge",
        make_optimizer=optimizer_factory(
            model.optimizer, options, lr, weight_decay, chosen.get("eps")
        ),
        schedule=make_schedule(model.lr_schedule, max_epochs, schedule_options),
        augment=make_augment(model.augment),
        validation_k=check_count(validation_k, "validation_k"),
        patience=check_count(patience, "n_iter_no_change") if model.early_stopping else None,
        seed=seed,
        epochs_before=len(model.history_) if is_fitted else 0,
        uses_global_generator=bool(users_code(model)) or not architecture.is_ours,
        device=device,
        precision=resolve_precision(model.precision, device),
        compile=check_flag(model.compile, "compile"),
        n_decoders=model._n_decoders(),
        verbose=model.verbose,
    )


def _adjusted(model: "NeuralClassifier", suggested: Values) -> Values:
    """The suggestions for the input, changed to suit the user's other parameters."""
    values = suggested | {"k": 5, "cross_entropy_weight": 0.3}
    if optimizer_name(model.optimizer) is None:
        kind = optimizer_class(model.optimizer)
        values["lr"], values["weight_decay"] = own_defaults(kind, needs_lr=is_auto(model.lr))
    if not is_auto(model.cross_entropy_epochs):
        values["cross_entropy_weight"] = 0.0
    elif isinstance(model.loss, str) and model.loss == "smooth_top_k_hinge":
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
    if model.codebook is None or not architecture.hidden_layer_sizes:
        return None
    ancestry = model.codebook._ancestry(model.classes_)
    return ancestry[:, np.unique(ancestry.indices)] if ancestry.nnz else None


def _count_warmup(warmup: float, max_epochs: int) -> int:
    name = "cross_entropy_epochs"
    if isinstance(warmup, Integral):
        return check_count(warmup, name, minimum=0)
    fraction = check_number(warmup, f"{name}, unless an integer count,", at_least=0, below=1)
    return min(math.floor(fraction * max_epochs + 1e-9), max_epochs - 1)  # 0.29 * 100 < 29


def warn_if_all_warmup(settings: Settings) -> None:
    if settings.cross_entropy_epochs >= settings.max_epochs:
        warn_user(
            f"cross_entropy_epochs={settings.cross_entropy_epochs} leaves the chosen loss none "
            f"of max_epochs={settings.max_epochs}, so loss and k have no effect. Lower it, or "
            "give it as a fraction."
        )


def _make_criterion(
    model: "NeuralClassifier", k: int | None, smoothing: float, mixed_in: float, classes: np.ndarray
) -> nn.Module:
    loss = _chosen_loss(model, k, smoothing)
    for part in loss.modules():
        if isinstance(part, NoisedTopKHingeLoss):
            part.set_classes(classes)
    return MixedLoss(loss, mixed_in, label_smoothing=smoothing) if mixed_in else loss


def _chosen_loss(model: "NeuralClassifier", k: int | None, smoothing: float) -> nn.Module:
    loss, options = model.loss, checked_options(model.loss_params, "loss")
    if not isinstance(loss, nn.Module):
        name = check_choice(loss, "loss, unless an instance of a torch criterion,", LOSS_NAMES)
        if name == "cross_entropy":
            options["label_smoothing"] = smoothing
        return make_loss(name, check_count(k, "k"), reduction="none", **options)
    if options or not is_auto(model.k):
        raise ValueError(
            f"{'loss_params' if options else 'k'} has no effect on a loss that is an instance. Set "
            "it on the instance, or give the loss by name."
        )
    if any(parameter.requires_grad for parameter in loss.parameters()):
        raise ValueError("The loss has parameters, which would not train. Move them to the module.")
    if getattr(loss, "reduction", None) == "sum":
        raise ValueError("The loss must have reduction='mean' or 'none': lr is set for a mean.")
    return copy.deepcopy(loss)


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
