"""The parts of a row, and copies of the row that each lack one of them."""

import re
import string
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from skautkc._ranking import Inputs

MOST_WORDS, MOST_CHARACTERS = 2000, 100_000
_PASSAGE_WORDS, _PASSAGE_CHARACTERS = 20, 200
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Chinese and Japanese, where each character is a part
_BREAKS = (
    re.escape(string.punctuation.replace("_", ""))
    + "\u00a1\u00ab\u00bb\u00bf\u2000-\u206f\u3000-\u303f\uff01-\uff0f\uff1a-\uff1f"
)
# Not \w, which would break words at the vowel signs of Indian scripts.
_LETTERS = rf"[^\s{_BREAKS}{_UNSPACED}]+"
_WORD = re.compile(rf"[{_UNSPACED}]|{_LETTERS}(?:['\u2019]{_LETTERS})*")


@dataclass(frozen=True)
class Change:
    """One way to leave a part out of a row."""

    row: int
    name: Hashable
    """The part, as the user knows it. Changes of one name are averaged."""
    column: int = -1
    donor: int | None = None
    """The row of the background whose value the cell takes. None makes it missing."""
    word: str | None = None
    text: str = field(default="", repr=False)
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
                yield replace(self, word=word, text=text, is_passage=True)


class Parts(Protocol):
    width: int
    """About how many values a copy of a row holds."""

    def changes(self, row: int) -> list[Change]: ...

    def apply(self, changes: Sequence[Change]) -> Inputs:
        """Input for the estimator, with a row for each change."""


class TextParts:
    """The words of a list of texts."""

    def __init__(self, texts: Inputs) -> None:
        self._given, self._texts = texts, list(texts)
        self.width = max((len(text) for text in self._texts if isinstance(text, str)), default=1)

    def changes(self, row: int) -> list[Change]:
        return _word_changes(row, -1, self._texts[row], "")

    def apply(self, changes: Sequence[Change]) -> Inputs:
        texts = [change.edit(-1, self._texts[change.row]) for change in changes]
        if nw.dependencies.is_into_series(self._given):
            series = nw.from_native(self._given, series_only=True)
            return nw.new_series(series.name, texts, backend=series.implementation).to_native()
        return np.array(texts, dtype=object) if isinstance(self._given, np.ndarray) else texts


class SparseParts:
    """The stored values of a sparse matrix, which are left out by making them 0."""

    def __init__(self, X: Inputs, names: Sequence[Hashable]) -> None:
        self._X, self._names = sparse.csr_array(X, copy=True), names
        self._X.sum_duplicates()
        self.width = int(np.diff(self._X.indptr).max())

    def changes(self, row: int) -> list[Change]:
        columns = self._X.indices[self._X.indptr[row] : self._X.indptr[row + 1]]
        return [Change(row, self._names[column], column) for column in columns.tolist()]

    def apply(self, changes: Sequence[Change]) -> Inputs:
        copies = self._X[[change.row for change in changes]]
        columns = np.repeat([change.column for change in changes], np.diff(copies.indptr))
        copies.data[copies.indices == columns] = 0
        copies.eliminate_zeros()
        return copies


class ArrayParts:
    """The columns of an array."""

    def __init__(
        self,
        X: np.ndarray,
        background: np.ndarray | None,
        names: Sequence[Hashable],
        text_columns: Collection[int],
    ) -> None:
        self._X, self._background = X, background
        self._names, self._text_columns = names, text_columns
        self.width = X.shape[1]

    def changes(self, row: int) -> list[Change]:
        texts = {column: self._X[row, column] for column in self._text_columns}
        return _table_changes(row, self._names, texts, self._background)

    def apply(self, changes: Sequence[Change]) -> Inputs:
        fill = np.nan if self._background is None else self._background
        dtype = np.result_type(self._X, fill) if self._X.dtype.kind in "fiub" else object
        copies = self._X[[change.row for change in changes]].astype(dtype)
        for copy, change in zip(copies, changes, strict=True):
            if change.word is not None:
                for column in self._text_columns:
                    copy[column] = change.edit(column, copy[column])
            elif self._background is None:
                copy[change.column] = np.nan
            else:
                copy[change.column] = self._background[change.donor, change.column]
        return copies


