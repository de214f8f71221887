"""Our network's layers, with a first axis of weights for the runs that train together."""

from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from skautkc._training.mixed import MixedRows
from skautkc._training.sources import SparseRows
from skautkc.neural_network._layers import Dropout, Float32Linear, SparseInputLinear


def stack_network(network: nn.Module, n_runs: int) -> nn.Module:
    """Each run starts with the network's weights. Scores have shape (runs, rows, classes)."""
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    for name, layer in network.named_children():
        if isinstance(layer, nn.Linear | SparseInputLinear):
            kind = _Linear if isinstance(layer, nn.Linear) else _SparseInputLinear
            layers[name] = kind(layer, n_runs)
        elif isinstance(layer, Dropout) and name != "input_dropout":
            layers[name] = _SharedDropout(layer.p)
        else:  # it comes before any weights, or works on each number alone
            layers[name] = layer
    return nn.Sequential(layers)


class _Stacked(nn.Module):
    weight: Tensor
    bias: Tensor

    def __init__(self, layer: nn.Module, n_runs: int) -> None:
        super().__init__()
        self.n_runs, self.is_float32 = n_runs, isinstance(layer, Float32Linear)
        for name, weight in layer.named_parameters():
            self.register_parameter(name, nn.Parameter(torch.stack([weight.detach()] * n_runs)))


class _Linear(_Stacked):
    def forward(self, inputs: Tensor) -> Tensor:
        if self.is_float32 and torch.is_autocast_enabled(inputs.device.type):
            with torch.autocast(inputs.device.type, enabled=False):
                return self.forward(inputs.float())
        return torch.baddbmm(self.bias[:, None], inputs.expand(self.n_runs, -1, -1), self.weight.mT)


class _SparseInputLinear(_Stacked):
    dense_weight: Tensor

    def forward(self, inputs: MixedRows) -> Tensor:
        dense, terms = inputs
        assert isinstance(terms, SparseRows)
        # One long batch, in which each run's copy of the rows looks up that run's weights.
        runs = torch.arange(self.n_runs, device=self.weight.device)[:, None]
        sums = F.embedding_bag(
            terms.columns.add(runs, alpha=self.weight.shape[1]).flatten(),
            self.weight.flatten(0, 1),
            terms.offsets.add(runs, alpha=len(terms.columns)).flatten(),
            mode="sum",
            per_sample_weights=terms.values.repeat(self.n_runs),
        )
        outputs = sums.unflatten(0, (self.n_runs, -1)) + self.bias[:, None]
        return outputs if dense is None else outputs + dense @ self.dense_weight


class _SharedDropout(Dropout):
    def _mask(self, values: Tensor) -> Tensor:
        return super()._mask(values[0])
