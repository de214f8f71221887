"""From the user's rows to a `Table`, in the same way at training and at prediction."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array, hstack, vstack

from skautkc._columns.kinds import ColumnChoices, ColumnOptions, Reader, Rows, choose_reader, wake
from skautkc._columns.readers import KEEP_AS_TEXT, CategoryReader, Ignored, NumberReader
from skautkc._columns.rows import (
    RawRows,
    UnreadableCellError,
    as_strings,
    check_rows,
    check_values,
    row_blocks,
)
from skautkc._columns.sentences import SentenceModel
from skautkc._columns.text import MIN_ROWS, TextReader
from skautkc._warn import warn_user

_READERS: dict[str, type[Reader]] = {reader.kind: reader for reader in Reader.__args__}
_NUMBER = NumberReader()


@dataclass(frozen=True)
class Table:
    """Encoded rows, in four parts. A part that is absent has no columns.

    Attributes
    ----------
    numbers : ndarray of shape (n, p)
        Unscaled, with NaN for a gap. It may be the user's own array, so never write to it.
    categories : ndarray of shape (n, c)
        Codes. 0 is a value that training saw once or never.
    category_counts : tuple of c ints
        How many codes each category column has, 0 included.
    sparse : CSR array of shape (n, v)
        The TF-IDF of the text columns, or the user's sparse matrix with duplicates summed.
    embeddings : ndarray of shape (n, e)
        A vector of length 1 for each text column, side by side.
    """

    numbers: np.ndarray
    categories: np.ndarray
    category_counts: tuple[int, ...]
    sparse: csr_array
    embeddings: np.ndarray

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
        options: ColumnOptions,
        rows: np.ndarray | None = None,
        *,
        y: np.ndarray | None = None,
        texts: Sequence[str] = (),
        device: str | None = None,
    ) -> tuple["Encoder", Table]:
        """Learn from `rows`, and encode all of X. A text encoder runs on `device`.

        `y`, a class for each row of X, shows whether serials help. If a column is text, `texts` are
        learnt from too, and follow X in the table as `transform_texts` gives them.
        """
        choices = ColumnChoices.resolve(options, X)
        training = slice(None) if rows is None else rows
        readers: dict[int, Reader] = {}
        ngrams: dict[int, csr_array] = {}
        constants: list[int] = []
        if X.is_numeric_matrix and not (choices.categories or choices.texts or X.is_list_of_texts):
            if isinstance(X.data, np.ndarray):
                constants = np.flatnonzero(constant_columns(X.data, rows)).tolist()
        else:
            for position in range(X.n_columns):
                with _naming_column(X, position):
                    reader = choose_reader(X, position, training, choices, y)
                    if isinstance(reader, TextReader):
                        taught = _training_texts(X, position, training, () if ngrams else texts)
                        reader, ngrams[position] = reader.fit_read(*taught)
                    elif isinstance(reader, CategoryReader):
                        reader = reader.extended(X, position, training, MIN_ROWS)
                    if reader != _NUMBER:
                        readers[position] = reader
                    elif constant_columns(_NUMBER.read(X, position), rows)[0]:
                        constants.append(position)
        model = None
        if choices.text_encoder is not None and ngrams:
            model = SentenceModel.named(choices.text_encoder)
        elif choices.text_encoder is not None:
            message = "text_encoder has no effect: no column is text. Name one in text_features."
            warn_user(message)
        encoder = cls(X.n_columns, X.names, X.is_sparse, readers, tuple(constants), model)
        X = encoder._checked(X)
        parts = [X, encoder._rows_of(texts)] if ngrams and len(texts) else [X]
        return encoder, encoder._encode(parts, ngrams, device)

    def transform(self, X: RawRows, *, device: str | None = None) -> Table:
        return self._encode([self._checked(X)], {}, device)

    def transform_texts(self, texts: Sequence[str], *, device: str | None = None) -> Table:
        """Rows that have these texts in the first text column, and a gap in every other."""
        return self._encode([self._rows_of(texts)], {}, device)

    def extended(
        self, X: RawRows, rows: np.ndarray | None = None, *, texts: Sequence[str] = ()
    ) -> tuple["Encoder", np.ndarray]:
        """An encoder that also knows the words and categories of `rows` and `texts`.

        With it comes the new place of each of this one's `n_sparse` columns. The numbers and the
        embeddings keep theirs.
        """
        X, training = self._checked(X), slice(None) if rows is None else rows
        readers, woken = dict(self.readers), dict(self.woken)
        for position, reader in self.readers.items():
            with _naming_column(X, position):
                if isinstance(reader, Ignored):
                    keeps_place, reader = reader.keeps_place, wake(reader, X, position, training)
                    if isinstance(reader, CategoryReader | TextReader):
                        woken[position] = keeps_place
                if isinstance(reader, TextReader):
                    more = texts if self.text_columns[:1] == [position] else ()
                    reader = reader.extended(*_training_texts(X, position, training, more))
                elif isinstance(reader, CategoryReader):
                    # A batch may be too small for any value to occur in it twice.
                    reader = reader.extended(X, position, training, min_rows=1)
            readers[position] = reader
        if all(readers[position] is reader for position, reader in self.readers.items()):
            return self, np.arange(self.n_sparse)
        encoder = replace(self, readers=readers, woken=woken)
        old_widths, places, start = self._sparse_widths(), [np.arange(0)], 0
        for position, width in encoder._sparse_widths().items():
            places.append(start + np.arange(old_widths.get(position, 0)))
            start += width
        return encoder, np.concatenate(places)

    def known_shares(self, X: object) -> np.ndarray:
        """The share of each row's terms that are known: 0 if its texts are empty, 1 without any."""
        rows = self._checked(check_rows(X, allow_empty=True))
        counts = np.full((2, len(rows)), float(not self.text_columns))
        for position, reader in self.readers.items():
            if isinstance(reader, TextReader):
                with _naming_column(rows, position):
                    texts = _texts(rows, position, reader)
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

    @property
    def n_sparse(self) -> int:
        """The columns of a table's one-hot categories, followed by its sparse part."""
        return self.n_features_in if self.is_sparse else sum(self._sparse_widths().values())

    def _sparse_widths(self) -> dict[int, int]:
        readers = self.readers.items()
        categories = {at: one.n_codes - 1 for at, one in readers if isinstance(one, CategoryReader)}
        return categories | {
            at: len(one.terms) for at, one in readers if isinstance(one, TextReader)
        }

    def _checked(self, X: RawRows) -> RawRows:
        X = X.with_columns_of_training(self.n_features_in, self.feature_names)
        for position, spelling in X.spellings.items():
            reader = self.readers.get(position, _NUMBER)
            if isinstance(reader, NumberReader):
                reader.check(spelling, X.name(position))
            elif isinstance(reader, TextReader):
                raise ValueError(
                    f"Column {X.name(position)!r} is text, but it was loaded as numbers, which "
                    f"changed its cells. {KEEP_AS_TEXT}"
                )
        return X

    def _rows_of(self, texts: Sequence[str]) -> RawRows:
        if not self.text_columns:
            raise ValueError("No column is text, so there is no place for these texts.")
        cells = np.full((len(texts), self.n_features_in), np.nan, dtype=object)
        cells[:, self.text_columns[0]] = texts
        return RawRows(cells, self.feature_names, "")

    def _encode(
        self, parts: list[RawRows], ngrams: dict[int, csr_array], device: str | None
    ) -> Table:
        """The rows of all parts. `ngrams` has those that fitting has counted already."""
        matrix = None if self.readers else parts[0].numeric_matrix()
        if matrix is None:
            table = self._read_columns(parts, ngrams, device)
            if not self.is_sparse:
                return table
            matrix = table.numbers
        if self.is_sparse and isinstance(matrix, np.ndarray):
            matrix = csr_array(matrix.astype(np.result_type(matrix, np.float32), copy=False))
            check_values(matrix, parts[0].names)
        elif not self.is_sparse and not isinstance(matrix, np.ndarray):
            matrix = matrix.toarray()
        return Table.of_matrix(matrix)

    def _read_columns(
        self, parts: list[RawRows], ngrams: dict[int, csr_array], device: str | None
    ) -> Table:
        n_rows = sum(map(len, parts))
        numbers, codes, counts, terms, embeddings = [np.empty((n_rows, 0))], [], [], [], []
        for position in range(self.n_features_in):
            reader = self.readers.get(position, _NUMBER)
            if reader.keeps_place if isinstance(reader, Ignored) else self.woken.get(position):
                numbers.append(np.zeros((n_rows, 1)))
            with _naming_column(parts[0], position):
                if isinstance(reader, TextReader):
                    texts = [text for X in parts for text in _texts(X, position, reader)]
                    terms.append(ngrams[position] if ngrams else reader.read(texts))
                    if terms[-1].shape[0] < n_rows:  # the texts of another column came last
                        terms[-1].resize(n_rows, len(reader.terms))
                    if self.sentence_model is not None and position not in self.woken:
                        embeddings.append(self.sentence_model.embed(texts or [""], device)[:n_rows])
                elif isinstance(reader, CategoryReader):
                    codes.append(np.concatenate([reader.read(X, position) for X in parts]))
                    counts.append(reader.n_codes)
                elif not isinstance(reader, Ignored):
                    numbers.append(np.concatenate([reader.read(X, position) for X in parts]))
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
    def from_state(cls, state: dict[str, Any]) -> "Encoder":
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


