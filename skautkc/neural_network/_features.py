"""The neural classifier for rows of features."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from sklearn.utils import Tags
from torch import nn

from skautkc._training.net import NamedCallback
from skautkc.neural_network._base import NeuralClassifier
from skautkc.neural_network._docs import with_shared_docs
from skautkc.neural_network._feature_spec import FeatureSpec
from skautkc.neural_network._format_one.design import MatrixDesign
from skautkc.neural_network._format_one.reading import NumberReader
from skautkc.neural_network._network_params import NetworkParams
from skautkc.neural_network._params import ClassWeight, Options, RandomState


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
        module_params: Options | None = None,
        loss: str | nn.Module = "autkc_square",
        k: int | str = "auto",
        loss_params: Options | None = None,
        cross_entropy_epochs: float | str = "auto",
        cross_entropy_weight: float | str = "auto",
        label_smoothing: float | str = "auto",
        max_epochs: int | str = "auto",
        batch_size: int | str = "auto",
        optimizer: str | type[torch.optim.Optimizer] = "adamw",
        lr: float | str = "auto",
        weight_decay: float | str = "auto",
        optimizer_params: Options | None = None,
        lr_schedule: str = "cosine",
        lr_schedule_params: Options | None = None,
        class_weight: ClassWeight = None,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        validation_k: int | None = 5,
        warm_start: bool = False,
        callbacks: Sequence[NamedCallback] | None = None,
        device: str | torch.device = "auto",
        precision: str = "float32",
        compile: bool = False,
        checkpoint_dir: str | Path | None = None,
        checkpoint_tag: str | None = None,
        random_state: RandomState = None,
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
        self.cross_entropy_weight = cross_entropy_weight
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

    def _design(self) -> MatrixDesign:
        return MatrixDesign(
            NetworkParams(
                hidden_layer_sizes=self.hidden_layer_sizes,
                dropout=self.dropout,
                input_dropout=self.input_dropout,
                standardize=self.standardize,
                module=self.module,
                module_params=self.module_params,
            )
        )

    def _reader(self) -> NumberReader:
        return NumberReader(self.n_features_in_, getattr(self, "feature_names_in_", None))

    def _read_architecture(self, state: dict[str, Any]) -> FeatureSpec:
        return FeatureSpec.from_state(state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
