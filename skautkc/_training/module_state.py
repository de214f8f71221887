"""The stored state of an estimator that holds a torch module."""

import warnings
from typing import Any

import torch
from torch import nn

from skautkc._devices import borrowed_global_generator, resolve_device
from skautkc._state import VersionedState
from skautkc._training.tensors import load_weights, to_arrays
from skautkc._validation import is_auto


class ModuleState(VersionedState):
    """Stores `module_` as NumPy weights, and builds it again on the CPU from `_architecture`.

    `_architecture` is plain data, but for its entry "module": the user's own module, or None. It
    is set by `fit`, so a later `set_params` does not change what is rebuilt.
    """

    device: str | torch.device
    module_: nn.Module
    _architecture: dict[str, Any]

    def _build_module(self, architecture: dict[str, Any]) -> nn.Module:
        """The network with arbitrary weights. It must not need the internet."""
        raise NotImplementedError

    def _export_attributes(self, attributes: dict[str, Any]) -> dict[str, Any]:
        if "module_" in attributes:
            attributes["_weights"] = to_arrays(attributes.pop("module_").state_dict())
        return attributes

    def _import_attributes(self, attributes: dict[str, Any]) -> dict[str, Any]:
        if "_weights" in attributes:
            with borrowed_global_generator(torch.device("cpu")):
                module = self._build_module(attributes["_architecture"])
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