class RecordParts(ArrayParts):
    """The fields of a list of dicts."""

    def apply(self, changes: Sequence[Change]) -> Inputs:
        return [dict(zip(self._names, row, strict=True)) for row in super().apply(changes)]


def _joined(X: nw.DataFrame, background: nw.DataFrame) -> nw.DataFrame:
    """A few rows may hold whole numbers where others hold fractions."""
    pairs = zip(X.columns, X.schema.dtypes(), background.schema.dtypes(), strict=True)
    unlike = [name for name, a, b in pairs if a != b and a.is_numeric() and b.is_numeric()]
    as_floats = [nw.col(name).cast(nw.Float64) for name in unlike]
    return nw.concat(
        [part.with_columns(*as_floats) if unlike else part for part in (X, background)]
    )


class FrameParts:
    """The columns of a frame, which keep their types."""

    def __init__(
        self, X: nw.DataFrame, background: nw.DataFrame | None, text_columns: Collection[int]
    ) -> None:
        self._n_rows, self._background, self._names = len(X), background, X.columns
        self._pool = X if background is None else _joined(X, background)
        self._texts = {column: X.get_column(X.columns[column]).to_list() for column in text_columns}
        lengths = (len(str(text)) for texts in self._texts.values() for text in texts)
        self.width = len(self._names) + max(lengths, default=0)

    def changes(self, row: int) -> list[Change]:
        texts = {column: texts[row] for column, texts in self._texts.items()}
        return _table_changes(row, self._names, texts, self._background)

    def apply(self, changes: Sequence[Change]) -> Inputs:
        rows = np.array([change.row for change in changes])
        columns = np.array([change.column for change in changes])
        donors = self._n_rows + np.array([change.donor or 0 for change in changes])
        copies = nw.maybe_reset_index(self._pool[rows])
        backend = copies.implementation
        edited: list[nw.Series | nw.Expr] = []
        for column in {*columns.tolist(), *self._texts}:
            name, is_changed = self._names[column], columns == column
            if column in self._texts:
                texts = [change.edit(column, self._texts[column][change.row]) for change in changes]
                edited.append(nw.new_series(name, texts, backend=backend))
            elif self._background is None:
                is_kept = nw.new_series("is_kept", ~is_changed, backend=backend)
                edited.append(nw.when(is_kept).then(copies.get_column(name)).alias(name))
            else:
                edited.append(self._pool.get_column(name)[np.where(is_changed, donors, rows)])
        return copies.with_columns(edited).to_native()


def _table_changes(
    row: int,
    names: Sequence[Hashable],
    texts: dict[int, object],
    background: np.ndarray | nw.DataFrame | None,
) -> list[Change]:
    donors = [None] if background is None else range(len(background))
    changes: list[Change] = []
    for column, name in enumerate(names):
        if column in texts:
            changes += _word_changes(row, column, texts[column], f"{name}: ")
        else:
            changes += (Change(row, name, column, donor) for donor in donors)
    return changes


def _word_changes(row: int, column: int, text: object, prefix: str) -> list[Change]:
    if not isinstance(text, str):
        return []
    if len(text) > MOST_CHARACTERS:
        raise ValueError(
            f"Row {row} has a text of {len(text):,} characters. At most {MOST_CHARACTERS:,} can be "
            "explained."
        )
    if len(words := _words(text)) > MOST_WORDS:
        raise ValueError(
            f"Row {row} has a text of {len(words)} distinct words. At most {MOST_WORDS} can be "
            "explained."
        )
    return [Change(row, prefix + word, column, word=word, text=text) for word in words]


def _words(text: str) -> list[str]:
    """The distinct words, whatever their case, as each is first written."""
    words: dict[str, str] = {}
    for word in _WORD.findall(text):
        words.setdefault(word.casefold(), word)
    return list(words.values())
