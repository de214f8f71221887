"""An official list of codes, with their tree and their descriptions."""

from collections.abc import Iterable, Mapping, Set
from itertools import pairwise
from numbers import Real
from typing import Literal, Self

import numpy as np
from narwhals.dependencies import get_pandas
from numpy.typing import ArrayLike
from scipy import sparse

from skautkc._validation import find_columns, label_kind, list_labels

_MOST_LEVELS = 50


class Codebook:
    """An official list of codes, inner ones included, with their parents and descriptions.

    A model that is given one can rank codes that have no training rows, and can answer with a
    broader code. A codebook cannot be changed, and equals another with the same content.

    Parameters
    ----------
    labels : array-like of shape (n_entries,)
        The codes: all strings, or all integers. One may repeat, with another description.
    descriptions : array-like of shape (n_entries,), default=None
        A text for each entry, which may be empty. A code's first is its title. The two sides
        of ``"title | definition"`` count as two descriptions.
    parents : array-like of shape (n_entries,) or "prefix", default=None
        Each entry's broader code, or None or a gap for a root. With "prefix", it is the longest
        listed code that a code starts with. A tree can be 50 levels deep.

    Attributes
    ----------
    labels : ndarray of shape (n_codes,)
        The distinct codes, sorted.

    Examples
    --------
    >>> from skautkc import Codebook
    >>> titles = ["Food", "Baker", "Butcher"]
    >>> book = Codebook(["7", "71", "72"], descriptions=titles, parents="prefix")
    >>> book
    <Codebook of 3 codes, 2 of them leaves, on 2 levels>
    >>> book.titles([["72", "7"]]).tolist()
    [['Butcher', 'Food']]
    """

    __module__ = "skautkc"
    __slots__ = ("_described", "_labels", "_levels", "_parents", "_texts", "_titles")

    def __init__(
        self,
        labels: Iterable[object],
        *,
        descriptions: Iterable[object] | None = None,
        parents: Iterable[object] | Literal["prefix"] | None = None,
    ) -> None:
        codes, entries = np.unique(_check_codes(_cells(labels, "labels")), return_inverse=True)
        if parents is None:
            above = np.full(len(codes), -1)
        elif isinstance(parents, str) and parents == "prefix":
            above = _parents_by_prefix(codes)
        else:
            above = _listed_parents(codes, entries, _cells(parents, "parents", len(entries)))
        cells = [] if descriptions is None else _cells(descriptions, "descriptions", len(entries))
        pairs = zip(entries.tolist(), cells, strict=False)
        distinct = dict.fromkeys((code, str(cell)) for code, cell in pairs if cell is not None)
        by_code = sorted(distinct, key=lambda pair: pair[0])
        self._fill(codes, above, [code for code, _ in by_code], [text for _, text in by_code])

    def _fill(
        self, codes: np.ndarray, parents: np.ndarray, described: ArrayLike, texts: list[str]
    ) -> None:
        """Parents, and the code that each text describes, are positions in the sorted codes."""
        self._labels, self._parents = np.array(codes), np.array(parents, dtype=np.int64)
        self._levels = _count_levels(self._labels, self._parents)
        self._described, self._texts = np.array(described, dtype=np.int64), tuple(texts)
        self._titles = np.full(len(codes), "", dtype=object)
        titled, first = np.unique(self._described, return_index=True)
        self._titles[titled] = [texts[position].partition(" | ")[0] for position in first]
        for array in (self._labels, self._parents, self._levels, self._described, self._titles):
            array.flags.writeable = False

    @property
    def labels(self) -> np.ndarray:
        return self._labels

    def titles(self, labels: ArrayLike) -> np.ndarray:
        """The title of each of these codes, in the same shape. It is empty if a code has none."""
        given = np.asarray(labels)
        return self._titles[self._positions(given.ravel(), "labels")].reshape(given.shape)

    def _positions(self, labels: np.ndarray, name: str = "The model") -> np.ndarray:
        """Where these labels are in `self.labels`. `name` is who gave them, for the error."""
        positions = find_columns(labels, self._labels)
        if (positions < 0).any():
            lacking = np.array(list(dict.fromkeys(labels[positions < 0].tolist())), dtype=object)
            advice = "Add them to it, or correct them."
            if label_kind(lacking) != label_kind(self._labels):
                advice = f"Its codes are of another type: {list_labels(self._labels)}."
            if name == "y" and labels.dtype.kind == "i" and 0 <= labels.min() <= 1:
                advice += (
                    " cross_val_predict with a method, and scikit-learn's voting and stacking, "
                    "number the labels from 0, and so cannot wrap a model that has a codebook."
                )
            raise ValueError(
                f"{name} has labels that the codebook lacks: {list_labels(lacking, 20)}. {advice}"
            )
        return positions

    def _is_leaf(self) -> np.ndarray:
        return np.bincount(self._parents + 1, minlength=len(self._labels) + 1)[1:] == 0

    def _classes_for(self, y: np.ndarray) -> np.ndarray:
        """The sorted `classes_` of a model of these labels: the leaves, and inner codes in use."""
        is_class = self._is_leaf()
        is_class[self._positions(y, "y")] = True
        classes = self._labels[is_class]
        return classes.astype(object) if y.dtype == object else classes

    def _paths(self, positions: np.ndarray) -> np.ndarray:
        """For each of these codes, the code that it falls under at each level, broadest first.

        All are positions in `self.labels`, and -1 stands at the levels below a code's own.
        """
        paths = np.full((len(positions), self._levels.max()), -1)
        rows = np.arange(len(positions))
        while len(rows):
            paths[rows, self._levels[positions] - 1] = positions
            above = self._parents[positions]
            rows, positions = rows[above >= 0], above[above >= 0]
        return paths

    def _ancestry(self, classes: np.ndarray, *, own: bool = False) -> sparse.csr_array:
        """Ones of shape (n_classes, n_codes) at each class's ancestors, and with `own` itself."""
        positions = self._positions(classes)
        paths = self._paths(positions)
        rows, levels = np.nonzero((paths >= 0) & (own | (paths != positions[:, None])))
        ones, shape = np.ones(len(rows), np.float32), (len(classes), len(self._labels))
        return sparse.csr_array((ones, (rows, paths[rows, levels])), shape=shape)

    def _description_rows(self, classes: np.ndarray) -> tuple[list[str], np.ndarray]:
        """Texts to learn these codes from, and the position in `classes` of each one's code."""
        column_of = np.full(len(self._labels), -1)
        column_of[self._positions(classes)] = np.arange(len(classes))
        rows = [
            (part.strip(), column)
            for text, column in zip(self._texts, column_of[self._described].tolist(), strict=True)
            if column >= 0
            for part in text.split(" | ", 1)
            if part.strip()
        ]
        return [text for text, _ in rows], np.array([column for _, column in rows], dtype=np.int64)

    def to_state(self) -> dict[str, np.ndarray]:
        """The content as plain arrays, which is how pickles and saved models hold it."""
        encoded = [text.encode(errors="surrogatepass") for text in self._texts]
        return {
            "labels": self._labels,
            "parents": self._parents,
            "described": self._described,
            "text_bytes": np.frombuffer(b"".join(encoded), np.uint8),
            "text_ends": np.cumsum([len(text) for text in encoded], dtype=np.int64),
        }

    @classmethod
    def from_state(cls, state: Mapping[str, np.ndarray]) -> Self:
        """Undo `to_state`."""
        book = cls.__new__(cls)
        book.__setstate__(state)
        return book

    __getstate__ = to_state

    def __setstate__(self, state: Mapping[str, np.ndarray]) -> None:
        joined, spans = state["text_bytes"].tobytes(), pairwise([0, *state["text_ends"].tolist()])
        texts = [joined[start:end].decode(errors="surrogatepass") for start, end in spans]
        self._fill(state["labels"], state["parents"], state["described"], texts)

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Codebook) and (
            self._labels.tolist() == other._labels.tolist()
            and np.array_equal(self._parents, other._parents)
            and np.array_equal(self._described, other._described)
            and self._texts == other._texts
        )

    def __hash__(self) -> int:
        return hash(self._labels.tobytes())

    def __repr__(self) -> str:
        depth = self._levels.max()
        tree = f", {self._is_leaf().sum()} of them leaves, on {depth} levels" if depth > 1 else ""
        return f"<Codebook of {len(self._labels)} codes{tree}>"


