"""Settles the training parameters that may be "auto"."""

import math
from dataclasses import asdict, dataclass, fields, replace
from numbers import Integral

from skautkc._validation import check_count, check_number, is_auto
from skautkc._warn import warn_user
from skautkc.neural_network._optimizers import optimizer_class, optimizer_name, own_defaults
from skautkc.neural_network._params import TrainingParams


@dataclass(frozen=True, kw_only=True)
class Suggestion:
    """What "auto" means for each parameter of the same name."""

    max_epochs: int
    batch_size: int
    lr: float
    weight_decay: float
    label_smoothing: float
    cross_entropy_epochs: float
    cross_entropy_weight: float = 0.3


@dataclass(frozen=True, kw_only=True)
class Settings(Suggestion):
    """The checked values that a run uses. Each becomes a fitted attribute."""

    cross_entropy_epochs: int
    k: int | None
    """None for a loss that is an instance."""

    def to_state(self) -> dict[str, object]:
        return asdict(self)


def resolve_settings(
    params: TrainingParams, suggested: Suggestion, *, is_warm: bool = False
) -> Settings:
    """`is_warm`: the run starts from trained weights, and so has no warm-up."""
    if optimizer_name(params.optimizer) is None:
        lr, weight_decay = own_defaults(
            optimizer_class(params.optimizer), needs_lr=is_auto(params.lr)
        )
        suggested = replace(suggested, lr=lr, weight_decay=weight_decay)
    if not is_auto(params.cross_entropy_epochs):
        suggested = replace(suggested, cross_entropy_weight=0.0)
    elif isinstance(params.loss, str) and params.loss == "smooth_top_k_hinge":
        # It pulls as hard on rows that are right as on wrong ones, and drowns a smaller share.
        suggested = replace(suggested, cross_entropy_weight=1.0)
    if params.early_stopping:
        suggested = _with_room_to_stop(suggested, params.n_iter_no_change)
    given = {field.name: getattr(params, field.name) for field in fields(Suggestion)}
    chosen = replace(suggested, **{n: value for n, value in given.items() if not is_auto(value)})
    max_epochs = check_count(chosen.max_epochs, "max_epochs")
    warmup = _count_warmup(chosen.cross_entropy_epochs, max_epochs)
    is_named = isinstance(params.loss, str)
    is_cross_entropy = is_named and params.loss == "cross_entropy"
    weight = check_number(chosen.cross_entropy_weight, "cross_entropy_weight", at_least=0)
    k = check_count(5 if is_auto(params.k) else params.k, "k")
    return Settings(
        max_epochs=max_epochs,
        batch_size=check_count(chosen.batch_size, "batch_size"),
        lr=check_number(chosen.lr, "lr", above=0),
        weight_decay=check_number(chosen.weight_decay, "weight_decay", at_least=0),
        label_smoothing=check_number(
            chosen.label_smoothing, "label_smoothing", at_least=0, below=1
        ),
        cross_entropy_epochs=0 if is_cross_entropy or is_warm else warmup,
        cross_entropy_weight=0.0 if is_cross_entropy else weight,
        k=k if is_named else None,
    )


def _with_room_to_stop(suggested: Suggestion, patience: int) -> Suggestion:
    """Patience starts after the warm-up, so that must be short and the run long enough."""
    needed = min(2 * check_count(patience, "n_iter_no_change") + 2, 100)
    return replace(
        suggested, max_epochs=max(suggested.max_epochs, needed), cross_entropy_epochs=0.1
    )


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
