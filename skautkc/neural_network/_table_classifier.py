"""The neural classifier for tables and text."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skautkc._codebook import Codebook
from skautkc._columns import ColumnChoices, Columns, Encoder, RawRows, Table, check_rows
from skautkc._validation import check_count, check_flag, check_number, find_columns, is_auto
from skautkc._warn import warn_user
from skautkc.neural_network import _defaults
from skautkc.neural_network._architecture import (
    Architecture,
    Features,
    MixedMatrix,
    Options,
    UsersModule,
    Values,
)
from skautkc.neural_network._base import Checked, NeuralClassifier
from skautkc.neural_network._parameters import checked_options, with_parameters
from skautkc.neural_network._updates import with_new_columns

if TYPE_CHECKING:
    from torch import nn

    from skautkc.neural_network._batches import Rows

_MAX_WEIGHTS = 500_000_000


@with_parameters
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
    categorical_features, text_features : list of str or int, or "auto", default="auto"
        The names or positions of columns to read as categories, or as text. The kind of any other
        column is still detected, and an empty list turns that kind off. `column_kinds_` shows the
        result.
    text_encoder : str or path, default=None
        The name or folder of a sentence-transformers model, whose embeddings are added to the
        n-grams of each text column. It needs the `text` extra, and is stored with the model.
    codebook : Codebook, default=None
        The official list of codes. `classes_` is then its leaves, and any inner code that `y` uses,
        whether they have rows or not. A class's descriptions are learnt as if they stood in the
        first text column. It also shares weights with its ancestors, in a network of ours that has
        a hidden layer and one of our two optimizers.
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

    _: KW_ONLY
    hidden_layer_sizes: Sequence[int] | str = "auto"
    dropout: float | str = "auto"
    input_dropout: float | str = "auto"
    standardize: bool | str = "auto"
    module: "UsersModule | None" = None
    module_params: Options | None = None
    categorical_features: Columns = "auto"
    text_features: Columns = "auto"
    text_encoder: str | Path | None = None
    codebook: Codebook | None = None

    @property
    def column_kinds_(self) -> dict[str | int, str]:
        """What each column was read as: "number", "category", "date", "text" or "ignored"."""
        check_is_fitted(self)
        return {} if self._encoder is None else self._encoder.kinds

    @property
    def categorical_features_(self) -> list[str | int]:
        """The columns that were read as categories."""
        return [name for name, kind in self.column_kinds_.items() if kind == "category"]

    @property
    def text_features_(self) -> list[str | int]:
        """The columns that were read as text."""
        return [name for name, kind in self.column_kinds_.items() if kind == "text"]

    def _check(self, X: object) -> RawRows | Table:
        """An ensemble gives its member a `Table`, and the member then has no encoder."""
        return X if isinstance(X, Table) else check_rows(X)

    def _minds_copies(self, X: Checked) -> bool:
        is_learnt = is_auto(self.max_epochs) or is_auto(self.hidden_layer_sizes)
        is_encoded = isinstance(X, RawRows) and not X.is_numeric_matrix
        return bool(self.early_stopping) or is_learnt or is_encoded

    def _encode(self, rows: "Rows") -> "Rows":
        if self.__sklearn_is_fitted__():
            return self._take_in(rows)
        X, (texts, codes) = rows.inputs, self._descriptions(rows)
        table, is_mixed = X, False
        if isinstance(X, RawRows) and self._keeps_columns(X):
            self._use_encoder(encoder := Encoder(X.n_columns, X.names, X.is_sparse))
            table = encoder.transform(X)
        elif isinstance(X, RawRows):
            choices = ColumnChoices.resolve(
                X, self.categorical_features, self.text_features, self.text_encoder
            )
            # A copy does not make a word or an identifier common.
            encoder, table = Encoder.fit_transform(
                X, choices, rows.distinct_positions, y=rows.codes, texts=texts, device=self.device
            )
            self._use_encoder(encoder)
            if texts and not encoder.text_columns and _may_hold_text(X):
                warn_user(
                    "The codebook's descriptions go unused, because no column is read as text. "
                    "Give the texts as they were written, and name their column in text_features."
                )
            # Only a mixed matrix has room for the words and categories that come later.
            may_wake = self._stream is not None and bool(encoder.unread_columns)
            is_mixed = self.module is None and (bool(encoder.text_columns) or may_wake)
        return rows.encoded(_features_of(table, is_mixed or _has_several_parts(table)), codes)

    def _encode_as_fitted(self, rows: "Rows", architecture: Architecture) -> "Rows":
        texts, codes = self._descriptions(rows)
        table = self._table(rows.inputs, texts)
        return rows.encoded(_features_of(table, architecture.is_mixed), codes)

    def _take_in(self, rows: "Rows") -> "Rows":
        """Encode rows for a fitted model, which gains the columns that are new in them."""
        old = self._network.architecture
        places = np.arange(len(old.sparse_columns))
        if old.is_ours and old.is_mixed and self._encoder is not None:
            texts = self._descriptions(rows)[0]
            self._encoder, places = self._encoder.extended(rows.inputs, rows.positions, texts=texts)
        rows = self._encode_as_fitted(rows, old)
        self._network, self._stream = with_new_columns(self._network, self._stream, rows, places)
        return rows

    def _descriptions(self, rows: "Rows") -> tuple[list[str], np.ndarray]:
        """The codebook's texts to train on beside these rows, and their classes."""
        if self.codebook is None:
            return [], np.empty(0, np.int64)
        if isinstance(rows.inputs, Table):  # an ensemble has encoded those of every code
            labels = self.codebook.labels
            positions = self.codebook._description_rows(labels)[1]
            return [], find_columns(labels, self.classes_)[positions]
        texts, codes = self.codebook._description_rows(self.classes_)
        if self._stream is None or not self.__sklearn_is_fitted__():
            return texts, codes
        # A stream keeps them in mind with a sample that is no larger than the call.
        chosen = np.random.default_rng(self._stream.n_rows).permutation(len(texts))[: len(rows)]
        return [texts[at] for at in chosen], codes[chosen]

    def _read(self, X: object, architecture: Architecture) -> Features:
        memory = self._read_before or {}
        if (features := memory.get(id(X))) is None:
            features = _features_of(self._table(X), architecture.is_mixed)
        if id(X) in memory:
            memory[id(X)] = features
        return features

    def _table(self, X: object, texts: Sequence[str] = ()) -> Table:
        """The encoded rows, and after them the texts if a column is text."""
        if isinstance(X, Table):
            return X
        if self._encoder is None:
            raise ValueError("This model is a member of an ensemble. Give X to the ensemble.")
        return self._encoder.transform(X, texts=texts, device=self.device)

    def _keeps_columns(self, X: RawRows) -> bool:
        """A user's module is built for the columns of X, so none is recoded unless asked for."""
        is_asked = not (is_auto(self.categorical_features) and is_auto(self.text_features))
        return self.module is not None and not is_asked and X.holds_only_numbers

    def _choose_architecture(self, rows: "Rows", n_planned: int, seed: int) -> Architecture:
        from skautkc._devices import cpu_copy

        standardize, X = self._chosen_standardize(), rows.inputs
        module, options = cpu_copy(self.module), self._module_options()
        if self.__sklearn_is_fitted__():
            kept = self._kept_architecture(standardize)
            return self._with_users_layers(replace(kept, module=module, module_params=options))
        if standardize is None:
            standardize = "robust" if self.module is None or not sparse.issparse(X) else False
        architecture = Architecture(
            n_classes=len(self.classes_),
            seed=seed,
            n_features=X.shape[1],
            standardize=standardize,
            takes_raw_rows=not (self.module is None or standardize or isinstance(X, MixedMatrix)),
            module=module,
            module_params=options,
        )
        has_text = self._encoder is not None and bool(self._encoder.text_columns)
        expects_text = has_text and self._stream is not None
        architecture = _defaults.with_chosen_columns(architecture, rows, expects_text)
        if self.module is None:
            architecture = _defaults.suggest_network(n_planned, architecture, self._chosen_layers())
        architecture = self._with_users_layers(architecture)
        if architecture.is_ours and architecture.n_weights > _MAX_WEIGHTS:
            raise ValueError(
                f"{architecture.n_inputs:,} columns and {architecture.n_classes:,} classes would "
                f"need {architecture.n_weights:,} weights, and the limit is {_MAX_WEIGHTS:,}. Put "
                "a narrow layer between them, as with hidden_layer_sizes=(128,)."
            )
        # A linear model must stay linear in all but its outliers, while an MLP gains from more.
        if architecture.clip == "none" or not architecture.hidden_layer_sizes:
            return architecture
        architecture = replace(architecture, clip="soft")
        has_own_layers = not is_auto(self.hidden_layer_sizes)
        return architecture if has_own_layers else _defaults.with_waves(architecture, rows)

    def _kept_architecture(self, standardize: bool | str | None) -> Architecture:
        architecture = self._network.architecture
        if standardize not in (None, architecture.standardize):
            raise ValueError(
                "A model that goes on training cannot change standardize. Restore "
                f"standardize={architecture.standardize!r}, or fit with warm_start=False."
            )
        if (self.module is None) != architecture.is_ours:
            raise ValueError(
                "A model that goes on training cannot gain or lose a module of your own. Restore "
                "module, or fit with warm_start=False."
            )
        return architecture

    def _with_users_layers(self, suggested: Architecture) -> Architecture:
        if self.module is not None:
            for name in ("hidden_layer_sizes", "dropout", "input_dropout"):
                if not is_auto(getattr(self, name)):
                    raise ValueError(f"{name} has no effect on your own module. Leave it out.")
            return suggested

        def rate(name: str) -> float:
            given = getattr(self, name)
            value = getattr(suggested, name) if is_auto(given) else given
            return check_number(value, name, at_least=0, below=1)

        hidden = self._chosen_layers()
        hidden = suggested.hidden_layer_sizes if hidden is None else hidden
        dropout = rate("dropout")
        return replace(
            suggested,
            hidden_layer_sizes=hidden,
            dropout=dropout if hidden else 0.0,
            input_dropout=rate("input_dropout"),
        )

    def _chosen_layers(self) -> tuple[int, ...] | None:
        sizes = self.hidden_layer_sizes
        if is_auto(sizes):
            return None
        listed = sizes if np.iterable(sizes) and not isinstance(sizes, str) else [sizes]
        return tuple(check_count(size, "Each of hidden_layer_sizes") for size in listed)

    def _chosen_standardize(self) -> bool | str | None:
        """None for "auto"."""
        if isinstance(self.standardize, str) and self.standardize in ("auto", "robust", "shrink"):
            return None if is_auto(self.standardize) else self.standardize
        return check_flag(self.standardize, "standardize, unless 'auto', 'robust' or 'shrink',")

    def _module_options(self) -> Options:
        from torch import nn

        options = checked_options(self.module_params, "module")
        if options and (self.module is None or isinstance(self.module, nn.Module)):
            raise ValueError("module_params has no effect unless module is a class or a function.")
        return options

    def _suggest(self, architecture: Architecture, n_rows: int) -> Values:
        from skautkc.neural_network._optimizers import optimizer_name

        return _defaults.suggest_training(n_rows, architecture, optimizer_name(self.optimizer))

    def _first_module(self, architecture: Architecture, rows: "Rows") -> "nn.Module":
        from skautkc.neural_network._modules import row_module, set_first_weights

        module, counts = row_module(architecture), None
        # The scores start at the class shares, which would hold back the rare classes of a text.
        if is_auto(self.hidden_layer_sizes) and not architecture.reads_terms:
            counts = np.bincount(rows.y, rows.y_weights, minlength=architecture.n_classes)
        return set_first_weights(module, architecture, counts) if architecture.is_ours else module

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags


def _may_hold_text(X: RawRows) -> bool:
    """Whether X is like counted terms, or has a column of phrases."""
    if X.is_sparse or X.is_numeric_matrix:
        return X.is_sparse
    columns = (column.cells()[:100] for column in X.columns())
    return any(
        2 * sum(isinstance(cell, str) and " " in cell for cell in cells) > len(cells)
        for cells in columns
    )


def _has_several_parts(table: Table) -> bool:
    has_both = table.numbers.shape[1] and table.sparse.shape[1]
    return bool(table.category_counts or table.embeddings.shape[1] or has_both)


def _features_of(table: Table, is_mixed: bool) -> Features:
    """A table that is not mixed is nothing but numbers, or nothing but sparse."""
    dense, terms = table.numbers, table.sparse
    if not is_mixed:
        # Every column may have been ignored.
        return terms if terms.shape[1] else dense if dense.size else np.zeros((len(table), 1))
    if table.embeddings.size:
        dense = np.hstack([dense, table.embeddings]) if dense.size else table.embeddings
    if table.categories.size:
        terms = sparse.hstack([table.one_hot(), terms], format="csr")
    return MixedMatrix(dense, terms, table.numbers.shape[1])