def check_codebook(codebook: object) -> Codebook | None:
    if codebook is None or isinstance(codebook, Codebook):
        return codebook
    raise ValueError(
        f"codebook must be a skautkc.Codebook, got a {type(codebook).__name__}. Build one with "
        "Codebook(labels, descriptions=..., parents=...)."
    )


def _cells(column: object, name: str, n_entries: int | None = None) -> list[object]:
    """A column of any library as Python's values, with None for every kind of gap."""
    is_column = not isinstance(column, str | bytes | Mapping) and (
        len(getattr(column, "shape", [0])) == 1
        and not (isinstance(column, Set) and n_entries is not None)
    )
    if not (isinstance(column, Iterable) and is_column):
        also = ', or be "prefix"' if name == "parents" else ""
        raise ValueError(f"{name} must list one value for each entry{also}; got {column!r:.80}.")
    cells = column.to_pylist() if hasattr(column, "to_pylist") else list(column)
    if n_entries not in (None, len(cells)):
        raise ValueError(f"{name} has {len(cells)} values, but labels has {n_entries}.")
    pandas_gap = getattr(get_pandas(), "NA", None)
    return [
        None if cell is pandas_gap or cell != cell or not str(cell).strip() else cell
        for cell in (cell.item() if isinstance(cell, np.generic) else cell for cell in cells)
    ]


