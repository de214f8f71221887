"""Which rows training steps on, and how hard."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

SAMPLINGS = ("replacement", "reshuffle", "single_pass")

_STEPS_PER_DRAW = 2**16


@dataclass(frozen=True)
class Sampler:
    """Rows are drawn in proportion to their weights, and every step has the mean weight.

    The expected gradient is then that of the weighted risk, while no step is longer than another.
    The population's bound needs each row exactly once, so there the weights scale the steps.
    """

    sampling: str
    n_epochs: int
    weights: np.ndarray
    each_row_once: bool

    @property
    def rows(self) -> np.ndarray:
        return np.flatnonzero(self.weights)

    def step_weights(self) -> np.ndarray:
        """What each row's loss is multiplied by when the row is drawn."""
        chances = self._relative_chances()
        if chances is None:
            return self.weights
        return np.where(self.weights > 0, self.weights.max() * chances.mean(), 0.0)

    def draw(self, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """The rows to step on, in order. Short epochs come several at a time."""
        rows, chances = self.rows, self._relative_chances()
        shares = None if chances is None else chances / chances.sum()
        epochs_per_draw = max(1, _STEPS_PER_DRAW // len(rows))
        for done in range(0, self.n_epochs, epochs_per_draw):
            count = min(epochs_per_draw, self.n_epochs - done)
            if self.sampling == "replacement":
                yield rng.choice(rows, count * len(rows), p=shares)
            elif shares is None:
                yield rng.permuted(np.tile(rows, (count, 1)), axis=1).ravel()
            else:
                # Evenly spaced points give each row its share of an epoch, to within one step.
                points = (np.arange(len(rows)) + rng.random((count, 1))) / len(rows)
                epochs = rows[np.searchsorted(shares.cumsum()[:-1], points)]
                yield rng.permuted(epochs, axis=1).ravel()

    def _relative_chances(self) -> np.ndarray | None:
        """For each of `rows`, or None if they are all the same."""
        chances = self.weights[self.rows] / self.weights.max()
        return None if self.each_row_once or chances.min() == 1 else chances
