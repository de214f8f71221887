"""The torch layers, and how a module is built from an `Architecture`.

Our layers never draw from torch's global generator. Their names are part of the stored format.
"""

import copy
import inspect
import math
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import torch
from torch import Tensor, nn

from skautkc._columns.scaling import SOFT_CLIP
from skautkc._devices import fit_to_device, plain_torch_modes, seeded_global_generator
from skautkc._tensors import load_weights, to_tensors
from skautkc._vision import backbones
from skautkc.neural_network._architecture import (
    HARD_CLIP,
    MANY_NUMBERS,
    WAVE_HEIGHT,
    Architecture,
    Clip,
    Network,
)
from skautkc.neural_network._batches import Batch, MixedRows, Rows, SparseRows


def build_module(architecture: Architecture) -> nn.Module:
    """The network with arbitrary weights. It needs no internet."""
    if architecture.is_ours:
        return row_module(architecture)
    # Under the first seed, so that what a module drew and kept outside its weights returns.
    with seeded_global_generator(architecture.seed, torch.device("cpu")):
        return (row_module if architecture.backbone is None else image_module)(architecture)


def trained_module(architecture: Architecture, weights: Mapping[str, np.ndarray]) -> nn.Module:
    problem = "The stored weights do not fit the module: pass the one that was trained."
    with plain_torch_modes():
        return load_weights(build_module(architecture), to_tensors(weights), problem).eval()


def image_module(
    architecture: Architecture,
    name: str | nn.Module | None = None,
    pretrained: backbones.Pretrained = False,
) -> nn.Module:
    """A backbone and our head. With `pretrained`, it has the weights of the timm model `name`."""
    description = architecture.description
    encoder = backbones.build_encoder(description, name, pretrained)
    width = backbones.count_features(encoder, description["framing"]["size"])
    if architecture.freezes_backbone:
        encoder.freeze()
    encoder.output_scale = architecture.head_scale
    head = Float32Linear(width, architecture.n_classes)
    return nn.Sequential(OrderedDict(encoder=encoder, head=head)).float()


def row_module(architecture: Architecture) -> nn.Module:
    a = architecture
    if a.takes_raw_rows:
        return _users_module(a, a.n_features)
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    if a.has_sparse_part and not a.is_mixed:
        layers["columns"] = SplitColumns(a.dense_columns, a.sparse_columns)
    layers["standardize"] = Rescale(a.center, a.scale, a.sparse_scale, a.gap_columns, a.clip)
    if len(a.wave_columns):
        layers["waves"] = Waves(a.wave_columns, a.wave_frequencies)
    if a.is_ours:
        return nn.Sequential(layers | _perceptron(a))
    if a.has_sparse_part:
        layers["densify"] = Densify(len(a.sparse_columns))
    layers["module"] = _users_module(a, a.n_inputs)
    return nn.Sequential(layers)


def _perceptron(architecture: Architecture) -> dict[str, nn.Module]:
    generator = torch.Generator().manual_seed(architecture.seed)
    n_dense, n_sparse = architecture.dense_width, len(architecture.sparse_columns)
    hidden, width = architecture.hidden_layer_sizes or (), n_dense or n_sparse or 1
    layers: dict[str, nn.Module] = {}
    if architecture.input_dropout:
        layers["input_dropout"] = Dropout(architecture.input_dropout, n_dense < MANY_NUMBERS)
    for depth, size in enumerate([*hidden, architecture.n_classes]):
        layer: nn.Module
        if architecture.has_sparse_part and depth == 0:
            layer = SparseInputLinear(n_sparse, size, n_dense)
        elif depth == len(hidden):
            layer = Float32Linear(width, size)
        else:
            layer = nn.Linear(width, size, device="meta").to_empty(device="cpu")
        bound = 1 / math.sqrt(width)
        for weight in layer.parameters() if hidden else ():  # a linear model starts at zero
            nn.init.uniform_(weight, -bound, bound, generator=generator)
        # The caller may have changed torch's default type.
        layers[architecture.layer_names[depth]], width = layer.float(), size
        if depth < len(hidden):
            layers[f"activation{depth}"] = nn.GELU()
            if architecture.dropout:
                layers[f"dropout{depth}"] = Dropout(architecture.dropout)
    return layers


