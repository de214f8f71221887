"""What a model needs to go on training: the state of a stream, and room for more."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from skautkc._columns import Encoder
from skautkc._warn import warn_user
from skautkc.neural_network._architecture import Architecture, Network, Values
from skautkc.neural_network._defaults import with_active_columns

if TYPE_CHECKING:
    from skautkc.neural_network._batches import Rows

_YOUTH, _REFRESHED_AGE, _SETTLED_AGE = 1000, 20_000, 200_000
_HARMLESS_ROWS = 5
_CANNOT_WIDEN = (
    "Your module cannot be widened. add_classes needs a class or a function that takes n_classes "
    "and gives each class its own slice of the last layer. Otherwise, fit a new model."
)


@dataclass(frozen=True)
class Stream:
    """What one call of `partial_fit` hands to the next, as plain data."""

    optimizer: str | None = None
    """The name of the class that `moments` and `automatic` are for."""
    moments: dict[int, dict[str, Any]] = field(default_factory=dict)
    """The optimizer's state for each parameter, as torch lays it out, in arrays."""
    scaler: dict[str, float] | None = None
    automatic: Values = field(default_factory=dict)
    """What "auto" came to in the first call, so that a later release goes on alike."""
    weight_sum: float = 0.0
    n_rows: int = 0
    age: int = 0
    """The rows that the automatic rate has fallen for."""
    is_added: np.ndarray | None = None
    """For each class, whether `add_classes` brought it."""
    rows_since_added: tuple[int, int] = (0, 0)
    """Of the other classes, and of those."""

    @classmethod
    def after_fit(cls) -> Self:
        return cls(age=_SETTLED_AGE)

    def rate(self, lr: float, batch_share: float) -> float:
        """The automatic rate of the next call, given that of a whole fit.

        It falls as rows arrive, as a schedule would, but never so far that learning ends. Adam's
        steps are as long for one row as for many, so a share of a batch gets a lower rate too.
        """
        settling = 1 + min(self.age, _SETTLED_AGE) / _YOUTH
        return float(f"{lr * math.sqrt(min(1, batch_share) / settling):.2g}")

    def after_counting(self, codes: np.ndarray) -> Self:
        """Refuse rows that would teach the added classes at the cost of all the others."""
        if self.is_added is None:
            return self
        n_new = int(self.is_added[codes].sum())
        n_old, n_new = np.add(self.rows_since_added, (len(codes) - n_new, n_new)).tolist()
        old_for_each_new = min(1.0, (~self.is_added).sum() / self.is_added.sum()) / 2
        if n_old < old_for_each_new * (n_new - _HARMLESS_ROWS):
            raise ValueError(
                f"Since add_classes, that would make {n_new} rows of the new classes and {n_old} "
                "of the old, which the model would then forget. Mix in at least as many rows of "
                "the old classes, such as a sample of the training rows."
            )
        return replace(self, rows_since_added=(n_old, n_new))

    def take(self, weights: np.ndarray) -> tuple[Self, np.ndarray]:
        """Count these rows in, and make their weights relative to all rows so far.

        So one call can count for more than another.
        """
        weight_sum, n_new = self.weight_sum + weights.sum(), int(np.count_nonzero(weights))
        n_rows = self.n_rows + n_new
        stream = replace(self, weight_sum=weight_sum, n_rows=n_rows, age=self.age + n_new)
        return stream, weights * (n_rows / weight_sum)

    def with_moments(self, change: Callable[[int, np.ndarray], np.ndarray]) -> Self:
        """`change` is given a parameter's position, and each array that the optimizer keeps."""
        moments = {
            at: {n: change(at, value) if np.ndim(value) else value for n, value in kept.items()}
            for at, kept in self.moments.items()
        }
        return replace(self, moments=moments)


