"""Mirror descent as the formulas state it: dense, eager and slow."""

import math

import numpy as np
from scipy.optimize import brentq

GEOMETRIES = ["euclidean", "prior", "l1l2"]


class LiteralSet:
    def __init__(self, geometry, radius, n_classes, k=1, priors=None):
        self.is_l1l2, self.radius, self.k = geometry == "l1l2", radius, k
        self.radii = np.full(n_classes, float(radius))
        if geometry == "prior":
            self.radii *= (np.asarray(priors) / np.max(priors)) ** 0.25
        self.q = max(1, math.log(n_classes))
        self.p = 1 + 1 / self.q
        self.kappa = self.q * n_classes ** (1 / self.q)
        if self.is_l1l2:
            self.U, self.G = math.sqrt(self.kappa * radius**2 / self.p), 1
        else:
            self.U, self.G = math.sqrt(np.sum(self.radii**2) / 2), math.sqrt(1 + 1 / k)

    def weights(self, Z):
        return self.radius * lengths(Z)[:, None] ** (self.q - 1) * Z if self.is_l1l2 else Z

    def step(self, Z, gradient, alpha):
        if not self.is_l1l2:
            Z = Z - alpha * gradient
            return Z * (self.radii / np.maximum(lengths(Z), self.radii))[:, None]
        Z = Z - alpha / (self.kappa * self.radius) * gradient
        t = lengths(Z)
        if np.sum(t**self.q) <= 1:
            return Z
        cut = brentq(lambda c: np.sum(np.maximum(t - c, 0) ** self.q) - 1, 0, t.max(), xtol=1e-15)
        return Z * np.maximum(0, 1 - cut / np.maximum(t, 1e-300))[:, None]

    def slack(self, W):
        return (
            self.radius - lengths(W).sum(keepdims=True) if self.is_l1l2 else self.radii - lengths(W)
        )


def lengths(W):
    return np.linalg.norm(W, axis=1)


def top_rivals(scores, y, k):
    """Each row's k best rivals, the first class winning a tie, and their hinge losses."""
    rows = np.arange(len(y))
    losses = 1 + scores - scores[rows, y, None]
    others = scores.copy()
    others[rows, y] = -np.inf
    rivals = np.argsort(-others, axis=1, kind="stable")[:, :k]
    return rivals, np.maximum(np.take_along_axis(losses, rivals, axis=1), 0)


def risk(W, X, y, k, weights=1):
    return np.mean(weights * top_rivals(X @ W.T, y, k)[1].mean(axis=1))


def score_gradients(W, X, y, k):
    rivals, losses = top_rivals(X @ W.T, y, k)
    gradients = np.zeros((len(y), len(W)))
    np.put_along_axis(gradients, rivals, (losses > 0) / k, axis=1)
    gradients[np.arange(len(y)), y] = -gradients.sum(axis=1)
    return gradients


def descend(space, X, y, weights, order, alphas):
    """The average of the iterates before each step, weighted by the steps' sizes."""
    Z = np.zeros((len(space.radii), X.shape[1]))
    total = Z.copy()
    for t, alpha in zip(order, alphas, strict=True):
        W = space.weights(Z)
        total += alpha * W
        gradient = weights[t] * score_gradients(W, X[[t]], y[[t]], space.k).T @ X[[t]]
        Z = space.step(Z, gradient, alpha)
    return total / np.sum(alphas)


def best_risk_floor(space, W, X, y, weights=1):
    """A lower bound on the best risk in the set, by weak duality. A good W makes it tight."""
    gradients = score_gradients(W, X, y, space.k) * np.reshape(weights, (-1, 1))
    pull = lengths(gradients.T @ X / len(y))
    most_gain = space.radius * pull.max() if space.is_l1l2 else space.radii @ pull
    return -gradients[np.arange(len(y)), y].mean() - most_gain
