"""Our two optimizers by name, and any of torch's by class."""

import inspect
from functools import partial
from numbers import Real

import torch
from torch.optim import Optimizer

from skautkc._validation import check_choice
from skautkc.neural_network._nested_params import checked_options
from skautkc.neural_network._params import Options, TrainingParams

_OPTIMIZERS: dict[str, tuple[type[Optimizer], Options]] = {
    "adamw": (torch.optim.AdamW, {"fused": True}),
    "sgd": (torch.optim.SGD, {"fused": True, "momentum": 0.9}),
}


def optimizer_name(optimizer: str | type[Optimizer]) -> str | None:
    """The name of one of our two optimizers, or None for a torch class."""
    if isinstance(optimizer, type) and issubclass(optimizer, Optimizer):
        return None
    return check_choice(optimizer, "optimizer, unless a torch.optim class,", _OPTIMIZERS)


def optimizer_class(optimizer: str | type[Optimizer]) -> type[Optimizer]:
    name = optimizer_name(optimizer)
    return optimizer if isinstance(optimizer, type) else _OPTIMIZERS[str(name)][0]


def own_defaults(optimizer: type[Optimizer], needs_lr: bool) -> tuple[float, float]:
    """The learning rate and the weight decay that a torch class has by default."""
    accepted = inspect.signature(optimizer).parameters
    defaults = {n: float(p.default) for n, p in accepted.items() if isinstance(p.default, Real)}
    if needs_lr and "lr" not in defaults:
        raise ValueError(f"{optimizer.__name__} has no default learning rate, so set lr.")
    return defaults.get("lr", 0.0), defaults.get("weight_decay", 0.0)


def optimizer_factory(
    params: TrainingParams, lr: float, weight_decay: float, adamw_eps: float | None
) -> partial[Optimizer]:
    name, kind = optimizer_name(params.optimizer), optimizer_class(params.optimizer)
    options = checked_options(params.optimizer_params, "optimizer")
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
