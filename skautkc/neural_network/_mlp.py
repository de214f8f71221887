"""Builds the layers of `AUTKCClassifier`: linear, an MLP, or the user's own."""

import copy
import inspect
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn

from skautkc.neural_network._layers import Dropout, Float32Linear, SparseInputLinear, randomize
from skautkc.neural_network._params import Options

UsersModule = nn.Module | Callable[..., nn.Module]
# From here on, columns are like an embedding's: none matters much alone, and none needs depth.
MANY_NUMBERS = 128


@dataclass(frozen=True, kw_only=True)
class Shape:
    """Of our own network. No hidden layer is a linear model."""

    hidden_layer_sizes: tuple[int, ...]
    dropout: float
    input_dropout: float


def perceptron(
    shape: Shape, n_dense: int, n_sparse: int | None, n_classes: int, seed: int
) -> dict[str, nn.Module]:
    """`n_sparse` is None if the rows are all dense. The names of the layers are stored."""
    generator = torch.Generator().manual_seed(seed)
    hidden, width = shape.hidden_layer_sizes, n_dense or n_sparse or 1
    layers: dict[str, nn.Module] = {}
    if shape.input_dropout:
        layers["input_dropout"] = Dropout(shape.input_dropout, n_dense < MANY_NUMBERS)
    for i, size in enumerate(hidden):
        is_sparse = n_sparse is not None and i == 0
        layer = (
            SparseInputLinear(n_sparse or 0, size, n_dense)
            if is_sparse
            else _empty_linear(width, size)
        )
        randomize(layer, width, generator)
        layers |= {f"hidden{i}": layer, f"activation{i}": nn.GELU()}
        if shape.dropout:
            layers[f"dropout{i}"] = Dropout(shape.dropout)
        width = size
    head: nn.Linear | SparseInputLinear
    if hidden or n_sparse is None:
        head = Float32Linear(width, n_classes)
    else:
        head = SparseInputLinear(n_sparse, n_classes, n_dense)
    if hidden:  # a linear model has no symmetry to break, and starts at zero
        randomize(head, width, generator)
    # The caller may have changed torch's default type.
    return {name: layer.float() for name, layer in (layers | {"head": head}).items()}


def _empty_linear(n_inputs: int, n_outputs: int) -> nn.Linear:
    return nn.Linear(n_inputs, n_outputs, device="meta").to_empty(device="cpu")


def users_module(
    module: UsersModule, n_features: int, n_classes: int, options: Options
) -> nn.Module:
    if isinstance(module, nn.Module):
        return copy.deepcopy(module)
    arguments = {"n_features": n_features, "n_classes": n_classes}
    usage = "module must be a torch module, or take (n_features=, n_classes=, **module_params)"
    options = copy.deepcopy(options)
    try:
        inspect.signature(module).bind(**arguments, **options)
    except TypeError as error:
        raise ValueError(f"{usage}: {error}.") from error
    built = module(**arguments, **options)
    if not isinstance(built, nn.Module):
        raise ValueError(f"{usage} and return one; it returned a {type(built).__name__}.")
    return copy.deepcopy(built)  # a function may hand out the same layers every time
