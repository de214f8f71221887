"""Text as the TF-IDF of its word and character n-grams, which are known only by their hashes."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from itertools import count
from typing import ClassVar, NamedTuple, Self

import numpy as np
from anyascii import anyascii
from scipy import sparse

from skautkc._columns.rows import Column, as_strings, cell_error

MAX_TERMS = (2**19, 2**18)  # of a column: words and pairs, and character n-grams
MAX_CHARACTERS = 1_000_000  # of a cell
CHARACTER_NGRAMS = (3, 4)
# A word is kept even if one row has it, because that row may be all there is of its class.
MIN_ROWS = 2
_FEW_ROWS = 5  # too few for a term to recur, as in a stream of single rows
_BLOCK_CHARACTERS = 2**19

# Scripts that put no space between words: Thai, Lao, Burmese, Khmer, kana and Han.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
# Accents, and the vowel signs of Hebrew, Arabic and Indic scripts, are not in `\w`.
_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
# A run of letters and digits, or any one other character outside ASCII, such as 猫 or an emoji.
WORD = re.compile(rf"(?:[^\W_{UNSPACED}]+|[{_MARKS}]+)+|[^\s\x00-\x7f]")

# A hash's first two bits say what it stands for. A word is read without its accents, and its
# spelling is one more term where training has written that word in several ways.
WORDS, SPELLINGS, PAIRS, CHARACTERS = (np.uint64(kind << 62) for kind in range(4))
_KIND, _REST = np.uint64(3 << 62), np.uint64(2**62 - 1)
_ODD = np.uint64(0x9E3779B97F4A7C15)


class _Translation(dict[int, str]):
    """Applies a rule to each character outside ASCII, and remembers its answers."""

    def __init__(self, rule: Callable[[str], str]) -> None:
        self._rule = rule

    def __missing__(self, code: int) -> str:
        return self.setdefault(code, chr(code) if code < 128 else self._rule(chr(code)))

    def __call__(self, text: str) -> str:
        return text if text.isascii() else text.translate(self)


@_Translation
def plain_signs(character: str) -> str:
    """With the digits and punctuation of ASCII, and nothing invisible."""
    category = unicodedata.category(character)
    if category == "Cf":
        return ""
    return anyascii(character) if category == "Nd" or category[0] == "P" else character


@_Translation
def plain_letters(character: str) -> str:
    """Without accents, and the same on any keyboard. It takes and gives lower case."""
    base = unicodedata.normalize("NFD", character)[0]
    category = unicodedata.category(base)
    # Latin, Greek, Cyrillic, Hebrew and Arabic lie below. Other scripts would lose too much.
    if base >= "\u0700" or category[0] not in "LM":
        return character
    if category in ("Mn", "Lm"):
        return ""
    latin = anyascii(base).lower()
    return latin if latin.isalpha() else base


def hash_strings(strings: Iterable[str]) -> np.ndarray:
    digests = [blake2b(s.encode(errors="surrogatepass"), digest_size=8).digest() for s in strings]
    return np.frombuffer(b"".join(digests), "<u8")


def find_sorted(known: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """The place of each hash among the known ones, or -1."""
    if not len(known):
        return np.full(len(hashes), -1)
    places = known.searchsorted(hashes)
    return np.where(known.take(places, mode="clip") == hashes, places, -1)


def hash_pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first * _ODD + second) & _REST | PAIRS


def hash_words(words: Iterable[str]) -> np.ndarray:
    return hash_strings(words) & _REST


def hash_characters(chunks: list[str], lengths: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The n-grams of one chunk after another, and how many each chunk has."""
    sizes = np.fromiter(map(len, chunks), np.intp, len(chunks))
    joined = "".join(chunks) + " " * lengths[-1]
    codes = np.frombuffer(joined.encode("utf-32-le", "surrogatepass"), "<u4") + np.uint64(1)
    n_starts = len(codes) - lengths[-1]
    hashes = np.empty((n_starts, len(lengths)), np.uint64)
    running = codes[:n_starts] * _ODD
    for length in range(2, lengths[-1] + 1):
        running = (running + codes[length - 1 : n_starts + length - 1]) * _ODD
        if length in lengths:
            hashes[:, lengths.index(length)] = running
    room = sizes.cumsum().repeat(sizes) - np.arange(n_starts)
    counts = sum(np.maximum(sizes - (length - 1), 0) for length in lengths)
    return hashes[room[:, None] >= np.array(lengths)] | CHARACTERS, np.asarray(counts)


