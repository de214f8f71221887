"""Describes the network of `AUTKCClassifier`."""

from collections import OrderedDict
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import torch
from torch import nn

from skautkc._training.mixed import MixedRows
from skautkc.neural_network._input_layers import Densify
from skautkc.neural_network._layers import Shrink, Standardize
from skautkc.neural_network._layout import Layout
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
    layout: Layout | None = None
    """None in a model of format 1, and for a user's module that takes X as it is."""

    @property
    def draws_globally(self) -> bool:
        return self.module is not None

    @property
    def hidden_layer_sizes(self) -> tuple[int, ...] | None:
        return None if self.shape is None else self.shape.hidden_layer_sizes

    def build(self) -> nn.Module:
        """The names of the layers are part of the stored format."""
        layers, n_dense, n_sparse = self._input_layers()
        if self.module is not None:
            if self.layout is not None and n_sparse is not None:
                layers["densify"] = Densify(n_sparse)
            width = n_dense + (n_sparse or 0)
            own = users_module(self.module, width, self.n_classes, self.module_params)
            if not layers:
                return own
            layers["module"] = own
        elif self.shape is not None:
            layers |= perceptron(self.shape, n_dense, n_sparse, self.n_classes, self.seed)
        return nn.Sequential(OrderedDict(layers))

    def _input_layers(self) -> tuple[dict[str, nn.Module], int, int | None]:
        """The layers, and how many dense and sparse columns they put out."""
        if (layout := self.layout) is not None:
            n_sparse = len(layout.sparse_columns) if layout.has_sparse_part else None
            return layout.layers(), layout.dense_width, n_sparse
        scaler = Shrink if self.standardize == "shrink" else Standardize
        layers: dict[str, nn.Module] = {}
        if self.standardize:
            layers["standardize"] = scaler(self.n_features)
        return (
            (layers, 0, self.n_features) if self.sparse_input else (layers, self.n_features, None)
        )

    def attributes(self) -> dict[str, object]:
        values = self._shape_state() | {"standardize": self.standardize}
        return {f"{name}_": value for name, value in values.items()}

    def with_classes(self, n_classes: int) -> Self:
        return replace(self, n_classes=n_classes)

    def probe(self) -> torch.Tensor | MixedRows | None:
        if self.module is None:
            return None
        rows = torch.linspace(0, 0.9, 2 * self.n_features).view(2, -1)
        if self.layout is None or not self.layout.is_mixed:
            return rows
        n_dense = len(self.layout.dense_columns)
        return MixedRows(rows[:, :n_dense] if n_dense else None, rows[:, n_dense:])

    def prediction_batch_size(self, batch_size: int) -> int:
        if self.shape is None:
            return batch_size
        # Training has shown that its batch size fits in memory; a few MB more are harmless.
        n_inputs = self.n_features
        if self.layout is not None:
            n_inputs = self.layout.dense_width + round(self.layout.entries_per_row)
        width = max(n_inputs, self.n_classes, *self.shape.hidden_layer_sizes)
        return max(batch_size, 2**20 // width)

    def to_state(self) -> dict[str, object]:
        own = {n: value for n, value in vars(self).items() if n not in ("shape", "layout")}
        # The name of a checkpoint of format 1 covers every key.
        layout = {} if self.layout is None else {"layout": self.layout.to_state()}
        return own | self._shape_state() | layout

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        own = dict(state)
        shape = Shape(**{field.name: own.pop(field.name) for field in fields(Shape)})
        layout = Layout.from_state(own.pop("layout")) if "layout" in own else None
        return cls(shape=shape if own["module"] is None else None, layout=layout, **own)

    def _shape_state(self) -> dict[str, object]:
        return {field.name: getattr(self.shape, field.name, None) for field in fields(Shape)}
