"""The stored state of an estimator that holds a torch module."""

import warnings
from typing import Any, Protocol

import torch
from torch import nn

from skautkc._devices import (
    cpu_copy,
    plain_torch_modes,
    resolve_device,
    seeded_global_generator,
)
from skautkc._state import VersionedState
from skautkc._training.tensors import load_weights, to_arrays, to_tensors, weights_of
from skautkc._validation import is_auto


class ModuleSpec(Protocol):
    """All that is needed to build a network, but for its weights."""

    @property
    def seed(self) -> int: ...

    @property
    def draws_globally(self) -> bool:
        """Whether the network is not ours, and so may use torch's global generator."""

    def build(self) -> nn.Module:
        """The network with arbitrary weights. It must not need the internet."""

    def to_state(self) -> dict[str, object]:
        """Plain data, but for the entry "module": a copy of the user's own module, or None."""


def rebuild_module(spec: ModuleSpec) -> nn.Module:
    """Under the first seed, so that what a module drew and kept outside its weights returns."""
    if not spec.draws_globally:
        return spec.build()
    with seeded_global_generator(spec.seed, torch.device("cpu")):
        return spec.build()


class ModuleState(VersionedState):
    """Stores `module_` as NumPy weights, and builds it again on the CPU from `_architecture`.

    `_architecture` is set by `fit`, so a later `set_params` does not change what is rebuilt.
    """

    device: str | torch.device
    module_: nn.Module
    _architecture: ModuleSpec

    def _read_architecture(self, state: dict[str, Any]) -> ModuleSpec:
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        state["params"] = {name: _off_the_gpu(value) for name, value in state["params"].items()}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        with plain_torch_modes():
            super().__setstate__(state)

    def _export_attributes(self, attributes: dict[str, Any]) -> dict[str, Any]:
        if "module_" in attributes:
            attributes["_weights"] = to_arrays(weights_of(attributes.pop("module_")))
            attributes["_architecture"] = self._architecture.to_state()
        return attributes

    def _import_attributes(self, attributes: dict[str, Any]) -> dict[str, Any]:
        if "_weights" in attributes:
            spec = self._read_architecture(attributes["_architecture"])
            weights = to_tensors(attributes.pop("_weights"))
            problem = "The stored weights do not fit the module: pass the one that was trained."
            attributes["module_"] = load_weights(rebuild_module(spec), weights, problem).eval()
            attributes["_architecture"] = spec
            self._leave_missing_device()
        return attributes

    def _leave_missing_device(self) -> None:
        """A model that was fitted on a GPU must still predict where there is none."""
        try:
            if not is_auto(self.device):
                resolve_device(self.device)
        except ValueError:
            message = f"device={self.device!r} is not available here, so the model uses 'auto'."
            warnings.warn(message, stacklevel=2)
            self.device = "auto"


def _off_the_gpu(value: object) -> object:
    """A parameter in a form that loads without a GPU."""
    if isinstance(value, nn.Module):
        return (
            value
            if all(t.is_cpu for t in (*value.parameters(), *value.buffers()))
            else cpu_copy(value)
        )
    if type(value) is dict:
        return {name: _off_the_gpu(item) for name, item in value.items()}
    return value.cpu() if isinstance(value, torch.Tensor) else value
