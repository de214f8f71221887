"""What one call of `partial_fit` hands to the next."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from skautkc._training.run_state import RunState
from skautkc._training.tensors import Weights, to_arrays, to_tensors

_YOUTH, _REFRESHED_AGE, _SETTLED_AGE = 1000, 20_000, 200_000


@dataclass(frozen=True)
class Stream:
    optimizer: str | None = None
    """The name of the class whose moments `run` holds."""
    run: RunState | None = None
    """Without weights, which the model has."""
    weight_sum: float = 0.0
    n_rows: int = 0
    age: int | None = 0
    """The rows that the automatic rate has fallen for. None in format 1, whose rate is constant."""

    @classmethod
    def after_fit(cls) -> Self:
        return cls(age=_SETTLED_AGE)

    def refreshed(self) -> Self:
        """With a rate that is high enough to learn a new class."""
        return replace(
            self, age=_REFRESHED_AGE if self.age is None else min(self.age, _REFRESHED_AGE)
        )

    def rate(self, lr: float, batch_share: float) -> float:
        """The automatic rate of the next call, given that of a whole fit.

        It falls as rows arrive, as a schedule would, but never so far that learning ends. Adam's
        steps are as long for one row as for many, so a share of a batch gets a lower rate too.
        """
        if self.age is None:
            return lr
        settling = 1 + min(self.age, _SETTLED_AGE) / _YOUTH
        return float(f"{lr * math.sqrt(min(1, batch_share) / settling):.2g}")

    def take(self, weights: np.ndarray) -> tuple[Self, np.ndarray]:
        """Count these rows in, and make their weights relative to all rows so far.

        So one call can count for more than another.
        """
        weight_sum, n_new = self.weight_sum + weights.sum(), int(np.count_nonzero(weights))
        n_rows, age = self.n_rows + n_new, None if self.age is None else self.age + n_new
        stream = replace(self, weight_sum=weight_sum, n_rows=n_rows, age=age)
        return stream, weights * (n_rows / weight_sum)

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
        counts = {"weight_sum": self.weight_sum, "n_rows": self.n_rows, "age": self.age}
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
        return cls(state["optimizer"], run, state["weight_sum"], state["n_rows"], state.get("age"))
