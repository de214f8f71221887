"""Checks the training parameters that both classifiers share, and turns them into a `Plan`."""

import copy
import inspect
import math
import warnings
from functools import partial
from numbers import Integral, Real
from typing import Any

import torch
from torch import nn

from skautkc._devices import resolve_device, resolve_precision
from skautkc._training.plan import Plan
from skautkc._training.schedules import make_schedule
from skautkc._validation import check_choice, check_count, check_flag, check_number, is_auto
from skautkc.losses import LOSS_NAMES, CrossEntropyLoss, make_loss
from skautkc.neural_network._nested_params import options_of

# Parameters that may be "auto". Each has a fitted attribute with the value that was used.
AUTO_SETTINGS = (
    "max_epochs",
    "batch_size",
    "lr",
    "weight_decay",
    "label_smoothing",
    "cross_entropy_epochs",
)
_OPTIMIZERS: dict[str, tuple[type[torch.optim.Optimizer], dict[str, Any]]] = {
    "adamw": (torch.optim.AdamW, {"fused": True}),
    "sgd": (torch.optim.SGD, {"fused": True, "momentum": 0.9}),
}


def optimizer_name(optimizer: Any) -> str | None:
    """The name of one of our two optimizers, or None for a torch class."""
    if isinstance(optimizer, type) and issubclass(optimizer, torch.optim.Optimizer):
        return None
    return check_choice(optimizer, "optimizer, unless a torch.optim class,", _OPTIMIZERS)


def resolve_settings(estimator: Any, suggested: dict[str, Any]) -> dict[str, Any]:
    """The checked values of `AUTO_SETTINGS`, with the warm-up as a count, and of k."""
    given = {name: getattr(estimator, name) for name in AUTO_SETTINGS}
    if optimizer_name(estimator.optimizer) is None:
        suggested = suggested | _own_defaults(estimator.optimizer, given)
    values = {name: suggested[name] if is_auto(value) else value for name, value in given.items()}
    max_epochs = check_count(values["max_epochs"], "max_epochs")
    warmup = _count_warmup(values["cross_entropy_epochs"], max_epochs)
    is_named = isinstance(estimator.loss, str)
    k = check_count(5 if is_auto(estimator.k) else estimator.k, "k")
    return {
        "max_epochs": max_epochs,
        "batch_size": check_count(values["batch_size"], "batch_size"),
        "lr": check_number(values["lr"], "lr", above=0),
        "weight_decay": check_number(values["weight_decay"], "weight_decay", at_least=0),
        "label_smoothing": check_number(
            values["label_smoothing"], "label_smoothing", at_least=0, below=1
        ),
        "cross_entropy_epochs": 0 if is_named and estimator.loss == "cross_entropy" else warmup,
        "k": k if is_named else None,
    }


def _own_defaults(optimizer: type, given: dict[str, Any]) -> dict[str, Any]:
    accepted = inspect.signature(optimizer).parameters
    defaults = {name: p.default for name, p in accepted.items() if isinstance(p.default, Real)}
    if is_auto(given["lr"]) and "lr" not in defaults:
        raise ValueError(f"{optimizer.__name__} has no default learning rate, so set lr.")
    return {"lr": defaults.get("lr", 0.0), "weight_decay": defaults.get("weight_decay", 0.0)}


def _count_warmup(warmup: Any, max_epochs: int) -> int:
    name = "cross_entropy_epochs"
    if isinstance(warmup, Integral):
        return check_count(warmup, name, minimum=0)
    fraction = check_number(warmup, f"{name}, unless an integer count,", at_least=0, below=1)
    return min(math.floor(fraction * max_epochs + 1e-9), max_epochs - 1)  # 0.29 * 100 < 29


def warn_if_all_warmup(settings: dict[str, Any]) -> None:
    if settings["cross_entropy_epochs"] >= settings["max_epochs"]:
        warnings.warn(
            f"cross_entropy_epochs={settings['cross_entropy_epochs']} leaves the chosen loss none "
            f"of max_epochs={settings['max_epochs']}, so loss and k have no effect. Lower it, or "
            "give it as a fraction.",
            stacklevel=4,
        )


