"""How many runs of a network to train, and to keep, at once."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import nn

from skautkc._devices import free_gpu_bytes
from skautkc.neural_network._feature_spec import FeatureSpec

# On a CPU, stacking saves the overhead of small steps, and costs time once they leave the cache.
_CPU_STACK_NUMBERS = 2**20
_FEWEST_WORTH_STACKING = 4
_HOST_BYTES = 2**30
_GPU_SHARE = 0.5


@dataclass(frozen=True)
class Capacity:
    n_stacked: int
    n_kept: int
    """Runs whose weights and moments wait on the device for their next stage."""

    @classmethod
    def estimate(
        cls, spec: FeatureSpec, network: nn.Module, batch_size: int, device: torch.device
    ) -> Self:
        n_weights = sum(weight.numel() for weight in network.parameters())
        entries = 0 if spec.layout is None else round(spec.layout.entries_per_row)
        n_outputs = batch_size * (entries + sum(spec.hidden_layer_sizes or ()) + spec.n_classes)
        # A run keeps its weights and two moments. Stacked, it has a copy of those, a gradient and
        # a step, and several values for each output.
        kept, stacked = 4 * 3 * n_weights, 4 * (8 * n_weights + 10 * n_outputs)
        if device.type == "cuda":
            n_runs = max(1, int(_GPU_SHARE * free_gpu_bytes(device) / (kept + stacked)))
            return cls(n_runs, n_runs)
        n_stacked = _CPU_STACK_NUMBERS // (n_weights + n_outputs)
        return cls(n_stacked if n_stacked >= _FEWEST_WORTH_STACKING else 1, _HOST_BYTES // kept)
