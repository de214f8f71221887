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


@dataclass(frozen=True, kw_only=True)
class Shape:
    """Of our own network. No hidden layer is a linear model."""

    hidden_layer_sizes: tuple[int, ...]
    dropout: float
    input_dropout: float


def perceptron(
    shape: Shape, width: int, n_classes: int, sparse_input: bool, seed: int
) -> dict[str, nn.Module]:
    """The names of the layers are part of the stored format."""
    generator = torch.Generator().manual_seed(seed)
    hidden = shape.hidden_layer_sizes
    layers: dict[str, nn.Module] = {}
    if shape.input_dropout:
        layers["input_dropout"] = Dropout(shape.input_dropout)
    for i, size in enumerate(hidden):
        is_sparse = sparse_input and i == 0
        layer = SparseInputLinear(width, size) if is_sparse else _empty_linear(width, size)
        randomize(layer, width, generator)
        layers |= {f"hidden{i}": layer, f"activation{i}": nn.GELU()}
        if shape.dropout:
            layers[f"dropout{i}"] = Dropout(shape.dropout)
        width = size
    is_sparse = sparse_input and not hidden
    head = (SparseInputLinear if is_sparse else Float32Linear)(width, n_classes)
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
