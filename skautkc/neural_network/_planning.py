"""Checks the remaining training parameters, and turns them into a `Plan`."""

import copy

import numpy as np
from torch import nn

from skautkc._devices import resolve_device, resolve_precision
from skautkc._training.plan import Plan
from skautkc._training.schedules import make_schedule
from skautkc._validation import check_choice, check_count, check_flag, is_auto
from skautkc.losses import LOSS_NAMES, CrossEntropyLoss, MixedLoss, NoisedTopKHingeLoss, make_loss
from skautkc.neural_network._design import Design, Inputs, Raw, Spec
from skautkc.neural_network._nested_params import checked_options
from skautkc.neural_network._optimizers import optimizer_factory
from skautkc.neural_network._params import TrainingParams
from skautkc.neural_network._settings import Settings


def make_plan(
    design: Design[Raw, Inputs, Spec],
    params: TrainingParams,
    spec: Spec,
    settings: Settings,
    classes: np.ndarray,
    *,
    epochs_before: int,
    seed: int,
) -> Plan:
    device = resolve_device(params.device)
    schedule_options = checked_options(params.lr_schedule_params, "lr_schedule")
    validation_k = len(classes) if params.validation_k is None else params.validation_k
    adamw_eps = design.adamw_eps(spec, settings.lr)
    return Plan(
        n_classes=len(classes),
        device=device,
        precision=resolve_precision(params.precision, device),
        compile=check_flag(params.compile, "compile"),
        batch_size=settings.batch_size,
        n_epochs=settings.max_epochs,
        epochs_before=epochs_before,
        n_warmup_epochs=settings.cross_entropy_epochs,
        warmup_criterion=CrossEntropyLoss(
            label_smoothing=settings.label_smoothing, reduction="none"
        ),
        criterion=_told_the_classes(_make_criterion(params, settings), classes),
        make_optimizer=optimizer_factory(params, settings.lr, settings.weight_decay, adamw_eps),
        schedule=make_schedule(params.lr_schedule, settings.max_epochs, schedule_options),
        validation_k=check_count(validation_k, "validation_k"),
        seed=seed,
        uses_global_generator=bool(params.users_code) or spec.draws_globally,
        augment=design.make_augment(),
        patience=check_count(params.n_iter_no_change, "n_iter_no_change")
        if params.early_stopping
        else None,
    )


def _make_criterion(params: TrainingParams, settings: Settings) -> nn.Module:
    loss, weight = _chosen_loss(params, settings), settings.cross_entropy_weight
    return MixedLoss(loss, weight, label_smoothing=settings.label_smoothing) if weight else loss


def _chosen_loss(params: TrainingParams, settings: Settings) -> nn.Module:
    loss, options = params.loss, checked_options(params.loss_params, "loss")
    if not isinstance(loss, nn.Module):
        name = check_choice(loss, "loss, unless an instance of a torch criterion,", LOSS_NAMES)
        if name == "cross_entropy":
            options["label_smoothing"] = settings.label_smoothing
        return make_loss(name, check_count(settings.k, "k"), reduction="none", **options)
    if options or not is_auto(params.k):
        raise ValueError(
            f"{'loss_params' if options else 'k'} has no effect on a loss that is an instance. Set "
            "it on the instance, or give the loss by name."
        )
    if any(parameter.requires_grad for parameter in loss.parameters()):
        raise ValueError("The loss has parameters, which would not train. Move them to the module.")
    if getattr(loss, "reduction", None) == "sum":
        raise ValueError("The loss must have reduction='mean' or 'none': lr is set for a mean.")
    return copy.deepcopy(loss)


def _told_the_classes(criterion: nn.Module, classes: np.ndarray) -> nn.Module:
    for part in criterion.modules():
        if isinstance(part, NoisedTopKHingeLoss):
            part.set_classes(classes)
    return criterion
