"""Logistic regression, which sees each number both as it is and by its quantile."""

import warnings
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse, special
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from skautkc.ensemble._members import Member, Model, Start
from skautkc.ensemble._task import Features, Folds, Task, narrow

_N_BINS = 8
_MAX_BINNED_COLUMNS = 100
_MAX_ITERATIONS = 40
# The best penalty depends little on the number of rows.
_TUNING_ROWS = 3_000
# L-BFGS holds some 25 copies of the coefficients, in float64.
_MAX_COEFFICIENTS = 2_000_000
_MAX_AUTO_COEFFICIENTS = 500_000


@dataclass(frozen=True, repr=False, eq=False)
class LinearModel(Model):
    edges: np.ndarray
    columns: np.ndarray
    coefficients: np.ndarray
    intercepts: np.ndarray

    def scores(self, features: Features) -> np.ndarray:
        logits = _design(features, self.edges)[:, self.columns] @ self.coefficients
        return special.softmax(logits + self.intercepts, axis=1)


def _edges(features: Features) -> np.ndarray:
    n_numbers = features.table.numbers.shape[1]
    binned = features.dense[:, : n_numbers if n_numbers <= _MAX_BINNED_COLUMNS else 0]
    return np.sort(binned, axis=0)[np.arange(1, _N_BINS) * len(binned) // _N_BINS]


def _design(features: Features, edges: np.ndarray) -> np.ndarray | sparse.csr_array:
    n_binned = edges.shape[1]
    bins = (features.dense[:, None, :n_binned] > edges).sum(axis=1) + _N_BINS * np.arange(n_binned)
    in_bins = np.zeros((len(features), _N_BINS * n_binned), np.float32)
    np.put_along_axis(in_bins, bins, 0.5, axis=1)
    # Rows of length 1 have tiny entries, which the penalty would hold down beside the others.
    dense = np.hstack([features.dense, in_bins, 4 * features.table.embeddings])
    if dense.shape[1] and not (features.one_hot.shape[1] or features.sparse.shape[1]):
        return dense
    zeros = sparse.csr_array((len(features), 1))  # scikit-learn needs a column
    parts = [sparse.csr_array(dense), features.one_hot, 4 * features.sparse, zeros]
    return narrow(sparse.hstack(parts, format="csr"))


def _n_coefficients(task: Task) -> int:
    return _design(task.features.take(slice(1)), _edges(task.features)).shape[1] * task.n_classes


@dataclass(frozen=True)
class Linear(Member):
    model_type = LinearModel
    inverse_penalty: float = 1.0

    def objection(self, task: Task) -> str | None:
        n_coefficients = _n_coefficients(task)
        if n_coefficients > _MAX_AUTO_COEFFICIENTS:
            return f"its {n_coefficients:,} coefficients would take too long to fit"
        return None

    def approximation(self, task: Task) -> str | None:
        limits = []
        if _n_coefficients(task) > _MAX_COEFFICIENTS:
            limits.append(f"the {_MAX_COEFFICIENTS // task.n_classes:,} commonest features")
        if len(task) > task.max_rows:
            limits.append(f"about {task.max_rows:,} of the rows")
        return f"it reads only {', and '.join(limits)}" if limits else None

    def begin(self, task: Task, folds: Folds, seed: int) -> Start:
        """Weaken the penalty for as long as the held-out log-loss falls."""
        splits = folds.for_tuning(task, _TUNING_ROWS, seed)
        best, least = self, np.inf
        for inverse_penalty in (0.03, 0.2, 1.5, 10.0):
            candidate, loss = replace(self, inverse_penalty=inverse_penalty), 0.0
            for train, test in splits:
                model = candidate.fit_known(train, seed)
                scores = np.nan_to_num(model.all_scores(test.features, task.n_classes))
                loss -= test.weights @ np.log(scores[np.arange(len(test)), test.codes] + 1e-4)
            if loss >= least:
                break
            best, least = candidate, loss
        return best, None, None

    def fit(self, task: Task, seed: int) -> LinearModel:
        if len(task) > task.max_rows:  # the solver holds the scores of all its rows
            sample = np.random.default_rng(seed).permutation(len(task))
            one_of_each = np.unique(task.codes, return_index=True)[1]
            task = task.take(np.union1d(sample[: task.max_rows], one_of_each))
        edges = _edges(task.features)
        X = _design(task.features, edges)
        commonest = np.argsort(-(X != 0).sum(axis=0), kind="stable")
        columns = np.sort(commonest[: _MAX_COEFFICIENTS // task.n_classes])
        solver = LogisticRegression(C=self.inverse_penalty, max_iter=_MAX_ITERATIONS, tol=3e-4)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            solver.fit(X[:, columns], task.codes, task.sample_weight)
        coefficients, intercepts = solver.coef_, solver.intercept_
        if len(solver.classes_) == 2:
            coefficients = np.vstack([0 * coefficients, coefficients])
            intercepts = np.append(0, intercepts)
        coefficients = np.ascontiguousarray(coefficients.T, dtype=np.float32)
        return LinearModel(edges, columns, coefficients, intercepts)
