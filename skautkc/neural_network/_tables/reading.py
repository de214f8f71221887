"""From the user's X to one matrix, or to a dense and a sparse one."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from skautkc._columns import Encoder, Table, check_rows
from skautkc._training.mixed import Features, MixedMatrix
from skautkc.neural_network._tables.memory import ReadingMemory


@dataclass(frozen=True)
class TableReader:
    encoder: Encoder | None
    """None for a model that was given its rows already encoded, as an ensemble's members are."""
    device: str | None = None
    """Where a text encoder runs."""

    def read(self, X: object) -> Features:
        return ReadingMemory.recall(self.encoder, X, self._read)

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
