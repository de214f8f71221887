"""What a network is made of and has learnt, as plain data, and its forward pass in NumPy."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias, cast

import numpy as np
from scipy import sparse

from skautkc._blocks import row_slices
from skautkc._cached import cached
from skautkc._columns.scaling import SOFT_CLIP
from skautkc._optional import require_torch

if TYPE_CHECKING:
    import torch
    from torch import nn

    from skautkc._vision.backbones import Description
    from skautkc.neural_network._trainer import Net

UsersModule: TypeAlias = "nn.Module | Callable[..., nn.Module]"
Device: TypeAlias = "str | torch.device"
# The arguments of a module, a loss, an optimizer or a schedule, which checks them itself.
Options: TypeAlias = dict[str, Any]
# What "auto" means for the settings of training, by their names.
Values: TypeAlias = dict[str, float]
# Dense, or CSR. SciPy has no types, so a union would be checked as the array alone.
Matrix: TypeAlias = Any
Clip: TypeAlias = Literal["soft", "hard", "none"]

# From here on, columns are like an embedding's: none matters much alone, and none needs depth.
MANY_NUMBERS = 128
# Up to here, moving every column's weights costs no more than finding those that a batch uses.
MANY_COLUMNS = 1024
HARD_CLIP = 8.0
WAVE_HEIGHT = 0.6
# A block's widest layer stays in a processor's cache, unless that would leave it very few rows.
_BLOCK_CELLS, _FEWEST_ROWS = 2**16, 256

_no_columns = partial(np.empty, 0, np.int64)
_no_values = partial(np.empty, 0, np.float32)


@dataclass(frozen=True, eq=False)
class MixedMatrix:
    """Rows that are part numbers and part sparse, such as prices beside categories and words."""

    dense: np.ndarray
    """Numbers, and after them any embeddings."""
    sparse: sparse.csr_array
    n_numbers: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.dense), self.dense.shape[1] + self.sparse.shape[1]

    def __getitem__(self, rows: np.ndarray | slice) -> "MixedMatrix":
        return MixedMatrix(self.dense[rows], self.sparse[rows], self.n_numbers)


Features: TypeAlias = Matrix | MixedMatrix


@dataclass(frozen=True, eq=False, kw_only=True)
class Architecture:
    """All that is needed to build a network, but for its trained weights.

    A network of rows splits, scales and extends its columns, and then has our layers or the user's
    module. A network of images has a backbone and our head.
    """

    n_classes: int
    seed: int
    module: "UsersModule | None" = None
    """The user's own module or backbone."""
    module_params: Options = field(default_factory=dict)

    # Our layers. No hidden layer is a linear model, and None is any other network.
    hidden_layer_sizes: tuple[int, ...] | None = None
    dropout: float | None = None
    input_dropout: float | None = None

    # The columns.
    n_features: int = 0
    standardize: bool | str = False
    takes_raw_rows: bool = False
    """Whether the user's module is the whole network."""
    is_mixed: bool = False
    """Whether the input is a `MixedMatrix`. Otherwise the columns below index one matrix."""
    dense_columns: np.ndarray = field(default_factory=_no_columns)
    center: np.ndarray = field(default_factory=_no_values)
    scale: np.ndarray = field(default_factory=_no_values)
    clip: Clip = "none"
    sparse_columns: np.ndarray = field(default_factory=_no_columns)
    sparse_scale: np.ndarray = field(default_factory=_no_values)
    sparse_unit: float = 1.0
    """The scale of an ordinary sparse column."""
    entries_per_row: float = 0.0
    """Of the sparse columns."""
    reads_terms: bool = False
    """Whether they are like TF-IDF: many, and with rows of about length 1, which stay unscaled."""
    gap_columns: np.ndarray = field(default_factory=_no_columns)
    """Those among the dense columns that had gaps, and so get an indicator."""
    wave_columns: np.ndarray = field(default_factory=_no_columns)
    wave_frequencies: np.ndarray = field(default_factory=_no_values)

    # Images.
    backbone: "Description | None" = None
    """Its "module" is None here, and `module` above holds the user's."""
    freezes_backbone: bool = False
    head_scale: float = 1.0

    @property
    def is_ours(self) -> bool:
        """Whether every layer is ours: then NumPy can run it, and no global generator is used."""
        return self.hidden_layer_sizes is not None

    @property
    def description(self) -> "Description":
        """Of the backbone, with the user's module."""
        return cast("Description", {**(self.backbone or {}), "module": self.module})

    @property
    def has_sparse_part(self) -> bool:
        return self.is_mixed or len(self.sparse_columns) > 0

    @property
    def is_like_text(self) -> bool:
        return self.reads_terms or (
            self.entries_per_row > 10 and len(self.sparse_columns) > MANY_COLUMNS
        )

    @property
    def dense_width(self) -> int:
        """How many numbers reach the first layer."""
        return len(self.dense_columns) + len(self.gap_columns) + 2 * len(self.wave_columns)

    @property
    def n_inputs(self) -> int:
        """How many columns reach the first layer."""
        return self.dense_width + len(self.sparse_columns)

    @property
    def widest_layer(self) -> int:
        return max(self.dense_width, *(self.hidden_layer_sizes or ()), self.n_classes)

    @property
    def n_weights(self) -> int:
        """Of our layers."""
        widths = [self.n_inputs, *(self.hidden_layer_sizes or ()), self.n_classes]
        return sum(before * after for before, after in pairwise(widths))

    @property
    def layer_names(self) -> list[str]:
        """Of our layers that have weights. They are part of the stored format."""
        return [*(f"hidden{i}" for i in range(len(self.hidden_layer_sizes or ()))), "head"]

    def attributes(self) -> dict[str, object]:
        """What the network's own "auto" parameters came to."""
        if self.backbone is not None:
            return {"image_size": self.backbone["framing"]["size"], "head_scale": self.head_scale}
        names = ("hidden_layer_sizes", "dropout", "input_dropout", "standardize")
        return {name: getattr(self, name) for name in names}

    def split(self, X: Features) -> tuple[np.ndarray, sparse.csr_array | None]:
        """The dense columns of some rows, and the sparse ones, however the rows are stored."""
        if isinstance(X, MixedMatrix):
            return X.dense, X.sparse
        if not self.has_sparse_part:
            return (X.toarray() if sparse.issparse(X) else X), None
        if not sparse.issparse(X):
            terms = np.nan_to_num(X[:, self.sparse_columns].astype(np.float32))
            return X[:, self.dense_columns], sparse.csr_array(terms)
        if self._takes_sparse_rows_whole:
            return np.empty((X.shape[0], 0)), X
        return X[:, self.dense_columns].toarray(), X[:, self.sparse_columns]

    @cached
    def _takes_sparse_rows_whole(self) -> bool:
        return np.array_equal(self.sparse_columns, np.arange(self.n_features))

    def scores(self, weights: Mapping[str, np.ndarray], X: Features) -> np.ndarray:
        """What the torch module gives for these rows, in float32."""
        dense, terms = self.split(X)
        with np.errstate(all="ignore"):  # the caller refuses scores that are not finite
            values = self._numbers(dense)
            for depth, name in enumerate(self.layer_names):
                weight = weights[f"{name}.weight"]
                if depth:
                    values = _gelu(values) @ weight.T
                elif terms is None:
                    values = values @ weight.T
                elif values.size:
                    values = self._sums(terms, weight) + values @ weights[f"{name}.dense_weight"]
                else:
                    values = self._sums(terms, weight)
                values += weights[f"{name}.bias"]
        return values

    def _numbers(self, raw: np.ndarray) -> np.ndarray:
        if not raw.size:
            return raw
        dtype = np.float32 if np.can_cast(raw.dtype, np.float32) else np.float64
        scaled = ((raw - self.center.astype(dtype)) / self.scale.astype(dtype)).astype(np.float32)
        scaled[np.isnan(scaled)] = 0
        if self.clip == "soft":
            scaled = SOFT_CLIP * np.tanh(scaled / SOFT_CLIP)
        parts = [self._bounded(scaled)]
        if len(self.gap_columns):
            parts.append(np.isnan(raw[:, self.gap_columns]))
        if len(self.wave_columns):
            angles = scaled[:, self.wave_columns] * self.wave_frequencies
            parts += [WAVE_HEIGHT * np.sin(angles), WAVE_HEIGHT * np.cos(angles)]
        return np.hstack(parts, dtype=np.float32)

    def _sums(self, terms: sparse.csr_array, weight: np.ndarray) -> np.ndarray:
        values = self._bounded(terms.data.astype(np.float32) / self.sparse_scale[terms.indices])
        if terms.shape[0] == 1:  # building a matrix would take longer than this
            return values[None] @ weight[terms.indices]
        return sparse.csr_array((values, terms.indices, terms.indptr), shape=terms.shape) @ weight

    def _bounded(self, values: np.ndarray) -> np.ndarray:
        return values if self.clip == "none" else values.clip(-HARD_CLIP, HARD_CLIP)

    def to_state(self) -> dict[str, Any]:
        """Plain data, but for the user's `module` and its parameters."""
        return {one.name: getattr(self, one.name) for one in fields(self)}

    def without_module(self) -> Self:
        """The user's module may be large, or a function that cannot be stored."""
        return replace(self, module=None, module_params={})


