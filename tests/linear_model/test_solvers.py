"""The compiled, lazy solvers against a general optimiser and against the literal algorithm."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import minimize
from sklearn.base import clone
from sklearn.metrics.pairwise import pairwise_kernels

from skautkc import MirrorDescentClassifier
from skautkc.linear_model import _rows, _solvers
from skautkc.linear_model._bound import Geometry
from skautkc.linear_model._solvers import Problem
from tests.linear_model.literal_descent import (
    GEOMETRIES,
    LiteralSet,
    descend,
    lengths,
    score_gradients,
)

every_geometry = pytest.mark.parametrize("geometry", GEOMETRIES)


@pytest.fixture
def order(monkeypatch):
    """Fills with the rows that models step on, as positions among those that have a weight."""
    drawn, draw = [], _solvers.Sampler.draw

    def draw_and_record(*args):
        for rows in draw(*args):
            drawn.extend(rows)
            yield rows

    monkeypatch.setattr(_solvers.Sampler, "draw", draw_and_record)
    return drawn


def make_rows(n_classes, n_rows=60, n_features=5, seed=0):
    rng = np.random.default_rng(seed)
    y = np.r_[np.arange(n_classes), rng.integers(n_classes, size=n_rows - n_classes)]
    X = rng.normal(size=(n_classes, n_features))[y] + rng.normal(size=(n_rows, n_features))
    return X, y, rng.uniform(0.2, 2, n_rows)


def as_reported(W):
    return W[1:] - W[:1] if len(W) == 2 else W


def weights_of(model):
    return np.c_[model.coef_, model.intercept_ / model.intercept_scaling_]


@every_geometry
@pytest.mark.parametrize(("n_classes", "k"), [(2, 1), (3, 1), (5, 3)])
@pytest.mark.parametrize("alpha", [0.05, 3, 30])
def test_a_step_equals_a_general_constrained_solver(geometry, n_classes, k, alpha):
    rng = np.random.default_rng(n_classes)
    radius, priors = 0.3, rng.uniform(0.1, 1, n_classes) if geometry == "prior" else None
    space = LiteralSet(geometry, radius, n_classes, k, priors)
    Z = space.step(rng.normal(size=(n_classes, 3)) / 2, 0, 0) * 0.9
    W, x, y = space.weights(Z), np.array([[0.6, -0.3, 0.5]]), np.array([1])
    gradient = score_gradients(W, x, y, k).T @ x
    assert gradient.any()

    ours = Geometry(geometry, radius, n_classes, k, priors)
    rates, draws = np.array([alpha * ours.dual_rate]), [np.array([0])]
    problem = Problem(_rows.Rows(x[:, :2]), y, rates, draws, x[0, 2], ours)
    stepped = space.weights(_solvers.solve_linear(problem, Z).dual)

    p = space.p if space.is_l1l2 else 2
    factor = space.kappa * radius ** (2 - p) if space.is_l1l2 else 1

    def slope_at(V):
        return factor * np.maximum(lengths(V), 1e-300)[:, None] ** (p - 2) * V

    slope = slope_at(W)

    def objective(V):
        return np.sum((alpha * gradient - slope) * V) + factor / p * np.sum(lengths(V) ** p)

    reference = minimize(
        lambda v: objective(v.reshape(W.shape)) / (1 + alpha),
        np.full(W.size, 0.01),
        method="SLSQP",
        jac=lambda v: (
            (alpha * gradient - slope + slope_at(v.reshape(W.shape))).ravel() / (1 + alpha)
        ),
        constraints={"type": "ineq", "fun": lambda v: space.slack(v.reshape(W.shape))},
        options={"ftol": 1e-14, "maxiter": 300},
    ).x.reshape(W.shape)
    assert space.slack(stepped).min() > -1e-12
    np.testing.assert_allclose(stepped, reference, atol=1e-4)


@every_geometry
@pytest.mark.parametrize(
    ("n_classes", "k", "radius", "step_scale"),
    # Long steps in a small set shrink the scales until they are folded, or wipe rows.
    [(2, 1, 2, 1), (6, 1, 5, 1), (6, 3, 30, 1), (6, 2, 0.5, 37)],
)
def test_fit_equals_the_literal_algorithm(order, geometry, n_classes, k, radius, step_scale):
    X, y, weights = make_rows(n_classes)
    model = MirrorDescentClassifier(
        geometry=geometry,
        radius=radius,
        k=k,
        step_scale=step_scale,
        max_epochs=10,
        intercept_scaling=0.7,
        random_state=0,
    ).fit(X, y, weights)

    A = np.c_[X, np.full(len(X), 0.7)]
    space = LiteralSet(geometry, radius, n_classes, k, model.priors_)
    alpha = step_scale * space.U / (space.G * lengths(A).max() * weights.mean()) * np.sqrt(2 / 600)
    expected = descend(space, A, y, np.full(60, weights.mean()), order, np.full(600, alpha))
    for kernel, rows in product([None, "linear"], [X, sparse.csr_array(X)]):
        model.set_params(kernel=kernel).fit(rows, y, weights)
        assert model.step_size_ == pytest.approx(alpha)
        np.testing.assert_allclose(weights_of(model), as_reported(expected), atol=1e-8)


@every_geometry
@pytest.mark.parametrize("kernel", [None, "linear"])
def test_partial_fit_equals_the_literal_algorithm(order, geometry, kernel):
    X, y, weights = make_rows(4, n_rows=150)
    priors = [4, 3, 2, 1]
    model = MirrorDescentClassifier(
        geometry=geometry, radius=1.5, k=2, priors=priors, kernel=kernel, random_state=0
    )
    rows, alphas = [], []
    for number, batch in enumerate(np.split(np.arange(150), [20, 21, 90])):
        part = sparse.csr_array(X[batch]) if number == 2 else X[batch]
        model.partial_fit(part, y[batch], range(4), weights[batch])
        rows.extend(batch[order[len(rows) :]])
        alphas.extend([model.step_size_] * len(batch))
    assert sorted(rows) == list(range(150))
    space = LiteralSet(geometry, 1.5, 4, 2, priors)
    expected = descend(space, np.c_[X, np.ones(150)], y, weights, rows, alphas)
    np.testing.assert_allclose(weights_of(model), expected, atol=1e-9)


@every_geometry
@pytest.mark.parametrize("step_scale", [1, 37, 1e4])
def test_wide_sparse_rows_equal_dense_ones(geometry, step_scale, monkeypatch):
    monkeypatch.setattr(_solvers, "_STEPS_BETWEEN_NORMS", 1)
    monkeypatch.setattr(_solvers, "_STEPS_PER_DRAW", 1)
    rng = np.random.default_rng(0)
    X = sparse.csr_array(rng.random((200, 600)) * (rng.random((200, 600)) < 0.01))
    y, weights = np.minimum(rng.geometric(0.3, 200), 12), rng.uniform(0.5, 1, 200)
    model = MirrorDescentClassifier(
        geometry=geometry, radius=2, step_scale=step_scale, max_epochs=8, random_state=0
    )
    dense = clone(model).fit(X.toarray(), y, weights)
    np.testing.assert_allclose(weights_of(model.fit(X, y, weights)), weights_of(dense), atol=1e-8)


def test_repeated_sparse_entries_add_up_and_stay_as_given():
    X, y, _ = make_rows(3)
    halves = sparse.csr_matrix(
        (np.c_[X, X].ravel() / 2, np.tile(np.arange(5), 120), np.arange(0, 601, 10)), X.shape
    )
    model = MirrorDescentClassifier(standardize=False, random_state=0)
    np.testing.assert_allclose(model.fit(halves, y).coef_, clone(model).fit(X, y).coef_)
    assert halves.nnz == 600


@every_geometry
@pytest.mark.parametrize("kernel", ["rbf", "poly", "laplacian", "chi2", "cosine"])
@pytest.mark.parametrize("rows_per_support", [0, 16], ids=["afresh", "kept"])
def test_a_kernel_equals_its_explicit_features(geometry, kernel, rows_per_support, monkeypatch):
    monkeypatch.setattr(_solvers, "_ROWS_PER_SUPPORT", rows_per_support)
    monkeypatch.setattr(_solvers, "TILE_ROWS", 50)
    monkeypatch.setattr(_rows, "TILE_ROWS", 25)
    monkeypatch.setattr(_rows, "_TILE_CELLS", 1000)
    X, y, weights = make_rows(4)
    X = np.abs(X)
    gram = pairwise_kernels(X, metric=kernel, filter_params=True, gamma=0.3)
    values, vectors = np.linalg.eigh(gram)
    features = vectors * np.sqrt(values.clip(0))
    model = MirrorDescentClassifier(geometry=geometry, radius=3, max_epochs=4, random_state=0)
    expected = model.fit(features, y, weights).decision_function(features)
    model.set_params(kernel=kernel, gamma=0.3).fit(X, y, weights)
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-8)
    assert not hasattr(model, "coef_")


@given(
    geometry=st.sampled_from(GEOMETRIES),
    n_classes=st.integers(3, 30),
    k=st.integers(1, 40),
    radius=st.floats(1e-3, 1e3),
    step_scale=st.floats(1e-2, 1e4),
    seed=st.integers(0, 100),
)
def test_the_output_lies_in_its_set(geometry, n_classes, k, radius, step_scale, seed):
    X, y, weights = make_rows(n_classes, seed=seed)
    model = MirrorDescentClassifier(
        geometry=geometry, radius=radius, k=k, step_scale=step_scale, random_state=seed
    ).fit(X, y, weights)
    space = LiteralSet(geometry, radius, n_classes, priors=model.priors_)
    assert space.slack(weights_of(model)).min() > -1e-9 * radius


@pytest.mark.parametrize("sampling", ["replacement", "reshuffle", "single_pass"])
def test_each_sampling_draws_the_rows_it_says(order, sampling):
    X, y, _ = make_rows(3)
    model = MirrorDescentClassifier(sampling=sampling, max_epochs=3, random_state=0).fit(X, y)
    epochs = np.reshape(order, (-1, 60))
    assert len(epochs) == model.max_epochs_ == (1 if sampling == "single_pass" else 3)
    assert model.n_steps_ == len(order)
    assert {len(set(epoch)) == 60 for epoch in epochs} == {sampling != "replacement"}
    assert len({tuple(epoch) for epoch in [*epochs, range(60)]}) == len(epochs) + 1


@pytest.mark.parametrize(
    ("sampling", "n_epochs", "slack"),
    [("replacement", 1000, 0.15), ("reshuffle", 1000, 0.06), ("single_pass", 1, 1)],
)
def test_rows_are_drawn_in_proportion_to_their_weights(order, sampling, n_epochs, slack):
    X, y, weights = make_rows(3)
    weights[:5] = 0
    model = MirrorDescentClassifier(sampling=sampling, max_epochs=n_epochs, random_state=0)
    model.fit(X, y, weights**3)
    counts = np.bincount(np.flatnonzero(weights)[order], minlength=60) / n_epochs
    np.testing.assert_allclose(counts, 55 * weights**3 / np.sum(weights**3), atol=slack)
    assert not counts[:5].any()
    assert model.n_steps_ == 55 * n_epochs
