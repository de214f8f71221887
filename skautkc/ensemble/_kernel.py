"""Kernel ridge regression on the indicators of the classes.

With K the kernel matrix plus the penalty on its diagonal, the coefficients are A = inv(K) Y, and
row i's scores without row i are Y[i] - A[i] / inv(K)[i, i]. That is cubic in the rows, so a large
task has coefficients for a sample of them only (Nyström's method), fitted to all of them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy import linalg, sparse
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from skautkc._blocks import row_slices
from skautkc.ensemble._members import Member, Model, Start
from skautkc.ensemble._task import Features, Folds, Task, narrow

# The most rows that get the exact solution, and the landmarks of a larger task. Sparse rows, such
# as texts, are so unlike each other that a sample stands in for them badly.
_DENSE_LIMITS = (5_000, 3_000)
_SPARSE_LIMITS = (16_000, 6_000)
_TUNING_ROWS = 2_000
# The kernel is exp(-gamma * distance**power), where the mean squared distance is 1.
_SHAPES = [(2, 0.6), (2, 1.5), (2, 4.0), (2, 10.0), (1, 0.7)]
_PENALTIES = [0.02, 0.15, 1.0]
_LEAST_PENALTY = 5e-3  # keeps a matrix positive definite in float32, however uneven the weights
# A constant in the kernel is an intercept, which lets a far-off row fall back on the class shares.
_INTERCEPT = 0.1
_TABLE_WEIGHT_BESIDE_TEXT = 0.4


@dataclass(frozen=True, repr=False, eq=False)
class KernelModel(Model):
    """Landmarks, which are stored as columns, and a coefficient for each of them and each class."""

    power: int
    gamma: float
    dense_scales: np.ndarray
    sparse_scales: np.ndarray
    dense_landmarks: np.ndarray
    sparse_landmarks: sparse.csr_array
    squared_lengths: np.ndarray
    coefficients: np.ndarray

    def scores(self, features: Features) -> np.ndarray:
        return np.vstack([block @ self.coefficients for _, block in self.kernel_blocks(features)])

    def kernel_blocks(self, features: Features) -> Iterator[tuple[slice, np.ndarray]]:
        for rows, distances in self.distance_blocks(features):
            yield rows, _kernel(distances, self.power, self.gamma)

    def distance_blocks(self, features: Features) -> Iterator[tuple[slice, np.ndarray]]:
        """The squared distances from a few rows at a time to all the landmarks."""
        dense, rest, lengths = _points(features, self.dense_scales, self.sparse_scales)
        for rows in row_slices(len(features), len(self.squared_lengths), 2**22):
            block = dense[rows] @ self.dense_landmarks
            if rest.shape[1]:
                block += safe_sparse_dot(rest[rows], self.sparse_landmarks, dense_output=True)
            block *= -2
            block += lengths[rows, None]
            block += self.squared_lengths
            yield rows, np.maximum(block, 0, out=block)

    def kernel_matrix(self, features: Features) -> np.ndarray:
        matrix = np.empty((len(features), len(self.squared_lengths)), np.float32)
        for rows, block in self.kernel_blocks(features):
            matrix[rows] = block
        return matrix


def _kernel(squared_distances: np.ndarray, power: int, gamma: float) -> np.ndarray:
    exponents = -gamma * (squared_distances if power == 2 else np.sqrt(squared_distances))
    return np.exp(np.maximum(exponents, -30, out=exponents), out=exponents) + _INTERCEPT


def _points(
    features: Features, dense_scales: np.ndarray, sparse_scales: np.ndarray
) -> tuple[np.ndarray, sparse.csr_array, np.ndarray]:
    """The rows' dense and sparse coordinates, and their squared lengths."""
    dense = np.hstack([features.dense, features.table.embeddings]) * dense_scales
    rest = sparse.hstack([features.one_hot, features.sparse], format="csr", dtype=np.float32)
    rest.data *= sparse_scales[rest.indices]
    rest.eliminate_zeros()
    return dense, rest, row_norms(dense, squared=True) + row_norms(rest, squared=True)


def _variances(matrix: np.ndarray | sparse.csr_array) -> np.ndarray:
    matrix = matrix.astype(np.float64)
    return np.maximum((matrix**2).mean(axis=0) - matrix.mean(axis=0) ** 2, 0)


