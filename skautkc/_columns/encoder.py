"""From the user's rows to a `Table`, in the same way at training and at prediction."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from skautkc._columns import strings
from skautkc._columns.categories import CategoryReader
from skautkc._columns.cells import UnreadableCellError, as_strings, is_gap, parse_number
from skautkc._columns.dates import DateReader, parse_date
from skautkc._columns.kinds import Kind, detect_kind, is_identifiers_name, stray_words
from skautkc._columns.ngrams import TextReader
from skautkc._columns.numbers import Ignored, NumberReader, constant_columns
from skautkc._columns.options import ColumnChoices, ColumnOptions
from skautkc._columns.rows import RawRows, check_values
from skautkc._columns.sentences import SentenceModel
from skautkc._columns.table import Table
from skautkc._warn import warn_user

Reader = NumberReader | DateReader | CategoryReader | TextReader | Ignored
_READERS: dict[str, Any] = {reader.kind: reader for reader in Reader.__args__}
_NUMBER = NumberReader()


@dataclass(frozen=True)
class Encoder:
    """What training decided about each column.

    `readers` leaves out the columns that are plain numbers, so that a wide matrix costs nothing.
    The `constants` among those are still read, because `partial_fit` may see them vary.
    """

    n_features_in: int
    feature_names: np.ndarray | None
    is_sparse: bool = False
    readers: dict[int, Reader] = field(default_factory=dict)
    constants: tuple[int, ...] = ()
    sentence_model: SentenceModel | None = None

    @classmethod
    def fit_transform(
        cls,
        X: RawRows,
        options: ColumnOptions,
        rows: np.ndarray | None = None,
        *,
        device: str | None = None,
    ) -> tuple["Encoder", Table]:
        """Learn from `rows`, and encode all of X. A text encoder runs on `device`."""
        encoder, ngrams = cls._fit(X, options, rows)
        return encoder, encoder._encode(X, ngrams, device)

    def transform(self, X: RawRows, *, device: str | None = None) -> Table:
        X.check_same_columns(self.n_features_in, self.feature_names)
        return self._encode(X, {}, device)

    @property
    def kinds(self) -> dict[str | int, str]:
        kinds = ["number"] * self.n_features_in
        for position, reader in self.readers.items():
            kinds[position] = reader.kind
        for position in self.constants:
            kinds[position] = "ignored"
        names = range(len(kinds)) if self.feature_names is None else self.feature_names
        return dict(zip(names, kinds, strict=True))

    @property
    def unread_columns(self) -> list[str | int]:
        names = list(self.kinds)
        return [names[at] for at, reader in self.readers.items() if isinstance(reader, Ignored)]

    @classmethod
    def _fit(
        cls, X: RawRows, options: ColumnOptions, rows: np.ndarray | None
    ) -> tuple["Encoder", dict[int, sparse.csr_array]]:
        """The encoder, and the n-grams of each text column, which fitting counts anyway."""
        choices = ColumnChoices.resolve(options, X)
        readers: dict[int, Reader] = {}
        ngrams: dict[int, sparse.csr_array] = {}
        constants: list[int] = []
        if X.is_numeric_matrix and not (choices.categories or choices.texts or X.is_list_of_texts):
            if isinstance(X.data, np.ndarray):
                constants = np.flatnonzero(constant_columns(X.data, rows)).tolist()
        else:
            training = slice(None) if rows is None else rows
            for position in range(X.n_columns):
                with _naming_column(X, position):
                    cells = X.column(position)
                    kind = _choose_kind(X, position, cells[training], choices)
                    if kind == "text":
                        readers[position], ngrams[position] = TextReader.fit_read(cells, training)
                        continue
                    reader = _fit_reader(kind, cells, training, X.name(position))
                    if reader != _NUMBER:
                        readers[position] = reader
                    elif constant_columns(_NUMBER.read(cells), rows)[0]:
                        constants.append(position)
        model = None
        if choices.text_encoder is not None and ngrams:
            model = SentenceModel.named(choices.text_encoder)
        elif choices.text_encoder is not None:
            message = "text_encoder has no effect: no column is text. Name one in text_features."
            warn_user(message)
        return cls(X.n_columns, X.names, X.is_sparse, readers, tuple(constants), model), ngrams

    def _encode(self, X: RawRows, ngrams: dict[int, sparse.csr_array], device: str | None) -> Table:
        matrix = None if self.readers else X.numeric_matrix()
        if matrix is None:
            table = self._read_columns(X, ngrams, device)
            if not self.is_sparse:
                return table
            matrix = table.numbers
        if self.is_sparse and isinstance(matrix, np.ndarray):
            matrix = sparse.csr_array(matrix.astype(np.result_type(matrix, np.float32), copy=False))
            check_values(matrix, X.names)
        elif not self.is_sparse and not isinstance(matrix, np.ndarray):
            matrix = matrix.toarray()
        return Table.of_matrix(matrix)

    def _read_columns(
        self, X: RawRows, ngrams: dict[int, sparse.csr_array], device: str | None
    ) -> Table:
        numbers, codes, counts, terms, embeddings = [np.empty((len(X), 0))], [], [], [], []
        for position in range(self.n_features_in):
            reader = self.readers.get(position, _NUMBER)
            if isinstance(reader, Ignored):
                numbers.append(np.zeros((len(X), int(reader.keeps_place))))
                continue
            with _naming_column(X, position):
                cells = X.column(position)
                if isinstance(reader, CategoryReader):
                    codes.append(reader.read(cells))
                    counts.append(reader.n_codes)
                elif isinstance(reader, TextReader):
                    terms.append(ngrams[position] if ngrams else reader.read(cells))
                    if self.sentence_model is not None:
                        embeddings.append(self.sentence_model.embed(as_strings(cells), device))
                else:
                    numbers.append(reader.read(cells))
        table = Table.of_matrix(np.hstack(numbers))
        if codes:
            table = replace(table, categories=np.column_stack(codes), category_counts=tuple(counts))
        if terms:
            joined = terms[0] if len(terms) == 1 else sparse.hstack(terms, format="csr")
            table = replace(table, sparse=joined)
        return replace(table, embeddings=np.hstack(embeddings)) if embeddings else table

    def to_state(self) -> dict[str, Any]:
        names, model = self.feature_names, self.sentence_model
        return {
            "n_features_in": self.n_features_in,
            "feature_names": None if names is None else strings.pack(names.tolist()),
            "is_sparse": self.is_sparse,
            "readers": [(at, one.kind, one.to_state()) for at, one in self.readers.items()],
            "constants": np.array(self.constants, dtype=np.int64),
            "sentence_model": None if model is None else model.files,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Encoder":
        names, files = state["feature_names"], state["sentence_model"]
        return cls(
            state["n_features_in"],
            None if names is None else np.array(strings.unpack(names), dtype=object),
            state["is_sparse"],
            {at: _READERS[kind].from_state(one) for at, kind, one in state["readers"]},
            tuple(state["constants"].tolist()),
            None if files is None else SentenceModel.from_files(files),
        )


@contextmanager
def _naming_column(X: RawRows, position: int) -> Iterator[None]:
    try:
        yield
    except UnreadableCellError as error:
        raise error.in_column(X.name(position)) from None


def _choose_kind(X: RawRows, position: int, cells: np.ndarray, choices: ColumnChoices) -> Kind:
    if position in choices.categories:
        return "category"
    if position in choices.texts or (X.is_list_of_texts and choices.detects_texts):
        return "text"
    kind = detect_kind(cells, X.name(position), may_be_code=choices.detects_categories)
    is_all_numbers = not (choices.detects_categories or choices.detects_texts)
    if kind == "identifier" and (X.n_columns == 1 or is_all_numbers):
        kind = "text" if cells.dtype == object else "number"
    if kind == "identifier" and not is_identifiers_name(X.name(position)):
        warn_user(
            f"Column {X.name(position)!r} is ignored, because it looks like an identifier. If it "
            "holds quantities or dates, convert it to floats or to a date type. Otherwise drop it."
        )
    is_declared = choices.detects_categories and X.is_declared_category(position)
    if is_declared and kind in ("number", "date"):
        return "category"
    if kind not in ("category", "text"):
        return kind
    if is_all_numbers:
        raise ValueError(
            f"Column {X.name(position)!r} holds strings, but categorical_features and "
            "text_features are both empty. Name it in one of them, or drop it."
        )
    if not choices.detects_categories:
        return "text"
    return kind if choices.detects_texts else "category"


def _fit_reader(kind: Kind, cells: np.ndarray, rows: np.ndarray | slice, name: str | int) -> Reader:
    if kind == "category":
        return CategoryReader.fit(cells[rows])
    if kind not in ("number", "date"):
        return Ignored(keeps_place=cells.dtype.kind in "fiu" or bool(is_gap(cells[rows]).all()))
    words = stray_words(cells, parse_number if kind == "number" else parse_date)
    if words:
        warn_user(
            f"Column {name!r} holds {kind}s, so {', '.join(repr(w[:50]) for w in words[:5])} in it "
            "will be read as gaps. If its values are codes, name it in categorical_features."
        )
    return NumberReader(words) if kind == "number" else DateReader.fit(cells[rows], words)