class Network:
    """Trained weights: plain arrays that predict, and a torch module once one is asked for.

    Training never changes one, but makes the next, so a prediction can hold on to it.
    """

    def __init__(self, architecture: Architecture, weights: "dict[str, np.ndarray] | nn.Module"):
        self.architecture, self._weights = architecture, weights
        self.net: Net | None = None

    @property
    def weights(self) -> dict[str, np.ndarray]:
        """Once there is a module, they are its own, so that the user's changes to it count."""
        if isinstance(weights := self._weights, dict):
            return weights
        from skautkc._tensors import to_arrays, weights_of

        return to_arrays(weights_of(weights))

    def module(self) -> "nn.Module":
        if isinstance(weights := self._weights, dict):
            require_torch("A model with a module or a backbone, and any model's module_,")
            from skautkc.neural_network._modules import trained_module

            self._weights = weights = trained_module(self.architecture, weights)
        return weights

    def scores(self, X: Features) -> Iterator[np.ndarray]:
        """Of each block of rows, in NumPy. Only for a network of ours."""
        if not isinstance(self._weights, dict) and not next(self._weights.parameters()).is_cpu:
            self._weights.cpu()
        architecture, weights, n_rows = self.architecture, self.weights, X.shape[0]
        step = max(_FEWEST_ROWS, _BLOCK_CELLS // architecture.widest_layer)
        blocks = [X] if n_rows <= step else (X[rows] for rows in row_slices(n_rows, 1, step))
        return (architecture.scores(weights, block) for block in blocks)


# A least-squares fit of atanh(erf(x / sqrt(2))) / x in powers of x squared, the highest first.
_GELU_POLYNOMIAL = (1.1931525e-06, -3.2293407e-05, -0.0001123357, 0.03643565, 0.79785348)


def _gelu(values: np.ndarray) -> np.ndarray:
    """Within 4e-6 of the exact function. NumPy's tanh is many times faster than SciPy's erf."""
    squares = np.minimum(values * values, 36)
    result = _GELU_POLYNOMIAL[0] * squares
    for coefficient in _GELU_POLYNOMIAL[1:-1]:
        result += coefficient
        result *= squares
    result += _GELU_POLYNOMIAL[-1]
    result *= values
    np.tanh(result, out=result)
    result += 1
    result *= values
    result /= 2
    return result
