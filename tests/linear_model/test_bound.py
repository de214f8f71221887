"""The bounds: their values, that they hold, and that they refuse where the proof does not apply."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.preprocessing import normalize

from skautkc import MirrorDescentClassifier
from tests.linear_model.literal_descent import GEOMETRIES, LiteralSet, best_risk_floor, risk

PRIORS = [6, 5, 4, 3, 2, 1]
every_geometry = pytest.mark.parametrize("geometry", GEOMETRIES)


@pytest.fixture
def unit_blobs(blobs):
    return normalize(blobs[0]), blobs[1]


def fixed_model(geometry, **params):
    params = {"radius": 2, "priors": PRIORS, "fit_intercept": False, "random_state": 0} | params
    return MirrorDescentClassifier(geometry=geometry, **params)


def floor_for(model, X, y, weights=1):
    space = LiteralSet(model.geometry, model.radius, 6, model.k, PRIORS)
    long_run = clone(model).set_params(max_epochs=100).fit(X, y, weights)
    return best_risk_floor(space, long_run.coef_, X, y, weights)


@every_geometry
@pytest.mark.parametrize("k", [1, 3])
@pytest.mark.parametrize("radius", [0.05, 2])
def test_values_follow_the_formulas(unit_blobs, geometry, k, radius):
    X, y = unit_blobs
    model = fixed_model(geometry, k=k, radius=radius, max_epochs=10, class_weight={2: 1.5})
    model.fit(3 * X, y, sample_weight=2.0)
    space = LiteralSet(geometry, radius, 6, k, PRIORS)
    mean_weight = 2 * (5 + 1.5) / 6
    expected = np.sqrt(2 / 2400) * space.U * space.G * 3 * mean_weight
    gap = radius * 3 * (1 if geometry == "l1l2" else 2)
    deviation = mean_weight * min(2 * gap, 1 + gap) * np.sqrt(2 * np.log(20) / 2400)
    assert model.excess_risk_bound() == pytest.approx(expected)
    assert model.excess_risk_bound(0.05) == pytest.approx(expected + deviation)
    model.set_params(step_scale=4).fit(3 * X, y, sample_weight=2.0)
    assert model.excess_risk_bound() == pytest.approx(expected * (4 + 1 / 4) / 2)


def test_partial_fit_counts_every_step_and_the_largest_row_and_weight(unit_blobs):
    X, y = unit_blobs
    model, alphas = fixed_model("euclidean"), []
    for rows, length, weight in [(slice(40), 1, 1), (slice(40, 99), 2, 5), (slice(99, 240), 1, 1)]:
        model.partial_fit(length * X[rows], y[rows], range(6), weight)
        alphas += [model.step_size_] * len(y[rows])
    space, alphas = LiteralSet("euclidean", 2, 6), np.array(alphas)
    expected = (space.U**2 + (space.G * 2 * 5) ** 2 / 2 * alphas @ alphas) / alphas.sum()
    assert model.excess_risk_bound() == pytest.approx(expected)
    # The longer and heavier rows did not change the steps, which the proof fixes in advance.
    assert alphas[-1] == pytest.approx(alphas[0] * np.sqrt(40 / 240))


@every_geometry
@pytest.mark.parametrize(("k", "weighted"), [(1, False), (1, True), (2, True), (5, False)])
def test_the_mean_excess_training_risk_is_under_the_bound(unit_blobs, geometry, k, weighted):
    X, y = unit_blobs
    weights = np.geomspace(0.05, 20, len(y)) if weighted else 1
    model = fixed_model(geometry, k=k)
    floor = floor_for(model, X, y, weights)
    for max_epochs in (1, 10):
        fits = [
            clone(model).set_params(max_epochs=max_epochs, random_state=seed).fit(X, y, weights)
            for seed in range(5)
        ]
        excess = np.mean([risk(fit.coef_, X, y, k, weights) for fit in fits]) - floor
        assert 0 <= excess <= fits[0].excess_risk_bound()
    assert fits[0].excess_risk_bound() < risk(np.zeros((6, 8)), X, y, k, weights) - floor


@every_geometry
@pytest.mark.parametrize("n_batches", [1, 3])
def test_the_high_probability_bound_covers_the_population(unit_blobs, geometry, n_batches):
    X, y = unit_blobs
    rng, model = np.random.default_rng(0), fixed_model(geometry)
    floor, excesses = floor_for(model, X, y), []
    for _ in range(20):
        model = fixed_model(geometry)
        for rows in rng.integers(len(y), size=(n_batches, 1500 // n_batches)):
            model.partial_fit(X[rows], y[rows], range(6))
        excesses.append(risk(model.coef_, X, y, 1) - floor)
    assert np.mean(excesses) <= model.excess_risk_bound()
    for delta in (0.5, 0.05):
        assert np.mean(np.array(excesses) > model.excess_risk_bound(delta)) <= delta


@pytest.mark.parametrize(
    ("params", "remedy"),
    [
        ({"sampling": "reshuffle"}, "sampling='replacement'"),
        ({"radius": "auto"}, "radius=<a number>"),
        ({"geometry": "prior"}, "priors=<an array>"),
        ({"kernel": "rbf"}, "gamma=<a number>"),
        ({"standardize": True}, "standardize=False"),
        ({"class_weight": "balanced"}, "class_weight=<a dict>"),
    ],
)
def test_no_bound_without_a_proof(blobs, params, remedy):
    model = MirrorDescentClassifier(radius=1, sampling="single_pass", max_epochs=2)
    assert model.fit(*blobs).excess_risk_bound() > 0
    with pytest.raises(ValueError, match=remedy):
        model.set_params(**params).fit(*blobs).excess_risk_bound()
    assert model.set_params(sampling="replacement").fit(*blobs).excess_risk_bound() > 0


def test_partial_fit_keeps_the_bound_only_after_a_single_pass(blobs):
    X, y = blobs
    model = MirrorDescentClassifier(radius=1, sampling="single_pass").fit(X[:120], y[:120])
    assert model.partial_fit(X[120:], y[120:]).excess_risk_bound() > 0
    model.set_params(sampling="replacement").fit(X[:120], y[:120]).partial_fit(X[120:], y[120:])
    with pytest.raises(ValueError, match="sampling='single_pass'"):
        model.excess_risk_bound()


def test_the_bound_describes_the_fit_and_not_later_settings(blobs):
    model = MirrorDescentClassifier(radius=1).fit(*blobs)
    bound = model.excess_risk_bound()
    model.set_params(radius=9, geometry="l1l2", sampling="reshuffle", k=3, step_scale=2)
    assert model.excess_risk_bound() == bound


@pytest.mark.parametrize("delta", [0, 1, -0.1, np.nan, "0.1", True])
def test_delta_is_a_probability(blobs, delta):
    with pytest.raises(ValueError, match="delta"):
        MirrorDescentClassifier().fit(*blobs).excess_risk_bound(delta)


def test_no_bound_before_fit():
    with pytest.raises(NotFittedError):
        MirrorDescentClassifier().excess_risk_bound()
