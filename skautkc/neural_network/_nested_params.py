"""Lets grids reach into the dict parameters: ``loss__temperature`` is an entry of `loss_params`."""

from collections.abc import Mapping
from typing import Any, Self, TypeVar

from sklearn.base import BaseEstimator

Option = TypeVar("Option")

# One name for each setting. Under two, one would silently win and a grid would do nothing.
_OTHER_NAMES = {
    "criterion": "loss",
    "loss__k": "k",
    "loss__label_smoothing": "label_smoothing",
    "loss__reduction": "sample_weight or class_weight",
    "loss__ignore_index": "a sample_weight of 0",
    "optimizer__lr": "lr",
    "optimizer__weight_decay": "weight_decay",
}


def _refuse_other_name(name: str) -> None:
    if name in _OTHER_NAMES:
        raise ValueError(f"{name} cannot be set: use {_OTHER_NAMES[name]}.")
    if name.startswith("criterion__"):
        raise ValueError(f"{name} cannot be set: use k, or loss__{name.partition('__')[2]}.")


def checked_options(options: Mapping[str, Option] | None, family: str) -> dict[str, Option]:
    """A copy of the parameter ``<family>_params``."""
    if options is None:
        return {}
    if not isinstance(options, Mapping):
        raise ValueError(f"{family}_params must be a dict or None, got {options!r}.")
    for option in options:
        _refuse_other_name(f"{family}__{option}")
    return dict(options)


class NestedParams(BaseEstimator):
    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters. With `deep`, also each entry of a dict, as in ``loss__temperature``."""
        params = super().get_params(deep=False)
        for name, options in list(params.items()):
            if deep and name.endswith("_params") and isinstance(options, Mapping):
                family = name.removesuffix("_params")
                params |= {f"{family}__{option}": value for option, value in options.items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters. ``loss__temperature=t`` writes into a copy of `loss_params`."""
        own = self.get_params(deep=False)
        plain = {name: value for name, value in params.items() if "__" not in name}
        for name, value in params.items():
            _refuse_other_name(name)
            family, nested, option = name.partition("__")
            if nested:
                holder = f"{family}_params"
                if holder not in own:
                    known = [f"{n.removesuffix('_params')}__" for n in own if n.endswith("_params")]
                    raise ValueError(
                        f"Invalid parameter {name!r}: a name with two underscores starts with one "
                        f"of {', '.join(known)}."
                    )
                plain[holder] = {**(plain.get(holder, own[holder]) or {}), option: value}
        return super().set_params(**plain)
