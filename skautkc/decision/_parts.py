"""The parts of a row, and copies of the row that each lack one of them."""

import re
import string
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from skautkc._ranking.estimators import Inputs, as_table

_MOST_WORDS, _MOST_CHARACTERS, _MOST_DONORS = 2000, 100_000, 32
_PASSAGE_WORDS, _PASSAGE_CHARACTERS = 20, 200
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Chinese and Japanese, where each character is a part
_BREAKS = (
    re.escape(string.punctuation.replace("_", ""))
    + "\u00a1\u00ab\u00bb\u00bf\u2000-\u206f\u3000-\u303f\uff01-\uff0f\uff1a-\uff1f"
)
# Not \w, which would break words at the vowel signs of Indian scripts.
_LETTERS = rf"[^\s{_BREAKS}{_UNSPACED}]+"
_WORD = re.compile(rf"[{_UNSPACED}]|{_LETTERS}(?:['\u2019]{_LETTERS})*")


class Change(NamedTuple):
    """One way to leave a part out of a row."""

    row: int
    name: Hashable
    """The part, as the user knows it. Changes of one name are averaged."""
    column: int
    donor: int = 0
    """The row of the background, if there is one, whose value the cell takes."""
    word: str | None = None
    text: str = ""
    """What the word is deleted from: the whole cell, or a passage of it."""
    is_passage: bool = False

    def edit(self, column: int, cell: object) -> object:
        """What becomes of a cell of text in this row."""
        if self.word is not None and column == self.column:
            folded = self.word.casefold()
            return _WORD.sub(lambda m: "" if m[0].casefold() == folded else m[0], self.text)
        return cell[:_PASSAGE_CHARACTERS] if self.is_passage and isinstance(cell, str) else cell

    def passages(self) -> Iterator["Change"]:
        """For each short piece of the text, a change that keeps it, and one for each word."""
        words = list(_WORD.finditer(self.text))
        for first in range(0, len(words), _PASSAGE_WORDS):
            piece = words[first : first + _PASSAGE_WORDS]
            text = self.text[piece[0].start() : piece[-1].end()]
            for word in ["", *_words(text)]:
                yield self._replace(word=word, text=text, is_passage=True)


class Parts(ABC):
    """The columns of a table, and the words of those whose cells are in `texts`."""

    def __init__(
        self, names: Sequence[Hashable], texts: dict[int, list[object]], n_donors: int = 1
    ) -> None:
        self._names, self._texts, self._n_donors = names, texts, n_donors
        lengths = (len(str(text)) for column in texts.values() for text in column)
        self.width = len(names) + max(lengths, default=0)  # about how many values a row holds

    def changes(self, row: int) -> Iterator[Change]:
        for column, name in enumerate(self._names):
            if column not in self._texts:
                yield from (Change(row, name, column, donor) for donor in range(self._n_donors))
            elif isinstance(text := self._texts[column][row], str):
                for word in _checked_words(text, row):
                    part = word if name is None else f"{name}: {word}"
                    yield Change(row, part, column, word=word, text=text)

    @abstractmethod
    def apply(self, changes: Sequence[Change]) -> Inputs:
        """Input for the estimator, with a row for each change."""

    def _edited(self, column: int, changes: Sequence[Change]) -> list[object]:
        return [change.edit(column, self._texts[column][change.row]) for change in changes]


class TextParts(Parts):
    """The words of a list of texts."""

    def __init__(self, texts: Inputs) -> None:
        super().__init__([None], {0: list(texts)})
        self._given = nw.from_native(texts, series_only=True, pass_through=True)

    def apply(self, changes: Sequence[Change]) -> Inputs:
        texts, given = self._edited(0, changes), self._given
        if isinstance(given, nw.Series):
            return nw.new_series(given.name, texts, backend=given.implementation).to_native()
        return np.array(texts, dtype=object) if isinstance(given, np.ndarray) else texts


class SparseParts(Parts):
    """The stored values of a sparse matrix, which are left out by making them 0."""

    def __init__(self, X: Inputs, names: Sequence[Hashable]) -> None:
        self._X, self._names = sparse.csr_array(X, copy=True), names
        self._X.sum_duplicates()
        self.width = int(np.diff(self._X.indptr).max())

    def changes(self, row: int) -> Iterator[Change]:
        columns = self._X.indices[self._X.indptr[row] : self._X.indptr[row + 1]]
        return (Change(row, self._names[column], column) for column in columns.tolist())

    def apply(self, changes: Sequence[Change]) -> Inputs:
        rows, columns, _ = _positions(changes)
        copies = self._X[rows]
        copies.data[copies.indices == columns.repeat(np.diff(copies.indptr))] = 0
        copies.eliminate_zeros()
        return copies


