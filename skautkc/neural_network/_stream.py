"""What one call of `partial_fit` hands to the next."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from skautkc._training.run_state import RunState
from skautkc._training.tensors import Weights, to_arrays, to_tensors


@dataclass(frozen=True)
class Stream:
    optimizer: str | None = None
    """The name of the class whose moments `run` holds."""
    run: RunState | None = None
    """Without weights, which the model has."""
    weight_sum: float = 0.0
    n_rows: int = 0

    def take(self, weights: np.ndarray) -> tuple[Self, np.ndarray]:
        """Count these rows in, and make their weights relative to all rows so far.

        So one call can count for more than another.
        """
        weight_sum = self.weight_sum + weights.sum()
        n_rows = self.n_rows + int(np.count_nonzero(weights))
        return replace(self, weight_sum=weight_sum, n_rows=n_rows), weights * (n_rows / weight_sum)

    def start(self, weights: Weights, optimizer: str) -> RunState:
        if self.run is None or self.optimizer != optimizer:
            return RunState(weights)
        return replace(self.run, weights=weights)

    def after(self, end: RunState, optimizer: str) -> Self:
        # The moments carry over, on the CPU, while lr and the like are read afresh in each call.
        moments = to_tensors(to_arrays({"state": (end.optimizer or {})["state"]}))
        run = RunState({}, optimizer=moments, scaler=end.scaler)
        return replace(self, optimizer=optimizer, run=run)

    def to_state(self) -> dict[str, object]:
        moments = self.run and self.run.optimizer and to_arrays(self.run.optimizer["state"])
        counts = {"weight_sum": self.weight_sum, "n_rows": self.n_rows}
        return {
            "optimizer": self.optimizer,
            "state": moments,
            "scaler": self.run and self.run.scaler,
        } | counts

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        run = RunState(
            {}, optimizer={"state": to_tensors(state["state"])}, scaler=state.get("scaler")
        )
        return cls(state["optimizer"], run, state["weight_sum"], state["n_rows"])