@torch.no_grad()
def set_first_weights(
    module: nn.Module, architecture: Architecture, class_counts: np.ndarray | None
) -> nn.Module:
    """A column that training seldom or never sees must not keep random weights."""
    if architecture.hidden_layer_sizes:
        first = module.get_submodule("hidden0")
        constant = np.flatnonzero(np.isinf(architecture.scale))
        if isinstance(first, SparseInputLinear):
            first.weight.zero_()
            if len(constant):
                first.dense_weight[constant] = 0
        else:
            first.get_parameter("weight")[:, constant] = 0
    if class_counts is not None:
        log_counts = np.log1p(class_counts)
        module.get_parameter("head.bias").copy_(torch.tensor(log_counts - log_counts.mean()))
    return module


def _users_module(architecture: Architecture, n_features: int) -> nn.Module:
    module, options = architecture.module, copy.deepcopy(architecture.module_params)
    if isinstance(module, nn.Module):
        return copy.deepcopy(module)
    assert module is not None
    arguments = {"n_features": n_features, "n_classes": architecture.n_classes}
    usage = "module must be a torch module, or take (n_features=, n_classes=, **module_params)"
    try:
        inspect.signature(module).bind(**arguments, **options)
    except TypeError as error:
        raise ValueError(f"{usage}: {error}.") from error
    built = module(**arguments, **options)
    if not isinstance(built, nn.Module):
        raise ValueError(f"{usage} and return one; it returned a {type(built).__name__}.")
    return copy.deepcopy(built)  # a function may hand out the same layers every time


def check_module(
    module: nn.Module, rows: Rows, n_classes: int, device: torch.device, is_new: bool
) -> None:
    """Try a user's module on two rows, which also gives lazy layers their shapes."""
    fit_to_device(module, device).to(device)
    [inputs] = rows.read(rows.positions[[0, -1]], [2])
    try:
        with torch.no_grad():
            scores = module.eval()(inputs)
    except (RuntimeError, IndexError) as error:
        if isinstance(error, torch.OutOfMemoryError):
            raise
        raise ValueError(
            "The module fails on a batch of the training data, which is standardised unless "
            f"standardize=False: {error}"
        ) from error
    found = tuple(scores.shape) if isinstance(scores, torch.Tensor) else type(scores).__name__
    if found != (2, n_classes):
        raise ValueError(
            f"The module must return raw scores of shape (n_rows, {n_classes}), a column for each "
            f"class, but 2 rows gave {found}."
        )
    if is_new and (scores >= 0).all() and ((scores.sum(1) - 1).abs() < 1e-5).all():
        raise ValueError(
            "The module returns probabilities, but the losses need raw scores. Remove its final "
            "softmax."
        )


@torch.no_grad()
def probe_scores(network: Network) -> np.ndarray:
    """The scores of two made-up rows."""
    architecture = network.architecture
    rows = torch.linspace(0, 0.9, 2 * architecture.n_features).view(2, -1)
    n_dense = len(architecture.dense_columns)
    mixed = MixedRows(rows[:, :n_dense] if n_dense else None, rows[:, n_dense:])
    module = trained_module(architecture, network.weights)  # a copy, which is on the CPU
    return module(mixed if architecture.is_mixed else rows).numpy()


