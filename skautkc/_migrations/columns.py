"""Encoders of format 2, which held their terms in clear and read each value exactly as typed."""

import datetime as dt
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from skautkc._columns import ColumnChoices, Encoder, RawRows, text
from skautkc._columns.kinds import Reader
from skautkc._columns.readers import CategoryReader, DateReader, Ignored, NumberReader
from skautkc._columns.rows import DATE_TYPE, Column, as_strings, is_gap
from skautkc._validation import is_auto

_Packed = tuple[np.ndarray, np.ndarray]


def upgrade_encoder(state: dict[str, Any]) -> dict[str, Any]:
    """Today's state of an encoder, which gives the same tables."""
    if "woken" in state:
        return state
    upgrades: dict[str, Callable[[Any], Reader]] = {
        "ignored": Ignored,
        "number": lambda words: NumberReader(_hashes(words)),
        "date": lambda old: DateReader(old[0], _hashes(old[1])),
        "category": lambda values: _categories(_unpack(values)),
        "text": lambda old: _text(_unpack(old[0]), _unpack(old[1]), old[2]),
    }
    names = state["feature_names"]
    return state | {
        "feature_names": None if names is None else _unpack(names),
        "readers": [(at, kind, vars(upgrades[kind](old))) for at, kind, old in state["readers"]],
        "woken": {},
    }


def _unpack(packed: _Packed) -> list[str]:
    joined = packed[0].tobytes().decode(errors="surrogatepass")
    return [joined[start:end] for start, end in pairwise([0, *packed[1].cumsum().tolist()])]


def _hashes(words: list[str]) -> tuple[int, ...]:
    return tuple(text.hash_strings(words).tolist())


def _categories(values: list[str]) -> CategoryReader:
    return CategoryReader(joins_variants=False).with_values(values, reversed(range(len(values))))


