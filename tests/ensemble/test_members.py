from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from sklearn.ensemble import ExtraTreesClassifier

from skautkc._columns import Table
from skautkc.ensemble import _forest, _kernel
from skautkc.ensemble._forest import Forest
from skautkc.ensemble._kernel import Kernel
from skautkc.ensemble._task import FeatureScaler, Folds, Task


def task_of(X, codes, weights=None):
    table = X if isinstance(X, Table) else Table.of_matrix(X)
    features = FeatureScaler.fit(table, is_text=False).apply(table, "cpu")
    weights = np.ones(len(codes)) if weights is None else weights
    return Task(features, codes, weights, np.ones_like(codes), np.arange(codes.max() + 1))


def leaving_out(member, task):
    return member._fit_leaving_out(task, np.arange(len(task)), 0)


@pytest.mark.parametrize("limits", [(1000, 0), (0, 40)], ids=["exact", "landmarks"])
def test_the_kernels_formula_equals_a_fit_without_the_row(blobs, monkeypatch, limits):
    monkeypatch.setattr(_kernel, "_DENSE_LIMITS", limits)
    weights = np.random.default_rng(0).uniform(0.5, 1.5, 240)
    _, held_out = leaving_out(Kernel(), task_of(*blobs, weights))
    for row in (0, 17, 239):
        task = task_of(*blobs, np.where(np.arange(240) == row, 1e-12, weights))
        expected = Kernel().fit(task, 0).scores(task.features.take([row]))
        np.testing.assert_allclose(held_out[[row]], expected, atol=2e-3)


def test_the_kernel_weighs_columns_by_relevance_where_that_helps(blobs):
    X = np.hstack([blobs[0][:, :3], np.random.default_rng(0).normal(size=(240, 60))])
    folds = Folds([(np.arange(180), np.arange(180, 240))], np.arange(180, 240), False)
    assert Kernel().begin(task_of(X, blobs[1]), folds, 0)[0].by_relevance


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_stored_trees_give_scikit_learns_probabilities(blobs, container, monkeypatch):
    grown = []

    class Spy(ExtraTreesClassifier):
        def fit(self, X, groups):
            grown.append((self, groups))
            return super().fit(X, groups)

    task = task_of(container(blobs[0]), blobs[1])
    monkeypatch.setattr("sklearn.ensemble.ExtraTreesClassifier", Spy)
    trees = Forest(True, n_trees=8, rows_per_leaf=3, feature_share=0.5).fit(task, 0)
    X = task.features.dense if container is np.asarray else task.features.sparse
    expected = np.mean([forest.predict_proba(X)[:, groups[:6]] for forest, groups in grown], axis=0)
    np.testing.assert_allclose(trees.scores(task.features), expected, atol=1e-6)


def test_trees_tell_apart_more_classes_than_they_are_grown_on(monkeypatch):
    monkeypatch.setattr(_forest, "_CLASS_GROUPS", 8)
    codes = np.arange(400) % 50
    table = Table.of_matrix(codes[:, None] // 10.0)
    task = task_of(replace(table, categories=codes[:, None] % 10, category_counts=(10,)), codes)
    trees, held_out = leaving_out(Forest(True, 24, 1, 1.0), task)
    assert np.mean(held_out.argmax(axis=1) == codes) > 0.97
    assert np.array_equal(trees.scores(task.features).argmax(axis=1), codes)
    assert trees.leaves.nnz <= 24 * 50


def test_the_embedding_kernel_ignores_the_ngrams(blobs):
    dense = replace(Table.of_matrix(np.empty((240, 0))), embeddings=blobs[0].astype(np.float32))
    both = replace(dense, sparse=sparse.random_array((240, 30), density=0.3, format="csr"))
    kernel = Kernel(reads_sparse=False)
    scores = [leaving_out(kernel, task_of(table, blobs[1]))[1] for table in (dense, both)]
    np.testing.assert_allclose(*scores, atol=1e-4)
    assert kernel.is_relevant(task_of(both, blobs[1]))
    assert not kernel.is_relevant(task_of(*blobs))
