"""The neural classifier for rows of features."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import nn

from skautkc._columns import ColumnOptions, Encoder
from skautkc._devices import resolve_device
from skautkc._migrations.columns import upgrade_encoder
from skautkc._training.net import NamedCallback
from skautkc.neural_network._base import NeuralClassifier
from skautkc.neural_network._docs import with_shared_docs
from skautkc.neural_network._feature_spec import FeatureSpec
from skautkc.neural_network._format_one.design import MatrixDesign
from skautkc.neural_network._format_one.reading import NumberReader
from skautkc.neural_network._job import Job
from skautkc.neural_network._network_params import NetworkParams
from skautkc.neural_network._params import ClassWeight, Options, RandomState
from skautkc.neural_network._pilot import choose_length, needs_pilot
from skautkc.neural_network._tables.design import TableDesign
from skautkc.neural_network._tables.reading import TableReader

Columns = Sequence[str | int] | str | None


@with_shared_docs
class AUTKCClassifier(NeuralClassifier):
    """A network for tables and text, trained to rank the true label high.

    X may be a pandas, polars or Arrow frame with strings, dates and gaps, a list of texts, an
    array, a sparse matrix or a memmap. The network is an MLP, a linear model or your own. It warms
    up with cross-entropy and then trains with a top-k loss, for as long as a trial on held-out
    rows shows to be best. `score` is accuracy, so give searches ``scoring=make_autkc_scorer(k)``.

    Parameters
    ----------
    hidden_layer_sizes : tuple of int or "auto", default="auto"
        ``()`` is a linear model. Hidden layers use GELU.
    dropout : float or "auto", default="auto"
        The share of each hidden layer's outputs that is dropped while training. A linear model
        ignores it, so that one grid can hold both kinds.
    input_dropout : float or "auto", default="auto"
        The same for the features. Fewer than 128 numbers beside categories or text are spared.
    standardize : bool, "robust", "shrink" or "auto", default="auto"
        How numbers are scaled inside the model. "robust", which "auto" means, centres them on
        the median, divides by a spread that ignores outliers, and clips. The zeros of a wide
        matrix that is mostly zeros stay zeros, however it is stored. True scales to mean 0 and
        variance 1. "shrink" only brings columns with values beyond 1 into [-1, 1]. With "auto",
        your own module gets sparse input as it is.
    module : torch.nn.Module, class or function, default=None
        Your own network, from a dense float32 batch to raw scores in the order of `classes_`. An
        instance is copied. Anything else is called as
        ``module(n_features=, n_classes=, **module_params)``. If it is pretrained, or takes
        category codes, set ``standardize=False``. It gets the numbers of a frame first, and then
        a column for each category and each term of a text.
    module_params : dict, default=None
        A grid sets one as ``module__width``.
    SHARED_PARAMETERS
    categorical_features, text_features : list of str or int, or "auto", default="auto"
        The names or positions of columns to read as categories, or as text. The kind of any other
        column is still detected, and an empty list turns that kind off. `column_kinds_` shows the
        result.
    text_encoder : str or path, default=None
        The name or folder of a sentence-transformers model, whose embeddings are added to the
        n-grams of each text column. It needs the `text` extra, and is stored with the model.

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
    _encoder: Encoder | None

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
        categorical_features: Columns = "auto",
        text_features: Columns = "auto",
        text_encoder: str | Path | None = None,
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
        self.categorical_features = categorical_features
        self.text_features = text_features
        self.text_encoder = text_encoder

    @property
    def column_kinds_(self) -> dict[str | int, str]:
        """What each column was read as: "number", "category", "date", "text" or "ignored"."""
        check_is_fitted(self)
        names = getattr(self, "feature_names_in_", None)
        return (getattr(self, "_encoder", None) or Encoder(self.n_features_in_, names)).kinds

    @property
    def categorical_features_(self) -> list[str | int]:
        """The columns that were read as categories."""
        return [name for name, kind in self.column_kinds_.items() if kind == "category"]

    @property
    def text_features_(self) -> list[str | int]:
        """The columns that were read as text."""
        return [name for name, kind in self.column_kinds_.items() if kind == "text"]

    def _new_design(self) -> TableDesign:
        columns = ColumnOptions(self.categorical_features, self.text_features, self.text_encoder)
        return TableDesign(self._network_params(), columns, self._text_device())

    def _format_one_design(self) -> MatrixDesign:
        return MatrixDesign(self._network_params())

    def _design(self) -> TableDesign | MatrixDesign:
        return self._format_one_design() if self._is_of_format_one() else self._new_design()

    def _reader(self) -> TableReader | NumberReader:
        if self._is_of_format_one():
            return NumberReader(self.n_features_in_, getattr(self, "feature_names_in_", None))
        return TableReader(self._encoder, self._text_device())

    def _length_chooser(self, job: Job) -> Callable[[Job], int] | None:
        return choose_length if needs_pilot(job) else None

    def _is_of_format_one(self) -> bool:
        return hasattr(self, "module_") and not hasattr(self, "_encoder")

    def _text_device(self) -> str | None:
        return None if self.text_encoder is None else str(resolve_device(self.device))

    def _network_params(self) -> NetworkParams:
        return NetworkParams(
            hidden_layer_sizes=self.hidden_layer_sizes,
            dropout=self.dropout,
            input_dropout=self.input_dropout,
            standardize=self.standardize,
            module=self.module,
            module_params=self.module_params,
        )

    def _read_architecture(self, state: dict[str, Any]) -> FeatureSpec:
        return FeatureSpec.from_state(state)

    def _export_attributes(self, attributes: dict[str, Any]) -> dict[str, Any]:
        if attributes.get("_encoder") is not None:
            attributes["_encoder"] = attributes["_encoder"].to_state()
        return super()._export_attributes(attributes)

    def _import_attributes(self, attributes: dict[str, Any]) -> dict[str, Any]:
        if attributes.get("_encoder") is not None:
            attributes["_encoder"] = Encoder.from_state(upgrade_encoder(attributes["_encoder"]))
        return super()._import_attributes(attributes)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = not self._is_of_format_one()
        return tags
