"""A trained network: plain arrays that predict, and a torch module when one is asked for."""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from skautkc._optional import require_torch
from skautkc._validation import is_auto
from skautkc.neural_network._architecture import Architecture, Features

if TYPE_CHECKING:
    import torch

    from skautkc.neural_network._trainer import Net

# A block's widest layer stays in a processor's cache, unless that would leave it very few rows.
_BLOCK_CELLS, _FEWEST_ROWS = 2**16, 256


class Network:
    """Training never changes one, but makes the next, so a prediction can hold on to it."""

    def __init__(
        self,
        architecture: Architecture,
        weights: "dict[str, np.ndarray] | torch.nn.Module",
        net: "Net | None" = None,
    ) -> None:
        self.architecture, self._weights, self.net = architecture, weights, net

    @property
    def weights(self) -> dict[str, np.ndarray]:
        """Once there is a module, they are its own, so that the user's changes to it count."""
        if isinstance(weights := self._weights, dict):
            return weights
        from skautkc._tensors import to_arrays, weights_of

        return to_arrays(weights_of(weights))

    def module(self) -> "torch.nn.Module":
        if isinstance(weights := self._weights, dict):
            require_torch("A model with a module or a backbone, and any model's module_,")
            from skautkc.neural_network._modules import trained_module

            self._weights = weights = trained_module(self.architecture, weights)
        return weights

    def scores(
        self,
        X: Features,
        *,
        device: "str | torch.device",
        precision: str,
        batch_size: int,
        n_jobs: int | None,
    ) -> Iterator[np.ndarray]:
        """The raw float32 scores of each block of rows. `batch_size` is that of training."""
        architecture, n_rows = self.architecture, X.shape[0]
        widest = max(architecture.n_classes, *architecture.hidden_layer_sizes or (), 1)
        widest = max(widest, architecture.dense_width)
        if architecture.is_ours and _is_cpu(device):
            if not isinstance(self._weights, dict) and not next(self._weights.parameters()).is_cpu:
                self._weights.cpu()
            weights, step = self.weights, max(_FEWEST_ROWS, _BLOCK_CELLS // widest)
            for start in range(0, n_rows, step):
                yield architecture.scores(weights, X if n_rows <= step else X[start : start + step])
            return
        require_torch("Predicting on a GPU")
        from skautkc.neural_network._trainer import module_scores

        if architecture.is_ours:  # training has shown that its batches fit, and a few MB more do
            batch_size = max(batch_size, 2**20 // max(widest, round(architecture.entries_per_row)))
        yield from module_scores(
            self.module(), architecture, X, device, precision, batch_size, n_jobs
        )


def _is_cpu(device: "str | torch.device") -> bool:
    """Importing torch takes seconds, so "auto" looks for a GPU only where that has been done."""
    if str(device) == "cpu" or (is_auto(device) and sys.modules.get("torch") is None):
        return True
    require_torch(f"device={device!r}")
    from skautkc._devices import resolve_device

    return resolve_device(device).type == "cpu"