@contextmanager
def _naming_column(X: RawRows, position: int) -> Iterator[None]:
    try:
        yield
    except UnreadableCellError as error:
        raise error.in_column(X.name(position)) from None


def _texts(X: RawRows, position: int, reader: TextReader) -> list[str]:
    return as_strings(X.column(position, as_written=reader.joins_variants))


def _training_texts(
    X: RawRows, position: int, rows: Rows, more: Sequence[str]
) -> tuple[list[str], np.ndarray]:
    """A column's texts and some more, with a mask of those to learn from."""
    is_training = np.arange(len(X) + len(more)) >= len(X)
    is_training[: len(X)][rows] = True
    return [*as_strings(X.column(position)), *more], is_training


def constant_columns(matrix: np.ndarray, rows: np.ndarray | None) -> np.ndarray:
    """A mask of the columns that have one value, or only gaps, in all of `rows`."""
    positions = np.arange(len(matrix)) if rows is None else rows
    first = matrix[positions[0]]
    is_constant = np.full(matrix.shape[1], len(positions) > 1)  # one row may start a stream
    for block in row_blocks(len(positions), matrix.shape[1]):
        values = matrix[positions[block]]
        is_constant &= ((values == first) | (np.isnan(values) & np.isnan(first))).all(axis=0)
        if not is_constant.any():
            break
    return is_constant