class SplitColumns(nn.Module):
    """Splits dense rows into the numbers and the columns that are mostly zeros."""

    __module__ = "skautkc.neural_network"
    dense_columns: Tensor
    sparse_columns: Tensor

    def __init__(self, dense_columns: np.ndarray, sparse_columns: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("dense_columns", torch.tensor(dense_columns))
        self.register_buffer("sparse_columns", torch.tensor(sparse_columns))

    def forward(self, inputs: Batch) -> MixedRows:
        if isinstance(inputs, MixedRows):
            return inputs
        dense = inputs.index_select(1, self.dense_columns) if len(self.dense_columns) else None
        return MixedRows(dense, inputs.index_select(1, self.sparse_columns).float().nan_to_num())


class Rescale(nn.Module):
    """Scales numbers and clips their outliers. A gap becomes 0, and may set an indicator.

    It subtracts `mean` in the input's type, so float64 keeps a small spread around a large value.
    Sparse columns are only divided by `sparse_scale`, which keeps zeros zero.
    """

    __module__ = "skautkc.neural_network"
    mean: Tensor
    scale: Tensor
    sparse_scale: Tensor
    gap_columns: Tensor

    def __init__(
        self,
        mean: np.ndarray,
        scale: np.ndarray,
        sparse_scale: np.ndarray,
        gap_columns: np.ndarray,
        clip: Clip,
    ) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float64))
        self.register_buffer("scale", torch.tensor(scale, dtype=torch.float64))
        self.register_buffer("sparse_scale", torch.tensor(sparse_scale, dtype=torch.float32))
        self.register_buffer("gap_columns", torch.tensor(gap_columns))
        self.clip = clip
        is_unscaled = not mean.any() and bool((scale == 1).all())
        self._only_fills_gaps = is_unscaled and clip == "none" and not len(gap_columns)

    def forward(self, inputs: Batch) -> Batch:
        if not isinstance(inputs, MixedRows):
            return self._numbers(inputs)
        dense, terms = inputs
        if isinstance(terms, SparseRows):
            values = terms.values / self.sparse_scale[terms.columns]
            terms = terms._replace(values=self._bounded(values))
        else:
            terms = self._bounded(terms / self.sparse_scale)
        return MixedRows(None if dense is None else self._numbers(dense), terms)

    def _numbers(self, raw: Tensor) -> Tensor:
        if self._only_fills_gaps:
            return raw.float().nan_to_num(0.0, torch.inf, -torch.inf)
        scaled = (raw - self.mean.to(raw.dtype)).div_(self.scale.to(raw.dtype)).float()
        scaled = scaled.nan_to_num(0.0, torch.inf, -torch.inf)
        if self.clip == "soft":
            scaled = SOFT_CLIP * (scaled / SOFT_CLIP).tanh()
        else:
            scaled = self._bounded(scaled)
        if not len(self.gap_columns):
            return scaled
        return torch.cat([scaled, raw.index_select(1, self.gap_columns).isnan().float()], 1)

    def _bounded(self, values: Tensor) -> Tensor:
        return values if self.clip == "none" else values.clamp(-HARD_CLIP, HARD_CLIP)

    def extra_repr(self) -> str:
        return f"clip={self.clip!r}"


