"""Forests that scikit-learn grows, stored as arrays with sparse leaves.

scikit-learn keeps a count of every class in every node, which takes gigabytes for 500 classes.
So each batch of trees is grown on the classes merged at random into a few dozen groups, which
leaves the expected Gini gain of a split as it was, up to a factor. The leaves are then filled
with the real classes.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from skautkc._blocks import row_slices
from skautkc.ensemble._members import Member, Model, Start
from skautkc.ensemble._task import Features, Folds, Task, narrow

_TREES_PER_BATCH = 4
_CLASS_GROUPS = 64
_MAX_ROWS_PER_TREE = 50_000
_MAX_SPARSE_COLUMNS = 1000

# One tree's `feature`, `threshold`, `right` and `leaves`, as in `Trees`.
_Tree = tuple[np.ndarray, np.ndarray, np.ndarray, sparse.csr_array]


@dataclass(frozen=True, repr=False, eq=False)
class Trees(Model):
    """The nodes of all the trees in a row, each tree's in depth-first order.

    A row goes on to the next node if its value of `feature` is at most `threshold`, and else to
    node `right`. In a leaf, `feature` is -1 and `right` is a row of `leaves`. Features are counted
    through the dense columns, the categories once for each batch, and the `sparse_columns`.
    """

    roots: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    right: np.ndarray
    leaves: sparse.csr_array
    category_ranks: np.ndarray
    sparse_columns: np.ndarray

    def scores(self, features: Features) -> np.ndarray:
        n_trees = len(self.roots)
        n_ranks = len(self.category_ranks) * len(features.table.category_counts)
        width = features.dense.shape[1] + n_ranks + len(self.sparse_columns)
        scores = np.empty((len(features), self.leaves.shape[1]), np.float32)
        for rows in row_slices(len(features), max(n_trees, width // 16)):
            block = features.take(rows)
            columns = [block.dense, *_ranked_categories(block, self.category_ranks)]
            if len(self.sparse_columns):
                columns.append(block.sparse[:, self.sparse_columns].toarray())
            leaves = self._descend(np.hstack(columns))
            starts = np.arange(0, len(leaves) + 1, n_trees, dtype=np.int32)
            votes = sparse.csr_array(
                (np.full(len(leaves), 1 / n_trees, np.float32), leaves, starts),
                shape=(len(block), self.leaves.shape[0]),
            )
            scores[rows] = (votes @ self.leaves).toarray()
        return scores

    def _descend(self, X: np.ndarray) -> np.ndarray:
        """The leaf that each row reaches in each tree, row by row."""
        nodes = np.tile(self.roots, len(X))
        moving = np.flatnonzero(self.feature[nodes] >= 0)
        while len(moving):
            at = nodes[moving]
            goes_left = X[moving // len(self.roots), self.feature[at]] <= self.threshold[at]
            nodes[moving] = at = np.where(goes_left, at + 1, self.right[at])
            moving = moving[self.feature[at] >= 0]
        return self.right[nodes]


def _ranked_categories(features: Features, ranks: np.ndarray) -> np.ndarray:
    """Each category's place in each random order; shape (orders, rows, columns)."""
    starts = np.cumsum([0, *features.table.category_counts])[:-1]
    return ranks[:, features.table.categories + starts]


def _is_wide(features: Features) -> bool:
    return features.sparse.shape[1] > _MAX_SPARSE_COLUMNS


