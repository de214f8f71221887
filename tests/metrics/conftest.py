import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin


class Echo(ClassifierMixin, BaseEstimator):
    """Its input is its scores. `calls` has the method and the number of rows of each call."""

    def __init__(self, n_classes):
        self.n_classes = n_classes
        self.classes_ = np.arange(n_classes)
        self.calls = []

    def _scores(self, method, X):
        scores = np.asarray(X.toarray() if hasattr(X, "toarray") else X, dtype=np.float32)
        self.calls.append((method, len(scores)))
        return scores

    def decision_function(self, X):
        return self._scores("decision_function", X)

    def predict_proba(self, X):
        scores = self._scores("predict_proba", X)
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def predict(self, X):
        return self._scores("predict", X).argmax(axis=1)


@pytest.fixture
def echo():
    return Echo


@pytest.fixture
def small_blocks(monkeypatch):
    """Blocks of ten rows of six classes."""
    monkeypatch.setattr("skautkc._ranking.estimators._BLOCK_CELLS", 60)