def _between_classes(matrix: np.ndarray | sparse.csr_array, task: Task) -> np.ndarray:
    """Each column's variance of the class means."""
    sizes = np.maximum(task.class_sizes, 1)
    sums = task.indicators().T.astype(np.float64) @ matrix
    return (1 / sizes) @ sums**2 / len(task) - (sums.sum(axis=0) / len(task)) ** 2


def _scales(task: Task, by_relevance: bool, reads_sparse: bool) -> tuple[np.ndarray, np.ndarray]:
    """A factor for each dense and each sparse feature, such that the mean squared distance is 1."""
    features, counts = task.features, task.features.table.category_counts
    n_dense, embeddings = features.dense.shape[1], features.table.embeddings
    # The codes of one category column share a factor.
    owners = np.repeat(np.arange(n_dense + len(counts)), [1] * n_dense + [c - 1 for c in counts])
    variances = np.append(_variances(features.dense), _variances(features.one_hot))
    squares = np.ones(len(owners))
    squares[:n_dense] = 1 / np.maximum(variances[:n_dense], 0.05)
    if by_relevance:
        between = [_between_classes(part, task) for part in (features.dense, features.one_hot)]
        totals = np.bincount(owners, variances) + 1e-9
        share = np.bincount(owners, np.concatenate(between)) / totals
        n_present = len(np.unique(task.codes))
        explained = 1 - (1 - share) * len(task) / max(len(task) - n_present, 1)
        # Columns that chance could explain count alike, or a left-out row's label would leak.
        chance = 3 * np.sqrt(2 * n_present) / len(task)
        squares *= np.maximum(explained, chance)[owners]
    of_table = squares @ variances
    of_text = reads_sparse * _variances(features.sparse).sum() + _variances(embeddings).sum()
    if of_table > 0 and of_text > 0:
        squares *= _TABLE_WEIGHT_BESIDE_TEXT**2 / of_table
    total = max(2 * (squares @ variances + of_text), 1e-6)
    dense = np.append(squares[:n_dense], np.ones(embeddings.shape[1]))
    rest = np.append(squares[n_dense:], np.full(features.sparse.shape[1], reads_sparse))
    return np.sqrt(dense / total).astype(np.float32), np.sqrt(rest / total).astype(np.float32)


def _cholesky(matrix: np.ndarray, penalties: np.ndarray | float) -> np.ndarray:
    """The lower factor of a symmetric matrix plus a diagonal, in the matrix's own memory."""
    matrix[np.diag_indices_from(matrix)] += penalties
    return linalg.cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)


def _inverted(factor: np.ndarray) -> np.ndarray:
    return linalg.lapack.strtri(factor, lower=True, overwrite_c=True)[0]


