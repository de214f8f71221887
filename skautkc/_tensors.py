"""Converts between torch's state dicts and the NumPy arrays that we store."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from skautkc._validation import as_array

Weights = dict[str, torch.Tensor]

_HIDDEN = "buffer:"


def to_arrays(state: Any) -> Any:
    """`state` with arrays for tensors. Those that were on the CPU may share their memory."""
    if isinstance(state, torch.Tensor):
        return as_array(state)
    if isinstance(state, dict):
        return {key: to_arrays(value) for key, value in state.items()}
    if isinstance(state, list):
        return [to_arrays(value) for value in state]
    return state


def to_tensors(state: Any) -> Any:
    """`state` with a new CPU tensor for each array."""
    if isinstance(state, np.ndarray):
        return torch.tensor(state)
    if isinstance(state, Mapping):
        return {key: to_tensors(value) for key, value in state.items()}
    if isinstance(state, list):
        return [to_tensors(value) for value in state]
    return state


def weights_of(module: nn.Module) -> Weights:
    """The state dict, and the buffers that it leaves out: they may be random."""
    state = module.state_dict()
    hidden = {_HIDDEN + name: b for name, b in module.named_buffers() if name not in state}
    return dict(state) | hidden


def load_weights(module: nn.Module, weights: Weights, problem: str) -> nn.Module:
    """Copy the weights into the module, or raise `problem` if they are another network's."""
    try:
        module.load_state_dict({n: w for n, w in weights.items() if not n.startswith(_HIDDEN)})
    except RuntimeError as error:
        raise ValueError(f"{problem} torch said: {error!s:.400}") from error
    for name, buffer in module.named_buffers():
        # Such a buffer may also be a cache, whose name or shape its library is free to change.
        stored = weights.get(_HIDDEN + name)
        if stored is not None and stored.shape == buffer.shape:
            buffer.copy_(stored)
    return module


def load_optimizer(optimizer: torch.optim.Optimizer, stored: dict[str, Any]) -> None:
    fresh = optimizer.state_dict()["param_groups"]
    # How a step is computed belongs to this optimizer, not to the one that was stored.
    groups = [
        group | {name: own[name] for name in ("fused", "foreach") if name in own}
        for group, own in zip(stored.get("param_groups", fresh), fresh, strict=False)
    ]
    # torch would keep the given tensors, and training would change them.
    optimizer.load_state_dict(copy.deepcopy(stored | {"param_groups": groups}))
    # Fused optimizers pair a weight with its moments by position in memory, so a channels-last
    # weight needs channels-last moments.
    for parameter, state in optimizer.state.items():
        for name, value in state.items():
            if isinstance(value, torch.Tensor) and value.ndim and value.shape == parameter.shape:
                state[name] = torch.empty_like(parameter, dtype=value.dtype).copy_(value)
