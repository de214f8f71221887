"""A column of text as the TF-IDF of its word and character n-grams."""

import re
import unicodedata
from collections.abc import Callable
from typing import ClassVar

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

from skautkc._columns.cells import as_strings
from skautkc._columns.strings import PackedStrings, pack, unpack

WORD_NGRAMS = (1, 2)
CHARACTER_NGRAMS = (3, 4)
# A word is kept even if one row has it, because that row may be all there is of its class.
MIN_ROWS = 2
MAX_WORD_TERMS = 30_000
MAX_CHARACTER_TERMS = 30_000

# Scripts that put no space between words: Thai, Lao, Burmese, Khmer, kana and Han.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
# Accents, and the vowel signs of Hebrew, Arabic and Indic scripts, are not in `\w`.
_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
# A run of letters and digits, or any one other character outside ASCII, such as 猫 or an emoji.
WORD = re.compile(rf"(?:[^\W_{UNSPACED}]|[{_MARKS}])+|[^\s\x00-\x7f]")

_word_terms = CountVectorizer(
    lowercase=False, token_pattern=WORD.pattern, ngram_range=WORD_NGRAMS
).build_analyzer()
_character_terms = CountVectorizer(
    lowercase=False, analyzer="char_wb", ngram_range=CHARACTER_NGRAMS
).build_analyzer()

_State = tuple[PackedStrings, PackedStrings, np.ndarray]


class TextReader:
    """Rows of length 1, in which words and character n-grams weigh the same."""

    kind: ClassVar = "text"

    def __init__(self, words: list[str], characters: list[str], idf: np.ndarray) -> None:
        self.words, self.characters, self.idf = words, characters, idf
        # A tab marks the words, since no character n-gram has one.
        terms = [f"\t{word}" for word in words] + characters
        self._counter = CountVectorizer(analyzer=_all_terms, vocabulary=terms, dtype=np.float32)

    @classmethod
    def fit_read(
        cls, cells: np.ndarray, rows: np.ndarray | slice
    ) -> tuple["TextReader", sparse.csr_array]:
        """Learn the terms of `rows`, and encode all the cells."""
        texts = _normalized(cells)
        word_counts, words = _count(texts, _word_terms)
        # Character n-grams stay inside a word, so each distinct word is taken apart only once.
        chunk_counts, chunks = _count(texts, str.split)
        counts_in_chunks, characters = _count(chunks.tolist(), _character_terms)
        character_counts = chunk_counts @ counts_in_chunks

        min_rows = np.array([MIN_ROWS if " " in word else 1 for word in words], dtype=int)
        kept_words = _commonest(word_counts[rows], min_rows, MAX_WORD_TERMS)
        kept_characters = _commonest(character_counts[rows], MIN_ROWS, MAX_CHARACTER_TERMS)
        counts = sparse.hstack(
            [word_counts[:, kept_words], character_counts[:, kept_characters]], format="csr"
        )
        counts.sort_indices()
        training = counts[rows]
        idf = 1 + np.log((1 + training.shape[0]) / (1 + _rows_with_term(training)))
        reader = cls(
            words[kept_words].tolist(), characters[kept_characters].tolist(), idf.astype(np.float32)
        )
        return reader, reader._weigh(counts)

    def read(self, cells: np.ndarray) -> sparse.csr_array:
        if not len(self.idf):
            return sparse.csr_array((len(cells), 0), dtype=np.float32)
        return self._weigh(self._counter.transform(_normalized(cells)))

    def _weigh(self, counts: sparse.csr_array) -> sparse.csr_array:
        n_rows = counts.shape[0]
        values = (1 + np.log(counts.data)) * self.idf[counts.indices]
        rows = np.repeat(np.arange(n_rows), np.diff(counts.indptr))
        halves = 2 * rows + (counts.indices >= len(self.words))
        squares = np.bincount(halves, values**2, minlength=2 * n_rows)
        n_halves = np.count_nonzero(squares.reshape(n_rows, 2), axis=1)
        values /= np.sqrt(squares * n_halves.repeat(2)).astype(np.float32)[halves]
        return sparse.csr_array((values, counts.indices, counts.indptr), shape=counts.shape)

    def to_state(self) -> _State:
        return pack(self.words), pack(self.characters), self.idf

    @classmethod
    def from_state(cls, state: _State) -> "TextReader":
        return cls(unpack(state[0]), unpack(state[1]), state[2])


def _normalized(cells: np.ndarray) -> list[str]:
    return [unicodedata.normalize("NFKC", text).casefold() for text in as_strings(cells)]


def _all_terms(text: str) -> list[str]:
    return [f"\t{word}" for word in _word_terms(text)] + _character_terms(text)


def _count(
    texts: list[str], analyzer: Callable[[str], list[str]]
) -> tuple[sparse.csr_array, np.ndarray]:
    """How often each text has each term, and the terms in sorted order."""
    if not any(map(analyzer, texts)):
        return sparse.csr_array((len(texts), 0), dtype=np.float32), np.empty(0, dtype=object)
    counter = CountVectorizer(analyzer=analyzer, dtype=np.float32)
    return sparse.csr_array(counter.fit_transform(texts)), counter.get_feature_names_out()


def _rows_with_term(counts: sparse.csr_array) -> np.ndarray:
    return np.bincount(counts.indices, minlength=counts.shape[1])


def _commonest(counts: sparse.csr_array, min_rows: np.ndarray | int, limit: int) -> np.ndarray:
    n_rows = _rows_with_term(counts)
    frequent = np.flatnonzero(n_rows >= min_rows)
    return np.sort(frequent[np.argsort(-n_rows[frequent], kind="stable")[:limit]])
