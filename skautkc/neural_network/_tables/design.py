"""How `AUTKCClassifier` reads its input, and which network it builds for it."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from scipy import sparse
from torch import nn
from torch.nn import functional as F

from skautkc._columns import ColumnOptions, Encoder, RawRows, Table, check_rows
from skautkc._devices import cpu_copy
from skautkc._training.mixed import Features, MixedMatrix, MixedSource
from skautkc._training.rows import Rows
from skautkc._training.run_state import RunState
from skautkc._training.sources import SourceFactory, feature_source
from skautkc._training.tensors import weights_of
from skautkc._validation import is_auto
from skautkc.neural_network._design import Design, Reader, Sample
from skautkc.neural_network._feature_spec import FeatureSpec
from skautkc.neural_network._layers import SparseInputLinear
from skautkc.neural_network._layout import Layout
from skautkc.neural_network._mlp import Shape
from skautkc.neural_network._network_params import NetworkParams
from skautkc.neural_network._settings import Suggestion
from skautkc.neural_network._tables import defaults
from skautkc.neural_network._tables.laying_out import choose_layout, extend_layout, fit_to_shape
from skautkc.neural_network._tables.reading import TableReader, features_of


@dataclass(frozen=True)
class TableDesign(Design[RawRows | Table, Features, FeatureSpec]):
    network: NetworkParams
    columns: ColumnOptions
    text_device: str | None
    """Where a text encoder runs; None is a GPU if there is one."""

    def check(self, X: object) -> RawRows | Table:
        return X if isinstance(X, Table) else check_rows(X)

    def count_rows(self, X: RawRows | Table | Features) -> int:
        return len(X) if isinstance(X, RawRows | Table) else X.shape[0]

    def fit_reader(self, X: RawRows | Table, positions: np.ndarray) -> tuple[TableReader, Features]:
        if isinstance(X, Table):
            return TableReader(None), features_of(X)
        if self._keeps_columns(X):
            encoder = Encoder(X.n_columns, X.names, X.is_sparse)
            table = encoder.transform(X)
        else:
            encoder, table = Encoder.fit_transform(
                X, self.columns, positions, device=self.text_device
            )
        return TableReader(encoder, self.text_device), features_of(table)

    def choose_network(self, sample: Sample[Features], previous: FeatureSpec | None) -> FeatureSpec:
        if previous is not None:
            return self._continued(sample, previous)
        X, is_ours = sample.inputs, self.network.module is None
        standardize = self.network.chosen_standardize()
        if standardize is None:
            standardize = "robust" if is_ours or not sparse.issparse(X) else False
        layout = choose_layout(sample, standardize, is_ours)
        shape = self.network.resolve_shape(
            None, partial(defaults.suggest_network, sample.n_planned, layout)
        )
        if shape is not None:
            layout = fit_to_shape(layout, shape, sample, self._has_automatic_layers)
        takes_raw_rows = not (is_ours or standardize or layout.is_mixed)
        return FeatureSpec(
            n_features=X.shape[1],
            n_classes=sample.n_classes,
            seed=sample.seed,
            standardize=standardize,
            sparse_input=layout.has_sparse_part,
            sparse_row_norm=None,
            module_params=self.network.module_options(),
            shape=shape,
            module=cpu_copy(self.network.module),
            layout=None if takes_raw_rows else layout,
        )

    def first_module(self, spec: FeatureSpec, train: Rows) -> nn.Module:
        module = spec.build()
        if spec.layout is None or spec.shape is None:
            return module
        with torch.no_grad():
            if spec.shape.hidden_layer_sizes:
                _silence_unseen(module.get_submodule("hidden0"), spec.layout)
            if self._has_automatic_layers:
                weights = None if train.weights is None else train.weights[train.positions]
                log_counts = np.log1p(np.bincount(train.y, weights, minlength=spec.n_classes))
                module.get_parameter("head.bias").copy_(
                    torch.tensor(log_counts - log_counts.mean())
                )
        return module

    def carry_over(self, state: RunState, spec: FeatureSpec) -> RunState:
        """With the extended layout, and a weight of zero for each column that it gained."""
        if spec.layout is None:
            return state
        weights = state.weights | weights_of(nn.ModuleDict(spec.layout.layers()))
        if spec.shape is None or not spec.sparse_input:
            return replace(state, weights=weights)
        n_columns = len(spec.layout.sparse_columns)

        def padded(values: torch.Tensor) -> torch.Tensor:
            missing = n_columns - len(values)
            return F.pad(values, (0, 0, 0, missing)) if missing else values

        first = "hidden0.weight" if "hidden0.weight" in weights else "head.weight"
        state = replace(state, weights=weights | {first: padded(weights[first])})
        return state.with_moments(lambda index, moment: moment if index else padded(moment))

    def suggest(self, spec: FeatureSpec, n_rows: int, optimizer: str | None) -> Suggestion:
        return defaults.suggest_training(n_rows, spec, optimizer)

    def unread_columns(self, reader: Reader[Features]) -> list[str | int]:
        encoder = reader.encoder if isinstance(reader, TableReader) else None
        return [] if encoder is None else encoder.unread_columns

    def steady_batch_size(self, spec: FeatureSpec) -> int:
        # A step of a linear model changes little but the scores of rows like its own.
        return 1 if spec.hidden_layer_sizes == () else super().steady_batch_size(spec)

    def adamw_eps(self, spec: FeatureSpec, lr: float) -> float | None:
        return defaults.suggest_adamw_eps(spec)

    def source_factory(
        self, spec: FeatureSpec, device: torch.device, reused: bool
    ) -> SourceFactory:
        layout = spec.layout
        if layout is not None and layout.has_sparse_part:
            return partial(
                MixedSource,
                dense_columns=layout.dense_columns,
                sparse_columns=layout.sparse_columns,
                device=device,
            )
        return partial(
            feature_source,
            device=device,
            keep_sparse=False,
            keep_float64=spec.standardize in (True, "robust"),
            reused=reused,
        )

    def make_augment(self) -> None:
        return None

    def contents_of(self, inputs: Features) -> object:
        if not isinstance(inputs, MixedMatrix):
            return inputs
        # The last bits of embeddings vary by machine. The n-grams stand for their texts.
        return inputs.dense[:, : inputs.n_numbers], inputs.sparse

    @property
    def _has_automatic_layers(self) -> bool:
        return is_auto(self.network.hidden_layer_sizes)

    def _keeps_columns(self, X: RawRows) -> bool:
        """A user's module is built for the columns of X, so none is recoded unless asked for."""
        chosen = (self.columns.categorical_features, self.columns.text_features)
        every = range(X.n_columns)
        return (
            self.network.module is not None
            and all(map(is_auto, chosen))
            and (X.is_numeric_matrix or all(X.column(at).dtype.kind in "fiub" for at in every))
        )

    def _continued(self, sample: Sample[Features], previous: FeatureSpec) -> FeatureSpec:
        if self.network.chosen_standardize() not in (None, previous.standardize):
            raise ValueError(
                "A model that goes on training cannot change standardize. Restore "
                f"standardize={previous.standardize!r}, or fit with warm_start=False."
            )
        layout = previous.layout
        return replace(
            previous,
            module_params=self.network.module_options(),
            shape=self.network.resolve_shape(previous.shape, _refuse_new_network),
            module=cpu_copy(self.network.module),
            layout=layout and extend_layout(layout, sample.inputs, sample.positions),
        )


def _silence_unseen(layer: nn.Module, layout: Layout) -> None:
    """A column that training seldom or never sees must not keep random weights."""
    constant = np.flatnonzero(np.isinf(layout.scale))
    if isinstance(layer, SparseInputLinear):
        layer.weight.zero_()
        if len(constant):
            layer.dense_weight[constant] = 0
    else:
        layer.get_parameter("weight")[:, constant] = 0


def _refuse_new_network(hidden: tuple[int, ...] | None) -> Shape:
    raise ValueError(
        "This model was trained with your own module, and cannot go on without it. Set module "
        "again, or fit with warm_start=False."
    )