def warn_of_poor_start(architecture: Architecture, encoder: Encoder | None, n_rows: int) -> None:
    """The first call of `partial_fit` can spoil the whole stream."""
    if encoder is not None and (unread := encoder.unread_columns):
        warn_user(
            f"The columns {unread} are empty, constant or identifiers in the first call, so the "
            "whole stream will ignore them. Drop them, or start with more typical rows."
        )
    if architecture.dense_width and architecture.standardize in (True, "robust") and n_rows < 10:
        warn_user(
            f"The first call fixes the standardisation, and has only {n_rows} rows. Start with "
            "more, or scale the features yourself and set standardize=False."
        )


def with_new_columns(
    network: Network, stream: Stream | None, rows: "Rows", places: np.ndarray
) -> tuple[Network, Stream | None]:
    """The model with the columns that these rows bring, which weigh 0. The old go to `places`."""
    if network.architecture.takes_raw_rows:
        return network, stream
    architecture = with_active_columns(network.architecture, rows.inputs, rows.positions, places)
    changed: dict[str, np.ndarray] = {
        "standardize.scale": architecture.scale.astype(np.float64),
        "standardize.sparse_scale": architecture.sparse_scale.astype(np.float32),
        "columns.sparse_columns": architecture.sparse_columns,
    }
    weights = {name: changed.get(name, old) for name, old in network.weights.items()}
    n_columns = len(architecture.sparse_columns)

    def widened(values: np.ndarray) -> np.ndarray:
        wider = np.zeros((n_columns, *values.shape[1:]), values.dtype)
        wider[places] = values
        return wider

    if network.architecture.is_ours and n_columns > len(places):
        first = f"{network.architecture.layer_names[0]}.weight"
        weights[first] = widened(weights[first])
        stream = stream and stream.with_moments(lambda at, one: one if at else widened(one))
    return Network(architecture, weights), stream


def with_classes(network: Network, stream: Stream, is_added: np.ndarray) -> tuple[Network, Stream]:
    """A new class starts as the mean of the old ones, so it is never the first choice untrained."""
    from skautkc._tensors import weights_of
    from skautkc.neural_network._modules import build_module, probe_scores

    n_classes, places = len(is_added), np.flatnonzero(~is_added)
    architecture = replace(network.architecture, n_classes=n_classes)
    blank, old = build_module(architecture), network.weights
    shapes = {name: tuple(weight.shape) for name, weight in weights_of(blank).items()}
    if old.keys() != shapes.keys():
        raise ValueError(_CANNOT_WIDEN)
    wider = Network(architecture, {n: _spread(old[n], shapes[n], places) for n in old})
    if architecture.module is not None and architecture.backbone is None:
        before, after = probe_scores(network), probe_scores(wider)
        if after.shape[1] != n_classes or not np.allclose(after[:, places], before, 1e-4, 1e-5):
            raise ValueError(_CANNOT_WIDEN)
    trained = [tuple(parameter.shape) for parameter in blank.parameters()]
    stream = stream.with_moments(
        lambda at, moment: _spread(moment, trained[at][: moment.ndim], places)
    )
    if stream.is_added is not None and not stream.rows_since_added[0]:
        is_added[places] = stream.is_added  # several calls in a row are like one
    age = min(stream.age, _REFRESHED_AGE)  # the rate must be high enough again to learn a class
    return wider, replace(stream, age=age, is_added=is_added, rows_since_added=(0, 0))


def _spread(old: np.ndarray, shape: tuple[int, ...], places: np.ndarray) -> np.ndarray:
    axes = [axis for axis, (a, b) in enumerate(zip(old.shape, shape, strict=False)) if a != b]
    if not axes and old.ndim <= len(shape):
        return old
    if old.ndim != len(shape) or len(axes) != 1 or old.shape[axes[0]] != len(places):
        raise ValueError(_CANNOT_WIDEN)
    mean = old.mean(axes[0], np.float64, keepdims=True).astype(old.dtype)
    wider = np.broadcast_to(mean, shape).copy()
    np.moveaxis(wider, axes[0], 0)[places] = np.moveaxis(old, axes[0], 0)
    return wider