def _check_codes(cells: list[object]) -> np.ndarray:
    if not cells:
        raise ValueError("labels is empty, but a codebook needs codes.")
    if None in cells:
        raise ValueError(f"labels has a gap, first at position {cells.index(None)}.")
    is_text = isinstance(cells[0], str)
    if odd := [c for c in cells if not (isinstance(c, str) if is_text else _is_integer(c))]:
        raise ValueError(
            f"labels must be all strings or all integers, but has {odd[0]!r:.80}. Read the codes "
            "as text, which also keeps their zeros."
        )
    return np.array(cells, dtype=str if is_text else np.int64)


def _is_integer(cell: object) -> bool:
    return isinstance(cell, Real) and not cell % 1 and cell < 2**63


def _parents_by_prefix(codes: np.ndarray) -> np.ndarray:
    positions = {text: position for position, text in enumerate(codes.astype(str).tolist())}
    lengths = sorted(set(map(len, positions)), reverse=True)

    def parent_of(text: str) -> int:
        prefixes = (text[:length] for length in lengths if length < len(text))
        return next((positions[prefix] for prefix in prefixes if prefix in positions), -1)

    return np.array([parent_of(text) for text in positions])


def _listed_parents(codes: np.ndarray, entries: np.ndarray, cells: list[object]) -> np.ndarray:
    """An entry that only adds a description may leave its parent out."""
    labels, parents = codes.tolist(), [-1] * len(codes)
    positions = {label: position for position, label in enumerate(labels)}
    for code, parent in zip(entries.tolist(), cells, strict=True):
        if parent is None:
            continue
        if not isinstance(parent, str | Real) or parent not in positions:
            raise ValueError(
                f"The code {labels[code]!r} has the parent {parent!r}, which labels does not list. "
                "List the inner codes too, with the same type, and give a root the parent None."
            )
        if parents[code] not in (-1, positions[parent]):
            raise ValueError(
                f"The code {labels[code]!r} has two parents, {labels[parents[code]]!r} and "
                f"{parent!r}. It can have only one."
            )
        parents[code] = positions[parent]
    return np.array(parents)


def _count_levels(codes: np.ndarray, parents: np.ndarray) -> np.ndarray:
    """Each code's level, where a root's is 1."""
    levels, above = np.ones(len(codes), np.int64), parents
    for _ in range(_MOST_LEVELS):
        if (above < 0).all():
            return levels
        levels += above >= 0
        above = np.where(above >= 0, parents[above], -1)
    for _ in range(len(codes).bit_length()):  # Only a cycle goes on for more steps than codes.
        above = np.where(above >= 0, above[above], -1)
    if (above >= 0).any():
        looped = codes[above[above >= 0].min()].item()
        raise ValueError(f"The parents form a cycle: {looped!r} is its own ancestor.")
    deepest = codes[levels.argmax()].item()
    raise ValueError(f"The code {deepest!r} lies deeper than {_MOST_LEVELS} levels, the limit.")
