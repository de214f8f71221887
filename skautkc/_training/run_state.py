"""Where a run of training stands. Checkpoints, streams and warm starts all begin from one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from torch import Tensor

from skautkc._training.tensors import Weights, to_arrays, to_tensors

HistoryRow = dict[str, float | str | None]
# The state dict of an optimizer or a gradient scaler. Its layout is torch's.
TorchState = dict[str, Any]


@dataclass(frozen=True)
class RunState:
    """It holds no random state, because an epoch's draws depend on the seed and its number."""

    weights: Weights
    history: list[HistoryRow] = field(default_factory=list)
    """The epochs of this run that are done."""
    finished: bool = False
    optimizer: TorchState | None = None
    """Without "param_groups", only the moments carry over, and the plan sets the rates."""
    scaler: TorchState | None = None
    frozen: list[str] | None = None
    """The parameters that do not train. None leaves them as the module has them."""
    best_weights: Weights | None = None

    def with_moments(self, change: Callable[[int, Tensor], Tensor]) -> Self:
        """`change` is given a parameter's position, and each tensor that the optimizer keeps."""
        if not (self.optimizer and self.optimizer["state"]):
            return self
        moments = {
            index: {
                name: change(index, value) if isinstance(value, Tensor) and value.ndim else value
                for name, value in kept.items()
            }
            for index, kept in self.optimizer["state"].items()
        }
        return replace(self, optimizer=self.optimizer | {"state": moments})

    def to_state(self) -> dict[str, object]:
        return to_arrays({name: value for name, value in vars(self).items() if value is not None})

    @classmethod
    def from_state(cls, state: Mapping[str, object]) -> Self:
        return cls(**to_tensors({n: state[n] for n in cls.__dataclass_fields__ if n in state}))
