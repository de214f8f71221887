"""From the user's rows to a `Table`, in the same way at training and at prediction."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array, hstack, vstack

from skautkc._blocks import row_slices
from skautkc._columns.kinds import ColumnChoices, Reader, choose_reader, wake
from skautkc._columns.readers import KEEP_AS_TEXT, CategoryReader, Ignored, NumberReader
from skautkc._columns.rows import Column, RawRows, check_rows, checked_values
from skautkc._columns.sentences import Device, SentenceModel
from skautkc._columns.text import MIN_ROWS, TextReader
from skautkc._warn import warn_user

_READERS: dict[str, type[Reader]] = {reader.kind: reader for reader in Reader.__args__}
_NUMBER = NumberReader()


@dataclass(frozen=True)
class Table:
    """Encoded rows, as four matrices. One that is absent has no columns."""

    numbers: np.ndarray  # unscaled, with NaN for a gap; it may be the user's, so never write to it
    categories: np.ndarray  # codes, of which 0 is a value that training saw once or never
    category_counts: tuple[int, ...]  # how many codes each of those columns has, 0 included
    sparse: csr_array  # the texts' TF-IDF, or the user's sparse matrix with duplicates summed
    embeddings: np.ndarray  # a vector of length 1 for each text column, side by side

    @classmethod
    def of_matrix(cls, matrix: np.ndarray | csr_array) -> "Table":
        """A table that holds nothing but this matrix."""
        n_rows = matrix.shape[0]
        is_dense = isinstance(matrix, np.ndarray)
        return cls(
            numbers=matrix if is_dense else np.empty((n_rows, 0)),
            categories=np.empty((n_rows, 0), np.int64),
            category_counts=(),
            sparse=csr_array((n_rows, 0), dtype=np.float32) if is_dense else matrix,
            embeddings=np.empty((n_rows, 0), np.float32),
        )

    @classmethod
    def concatenate(cls, tables: Sequence["Table"]) -> "Table":
        """The rows of tables that one encoder gave."""
        return cls(
            np.vstack([table.numbers for table in tables]),
            np.vstack([table.categories for table in tables]),
            tables[0].category_counts,
            vstack([table.sparse for table in tables], format="csr"),
            np.vstack([table.embeddings for table in tables]),
        )

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, rows: np.ndarray | slice) -> "Table":
        if isinstance(rows, slice) and rows == slice(0, len(self)):
            return self  # slicing a sparse matrix is slow beside predicting one row
        return Table(
            self.numbers[rows],
            self.categories[rows],
            self.category_counts,
            self.sparse[rows],
            self.embeddings[rows],
        )

    def one_hot(self) -> csr_array:
        """The categories, with a column for each code but 0."""
        starts = np.cumsum([0, *(count - 1 for count in self.category_counts)])
        is_known = self.categories > 0
        index_type = np.int32 if max(is_known.size, starts[-1]) < 2**31 else np.int64
        columns = (self.categories + (starts[:-1] - 1))[is_known].astype(index_type)
        row_starts = np.append(0, is_known.sum(axis=1).cumsum()).astype(index_type)
        ones = np.ones(len(columns), np.float32)
        return csr_array((ones, columns, row_starts), shape=(len(self), starts[-1]))


@dataclass(frozen=True)
class Encoder:
    """What training decided about each column.

    `readers` leaves out the columns that are plain numbers, so that a wide matrix costs nothing.
    The `constants` among those are still read, because `partial_fit` may see them vary. `woken` has
    the columns of categories or text that were ignored at first, and whether each then kept a place
    among the numbers. Such a place stays, and their text is not embedded.
    """

    n_features_in: int
    feature_names: np.ndarray | None
    is_sparse: bool = False
    readers: dict[int, Reader] = field(default_factory=dict)
    constants: tuple[int, ...] = ()
    sentence_model: SentenceModel | None = None
    woken: dict[int, bool] = field(default_factory=dict)

    @classmethod
    def fit_transform(
        cls,
        X: RawRows,
        choices: ColumnChoices,
        rows: np.ndarray | None = None,
        *,
        y: np.ndarray | None = None,
        texts: Sequence[str] = (),
        device: Device = "auto",
    ) -> tuple[Self, Table]:
        """Learn from `rows` and `texts`, and `transform` all of X and those texts.

        `y`, a class for each row of X, shows whether serials help.
        """
        training = np.arange(len(X)) if rows is None else rows
        ngrams: dict[int, csr_array] = {}

        def fit_reader(column: Column) -> Reader:
            reader = choose_reader(column, training, choices, y)
            if isinstance(reader, TextReader):
                more = () if ngrams else texts
                reader, ngrams[column.position] = reader.fit_read(column, training, more)
            elif isinstance(reader, CategoryReader):
                reader = reader.extended(column, training, MIN_ROWS)
            return reader

        encoder = cls.of_readers(X, training, choices, fit_reader)
        return encoder, encoder._encode(X, texts, device, ngrams)

    @classmethod
    def of_readers(
        cls, X: RawRows, rows: np.ndarray, choices: ColumnChoices, fit: Callable[[Column], Reader]
    ) -> Self:
        """With the reader that `fit` gives for each column, unless X is a matrix of numbers."""
        readers, constants, model = {}, [], None
        if not X.is_numeric_matrix or choices.categories or choices.texts or X.is_list_of_texts:
            for column in X.columns():
                if (reader := fit(column)) != _NUMBER:
                    readers[column.position] = reader
                elif _constant_columns(_NUMBER.read(column), rows)[0]:
                    constants.append(column.position)
        elif isinstance(X.data, np.ndarray):
            constants = np.flatnonzero(_constant_columns(X.data, rows)).tolist()
        if choices.text_encoder and any(reader.kind == "text" for reader in readers.values()):
            model = SentenceModel.named(choices.text_encoder)
        elif choices.text_encoder:
            warn_user("text_encoder has no effect: no column is text. Name one in text_features.")
        return cls(X.n_columns, X.names, X.is_sparse, readers, tuple(constants), model)

    def transform(self, X: object, *, texts: Sequence[str] = (), device: Device = "auto") -> Table:
        """If a column is text, `texts` follow X as rows that have nothing but their first text."""
        return self._encode(check_rows(X), texts, device, {})

    def extended(
        self, X: RawRows, rows: np.ndarray | None = None, *, texts: Sequence[str] = ()
    ) -> tuple[Self, np.ndarray]:
        """An encoder that also knows the words and categories of `rows` and `texts`.

        With it comes the new place of each of this one's one-hot categories, and then of each of
        its terms. The numbers and the embeddings keep theirs.
        """
        X, training = self._checked(X), np.arange(len(X)) if rows is None else rows
        readers, woken = dict(self.readers), dict(self.woken)
        for position, reader in self.readers.items():
            column = Column(X, position)
            if isinstance(reader, Ignored):
                keeps_place, reader = reader.keeps_place, wake(reader, column, training)
                if isinstance(reader, CategoryReader | TextReader):
                    woken[position] = keeps_place
            if isinstance(reader, TextReader):
                more = texts if self.text_columns[:1] == [position] else ()
                reader = reader.extended(column, training, more)
            elif isinstance(reader, CategoryReader):
                # A batch may be too small for any value to occur in it twice.
                reader = reader.extended(column, training, min_rows=1)
            readers[position] = reader
        encoder = self if readers == self.readers else replace(self, readers=readers, woken=woken)
        old, new = self._sparse_widths(), encoder._sparse_widths()
        starts = dict(zip(new, accumulate(new.values(), initial=0), strict=False))
        places = [starts[position] + np.arange(width) for position, width in old.items()]
        return encoder, np.concatenate([np.arange(0), *places])

    def known_shares(self, X: object) -> np.ndarray:
        """The share of each row's terms that are known: 0 if its texts are empty, 1 without any."""
        rows = self._checked(check_rows(X, allow_empty=True))
        counts = np.full((2, len(rows)), float(not self.text_columns))
        for position, reader in self.readers.items():
            if isinstance(reader, TextReader):
                texts = reader.texts(Column(rows, position))
                if self.sentence_model is None or position in self.woken:
                    counts += reader.count_known(texts)
                else:
                    counts += [bool(text.strip()) for text in texts]
        return counts[0] / np.maximum(counts[1], 1)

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

    @property
    def text_columns(self) -> list[int]:
        """Their positions. The first stays the first when another is woken."""
        texts = (at for at, reader in self.readers.items() if isinstance(reader, TextReader))
        return sorted(texts, key=self.woken.__contains__)

    def _sparse_widths(self) -> dict[int, int]:
        readers = self.readers.items()
        categories = {at: one.n_codes - 1 for at, one in readers if isinstance(one, CategoryReader)}
        texts = {at: len(one.terms) for at, one in readers if isinstance(one, TextReader)}
        return categories | texts

    def _checked(self, X: RawRows) -> RawRows:
        X = X.with_columns_of_training(self.n_features_in, self.feature_names)
        for position, spelling in X.spellings.items():
            reader, name = self.readers.get(position, _NUMBER), Column(X, position).name
            if isinstance(reader, NumberReader):
                reader.check(spelling, name)
            elif isinstance(reader, TextReader):
                raise ValueError(
                    f"Column {name!r} is text, but it was loaded as numbers, which changed its "
                    f"cells. {KEEP_AS_TEXT}"
                )
        return X

    def _rows_of(self, texts: Sequence[str]) -> RawRows:
        cells = np.full((len(texts), self.n_features_in), np.nan, dtype=object)
        cells[:, self.text_columns[0]] = texts
        return RawRows(cells, self.feature_names)

    def _encode(
        self, X: RawRows, texts: Sequence[str], device: Device, ngrams: dict[int, csr_array]
    ) -> Table:
        """`ngrams` has the text columns that fitting has read already."""
        X = self._checked(X)
        matrix = None if self.readers else X.numeric_matrix()
        if matrix is None:
            parts = [X, self._rows_of(texts)] if len(texts) and self.text_columns else [X]
            table = self._read_columns(parts, ngrams, device)
            if not self.is_sparse:
                return table
            matrix = table.numbers
        if self.is_sparse and isinstance(matrix, np.ndarray):
            floats = matrix.astype(np.result_type(matrix, np.float32), copy=False)
            matrix = checked_values(csr_array(floats), X.names)
        elif not self.is_sparse and not isinstance(matrix, np.ndarray):
            matrix = matrix.toarray()
        return Table.of_matrix(matrix)

    def _read_columns(
        self, parts: list[RawRows], ngrams: dict[int, csr_array], device: Device
    ) -> Table:
        n_rows = sum(map(len, parts))
        numbers, codes, counts, terms, embeddings = [np.empty((n_rows, 0))], [], [], [], []
        for position in range(self.n_features_in):
            reader = self.readers.get(position, _NUMBER)
            columns = [Column(X, position) for X in parts]
            if reader.keeps_place if isinstance(reader, Ignored) else self.woken.get(position):
                numbers.append(np.zeros((n_rows, 1)))
            if isinstance(reader, TextReader):
                texts = [text for column in columns for text in reader.texts(column)]
                terms.append(ngrams[position] if ngrams else reader.read(texts))
                if terms[-1].shape[0] < n_rows:  # the texts of another column came last
                    terms[-1].resize(n_rows, len(reader.terms))
                if self.sentence_model is not None and position not in self.woken:
                    embeddings.append(self.sentence_model.embed(texts or [""], device)[:n_rows])
            elif isinstance(reader, CategoryReader):
                codes.append(np.concatenate([reader.read(column) for column in columns]))
                counts.append(reader.n_codes)
            elif not isinstance(reader, Ignored):
                numbers.append(np.concatenate([reader.read(column) for column in columns]))
        terms = terms or [csr_array((n_rows, 0), dtype=np.float32)]
        return Table(
            np.concatenate(numbers, axis=1),
            np.column_stack(codes) if codes else np.empty((n_rows, 0), np.int64),
            tuple(counts),
            terms[0] if len(terms) == 1 else hstack(terms, format="csr"),
            np.hstack(embeddings) if embeddings else np.empty((n_rows, 0), np.float32),
        )

    def to_state(self) -> dict[str, Any]:
        names, model = self.feature_names, self.sentence_model
        return vars(self) | {
            "feature_names": None if names is None else names.tolist(),
            "readers": [(at, one.kind, dict(vars(one))) for at, one in self.readers.items()],
            "constants": np.array(self.constants, dtype=np.int64),
            "sentence_model": None if model is None else model.files,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        names, files = state["feature_names"], state["sentence_model"]
        return cls(
            state["n_features_in"],
            None if names is None else np.array(names, dtype=object),
            state["is_sparse"],
            {at: _READERS[kind](**fields) for at, kind, fields in state["readers"]},
            tuple(state["constants"].tolist()),
            None if files is None else SentenceModel.from_files(files),
            state["woken"],
        )


def _constant_columns(matrix: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A mask of the columns that have one value, or only gaps, in all of `rows`."""
    first = matrix[rows[0]]
    is_constant = np.full(matrix.shape[1], len(rows) > 1)  # one row may start a stream
    for block in row_slices(len(rows), matrix.shape[1]):
        values = matrix[rows[block]]
        is_constant &= ((values == first) | (np.isnan(values) & np.isnan(first))).all(axis=0)
        if not is_constant.any():
            break
    return is_constant