def _text(words: list[str], ngrams: list[str], idf: np.ndarray) -> text.TextReader:
    first, last = (text.hash_words(word.split(" ")[at] for word in words) for at in (0, -1))
    is_pair = np.array([" " in word for word in words], dtype=bool)
    # The hashes of a 4-gram's parts surround its own: the first three, all four, the last three.
    hashes, counts = text.hash_characters(ngrams, (3, 4))
    whole = hashes[counts.cumsum() - 1 - counts // 2]
    terms = np.append(np.where(is_pair, text.hash_pairs(first, last), first), whole)
    order = terms.argsort().astype(np.int32)
    n_rows = round(2 * np.exp(float(idf.max(initial=1)) - 1)) - 1  # if the rarest term had one
    return text.TextReader(terms[order], idf[order], order, n_rows, (3, 4), joins_variants=False)


# A checkpoint of format 2 is named by a hash of the encoded rows, so the rules below are frozen.
# Today's words serve, because every stored model depends on those as well.
_UNSPACED = re.compile(f"[{text.UNSPACED}]")
_IDENTIFIER_NAME = re.compile(r"(?i:(.*[\W_])?(id|key)|index|row|unnamed: 0|)|.*[a-z]I[Dd]")


def encoder_of_format_2(X: RawRows, params: dict[str, Any], rows: np.ndarray) -> Encoder:
    """The encoder that a network with these parameters fitted. Its tables agree bit for bit."""
    named = params["categorical_features"], params["text_features"]
    if params["module"] is not None and all(map(is_auto, named)) and X.holds_only_numbers:
        return Encoder(X.n_columns, X.names, X.is_sparse)
    choices = ColumnChoices.resolve(X, *named, params["text_encoder"])
    return Encoder.of_readers(X, rows, choices, lambda column: _fit_reader(column, rows, choices))


def _fit_reader(column: Column, rows: np.ndarray, choices: ColumnChoices) -> Reader:
    every = column.cells(as_written=False)
    cells = every[rows]
    kind = _detect_kind(cells, column.name, "category" in choices.detects)
    if kind == "identifier" and (column.X.n_columns == 1 or not choices.detects):
        kind = "text" if cells.dtype == object else "number"
    is_declared = "category" in choices.detects and column.dtype in (nw.Categorical, nw.Enum)
    if column.position in choices.categories:
        kind = "category"
    elif column.position in choices.texts:
        kind = "text"
    elif is_declared and kind in ("number", "date"):
        kind = "category"
    elif kind in ("category", "text") and len(choices.detects) == 1:
        kind = choices.detects[0]

    if kind == "text":
        return _fit_text(as_strings(cells))
    if kind == "category":
        return _categories(sorted(v for v, n in Counter(as_strings(cells)).items() if n > 1))
    if kind not in ("number", "date"):
        return Ignored(cells.dtype.kind in "fiu" or bool(is_gap(cells).all()))
    strings = list(set(every.tolist())) if every.dtype == object else []
    words = _hashes(_stray_words(strings, _parse_number if kind == "number" else _parse_date))
    if kind == "number":
        return NumberReader(words)
    reader = DateReader(gap_words=words)
    return reader.with_varying_parts(reader.dates(column)[rows])


def _detect_kind(cells: np.ndarray, name: str | int, may_be_code: bool) -> str:
    present = cells[~is_gap(cells)]
    if not len(present):
        return "empty"
    if cells.dtype == DATE_TYPE:
        return "constant" if (cells == cells[0]).all() else "date"
    if cells.dtype != object:
        return _kind_of_whole_numbers(cells, name) if cells.dtype.kind in "iu" else "number"
    counts = Counter(present.tolist())

    def nearly_all(parse: Callable[[str], object]) -> bool:
        n_strays = len(_stray_words(list(counts), parse))
        return not n_strays or n_strays <= min(3, len(counts) - 20)

    is_code = may_be_code and any(re.fullmatch(r"0\d+|\d{16,}", value) for value in counts)
    if not is_code and nearly_all(_parse_number):
        is_whole = all(map(str.isdecimal, cells))
        return _kind_of_whole_numbers(cells.astype(float), name) if is_whole else "number"
    if (cells == cells[0]).all():
        return "constant"
    return "date" if nearly_all(_parse_date) else _kind_of_strings(counts)


def _kind_of_strings(counts: Counter[str]) -> str:
    unseen = sum(count == 1 for count in counts.values()) / counts.total()
    sample = sorted(counts)[:: 1 + len(counts) // 1000]
    n_words = np.mean([_count_words(value) for value in sample])
    if (
        n_words >= 5
        or (n_words >= 2.5 and len(counts) > 50)
        or (n_words >= 1.5 and unseen >= 0.1 and (len(counts) >= 20 or unseen > 0.5))
    ):
        return "text"
    if len(counts) < 20 or unseen <= 0.5:
        return "category"
    joined = "".join(sample)
    is_serial = sum(map(str.isdecimal, joined)) >= 0.15 * len(joined) or (
        joined.isascii() and len(set(map(len, sample))) == 1
    )
    if is_serial:
        return "identifier" if unseen > 0.95 else "category"
    return "text"


def _count_words(value: str) -> float:
    spaced = sum(bool(re.search(r"[^\W\d_]", chunk)) for chunk in _UNSPACED.sub(" ", value).split())
    return spaced + len(_UNSPACED.findall(value)) / 2


def _stray_words(strings: list[str], parse: Callable[[str], object]) -> list[str]:
    return sorted(string for string in strings if string.strip() and parse(string) is None)


def _kind_of_whole_numbers(numbers: np.ndarray, name: str | int) -> str:
    n_rows, span = len(numbers), int(numbers.max()) - int(numbers.min()) + 1
    is_named = isinstance(name, str) and _IDENTIFIER_NAME.fullmatch(name)
    is_serial = span <= min(10 * n_rows, n_rows**2 / 20) or is_named
    return "identifier" if is_serial and 20 <= n_rows == len(np.unique(numbers)) else "number"


def _parse_number(string: str) -> float | None:
    try:
        return None if "_" in string else float(string.strip())
    except ValueError:
        return None


def _parse_date(string: str) -> dt.datetime | None:
    try:
        is_iso = re.match(r"\d{4}-\d\d-\d\d", string.strip())
        date = dt.datetime.fromisoformat(string.strip()) if is_iso else None
        return date.astimezone(dt.UTC) if date and date.tzinfo else date
    except (ValueError, OverflowError):
        return None


def _fit_text(texts: list[str]) -> text.TextReader:
    word_rows: Counter[str] = Counter()
    ngram_rows: Counter[str] = Counter()
    for cell in texts:
        cell = unicodedata.normalize("NFKC", cell).casefold()
        words, chunks = text.WORD.findall(cell), [f" {chunk} " for chunk in cell.split()]
        word_rows.update({*words, *map(" ".join, pairwise(words))})
        ngram_rows.update(
            {c[i : i + n] for c in chunks for n in (3, 4) for i in range(len(c) - n + 1)}
        )

    def commonest(n_rows: Counter[str], frequent: list[str]) -> list[str]:
        return sorted(sorted(frequent, key=lambda term: (-n_rows[term], term))[:30_000])

    words = commonest(word_rows, [word for word, n in word_rows.items() if n > (" " in word)])
    ngrams = commonest(ngram_rows, [ngram for ngram, n in ngram_rows.items() if n > 1])
    n_rows = np.array([*map(word_rows.get, words), *map(ngram_rows.get, ngrams)], dtype=np.int64)
    return _text(words, ngrams, (1 + np.log((1 + len(texts)) / (1 + n_rows))).astype(np.float32))
