"""The neural classifier for rows of features."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data
from torch import nn

from skautkc._devices import cpu_copy
from skautkc._training.rows import Rows
from skautkc._training.sources import Source, feature_source
from skautkc._training.tensors import to_tensors
from skautkc._validation import as_array, check_count, check_flag, check_number, is_auto
from skautkc.neural_network._base import NeuralClassifier
from skautkc.neural_network._defaults import (
    suggest_adamw_options,
    suggest_for_features,
    suggest_network,
)
from skautkc.neural_network._docs import with_shared_docs
from skautkc.neural_network._matrix import (
    check_finite,
    mean_and_scale,
    shrinking_scale,
    typical_row_norm,
)
from skautkc.neural_network._mlp import build_network
from skautkc.neural_network._nested_params import options_of

_SHAPE_SETTINGS = ("hidden_layer_sizes", "dropout", "input_dropout")


@with_shared_docs
class AUTKCClassifier(NeuralClassifier):
    """A linear model, an MLP or your own network, trained to rank the true label high.

    It warms up with cross-entropy and then trains with a top-k loss. X may be an array, a
    DataFrame, a sparse matrix or a memmap; the last two are only ever read batch by batch.
    `score` is accuracy, so give searches ``scoring=make_autkc_scorer(k)``.

    Parameters
    ----------
    hidden_layer_sizes : tuple of int or "auto", default="auto"
        ``()`` is a linear model. Hidden layers use GELU.
    dropout : float or "auto", default="auto"
        The share of each hidden layer's outputs that is dropped while training. A linear model
        ignores it, so that one grid can hold both kinds.
    input_dropout : float or "auto", default="auto"
        The same for the features.
    standardize : bool, "shrink" or "auto", default="auto"
        True scales each feature to mean 0 and variance 1 inside the model, and is what "auto"
        means for dense input. Sparse input stays sparse: "shrink" only brings a column with
        values beyond 1, such as a price beside one-hot columns, into [-1, 1]. Your own module
        gets sparse input as it is.
    module : torch.nn.Module, class or function, default=None
        Your own network, from a dense float32 batch to raw scores in the order of `classes_`. An
        instance is copied. Anything else is called as
        ``module(n_features=, n_classes=, **module_params)``. If it is pretrained, or takes
        category codes, set ``standardize=False``.
    module_params : dict, default=None
        A grid sets one as ``module__width``.
    SHARED_PARAMETERS

    Attributes
    ----------
    SHARED_ATTRIBUTES
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if X had column names.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skautkc import AUTKCClassifier, make_autkc_scorer
    >>> X, y = load_digits(return_X_y=True)
    >>> model = AUTKCClassifier(max_epochs=5, random_state=0).fit(X[:1000], y[:1000])
    >>> make_autkc_scorer(k=3)(model, X[1000:], y[1000:]) > 0.9
    True
    """

    __module__ = "skautkc.neural_network"
    _predicts_best_score = True
    _size_settings = "batch_size or hidden_layer_sizes"
    n_features_in_: int

    def __init__(
        self,
        *,
        hidden_layer_sizes: Sequence[int] | str = "auto",
        dropout: float | str = "auto",
        input_dropout: float | str = "auto",
        standardize: bool | str = "auto",
        module: nn.Module | Callable[..., nn.Module] | None = None,
        module_params: dict[str, Any] | None = None,
        loss: str | nn.Module = "autkc_square",
        k: int | str = "auto",
        loss_params: dict[str, Any] | None = None,
        cross_entropy_epochs: float | str = "auto",
        label_smoothing: float | str = "auto",
        max_epochs: int | str = "auto",
        batch_size: int | str = "auto",
        optimizer: str | type[torch.optim.Optimizer] = "adamw",
        lr: float | str = "auto",
        weight_decay: float | str = "auto",
        optimizer_params: dict[str, Any] | None = None,
        lr_schedule: str = "cosine",
        lr_schedule_params: dict[str, Any] | None = None,
        class_weight: dict[Any, float] | str | None = None,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        validation_k: int | None = 5,
        warm_start: bool = False,
        callbacks: list[Any] | None = None,
        device: str | torch.device = "auto",
        precision: str = "float32",
        compile: bool = False,
        checkpoint_dir: str | Path | None = None,
        checkpoint_tag: str | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.dropout = dropout
        self.input_dropout = input_dropout
        self.standardize = standardize
        self.module = module
        self.module_params = module_params
        self.loss = loss
        self.k = k
        self.loss_params = loss_params
        self.cross_entropy_epochs = cross_entropy_epochs
        self.label_smoothing = label_smoothing
        self.max_epochs = max_epochs
        self.batch_size = batch_size
        self.optimizer = optimizer
        self.lr = lr
        self.weight_decay = weight_decay
        self.optimizer_params = optimizer_params
        self.lr_schedule = lr_schedule
        self.lr_schedule_params = lr_schedule_params
        self.class_weight = class_weight
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.validation_k = validation_k
        self.warm_start = warm_start
        self.callbacks = callbacks
        self.device = device
        self.precision = precision
        self.compile = compile
        self.checkpoint_dir = checkpoint_dir
        self.checkpoint_tag = checkpoint_tag
        self.random_state = random_state
        self.verbose = verbose

    def _check_inputs(self, X: Any, *, reset: bool) -> Any:
        X = as_array(X) if isinstance(X, torch.Tensor) else X
        # No dtype is asked for, because a conversion would copy a memmap whole.
        X = validate_data(self, X, reset=reset, accept_sparse="csr", ensure_all_finite=False)
        if X.dtype.kind not in "fiub":
            X = X.astype(float)
        check_finite(X)
        return X

    def _describe_network(
        self, X: Any, n_rows: int, previous: dict[str, Any] | None
    ) -> dict[str, Any]:
        is_sparse, n_classes = sparse.issparse(X), len(self.classes_)
        standardize = self._resolve_standardize(is_sparse, previous)
        sparse_input = is_sparse and standardize is not True and self.module is None
        is_measured = sparse_input and previous is None
        row_norm = typical_row_norm(X, standardize == "shrink") if is_measured else None
        module_params = options_of(self, "module")
        if module_params and (self.module is None or isinstance(self.module, nn.Module)):
            raise ValueError("module_params has no effect unless module is a class or a function.")
        if self.module is None:
            shape = self._resolve_shape(X, n_rows, previous)
        else:
            shape = dict.fromkeys(_SHAPE_SETTINGS)
            for name in _SHAPE_SETTINGS:
                if not is_auto(getattr(self, name)):
                    raise ValueError(f"{name} has no effect on your own module. Leave it out.")
        self.__dict__.update({f"{name}_": value for name, value in shape.items()})
        self.standardize_ = standardize
        return shape | {
            "n_features": X.shape[1],
            "n_classes": n_classes,
            "standardize": standardize,
            "sparse_input": previous["sparse_input"] if previous else sparse_input,
            "sparse_row_norm": previous["sparse_row_norm"] if previous else row_norm,
            "module": cpu_copy(self.module),
            "module_params": module_params,
        }

    def _resolve_standardize(self, is_sparse: bool, previous: dict[str, Any] | None) -> bool | str:
        if isinstance(self.standardize, str) and self.standardize == "shrink":
            return "shrink"
        if not is_auto(self.standardize):
            return check_flag(self.standardize, "standardize, unless 'auto' or 'shrink',")
        if previous:
            return previous["standardize"]
        return True if not is_sparse else "shrink" if self.module is None else False

    def _resolve_shape(
        self, X: Any, n_rows: int, previous: dict[str, Any] | None
    ) -> dict[str, Any]:
        sizes, hidden = self.hidden_layer_sizes, None
        if not is_auto(sizes):
            listed = sizes if np.iterable(sizes) and not isinstance(sizes, str) else [sizes]
            hidden = tuple(check_count(size, "Each of hidden_layer_sizes") for size in listed)
        if previous and previous["module"] is not None:
            previous = None  # the weights will be refused
        suggested = previous or suggest_network(n_rows, X.shape[1], sparse.issparse(X), hidden)
        shape = {
            "hidden_layer_sizes": suggested["hidden_layer_sizes"] if hidden is None else hidden
        }
        for name in ("dropout", "input_dropout"):
            rate = suggested[name] if is_auto(getattr(self, name)) else getattr(self, name)
            shape[name] = check_number(rate, name, at_least=0, below=1)
        return shape if shape["hidden_layer_sizes"] else shape | {"dropout": 0.0}

    def _build_module(self, architecture: dict[str, Any]) -> nn.Module:
        return build_network(architecture)

    def _first_module(self, train: Rows, seed: int) -> nn.Module:
        module = build_network(self._architecture, seed)
        if not self.standardize_:
            return module
        if self.standardize_ == "shrink":
            statistics = {"scale": shrinking_scale(train.source.X, train.positions)}
        else:
            mean, scale = mean_and_scale(train.source.X, train.positions, train.weights)
            statistics = {"mean": mean, "scale": scale}
        module.get_submodule("standardize").load_state_dict(to_tensors(statistics))
        return module

    def _suggest_settings(self, n_rows: int, optimizer: str | None) -> dict[str, Any]:
        return suggest_for_features(n_rows, self._architecture, optimizer)

    def _adamw_options(self, lr: float) -> dict[str, float]:
        return suggest_adamw_options(self._architecture, lr)

    def _source_factory(
        self, device: torch.device, reused: bool = False
    ) -> Callable[[Any], Source]:
        return partial(
            feature_source,
            device=device,
            keep_sparse=self._architecture["sparse_input"],
            keep_float64=self._architecture["standardize"] is True,
            reused=reused,
        )

    def _draws_globally(self, architecture: dict[str, Any]) -> bool:
        return architecture["module"] is not None

    def _prediction_batch_size(self) -> int:
        # Training has shown that its batch size fits in memory; a few MB more are harmless.
        width = max(self.n_features_in_, len(self.classes_), *(self.hidden_layer_sizes_ or ()))
        return max(
            self.batch_size_, 0 if self._architecture["module"] is not None else 2**20 // width
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