@dataclass(frozen=True)
class Forest(Member):
    """Trees on bootstrap samples. A row's held-out scores come from the trees that left it out."""

    model_type = Trees
    splits_at_random: bool
    n_trees: int
    rows_per_leaf: int
    feature_share: float
    skips_text: bool = False  # leaves a wide sparse part to other members, if there is a table too

    def objection(self, task: Task) -> str | None:
        if _is_wide(task.features) and not task.features.has_table:
            return "trees are slow and weak on text and other wide sparse rows"
        return None

    def approximation(self, task: Task) -> str | None:
        limits = []
        if len(task) > _MAX_ROWS_PER_TREE:
            limits.append(f"each tree draws {_MAX_ROWS_PER_TREE:,} of the rows")
        if self._skips_sparse(task.features):
            limits.append("the trees do not read the text")
        return ", and ".join(limits) or None

    def _skips_sparse(self, features: Features) -> bool:
        return self.skips_text and _is_wide(features) and features.has_table

    def fit(self, task: Task, seed: int) -> Trees:
        return self._fit_leaving_out(task, np.arange(0), seed)[0]

    def begin(self, task: Task, folds: Folds, seed: int) -> Start:
        if not folds.rows_are_independent:
            return self, None, None
        return self, *self._fit_leaving_out(task, folds.scored_rows, seed)

    def _fit_leaving_out(self, task: Task, rows: np.ndarray, seed: int) -> tuple[Trees, np.ndarray]:
        rng, features = np.random.default_rng(seed), task.features
        if self._skips_sparse(features):
            features = replace(features, sparse=features.sparse[:, :0])
        counts = features.table.category_counts
        orders = [
            np.concatenate([[], *(rng.permutation(count) for count in counts)])
            for _ in range(self.n_trees // _TREES_PER_BATCH)
        ]
        ranks = np.array(orders, dtype=np.float32)
        n_dense, n_categories = features.dense.shape[1], len(counts)
        first_sparse = n_dense + len(ranks) * n_categories
        held_out, trees = np.zeros((len(rows), task.n_classes), np.float32), list[_Tree]()
        for batch in range(len(ranks)):
            X = np.hstack([features.dense, _ranked_categories(features, ranks[[batch]])[0]])
            if features.sparse.shape[1]:
                X = narrow(sparse.hstack([sparse.csr_array(X), features.sparse], format="csr"))
            # Where each column of X is among the features of `Trees`.
            of_categories = n_dense + batch * n_categories + np.arange(n_categories)
            of_sparse = first_sparse + np.arange(features.sparse.shape[1] + 1)
            places = np.concatenate([np.arange(n_dense), of_categories, of_sparse])
            trees += self._grow(X, task, places, rows, held_out, rng)
        held_out /= np.maximum(held_out.sum(axis=1, keepdims=True), 1)
        return _join(trees, ranks, first_sparse), held_out

    def _grow(
        self,
        X: np.ndarray | sparse.csr_array,
        task: Task,
        places: np.ndarray,
        rows: np.ndarray,
        held_out: np.ndarray,
        rng: np.random.Generator,
    ) -> Iterator[_Tree]:
        """A batch of trees. Their votes on those `rows` that they left out go to `held_out`."""
        # Importing these takes longer than loading a model and predicting with it.
        from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier

        X = X if X.shape[1] else np.zeros((len(task), 1), np.float32)
        n_tried = max(np.sqrt(X.shape[1]), self.feature_share * min(X.shape[1], 32))
        forest = (ExtraTreesClassifier if self.splits_at_random else RandomForestClassifier)(
            _TREES_PER_BATCH,
            min_samples_leaf=min(self.rows_per_leaf, max(1, len(task) // (4 * task.n_classes))),
            max_features=round(n_tried),
            bootstrap=True,
            max_samples=min(len(task), _MAX_ROWS_PER_TREE),
            random_state=int(rng.integers(2**31)),
            n_jobs=1,
        )
        groups = rng.permutation(task.n_classes) % _CLASS_GROUPS
        forest.fit(X, groups[task.codes])
        for grown, bag in zip(forest.estimators_, forest.estimators_samples_, strict=True):
            tree, is_leaf = grown.tree_, grown.tree_.children_left < 0
            leaf_numbers = np.cumsum(is_leaf) - 1
            reached = leaf_numbers[grown.apply(X)]
            totals = np.bincount(reached[bag], task.weights[bag])
            shares = task.weights[bag] / totals[reached[bag]]
            shape = (len(totals), task.n_classes)
            leaves = sparse.csr_array((shares, (reached[bag], task.codes[bag])), shape=shape)
            left_out = np.flatnonzero(np.bincount(bag, minlength=len(task))[rows] == 0)
            votes = leaves[reached[rows[left_out]]].tocoo()
            held_out[left_out[votes.row], votes.col] += votes.data
            # Rounding down keeps every float32 value on the side where scikit-learn puts it.
            threshold = tree.threshold.astype(np.float32)
            np.nextafter(threshold, -np.inf, out=threshold, where=threshold > tree.threshold)
            feature = np.where(is_leaf, -1, places[tree.feature.clip(min=0)]).astype(np.int32)
            right = np.where(is_leaf, leaf_numbers, tree.children_right).astype(np.int32)
            yield feature, threshold, right, narrow(leaves)


def _join(trees: list[_Tree], category_ranks: np.ndarray, first_sparse: int) -> Trees:
    *nodes, leaves = zip(*trees, strict=True)
    sizes = [len(own) for own in nodes[0]]
    roots = np.cumsum([0, *sizes[:-1]], dtype=np.int32)
    first_leaves = np.cumsum([0, *(own.shape[0] for own in leaves[:-1])], dtype=np.int32)
    feature, threshold, right = map(np.concatenate, nodes)
    right += np.where(feature < 0, first_leaves.repeat(sizes), roots.repeat(sizes))
    is_sparse = feature >= first_sparse
    sparse_columns, renumbered = np.unique(feature[is_sparse] - first_sparse, return_inverse=True)
    feature[is_sparse] = first_sparse + renumbered
    all_leaves = sparse.vstack(leaves, format="csr")
    return Trees(roots, feature, threshold, right, all_leaves, category_ranks, sparse_columns)
