"""Builds the network of `AUTKCClassifier`: linear, an MLP, or the user's own."""

import copy
import inspect
from collections import OrderedDict
from typing import Any

import torch
from torch import nn

from skautkc.neural_network._layers import (
    Dropout,
    Float32Linear,
    Shrink,
    SparseInputLinear,
    Standardize,
    randomize,
)


def build_network(architecture: dict[str, Any], seed: int = 0) -> nn.Module:
    """The names of the layers are part of the stored format."""
    is_ours = architecture["module"] is None
    if not (is_ours or architecture["standardize"]):
        return _users_module(architecture)
    layers: dict[str, nn.Module] = {}
    if architecture["standardize"]:
        scaler = Shrink if architecture["standardize"] == "shrink" else Standardize
        layers["standardize"] = scaler(architecture["n_features"])
    layers |= (
        _perceptron(architecture, seed) if is_ours else {"module": _users_module(architecture)}
    )
    return nn.Sequential(OrderedDict(layers))


def _perceptron(architecture: dict[str, Any], seed: int) -> dict[str, nn.Module]:
    generator = torch.Generator().manual_seed(seed)
    hidden, width = architecture["hidden_layer_sizes"], architecture["n_features"]
    layers: dict[str, nn.Module] = {}
    if architecture["input_dropout"]:
        layers["input_dropout"] = Dropout(architecture["input_dropout"])
    for i, size in enumerate(hidden):
        is_sparse = architecture["sparse_input"] and i == 0
        layer = SparseInputLinear(width, size) if is_sparse else _empty_linear(width, size)
        randomize(layer, width, generator)
        layers |= {f"hidden{i}": layer, f"activation{i}": nn.GELU()}
        if architecture["dropout"]:
            layers[f"dropout{i}"] = Dropout(architecture["dropout"])
        width = size
    is_sparse = architecture["sparse_input"] and not hidden
    head = (SparseInputLinear if is_sparse else Float32Linear)(width, architecture["n_classes"])
    if hidden:  # a linear model has no symmetry to break, and starts at zero
        randomize(head, width, generator)
    # The caller may have changed torch's default type.
    return {name: layer.float() for name, layer in (layers | {"head": head}).items()}


def _empty_linear(n_inputs: int, n_outputs: int) -> nn.Linear:
    return nn.Linear(n_inputs, n_outputs, device="meta").to_empty(device="cpu")


def _users_module(architecture: dict[str, Any]) -> nn.Module:
    module = architecture["module"]
    if isinstance(module, nn.Module):
        return copy.deepcopy(module)
    arguments = {name: architecture[name] for name in ("n_features", "n_classes")}
    usage = "module must be a torch module, or take (n_features=, n_classes=, **module_params)"
    options = copy.deepcopy(architecture["module_params"])
    try:
        inspect.signature(module).bind(**arguments, **options)
    except TypeError as error:
        raise ValueError(f"{usage}: {error}.") from error
    built = module(**arguments, **options)
    if not isinstance(built, nn.Module):
        raise ValueError(f"{usage} and return one; it returned a {type(built).__name__}.")
    return copy.deepcopy(built)  # a function may hand out the same layers every time
