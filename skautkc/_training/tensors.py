"""Converts between torch's state dicts and the NumPy arrays that we store."""

from typing import Any

import numpy as np
import torch
from torch import nn

from skautkc._validation import as_array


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
    if isinstance(state, dict):
        return {key: to_tensors(value) for key, value in state.items()}
    if isinstance(state, list):
        return [to_tensors(value) for value in state]
    return state


def load_weights(module: nn.Module, weights: dict[str, Any], problem: str) -> nn.Module:
    """Copy the weights into the module, or raise `problem` if they are another network's."""
    try:
        module.load_state_dict(to_tensors(weights))
    except RuntimeError as error:
        raise ValueError(f"{problem} torch said: {error!s:.400}") from error
    return module
