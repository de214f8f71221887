"""The layers of our own networks. They never draw from torch's global generator."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from skautkc._training.mixed import MixedRows
from skautkc._training.noise import uniform_like
from skautkc._training.sources import SparseRows

Batch = Tensor | SparseRows | MixedRows


class Standardize(nn.Module):
    """Subtracts `mean` and divides by `scale`.

    It computes in the input's type, so float64 keeps a small spread around a large mean.
    """

    __module__ = "skautkc.neural_network"
    mean: Tensor
    scale: Tensor

    def __init__(self, n_features: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(n_features, dtype=torch.float64))
        self.register_buffer("scale", torch.ones(n_features, dtype=torch.float64))

    def forward(self, inputs: Tensor) -> Tensor:
        return (inputs - self.mean.to(inputs.dtype)).div_(self.scale.to(inputs.dtype)).float()


class Shrink(nn.Module):
    """Divides each column of dense or sparse rows by its `scale`, which keeps zeros zero."""

    __module__ = "skautkc.neural_network"
    scale: Tensor

    def __init__(self, n_features: int) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones(n_features, dtype=torch.float32))

    def forward(self, inputs: Tensor | SparseRows) -> Tensor | SparseRows:
        if isinstance(inputs, SparseRows):
            return inputs._replace(values=inputs.values / self.scale[inputs.columns])
        return inputs / self.scale


class Dropout(nn.Module):
    """Dropout of dense or sparse rows, drawn from the fit's private generator."""

    __module__ = "skautkc.neural_network"

    spares_numbers = False

    def __init__(self, p: float, spares_numbers: bool = False) -> None:
        """`spares_numbers`: of rows with a dense and a sparse part, drop only the second."""
        super().__init__()
        self.p, self.spares_numbers = p, spares_numbers

    def forward(self, inputs: Batch) -> Batch:
        if not (self.training and self.p):
            return inputs
        if isinstance(inputs, MixedRows):
            dense, terms = inputs
            is_spared = dense is None or self.spares_numbers
            return MixedRows(dense if is_spared else self._drop(dense), self.forward(terms))  # type: ignore[arg-type]
        if isinstance(inputs, SparseRows):
            return inputs._replace(values=self._drop(inputs.values))
        return self._drop(inputs)

    def _drop(self, values: Tensor) -> Tensor:
        return values * self._mask(values)

    def _mask(self, values: Tensor) -> Tensor:
        # On a CPU, several times faster than bernoulli_.
        return uniform_like(values).ge_(self.p).div_(1 - self.p).to(values.dtype)

    def extra_repr(self) -> str:
        return f"p={self.p}"


class SparseInputLinear(nn.Module):
    """A linear layer for dense or sparse rows. Its `weight` has shape (n_inputs, n_outputs).

    Numbers that come beside the sparse columns have `dense_weight`, of shape (n_dense, n_outputs).
    """

    __module__ = "skautkc.neural_network"

    def __init__(self, n_inputs: int, n_outputs: int, n_dense: int = 0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(n_inputs, n_outputs))
        self.bias = nn.Parameter(torch.zeros(n_outputs))
        if n_dense:
            self.dense_weight = nn.Parameter(torch.zeros(n_dense, n_outputs))

    def forward(self, inputs: Batch) -> Tensor:
        dense, terms = inputs if isinstance(inputs, MixedRows) else (None, inputs)
        if isinstance(terms, SparseRows):
            columns, offsets, values = terms
            options = {"mode": "sum", "per_sample_weights": values}
            outputs = F.embedding_bag(columns, self.weight, offsets, **options) + self.bias  # type: ignore[arg-type]
        else:
            outputs = torch.addmm(self.bias, terms, self.weight)
        return outputs if dense is None else outputs + dense @ self.dense_weight

    def extra_repr(self) -> str:
        return f"n_inputs={self.weight.shape[0]}, n_outputs={self.weight.shape[1]}"


class Float32Linear(nn.Linear):
    """A linear layer that starts at zero and ignores mixed precision.

    As the last layer it keeps scores apart: bfloat16's 8 bits would tie many classes.
    """

    __module__ = "skautkc.neural_network"

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, input: Tensor) -> Tensor:
        if not torch.is_autocast_enabled(input.device.type):
            return super().forward(input)
        with torch.autocast(input.device.type, enabled=False):
            return super().forward(input.float())


def randomize(
    layer: nn.Linear | SparseInputLinear, n_inputs: int, generator: torch.Generator
) -> None:
    """torch's usual initial weights, from the given generator."""
    bound = 1 / math.sqrt(n_inputs)
    for parameter in layer.parameters():
        nn.init.uniform_(parameter, -bound, bound, generator=generator)