class Waves(nn.Module):
    """Appends the sine and the cosine of some scaled numbers, each at its own frequency."""

    __module__ = "skautkc.neural_network"
    columns: Tensor
    frequencies: Tensor

    def __init__(self, columns: np.ndarray, frequencies: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("columns", torch.tensor(columns))
        self.register_buffer("frequencies", torch.tensor(frequencies))

    def forward(self, inputs: Batch) -> Batch:
        if not isinstance(inputs, MixedRows):
            return self._append(inputs)
        return inputs if inputs.dense is None else inputs._replace(dense=self._append(inputs.dense))

    def _append(self, numbers: Tensor) -> Tensor:
        angles = numbers.index_select(1, self.columns) * self.frequencies
        return torch.cat([numbers, WAVE_HEIGHT * angles.sin(), WAVE_HEIGHT * angles.cos()], 1)


class Densify(nn.Module):
    """Joins numbers and sparse columns into one dense batch, for a module that takes no other."""

    __module__ = "skautkc.neural_network"

    def __init__(self, n_sparse_columns: int) -> None:
        super().__init__()
        self.n_sparse_columns = n_sparse_columns

    def forward(self, inputs: MixedRows) -> Tensor:
        dense, terms = inputs
        if isinstance(terms, SparseRows):
            columns, offsets, values = terms
            entries = torch.arange(len(values), device=values.device)
            rows = torch.searchsorted(offsets, entries, right=True) - 1
            terms = values.new_zeros(len(offsets), self.n_sparse_columns)
            terms[rows, columns] = values
        return terms if dense is None else torch.cat([dense, terms], 1)


class Dropout(nn.Module):
    """Dropout of dense or sparse rows, drawn from the fit's private generator."""

    __module__ = "skautkc.neural_network"
    spares_numbers = False  # an old pickle lacks it

    def __init__(self, p: float, spares_numbers: bool = False) -> None:
        """`spares_numbers`: of rows with a dense and a sparse part, drop only the second."""
        super().__init__()
        self.p, self.spares_numbers = p, spares_numbers

    def forward(self, inputs: Batch) -> Batch:
        if not (self.training and self.p):
            return inputs
        if isinstance(inputs, MixedRows):
            dense, terms = inputs
            dense = dense if dense is None or self.spares_numbers else self._drop(dense)
            if isinstance(terms, SparseRows):
                return MixedRows(dense, terms._replace(values=self._drop(terms.values)))
            return MixedRows(dense, self._drop(terms))
        return self._drop(inputs)

    def _drop(self, values: Tensor) -> Tensor:
        return values * self._mask(values)

    def _mask(self, values: Tensor) -> Tensor:
        # On a CPU, several times faster than bernoulli_.
        return _uniform_like(values).ge_(self.p).div_(1 - self.p).to(values.dtype)

    def extra_repr(self) -> str:
        return f"p={self.p}"


class SparseInputLinear(nn.Module):
    """A linear layer for dense or sparse rows. Its `weight` has shape (n_inputs, n_outputs).

    Numbers that come beside the sparse columns have `dense_weight`, of shape (n_dense, n_outputs).
    """

    __module__ = "skautkc.neural_network"

    def __init__(self, n_inputs: int, n_outputs: int, n_dense: int = 0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(n_inputs, n_outputs))
        self.bias = nn.Parameter(torch.zeros(n_outputs))
        if n_dense:
            self.dense_weight = nn.Parameter(torch.zeros(n_dense, n_outputs))

    def forward(self, inputs: Batch, sums: Tensor | None = None) -> Tensor:
        """`sums` is the sparse columns' part of the output, if the caller has it."""
        dense, terms = inputs if isinstance(inputs, MixedRows) else (None, inputs)
        if isinstance(terms, SparseRows):
            outputs = (terms.times(self.weight) if sums is None else sums) + self.bias
        else:
            outputs = torch.addmm(self.bias, terms, self.weight)
        return outputs if dense is None else outputs + dense @ self.dense_weight

    def extra_repr(self) -> str:
        return f"n_inputs={self.weight.shape[0]}, n_outputs={self.weight.shape[1]}"


class Float32Linear(nn.Linear):
    """A linear layer that starts at zero and ignores mixed precision.

    As the last layer it keeps scores apart: bfloat16's 8 bits would tie many classes.
    """

    __module__ = "skautkc.neural_network"

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, input: Tensor) -> Tensor:
        if not torch.is_autocast_enabled(input.device.type):
            return super().forward(input)
        with torch.autocast(input.device.type, enabled=False):
            return super().forward(input.float())


_GENERATOR: ContextVar[torch.Generator | None] = ContextVar("generator", default=None)


@contextmanager
def drawing_from(generator: torch.Generator) -> Iterator[None]:
    """Outside such a block, dropout draws from torch's global generator."""
    token = _GENERATOR.set(generator)
    try:
        yield
    finally:
        _GENERATOR.reset(token)


def _uniform_like(values: Tensor) -> Tensor:
    """Float32 numbers from 0 to 1, of the same shape."""
    # The compiler cannot trace a generator, and would cut the graph at every dropout.
    return _traced_draw(values.detach()) if torch.compiler.is_compiling() else _draw(values)


def _draw(values: Tensor) -> Tensor:
    generator = _GENERATOR.get()
    return torch.rand(values.shape, generator=generator, device=values.device, dtype=torch.float32)


_traced_draw = torch.library.custom_op("skautkc::uniform_like", _draw, mutates_args=())
_traced_draw.register_fake(lambda values: values.new_empty(values.shape, dtype=torch.float32))
