"""The matcher: a sparse softmax over the terms of texts, and a second look at its best classes.

A code has weights only for terms of its own rows and descriptions, and a class's score is the sum
along its path in the tree. So a class needs one row, or only a description. The second look is a
small network that is the same for every class. It learns on held-out rows, some of whose classes
have no other row, how far to trust that score beside plain likeness to the class's texts.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, sparse, special
from scipy.sparse import csr_array
from sklearn.preprocessing import normalize

from skautkc._blocks import row_slices
from skautkc.ensemble._members import Member, Model, Start
from skautkc.ensemble._task import Features, Folds, Task, narrow

_CODES_PER_TERM = 400
_TERMS_PER_CENTROID = 300
# The weights start at a multiple of each code's centroid: for a class, and for an inner code.
_FIRST_SCALES = (12.0, 3.0)
_FIRST_RATE, _LAST_RATE = 0.5, 0.1
# Training reads about this many terms, in three to six epochs.
_TERMS_READ = 15_000_000
_DROPOUT = 0.3
_N_CANDIDATES = 32
# Training pushes a class with no rows down, so it needs a lower score to become a candidate.
_UNSEEN_ALLOWANCE = 1.5
_LOOK_ROWS = 6_000
_LOOK_WIDTH = 16
_LOOK_PENALTY = 10.0


@dataclass(frozen=True, repr=False, eq=False)
class MatcherModel(Model):
    """The codes are the classes, and then the inner codes.

    `weights` has shape (n_terms, n_codes), and `paths` has ones at each class's codes. Each of
    `profiles` has a row of length 1 for each class: its centroid, its title, all its descriptions.
    """

    weights: csr_array
    paths: csr_array
    parents: np.ndarray
    class_sizes: np.ndarray
    profiles: list[csr_array]
    look: tuple[np.ndarray, ...] = ()

    def scores(self, features: Features) -> np.ndarray:
        scores = np.empty((len(features), len(self.class_sizes)), np.float32)
        for rows, first, candidates, evidence in self.first_look(features.sparse):
            scores[rows] = _reordered(first, candidates, evidence, self.look)
        return scores

    def first_look(
        self, X: csr_array
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray, np.ndarray]]:
        """For blocks of rows: probabilities, the candidates, and what speaks for each of those."""
        n_classes = len(self.class_sizes)
        n_others = max(0, n_classes - _N_CANDIDATES)
        allowance = np.float32(_UNSEEN_ALLOWANCE) * (self.class_sizes == 0)
        for rows in row_slices(X.shape[0], n_classes, min(256 * n_classes, 2**21)):
            block = _unit_rows(X[rows])
            own = (block @ self.weights).toarray()
            log_proba = special.log_softmax(np.ascontiguousarray(own @ self.paths.T), axis=1)
            candidates = np.argpartition(log_proba + allowance, n_others, axis=1)[:, n_others:]
            proba, at = np.exp(log_proba), np.arange(len(own))[:, None]
            sizes = self.class_sizes[candidates]
            evidence = [
                log_proba[at, candidates],
                proba[at, candidates],
                own[at, candidates],
                np.log((proba @ self.paths)[at, self.parents[candidates]] + 1e-6),
                np.log1p(sizes),
                sizes == 0,
            ]
            pairs = block[at.repeat(candidates.shape[1])]
            for profile in self.profiles:
                likeness = _likeness(pairs, profile[candidates.ravel()])
                evidence.extend(likeness.reshape(3, *sizes.shape))
            yield rows, proba, candidates, np.stack(evidence, axis=-1, dtype=np.float32)


def _unit_rows(X: csr_array) -> csr_array:
    return narrow(normalize(X) if X.nnz else X)


def _likeness(rows: csr_array, profiles: csr_array) -> np.ndarray:
    """For each pair: the cosine, and how much of each side the other covers."""
    # Both products have an entry wherever the two sides share a term.
    ours, theirs = rows.multiply(profiles.astype(bool)), profiles.multiply(rows.astype(bool))
    pairs = np.arange(rows.shape[0]).repeat(np.diff(ours.indptr))
    products = ours.data * theirs.data, ours.data**2, theirs.data**2
    return np.array([np.bincount(pairs, values, rows.shape[0]) for values in products])


@dataclass(frozen=True)
class Matcher(Member):
    model_type = MatcherModel
    reads_codebook = True

    def is_relevant(self, task: Task) -> bool:
        return task.is_text and task.features.sparse.shape[1] > 0

    def begin(self, task: Task, folds: Folds, seed: int) -> Start:
        """The same held-out rows train the second look and score it, a half at a time."""
        if not task.features.sparse.shape[1]:
            raise ValueError("It reads text, and X has none. Name a column in text_features.")
        rng, scored = np.random.default_rng(seed), folds.scored_rows
        held_out = np.unique(np.concatenate([test for _, test in folds.splits]))
        lessons = rng.permutation(held_out)[:_LOOK_ROWS]
        scores, found = np.zeros((len(scored), task.n_classes), np.float32), []
        pending = np.union1d(lessons, scored)
        for train, test in folds.splits:
            rows, pending = np.intersect1d(pending, test), np.setdiff1d(pending, test)
            if not len(rows):
                continue
            first_look = self.fit(task.take(train), seed).first_look(task.features.sparse[rows])
            for block, proba, candidates, evidence in first_look:
                is_scored = np.isin(rows[block], scored)
                scores[np.searchsorted(scored, rows[block][is_scored])] = proba[is_scored]
                found.append((rows[block], candidates, evidence))
        rows, candidates, evidence = map(np.concatenate, zip(*found, strict=True))
        is_true, weights = candidates == task.codes[rows, None], task.weights[rows]

        def fit_look(is_taken: np.ndarray) -> tuple[np.ndarray, ...]:
            return _fit_look(evidence[is_taken], is_true[is_taken], weights[is_taken], seed)

        is_lesson, is_first = np.isin(rows, lessons), rng.random(len(rows)) < 0.5
        for half in (is_first, ~is_first):
            look = fit_look(is_lesson & ~half)
            for part in np.array_split(np.flatnonzero(half & np.isin(rows, scored)), 16):
                at = np.searchsorted(scored, rows[part])
                scores[at] = _reordered(scores[at], candidates[part], evidence[part], look)
        return self, replace(self.fit(task, seed), look=fit_look(is_lesson)), scores

    def fit(self, task: Task, seed: int) -> MatcherModel:
        """The first look only."""
        from skautkc.ensemble._matcher_steps import descend

        rng, n_classes = np.random.default_rng(seed), task.n_classes
        parents, described = _tree(task)
        lineage = _lineage(parents)
        texts = task.features.sparse[:0] if task.descriptions is None else task.descriptions.sparse
        X = _unit_rows(sparse.vstack([task.features.sparse, texts], format="csr"))
        codes = np.append(task.codes, described)
        row_weights = np.append(task.weights, np.ones(len(described))).astype(np.float32)
        centroids = _unit_rows(narrow(lineage[codes].T * row_weights) @ X)
        scales = np.where(np.arange(len(parents)) < n_classes, *_FIRST_SCALES).astype(np.float32)
        weights = _strongest(narrow((centroids * scales[:, None]).T), _CODES_PER_TERM)
        squares = np.full(weights.nnz, 0.01, np.float32)
        of_classes = len(task) + np.flatnonzero(described < n_classes)
        n_epochs = np.clip(_TERMS_READ // (X.nnz + 1), 3, 6)
        for rate in np.linspace(_FIRST_RATE, _LAST_RATE, n_epochs):
            # No more descriptions than rows, or a long codebook would take quadratic time.
            sample = rng.permutation(of_classes)[: max(len(task), 1000)]
            kept = X.data * (rng.random(X.nnz, np.float32) > _DROPOUT) / np.float32(1 - _DROPOUT)
            descend(
                (kept, X.indices.view(np.uint32), X.indptr.view(np.uint32)),
                (weights.data, weights.indices.view(np.uint32), weights.indptr.view(np.uint32)),
                squares,
                parents,
                n_classes,
                codes,
                row_weights,
                rng.permutation(np.append(np.arange(len(task)), sample)),
                rate,
            )
        profiles = [_unit_rows(_strongest(centroids[:n_classes], _TERMS_PER_CENTROID))]
        if len(of_classes):
            titles = of_classes[np.unique(codes[of_classes], return_index=True)[1]]
            profiles += [
                _unit_rows(lineage[codes[rows]][:, :n_classes].T @ X[rows])
                for rows in (titles, of_classes)
            ]
        paths, above = lineage[:n_classes], parents[:n_classes].astype(np.int64)
        return MatcherModel(weights, paths, above, task.class_sizes, profiles)


def _tree(task: Task) -> tuple[np.ndarray, np.ndarray]:
    """Each code's parent, and the code of each description.

    The classes come first, then the inner codes from the deepest up, and last one root for all.
    A class that is an inner code counts twice, as its own child.
    """
    book, n_classes = task.codebook, task.n_classes
    if book is None:
        return np.full(n_classes + 1, n_classes, np.uint32), np.arange(0)
    classes, is_leaf = book._positions(task.classes), book._is_leaf()
    inner = np.flatnonzero(~is_leaf)
    inner = inner[np.argsort(-book._levels[inner], kind="stable")]
    # The last number is the root's, so a parent of -1 finds it.
    numbers = np.full(len(is_leaf) + 1, n_classes + len(inner))
    numbers[inner] = n_classes + np.arange(len(inner))
    above = np.where(is_leaf[classes], book._parents[classes], classes)
    parents = numbers[np.concatenate([above, book._parents[inner], [-1]])].astype(np.uint32)
    numbers[classes] = np.arange(n_classes)
    if task.descriptions is None:
        return parents, np.arange(0)
    return parents, numbers[book._description_rows(book.labels)[1]]


def _lineage(parents: np.ndarray) -> csr_array:
    """Ones at each code itself and at its ancestors, but for the root."""
    root = len(parents) - 1
    codes, reached, pairs = np.arange(root), np.arange(root), []
    while len(codes):
        pairs.append((codes, reached))
        is_below_root = parents[reached] != root
        codes, reached = codes[is_below_root], parents[reached[is_below_root]]
    rows, columns = map(np.concatenate, zip(*pairs, strict=True))
    return narrow(csr_array((np.ones(len(rows)), (rows, columns)), shape=(root + 1, root + 1)))


def _strongest(matrix: csr_array, limit: int) -> csr_array:
    """With at most `limit` entries in a row. The matrix is changed in place."""
    for row in np.flatnonzero(np.diff(matrix.indptr) > limit):
        values = matrix.data[matrix.indptr[row] : matrix.indptr[row + 1]]
        values[np.argpartition(np.abs(values), -limit)[:-limit]] = 0
    matrix.eliminate_zeros()
    return matrix.copy()


def _standardized(evidence: np.ndarray, means: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """A row for each candidate, which ends in a constant."""
    flat = (evidence.reshape(-1, len(means)) - means) / scales
    return np.column_stack([flat, np.ones(len(flat), np.float32)])


def _second_look(
    evidence: np.ndarray, inputs: np.ndarray, direct: np.ndarray, into: np.ndarray, out: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The log-probability of each candidate and then of all other classes, and the hidden layer."""
    hidden = np.maximum(inputs @ into, 0)
    logits = evidence[..., 0] + (inputs @ direct + hidden @ out).reshape(evidence.shape[:2])
    others = np.log(np.maximum(1 - evidence[..., 1].sum(axis=1), 1e-4))
    return special.log_softmax(np.column_stack([logits, others]), axis=1), hidden