class ArrayParts(Parts):
    """The columns of an array. Without a background, one is left out by making it missing."""

    def __init__(
        self, X: np.ndarray, names: Sequence[Hashable], texts: list[int], background: Inputs
    ) -> None:
        gaps = np.full((1, len(names)), np.nan, X.dtype if X.dtype.kind == "f" else float)
        pool = gaps if background is None else as_table(background, names)
        if pool.shape[1:] != X.shape[1:]:
            raise ValueError(
                f"background must have the {len(names)} columns of X, got shape {pool.shape}."
            )
        self._X, self._donors = X, pool[_donor_rows(len(pool))]
        super().__init__(names, {at: X[:, at].tolist() for at in texts}, len(self._donors))

    def apply(self, changes: Sequence[Change]) -> Inputs:
        rows, columns, donors = _positions(changes)
        dtype = np.result_type(self._X, self._donors) if self._X.dtype.kind in "fiub" else object
        copies = self._X[rows].astype(dtype)
        copies[np.arange(len(rows)), columns] = self._donors[donors, columns]
        for column in self._texts:
            copies[:, column] = self._edited(column, changes)
        return copies


class RecordParts(ArrayParts):
    """The fields of a list of dicts."""

    def apply(self, changes: Sequence[Change]) -> Inputs:
        return [dict(zip(self._names, row, strict=True)) for row in super().apply(changes)]


class FrameParts(Parts):
    """The columns of a frame, which keep their types."""

    def __init__(
        self, X: nw.DataFrame, names: Sequence[Hashable], texts: list[int], background: Inputs
    ) -> None:
        self._n_rows, self._pool = len(X), X if background is None else _with_donors(X, background)
        cells = {column: X[:, column].to_list() for column in texts}
        super().__init__(names, cells, max(len(self._pool) - len(X), 1))

    def apply(self, changes: Sequence[Change]) -> Inputs:
        rows, columns, donors = _positions(changes)
        copies = nw.maybe_reset_index(self._pool[rows])
        backend, names = copies.implementation, copies.columns
        edited: list[nw.Series | nw.Expr] = []
        for column in {*columns.tolist(), *self._texts}:
            name, is_changed = names[column], columns == column
            if column in self._texts:
                edited.append(nw.new_series(name, self._edited(column, changes), backend=backend))
            elif len(self._pool) == self._n_rows:
                is_kept = nw.new_series("is_kept", ~is_changed, backend=backend)
                edited.append(nw.when(is_kept).then(copies.get_column(name)).alias(name))
            else:
                sources = np.where(is_changed, self._n_rows + donors, rows)
                edited.append(self._pool.get_column(name)[sources])
        return copies.with_columns(edited).to_native()


def _with_donors(X: nw.DataFrame, background: Inputs) -> nw.DataFrame:
    pool = nw.from_native(background, pass_through=True)
    if not isinstance(pool, nw.DataFrame) or not set(X.columns) <= set(pool.columns):
        raise ValueError("background must be a frame with all the columns of X.")
    donors = pool[_donor_rows(len(pool))][:, X.columns]
    # A few rows may hold whole numbers where others hold fractions.
    pairs = zip(X.columns, X.schema.dtypes(), donors.schema.dtypes(), strict=True)
    unlike = [name for name, a, b in pairs if a != b and a.is_numeric() and b.is_numeric()]
    as_floats = [nw.col(name).cast(nw.Float64) for name in unlike]
    return nw.concat([part.with_columns(*as_floats) if unlike else part for part in (X, donors)])


def _donor_rows(n_rows: int) -> np.ndarray:
    if n_rows == 0:
        raise ValueError("background has no rows.")
    return np.random.default_rng(0).choice(n_rows, min(n_rows, _MOST_DONORS), replace=False)


def _positions(changes: Sequence[Change]) -> np.ndarray:
    return np.transpose([(change.row, change.column, change.donor) for change in changes])


def _checked_words(text: str, row: int) -> list[str]:
    if len(text) > _MOST_CHARACTERS:
        size = f"{len(text):,} characters. At most {_MOST_CHARACTERS:,}"
    elif len(words := _words(text)) > _MOST_WORDS:
        size = f"{len(words)} distinct words. At most {_MOST_WORDS}"
    else:
        return words
    raise ValueError(f"Row {row} has a text of {size} can be explained.")


def _words(text: str) -> list[str]:
    """The distinct words, whatever their case, as each is first written."""
    words: dict[str, str] = {}
    for word in _WORD.findall(text):
        words.setdefault(word.casefold(), word)
    return list(words.values())
