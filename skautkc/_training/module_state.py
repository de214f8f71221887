"""The stored state of an estimator that holds a torch module."""

import warnings
from typing import Any

import torch
from torch import nn

from skautkc._devices import (
    borrowed_global_generator,
    cpu_copy,
    resolve_device,
    seed_global_generator,
)
from skautkc._state import VersionedState
from skautkc._training.tensors import load_weights, to_arrays, weights_of
from skautkc._validation import is_auto


class ModuleState(VersionedState):
    """Stores `module_` as NumPy weights, and builds it again on the CPU from `_architecture`.

    `_architecture` is plain data, but for its entry "module": a copy of the user's own module, or
    None. It is set by `fit`, so a later `set_params` does not change what is rebuilt.
    """

    device: str | torch.device
    module_: nn.Module
    _architecture: dict[str, Any]

    def _build_module(self, architecture: dict[str, Any]) -> nn.Module:
        """The network with arbitrary weights. It must not need the internet."""
        raise NotImplementedError

    def _rebuild_module(self, architecture: dict[str, Any]) -> nn.Module:
        """Under the first seed, so that what a module drew and kept outside its weights returns."""
        if not self._draws_globally(architecture):
            return self._build_module(architecture)
        cpu = torch.device("cpu")
        with borrowed_global_generator(cpu):
            seed_global_generator(architecture["seed"], cpu)
            return self._build_module(architecture)

    def _draws_globally(self, architecture: dict[str, Any]) -> bool:
        """Whether the network is not ours, and so may use torch's global generator."""
        return True

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        for name, value in state["params"].items():
            if isinstance(value, nn.Module) and any(p.is_cuda for p in value.parameters()):
                state["params"][name] = cpu_copy(value)
        return state

    def _export_attributes(self, attributes: dict[str, Any]) -> dict[str, Any]:
        if "module_" in attributes:
            attributes["_weights"] = to_arrays(weights_of(attributes.pop("module_")))
        return attributes

    def _import_attributes(self, attributes: dict[str, Any]) -> dict[str, Any]:
        if "_weights" in attributes:
            module = self._rebuild_module(attributes["_architecture"])
            problem = "The stored weights do not fit the module: pass the one that was trained."
            attributes["module_"] = load_weights(module, attributes.pop("_weights"), problem).eval()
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
