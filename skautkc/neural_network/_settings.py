"""Settles the training parameters that may be "auto"."""

import math
from dataclasses import asdict, dataclass, fields, replace
from numbers import Integral

from skautkc._validation import check_count, check_number, is_auto
from skautkc._warn import warn_user
from skautkc.neural_network._optimizers import optimizer_name, own_defaults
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


@dataclass(frozen=True, kw_only=True)
class Settings(Suggestion):
    """The checked values that a run uses. Each becomes a fitted attribute."""

    cross_entropy_epochs: int
    k: int | None
    """None for a loss that is an instance."""

    def to_state(self) -> dict[str, object]:
        return asdict(self)


def resolve_settings(params: TrainingParams, suggested: Suggestion) -> Settings:
    if not isinstance(params.optimizer, str) and optimizer_name(params.optimizer) is None:
        lr, weight_decay = own_defaults(params.optimizer, needs_lr=is_auto(params.lr))
        suggested = replace(suggested, lr=lr, weight_decay=weight_decay)
    given = {field.name: getattr(params, field.name) for field in fields(Suggestion)}
    chosen = replace(suggested, **{n: value for n, value in given.items() if not is_auto(value)})
    max_epochs = check_count(chosen.max_epochs, "max_epochs")
    warmup = _count_warmup(chosen.cross_entropy_epochs, max_epochs)
    is_named = isinstance(params.loss, str)
    k = check_count(5 if is_auto(params.k) else params.k, "k")
    return Settings(
        max_epochs=max_epochs,
        batch_size=check_count(chosen.batch_size, "batch_size"),
        lr=check_number(chosen.lr, "lr", above=0),
        weight_decay=check_number(chosen.weight_decay, "weight_decay", at_least=0),
        label_smoothing=check_number(
            chosen.label_smoothing, "label_smoothing", at_least=0, below=1
        ),
        cross_entropy_epochs=0 if is_named and params.loss == "cross_entropy" else warmup,
        k=k if is_named else None,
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