def make_plan(estimator: Any, settings: dict[str, Any], **fields: Any) -> Plan:
    """`fields` are those of the plan that depend on the call, not on the parameters."""
    device = resolve_device(estimator.device)
    schedule_options = options_of(estimator, "lr_schedule")
    validation_k = fields["n_classes"] if estimator.validation_k is None else estimator.validation_k
    return Plan(
        device=device,
        precision=resolve_precision(estimator.precision, device),
        compile=check_flag(estimator.compile, "compile"),
        batch_size=settings["batch_size"],
        n_epochs=settings["max_epochs"],
        n_warmup_epochs=settings["cross_entropy_epochs"],
        warmup_criterion=CrossEntropyLoss(
            label_smoothing=settings["label_smoothing"], reduction="none"
        ),
        criterion=_make_criterion(estimator, settings),
        make_optimizer=_optimizer_factory(estimator, settings),
        schedule=make_schedule(estimator.lr_schedule, settings["max_epochs"], schedule_options),
        validation_k=check_count(validation_k, "validation_k"),
        uses_global_generator=bool(users_code(estimator))
        or estimator._draws_globally(estimator._architecture),
        **fields,
    )


def _make_criterion(estimator: Any, settings: dict[str, Any]) -> nn.Module:
    loss, options = estimator.loss, options_of(estimator, "loss")
    if not isinstance(loss, nn.Module):
        name = check_choice(loss, "loss, unless an instance of a torch criterion,", LOSS_NAMES)
        if name == "cross_entropy":
            options["label_smoothing"] = settings["label_smoothing"]
        return make_loss(name, settings["k"], reduction="none", **options)
    if options or not is_auto(estimator.k):
        raise ValueError(
            f"{'loss_params' if options else 'k'} has no effect on a loss that is an instance. Set "
            "it on the instance, or give the loss by name."
        )
    if any(parameter.requires_grad for parameter in loss.parameters()):
        raise ValueError("The loss has parameters, which would not train. Move them to the module.")
    if getattr(loss, "reduction", None) == "sum":
        raise ValueError("The loss must have reduction='mean' or 'none': lr is set for a mean.")
    return copy.deepcopy(loss)


def _optimizer_factory(estimator: Any, settings: dict[str, Any]) -> partial:
    name, options = optimizer_name(estimator.optimizer), options_of(estimator, "optimizer")
    kind, defaults = (estimator.optimizer, {}) if name is None else _OPTIMIZERS[name]
    if name == "adamw":
        defaults = defaults | estimator._adamw_options(settings["lr"])
    # torch allows only one of foreach and fused. And when float16's scaler skips a first step,
    # fused SGD leaves its momentum uninitialised.
    if options.get("foreach") or (name == "sgd" and estimator.precision == "float16"):
        defaults = defaults | {"fused": False}
    options = defaults | options | {"lr": settings["lr"]}
    if name == "sgd":
        options.setdefault("nesterov", options["momentum"] != 0 and not options.get("dampening"))
    signature = inspect.signature(kind)
    if settings["weight_decay"] or "weight_decay" in signature.parameters:
        options["weight_decay"] = settings["weight_decay"]
    try:
        signature.bind([], **options)
    except TypeError as error:
        raise ValueError(f"Check optimizer_params: {kind.__name__} {error}.") from error
    return partial(kind, **options)


def users_code(estimator: Any) -> list[str]:
    """The parameters that hold code which is neither ours nor one of torch's optimizers."""

    def is_code(value: Any) -> bool:
        if isinstance(value, dict):
            value = list(value.values())
        if isinstance(value, list | tuple):
            return any(map(is_code, value))
        home = getattr(value, "__module__", None) or ""
        return callable(value) and not home.startswith(("skautkc.losses", "torch.optim."))

    params = estimator.get_params(deep=False)
    return [n for n, value in params.items() if is_code(value) or (n == "callbacks" and value)]
