"""Where a run of training stands. Checkpoints, streams and warm starts all begin from one."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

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

    def to_state(self) -> dict[str, object]:
        return to_arrays({name: value for name, value in vars(self).items() if value is not None})

    @classmethod
    def from_state(cls, state: Mapping[str, object]) -> Self:
        return cls(**to_tensors({n: state[n] for n in cls.__dataclass_fields__ if n in state}))