def _reordered(
    proba: np.ndarray, candidates: np.ndarray, evidence: np.ndarray, look: tuple[np.ndarray, ...]
) -> np.ndarray:
    """The probabilities after the second look, in place."""
    if not look or not len(proba):
        return proba
    shares = np.exp(_second_look(evidence, _standardized(evidence, *look[:2]), *look[2:])[0])
    np.put_along_axis(proba, candidates, 0, axis=1)
    proba *= shares[:, -1:] / np.maximum(proba.sum(axis=1, keepdims=True), 1e-4)
    np.put_along_axis(proba, candidates, shares[:, :-1], axis=1)
    return proba


def _fit_look(
    evidence: np.ndarray, is_true: np.ndarray, weights: np.ndarray, seed: int
) -> tuple[np.ndarray, ...]:
    """Means, scales and weights. The penalty leaves the first look alone where rows are few."""
    if len(evidence) < 20:
        return ()
    means, scales = evidence.mean(axis=(0, 1)), evidence.std(axis=(0, 1)) + 0.01
    inputs, weights = _standardized(evidence, means, scales), weights.astype(np.float32)[:, None]
    targets, width = np.column_stack([is_true, ~is_true.any(axis=1)]), inputs.shape[1]

    def layers(flat: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        direct, into, out = np.split(flat.astype(np.float32), [width, -_LOOK_WIDTH])
        return direct, into.reshape(width, -1), out

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        direct, into, out = layers(flat)
        log_proba, hidden = _second_look(evidence, inputs, direct, into, out)
        slopes = (weights * (np.exp(log_proba) - targets))[:, :-1].ravel()
        of_into = (inputs * slopes[:, None]).T @ (hidden > 0).astype(np.float32) * out
        gradient = np.concatenate([slopes @ inputs, of_into.ravel(), slopes @ hidden])
        loss = _LOOK_PENALTY * flat @ flat - (weights * log_proba)[targets].sum(dtype=np.float64)
        return loss / len(targets), (gradient + 2 * _LOOK_PENALTY * flat) / len(targets)

    start = np.random.default_rng(seed).normal(0, 0.15, width + (width + 1) * _LOOK_WIDTH)
    start[:width] = 0
    options = {"maxiter": 50, "ftol": 1e-5}
    best = optimize.minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options)
    return means, scales, *layers(best.x)
