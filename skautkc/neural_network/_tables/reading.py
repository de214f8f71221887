"""From the user's X to one matrix, or to a dense and a sparse one."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from skautkc._columns import Encoder, Table, check_rows
from skautkc._training.mixed import Features, MixedMatrix


class ReadingMemory:
    """Lets the candidates of a search, which share an encoder, read each test fold only once."""

    def __init__(self, folds: Iterable[object]) -> None:
        self._folds = list(folds)  # kept, like each encoder, so that no other object gets its id
        self.reads: dict[int, dict[int, tuple[Encoder | None, Features]]] = {
            id(X): {} for X in self._folds
        }

    @contextmanager
    def in_use(self) -> Iterator[None]:
        token = _MEMORY.set(self)
        try:
            yield
        finally:
            _MEMORY.reset(token)


_MEMORY: ContextVar[ReadingMemory | None] = ContextVar("memory", default=None)


@dataclass(frozen=True)
class TableReader:
    encoder: Encoder | None
    """None for a model that was given its rows already encoded, as an ensemble's members are."""
    device: str | None = None
    """Where a text encoder runs."""

    def read(self, X: object) -> Features:
        memory = _MEMORY.get()
        if memory is None or id(X) not in memory.reads:
            return self._read(X)
        known = memory.reads[id(X)]
        if id(self.encoder) not in known:
            known[id(self.encoder)] = self.encoder, self._read(X)
        return known[id(self.encoder)][1]

    def _read(self, X: object) -> Features:
        if self.encoder is not None and not isinstance(X, Table):
            X = self.encoder.transform(check_rows(X), device=self.device)
        if not isinstance(X, Table):
            raise ValueError("This model is a member of an ensemble. Give X to the ensemble.")
        return features_of(X)

    def attributes(self) -> dict[str, object]:
        if self.encoder is None:
            return {"_encoder": None}
        names = self.encoder.feature_names
        return {
            "_encoder": self.encoder,
            "n_features_in_": self.encoder.n_features_in,
            **({} if names is None else {"feature_names_in_": names}),
        }


def features_of(table: Table) -> Features:
    """A table that is nothing but numbers, or nothing but sparse, stays the matrix that it is."""
    dense, terms = table.numbers, table.sparse
    if table.embeddings.size:
        dense = np.hstack([dense, table.embeddings]) if dense.size else table.embeddings
    if table.categories.size:
        terms = sparse.hstack([table.one_hot(), terms], format="csr")
    if table.categories.size or table.embeddings.size or (dense.size and terms.shape[1]):
        return MixedMatrix(dense, terms, table.numbers.shape[1])
    if terms.shape[1]:
        return terms
    return dense if dense.size else np.zeros((len(table), 1))  # every column may be ignored
