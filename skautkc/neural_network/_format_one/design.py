"""The network for a dense or sparse matrix of numbers."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from scipy import sparse
from sklearn.utils import check_array
from torch import nn

from skautkc._devices import cpu_copy
from skautkc._training.rows import Rows
from skautkc._training.sources import SourceFactory, feature_source
from skautkc._training.tensors import to_tensors
from skautkc._validation import as_array
from skautkc.neural_network._design import Design, Sample
from skautkc.neural_network._feature_spec import FeatureSpec
from skautkc.neural_network._format_one import rules
from skautkc.neural_network._format_one.matrix import (
    Matrix,
    mean_and_scale,
    shrinking_scale,
    typical_row_norm,
)
from skautkc.neural_network._format_one.reading import NumberReader
from skautkc.neural_network._network_params import NetworkParams
from skautkc.neural_network._settings import Suggestion


@dataclass(frozen=True)
class MatrixDesign(Design[object, Matrix, FeatureSpec]):
    network: NetworkParams

    def check(self, X: object) -> object:
        return X

    def count_rows(self, X: object) -> int:
        X = as_array(X) if isinstance(X, torch.Tensor) else X
        return check_array(X, accept_sparse=True, dtype=None, ensure_all_finite=False).shape[0]

    def fit_reader(self, X: object, positions: np.ndarray) -> tuple[NumberReader, Matrix]:
        return NumberReader.fit_read(X)

    def choose_network(self, sample: Sample[Matrix], previous: FeatureSpec | None) -> FeatureSpec:
        X, is_ours = sample.inputs, self.network.module is None
        is_sparse, standardize = sparse.issparse(X), self.network.chosen_standardize()
        if standardize is None and previous is not None:
            standardize = previous.standardize
        elif standardize is None:
            standardize = True if not is_sparse else "shrink" if is_ours else False
        if previous is None:
            sparse_input = is_sparse and standardize is not True and is_ours
            row_norm = typical_row_norm(X, standardize == "shrink") if sparse_input else None
        else:
            sparse_input, row_norm = previous.sparse_input, previous.sparse_row_norm
        suggest = partial(rules.suggest_network, sample.n_planned, X.shape[1], is_sparse)
        return FeatureSpec(
            n_features=X.shape[1],
            n_classes=sample.n_classes,
            seed=sample.seed if previous is None else previous.seed,
            standardize=standardize,
            sparse_input=sparse_input,
            sparse_row_norm=row_norm,
            module_params=self.network.module_options(),
            shape=self.network.resolve_shape(previous.shape if previous else None, suggest),
            module=cpu_copy(self.network.module),
        )

    def first_module(self, spec: FeatureSpec, train: Rows) -> nn.Module:
        module = spec.build()
        if not spec.standardize:
            return module
        if spec.standardize == "shrink":
            statistics = {"scale": shrinking_scale(train.source.X, train.positions)}
        else:
            mean, scale = mean_and_scale(train.source.X, train.positions, train.weights)
            statistics = {"mean": mean, "scale": scale}
        module.get_submodule("standardize").load_state_dict(to_tensors(statistics))
        return module

    def suggest(self, spec: FeatureSpec, n_rows: int, optimizer: str | None) -> Suggestion:
        return rules.suggest_for_features(n_rows, spec, optimizer)

    def adamw_eps(self, spec: FeatureSpec, lr: float) -> float | None:
        return rules.suggest_adamw_eps(spec, lr)

    def source_factory(
        self, spec: FeatureSpec, device: torch.device, reused: bool
    ) -> SourceFactory:
        return partial(
            feature_source,
            device=device,
            keep_sparse=spec.sparse_input,
            keep_float64=spec.standardize is True,
            reused=reused,
        )

    def make_augment(self) -> None:
        return None

    def contents_of(self, inputs: Matrix) -> Matrix:
        return inputs
