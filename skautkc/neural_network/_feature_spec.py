"""Describes the network of `AUTKCClassifier`."""

from collections import OrderedDict
from dataclasses import dataclass, fields
from typing import Any, Self

from torch import nn

from skautkc.neural_network._layers import Shrink, Standardize
from skautkc.neural_network._mlp import Shape, UsersModule, perceptron, users_module
from skautkc.neural_network._params import Options


@dataclass(frozen=True, kw_only=True)
class FeatureSpec:
    n_features: int
    n_classes: int
    seed: int
    standardize: bool | str
    sparse_input: bool
    """Whether the first layer takes sparse rows."""
    sparse_row_norm: float | None
    shape: Shape | None
    """None with the user's own module."""
    module: UsersModule | None
    module_params: Options

    @property
    def draws_globally(self) -> bool:
        return self.module is not None

    @property
    def hidden_layer_sizes(self) -> tuple[int, ...] | None:
        return None if self.shape is None else self.shape.hidden_layer_sizes

    def build(self) -> nn.Module:
        """The names of the layers are part of the stored format."""
        layers: dict[str, nn.Module] = {}
        if self.standardize:
            scaler = Shrink if self.standardize == "shrink" else Standardize
            layers["standardize"] = scaler(self.n_features)
        if self.module is not None:
            own = users_module(self.module, self.n_features, self.n_classes, self.module_params)
            if not layers:
                return own
            layers["module"] = own
        elif self.shape is not None:
            layers |= perceptron(
                self.shape, self.n_features, self.n_classes, self.sparse_input, self.seed
            )
        return nn.Sequential(OrderedDict(layers))

    def attributes(self) -> dict[str, object]:
        values = self._shape_state() | {"standardize": self.standardize}
        return {f"{name}_": value for name, value in values.items()}

    def prediction_batch_size(self, batch_size: int) -> int:
        if self.shape is None:
            return batch_size
        # Training has shown that its batch size fits in memory; a few MB more are harmless.
        width = max(self.n_features, self.n_classes, *self.shape.hidden_layer_sizes)
        return max(batch_size, 2**20 // width)

    def to_state(self) -> dict[str, object]:
        return {n: value for n, value in vars(self).items() if n != "shape"} | self._shape_state()

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        own = dict(state)
        shape = Shape(**{field.name: own.pop(field.name) for field in fields(Shape)})
        return cls(shape=shape if own["module"] is None else None, **own)

    def _shape_state(self) -> dict[str, object]:
        return {field.name: getattr(self.shape, field.name, None) for field in fields(Shape)}