class _Counts(NamedTuple):
    """How often each of a block of texts has each of the block's terms."""

    terms: np.ndarray
    n_entries: np.ndarray  # of each row
    places: np.ndarray  # in `terms`
    counts: np.ndarray
    spellings: np.ndarray
    words: np.ndarray  # that the spellings stand for


@dataclass(frozen=True, eq=False)
class TextReader:
    """Rows of length 1, in which words and character n-grams weigh the same."""

    kind: ClassVar = "text"
    terms: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))  # sorted
    idf: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))
    columns: np.ndarray | None = None  # of the terms, unless that is their order
    n_rows: int = 0
    lengths: tuple[int, ...] = CHARACTER_NGRAMS
    joins_variants: bool = True  # or else a word counts only as it was typed

    def texts(self, column: Column, more: Sequence[str] = ()) -> list[str]:
        texts = [*as_strings(column.cells(as_written=self.joins_variants)), *more]
        for row, size in enumerate(map(len, texts)):
            if size > MAX_CHARACTERS:
                advice = f"A cell may hold {MAX_CHARACTERS:,}. Shorten it, or drop the column."
                raise cell_error(f"a text of {size:,} characters", row, column.name, advice)
        return texts

    def read(self, texts: list[str]) -> sparse.csr_array:
        return self._read_one(texts[0]) if len(texts) == 1 else self._weigh(self._blocks(texts))

    def _read_one(self, text: str) -> sparse.csr_array:
        """The same row without the bookkeeping of blocks, which a server would feel."""
        _, words, spellings, _, ngrams = self._take_apart(_split(text))
        pairs = hash_pairs(words[:-1], words[1:])
        places = find_sorted(self.terms, np.concatenate([words, spellings, pairs, ngrams]))
        places, counts = np.unique(places[places >= 0].astype(np.int32), return_counts=True)
        values = (1 + np.log(counts.astype(np.float32))) * self.idf[places]
        middle = self.terms[places].searchsorted(CHARACTERS)
        halves = [half for half in (values[:middle], values[middle:]) if len(half)]
        for half in halves:
            half /= math.sqrt(sum((half**2).tolist()) * len(halves))
        return self._matrix(values, places, np.array([0, len(places)]))

    def count_known(self, texts: list[str]) -> np.ndarray:
        """Two rows: how many of each text's distinct terms are known, and how many it has."""
        totals = []
        for terms, n_entries, places, *_ in self._blocks(texts):
            rows = np.arange(len(n_entries)).repeat(n_entries)
            # A spelling is kept only where it says more than its word.
            is_counted = terms & _KIND != SPELLINGS
            masks = is_counted & (find_sorted(self.terms, terms) >= 0), is_counted
            totals.append([np.bincount(rows, mask[places], len(n_entries)) for mask in masks])
        return np.hstack(totals)

    def extended(self, column: Column, rows: np.ndarray, more: Sequence[str]) -> Self:
        """With the terms of these rows, and of `more` texts."""
        return self._learn(column, rows, more)[0]

    def fit_read(
        self, column: Column, rows: np.ndarray, more: Sequence[str]
    ) -> tuple[Self, sparse.csr_array]:
        """`extended`, and its reading of the whole column and then of the `more` texts."""
        reader, blocks = self._learn(column, rows, more)
        return reader, reader._weigh(blocks.pop(0) for _ in range(len(blocks)))

    def _blocks(self, texts: list[str]) -> Iterator[_Counts]:
        start = size = 0
        for row, text in enumerate(texts):
            if size > _BLOCK_CHARACTERS:
                yield self._count(texts[start:row])
                start, size = row, 0
            size += len(text) + 1
        yield self._count(texts[start:])

    def _take_apart(self, chunks: list[str]) -> tuple[np.ndarray, ...]:
        """Each chunk's number of words, all words and their spellings, and likewise its n-grams."""
        if is_varied := self.joins_variants and not "".join(chunks).isascii():
            chunks = list(map(plain_signs, chunks))
        spelt, n_words = _flatten(map(WORD.findall, chunks))
        plain = spelt
        if is_varied:
            plain, chunks = list(map(plain_letters, spelt)), list(map(plain_letters, chunks))
        words = hash_words(plain)
        spellings = words | SPELLINGS
        if accented := [at for at, word in enumerate(spelt) if word != plain[at]]:
            spellings[accented] = hash_words(spelt[at] for at in accented) | SPELLINGS
        ngrams, n_ngrams = hash_characters([f" {chunk} " for chunk in chunks], self.lengths)
        return n_words, words, spellings, n_ngrams, ngrams

    def _count(self, texts: list[str]) -> _Counts:
        # Only pairs reach across a space, so each distinct chunk is taken apart just once.
        chunks, n_chunks = _flatten(map(_split, texts))
        numbers: dict[str, int] = defaultdict(count().__next__)
        used = np.fromiter(map(numbers.__getitem__, chunks), np.intp, len(chunks))
        rows = np.arange(len(texts), dtype=np.int64).repeat(n_chunks)
        n_words, words, spellings, n_ngrams, ngrams = self._take_apart(list(numbers))
        word_rows, word_at = _expand(rows, used, n_words)
        is_pair = word_rows[:-1] == word_rows[1:]
        pairs = hash_pairs(words[word_at[:-1]], words[word_at[1:]])[is_pair]
        ngram_rows, ngram_at = _expand(rows, used, n_ngrams)

        kinds = [ngrams, words, spellings, pairs]
        terms, at = np.unique(np.concatenate(kinds), return_inverse=True)
        of_ngram, of_word, of_spelling, of_pair = np.split(at, np.cumsum([*map(len, kinds[:3])]))
        entries = np.concatenate([ngram_rows, word_rows, word_rows, word_rows[1:][is_pair]]) << 32
        entries |= np.hstack([of_ngram[ngram_at], of_word[word_at], of_spelling[word_at], of_pair])
        entries, counts = np.unique(entries, return_counts=True)
        n_entries, places = np.bincount(entries >> 32, None, len(texts)), entries.astype(np.int32)
        return _Counts(terms, n_entries, places, counts.astype(np.float32), spellings, words)

    def _learn(
        self, column: Column, rows: np.ndarray, more: Sequence[str]
    ) -> tuple[Self, list[_Counts]]:
        blocks = list(self._blocks(self.texts(column, more)))
        is_training = np.arange(len(column.X) + len(more)) >= len(column.X)
        is_training[rows] = True
        return self._with_terms(blocks, is_training), blocks

    def _with_terms(self, blocks: list[_Counts], is_training: np.ndarray) -> Self:
        """New terms take the last columns, and known ones keep their weights."""
        terms = np.sort(np.concatenate([block.terms for block in blocks]))
        terms = np.delete(terms, np.flatnonzero(terms[1:] == terms[:-1]))
        n_rows, word_of = np.zeros(len(terms), np.int64), np.arange(len(terms))
        ends = np.cumsum([len(block.n_entries) for block in blocks])
        for block, is_learnt in zip(blocks, np.split(is_training, ends[:-1]), strict=True):
            learnt = block.places[is_learnt.repeat(block.n_entries)]
            n_rows[terms.searchsorted(block.terms)] += np.bincount(learnt, None, len(block.terms))
            word_of[terms.searchsorted(block.spellings)] = terms.searchsorted(block.words)

        kinds, is_known = terms & _KIND, find_sorted(self.terms, terms) >= 0
        n_training = int(is_training.sum())
        min_rows = np.where((kinds >= PAIRS) & (n_training >= _FEW_ROWS), MIN_ROWS, 1)
        # Earlier rows may have spelt a known word in another way.
        may_differ = is_known[word_of] & (terms & _REST != terms[word_of])
        says_more = (kinds != SPELLINGS) | (n_rows < n_rows[word_of]) | may_differ
        is_wanted = (n_rows >= min_rows) & says_more & ~is_known
        chosen = []
        for is_ngram in (False, True):
            room = MAX_TERMS[is_ngram] - np.count_nonzero((self.terms >= CHARACTERS) == is_ngram)
            wanted = np.flatnonzero(is_wanted & ((kinds == CHARACTERS) == is_ngram))
            chosen.append(wanted[np.argsort(-n_rows[wanted], kind="stable")[: max(room, 0)]])
        new = np.sort(np.concatenate(chosen))
        if not len(new):
            return self

        n_seen, n_known = self.n_rows + n_training, len(self.terms)
        idf = (1 + np.log((1 + n_seen) / (1 + n_rows[new]))).astype(np.float32)
        at = self.terms.searchsorted(terms[new])
        columns = np.arange(n_known, dtype=np.int32) if self.columns is None else self.columns
        return replace(
            self,
            terms=np.insert(self.terms, at, terms[new]),
            idf=np.insert(self.idf, at, idf),
            columns=np.insert(columns, at, n_known + np.arange(len(new))) if n_known else None,
            n_rows=n_seen,
        )

    def _weigh(self, blocks: Iterable[_Counts]) -> sparse.csr_array:
        weighed, first_ngram = [], self.terms.searchsorted(CHARACTERS)
        for block in blocks:
            places = find_sorted(self.terms, block.terms).astype(np.int32)[block.places]
            n_rows, is_known = len(block.n_entries), places >= 0
            places, rows = places[is_known], np.arange(n_rows).repeat(block.n_entries)[is_known]
            values = (1 + np.log(block.counts[is_known])) * self.idf[places]
            halves = 2 * rows + (places >= first_ngram)
            squares = np.bincount(halves, values**2, 2 * n_rows)
            n_halves = np.sign(squares[::2]) + np.sign(squares[1::2])
            values /= np.sqrt(squares * n_halves.repeat(2)).astype(np.float32)[halves]
            weighed.append(self._matrix(values, places, rows.searchsorted(np.arange(n_rows + 1))))
        return weighed[0] if len(weighed) == 1 else sparse.vstack(weighed, format="csr")

    def _matrix(
        self, values: np.ndarray, places: np.ndarray, starts: np.ndarray
    ) -> sparse.csr_array:
        columns = places if self.columns is None else self.columns[places]
        shape = len(starts) - 1, len(self.terms)
        matrix = sparse.csr_array((values, columns, starts.astype(np.int32)), shape)
        if self.columns is not None:
            matrix.sort_indices()
        return matrix


def _split(text: str) -> list[str]:
    return unicodedata.normalize("NFKC", text).casefold().split()


def _flatten(lists: Iterable[list[str]]) -> tuple[list[str], np.ndarray]:
    """Their items and lengths. To keep the lists would keep the garbage collector busy."""
    items, lengths = [], []
    for some in lists:
        items += some
        lengths.append(len(some))
    return items, np.array(lengths, dtype=np.intp)


def _expand(rows: np.ndarray, used: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each part of each used chunk, its row and its place among the parts of all chunks."""
    n_parts = sizes[used]
    shifts = (sizes.cumsum()[used] - n_parts.cumsum()).repeat(n_parts)
    return rows.repeat(n_parts), shifts + np.arange(len(shifts))