def _solve(factor: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(linalg.cho_solve((factor, True), targets, check_finite=False))


@dataclass(frozen=True)
class Kernel(Member):
    model_type = KernelModel
    reads_sparse: bool = True
    by_relevance: bool = False
    power: int = 2
    gamma: float = 1.5
    penalty: float = 0.15

    def is_relevant(self, task: Task) -> bool:
        return self.reads_sparse or task.features.table.embeddings.size > 0

    def objection(self, task: Task) -> str | None:
        return "the matcher takes its place on text" if self.reads_sparse and task.is_text else None

    def _n_landmarks(self, task: Task) -> int:
        is_sparse = self.reads_sparse and task.features.sparse.shape[1]
        max_exact, n_landmarks = _SPARSE_LIMITS if is_sparse else _DENSE_LIMITS
        return len(task) if len(task) <= max_exact else n_landmarks

    def approximation(self, task: Task) -> str | None:
        n_landmarks = self._n_landmarks(task)
        is_exact = n_landmarks == len(task)
        return None if is_exact else f"the kernel is built on {n_landmarks:,} of the rows"

    def begin(self, task: Task, folds: Folds, seed: int) -> Start:
        tuned = self._tuned(folds.for_tuning(task, _TUNING_ROWS, seed), task.features.has_table)
        if not folds.rows_are_independent:
            return tuned, None, None
        return tuned, *tuned._fit_leaving_out(task, folds.scored_rows, seed)

    def _tuned(self, splits: list[tuple[Task, Task]], has_table: bool) -> "Kernel":
        """One setting after another, by the squared error on held-out rows."""

        @cache
        def distances(at: int, by_relevance: bool) -> list[np.ndarray]:
            train, test = splits[at]
            model = replace(self, by_relevance=by_relevance)._placed(train, train.features)
            sides = model.distance_blocks(train.features), model.distance_blocks(test.features)
            return [np.vstack([block for _, block in side]) for side in sides]

        @cache
        def error(kernel: Kernel) -> float:
            total = 0.0
            for at, (train, test) in enumerate(splits):
                within, across = distances(at, kernel.by_relevance)
                shape = kernel.power, kernel.gamma
                factor = _cholesky(_kernel(within, *shape), kernel._penalties(train))
                scores = _kernel(across, *shape) @ _solve(factor, train.indicators().toarray())
                total += test.weights @ row_norms(scores - test.indicators(), squared=True)
            return total

        best = self
        if has_table:
            best = min(best, replace(best, by_relevance=True), key=error)
        best = min([best, *(replace(best, penalty=value) for value in _PENALTIES)], key=error)
        best = min([best, *(replace(best, power=p, gamma=g) for p, g in _SHAPES)], key=error)
        return min([best, *(replace(best, penalty=value) for value in _PENALTIES)], key=error)

    def fit(self, task: Task, seed: int) -> KernelModel:
        return self._fit_leaving_out(task, np.arange(0), seed)[0]

    def _fit_leaving_out(
        self, task: Task, scored: np.ndarray, seed: int
    ) -> tuple[KernelModel, np.ndarray]:
        if self._n_landmarks(task) < len(task):
            return self._fit_on_landmarks(task, scored, seed)
        model, indicators = self._placed(task, task.features), task.indicators()
        factor = _cholesky(model.kernel_matrix(task.features), self._penalties(task))
        coefficients, scores = _solve(factor, indicators.toarray()), indicators[scored].toarray()
        if len(scored):
            diagonal = row_norms(_inverted(factor).T, squared=True)
            scores -= coefficients[scored] / diagonal[scored, None]
        return replace(model, coefficients=coefficients), scores

    def _fit_on_landmarks(
        self, task: Task, scored: np.ndarray, seed: int
    ) -> tuple[KernelModel, np.ndarray]:
        """Ridge regression on the features `whitening @ kernel`."""
        chosen = np.random.default_rng(seed).permutation(len(task))[: self._n_landmarks(task)]
        landmarks, indicators = task.features.take(np.sort(chosen)), task.indicators()
        model, gains = self._placed(task, landmarks), self.penalty / self._penalties(task)
        whitening = _inverted(_cholesky(model.kernel_matrix(landmarks), _LEAST_PENALTY))
        gram, sums = np.zeros((len(chosen), len(chosen))), np.zeros((task.n_classes, len(chosen)))
        roots = np.sqrt(gains).astype(np.float32)[:, None]
        for rows, block in model.kernel_blocks(task.features):
            whitened = roots[rows] * linalg.blas.strmm(1, whitening, block.T, lower=True).T
            gram += whitened.T @ whitened
            sums += indicators[rows].T @ (roots[rows] * whitened)
        factor = _cholesky(gram, self.penalty)
        coefficients = whitening.T @ _solve(factor, sums.T).astype(np.float32)

        scores, gains = indicators[scored].toarray(), gains[scored].astype(np.float32)
        if len(scored):
            factor = factor.astype(np.float32)
            whitening = linalg.solve_triangular(factor, whitening, lower=True, overwrite_b=True)
            for rows, block in model.kernel_blocks(task.features.take(scored)):
                whitened = linalg.blas.strmm(1, whitening, block.T, lower=True).T
                leverages = np.minimum(gains[rows] * row_norms(whitened, squared=True), 0.999)
                scores[rows] -= (scores[rows] - block @ coefficients) / (1 - leverages[:, None])
        return replace(model, coefficients=coefficients), scores

    def _penalties(self, task: Task) -> np.ndarray:
        return np.clip(self.penalty / task.weights, _LEAST_PENALTY, 1e6)

    def _placed(self, task: Task, landmarks: Features) -> KernelModel:
        """A model with no coefficients yet."""
        scales = _scales(task, self.by_relevance, self.reads_sparse)
        dense, rest, lengths = _points(landmarks, *scales)
        columns = np.ascontiguousarray(dense.T), narrow(rest.T)
        return KernelModel(self.power, self.gamma, *scales, *columns, lengths, np.empty((0, 0)))
