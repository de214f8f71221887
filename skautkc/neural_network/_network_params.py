"""The parameters of `AUTKCClassifier` that describe its network."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from torch import nn

from skautkc._validation import check_count, check_flag, check_number, is_auto
from skautkc.neural_network._mlp import Shape, UsersModule
from skautkc.neural_network._nested_params import checked_options
from skautkc.neural_network._params import Options


@dataclass(frozen=True, kw_only=True)
class NetworkParams:
    """As the user gave them. The methods check them."""

    hidden_layer_sizes: Sequence[int] | str
    dropout: float | str
    input_dropout: float | str
    standardize: bool | str
    module: UsersModule | None
    module_params: Options | None

    def chosen_standardize(self) -> bool | str | None:
        """None for "auto"."""
        if isinstance(self.standardize, str) and self.standardize in ("auto", "robust", "shrink"):
            return None if is_auto(self.standardize) else self.standardize
        return check_flag(self.standardize, "standardize, unless 'auto', 'robust' or 'shrink',")

    def module_options(self) -> Options:
        options = checked_options(self.module_params, "module")
        if options and (self.module is None or isinstance(self.module, nn.Module)):
            raise ValueError("module_params has no effect unless module is a class or a function.")
        return options

    def resolve_shape(
        self, previous: Shape | None, suggest: Callable[[tuple[int, ...] | None], Shape]
    ) -> Shape | None:
        """None with the user's module. `suggest` is given the user's layers, or None."""
        if self.module is not None:
            for name in ("hidden_layer_sizes", "dropout", "input_dropout"):
                if not is_auto(getattr(self, name)):
                    raise ValueError(f"{name} has no effect on your own module. Leave it out.")
            return None
        hidden = self._chosen_layers()
        suggested = previous or suggest(hidden)
        hidden = suggested.hidden_layer_sizes if hidden is None else hidden
        dropout = _rate(self.dropout, suggested.dropout, "dropout")
        return Shape(
            hidden_layer_sizes=hidden,
            dropout=dropout if hidden else 0.0,
            input_dropout=_rate(self.input_dropout, suggested.input_dropout, "input_dropout"),
        )

    def _chosen_layers(self) -> tuple[int, ...] | None:
        sizes = self.hidden_layer_sizes
        if is_auto(sizes):
            return None
        listed = sizes if np.iterable(sizes) and not isinstance(sizes, str) else [sizes]
        return tuple(check_count(size, "Each of hidden_layer_sizes") for size in listed)


def _rate(given: float | str, suggested: float, name: str) -> float:
    return check_number(suggested if is_auto(given) else given, name, at_least=0, below=1)
