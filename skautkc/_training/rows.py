"""A training or validation set: some rows of a source, with their classes and weights."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np
import torch
from skorch.dataset import Dataset
from torch import Tensor

from skautkc._devices import send
from skautkc._training.sources import Source


def batch_sizes(n_rows: int, batch_size: int) -> list[int]:
    n_full, rest = divmod(n_rows, batch_size)
    if rest == 1 and n_full:  # BatchNorm cannot train on one row
        return [batch_size] * (n_full - 1) + [batch_size + 1]
    return [batch_size] * n_full + [rest] * (rest > 0)


@dataclass(eq=False)
class Rows(Dataset):
    """Rows are picked by position, so that holding some out copies no features."""

    source: Source
    positions: np.ndarray
    codes: np.ndarray
    """The class index of every row of the source; -1 for a class that training never saw."""
    weights: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        [inputs] = self.source.read(self.positions[[index]], [1])
        return inputs[0] if isinstance(inputs, Tensor) else inputs, self.y[index]

    # skorch's scoring callbacks read X and y when they do not cache predictions.
    @cached_property
    def X(self) -> Any:
        return self.source.X[self.positions]

    @cached_property
    def y(self) -> np.ndarray:
        return self.codes[self.positions]

    def batches(
        self, batch_size: int, device: torch.device, shuffle: np.random.Generator | None = None
    ) -> Iterator[tuple[Any, Tensor, Tensor | None]]:
        """Yield inputs, class indices and weights, all on the device."""
        order = self.positions if shuffle is None else shuffle.permutation(self.positions)
        sizes = batch_sizes(len(order), batch_size)

        def split(values: np.ndarray) -> tuple[Tensor, ...]:
            return send(torch.from_numpy(values[order]), device).split(sizes)

        weights = repeat(None) if self.weights is None else split(self.weights.astype(np.float32))
        return zip(self.source.read(order, sizes), split(self.codes), weights, strict=False)


def hold_out(
    positions: np.ndarray, codes: np.ndarray, fraction: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Split into training and validation rows, stratified, with every class left in training.

    scikit-learn's stratified split refuses a class of one row, and more classes than held-out
    rows. Both are common with many classes.
    """
    shuffled = np.random.default_rng(seed).permutation(positions)
    by_class = shuffled[np.argsort(codes[shuffled], kind="stable")]
    spare = by_class[1:][np.diff(codes[by_class]) == 0]
    n_held_out = max(1, round(fraction * len(positions)))
    if n_held_out > len(spare):
        raise ValueError(
            f"validation_fraction={fraction} would leave a class with no training row. Lower it, "
            "pass X_val and y_val, or set early_stopping=False."
        )
    held_out = spare[((np.arange(n_held_out) + 0.5) * len(spare) / n_held_out).astype(int)]
    return np.setdiff1d(positions, held_out), np.sort(held_out)
