"""Each loss for one row, written as its definition reads, in plain Python."""

import itertools
import math

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax

SURROGATES = {
    "square": lambda t: (1 - t) ** 2,
    "exp": lambda t: math.exp(-t),
    "logistic": lambda t: math.log(1 + math.exp(-t)),
    "hinge": lambda t: max(0, 1 - t),
}


def rival_leads(s, y):
    return sorted((s[j] - s[y] for j in range(len(s)) if j != y), reverse=True)


def autkc(surrogate):
    def loss(s, y, k, rivals_only=False):
        p = s if surrogate == "hinge" else softmax(s)
        others = [p[j] for j in range(len(s)) if j != y or not rivals_only]
        largest = sorted(others, reverse=True)[: k + 1]
        return sum(SURROGATES[surrogate](p[y] - other) for other in largest) / k

    return loss


def sigmoid(s, y, k, temperature=1.0):
    return np.mean([1 / (1 + math.exp(-a / temperature)) for a in rival_leads(s, y)[:k]])


def cross_entropy(s, y, k, label_smoothing=0.0):
    log_p = np.log(softmax(s))
    return -(1 - label_smoothing) * log_p[y] - label_smoothing * log_p.mean()


def hinge_v2(s, y, k):
    return max(0, np.mean(sorted([0] + [1 + a for a in rival_leads(s, y)], reverse=True)[:k]))


def hinge_v5(s, y, k, epsilon=0.0, margin=1.0):
    assert epsilon == 0
    return max(0, margin + sorted(s, reverse=True)[k] - s[y])


def top_k_entropy(s, y, k):
    a = rival_leads(s, y)
    u = next(u for u in range(k) if a[u] <= logsumexp(a[u:]) - math.log(k - u) + 1e-12)
    z = sum(a[:u]) + u * math.log(k) + (k - u) * (logsumexp(a[u:]) - math.log(1 - u / k))
    return math.log(1 + math.exp(z / k))


def top_k_entropy_by_optimising(s, y, k):
    a = np.array(rival_leads(s, y))
    result = minimize(
        lambda x: -(a @ x - x @ np.log(x) - (1 - x.sum()) * math.log(max(1 - x.sum(), 1e-12))),
        np.full(len(a), 0.5 / len(a)),
        bounds=[(1e-12, 1)] * len(a),
        constraints={"type": "ineq", "fun": lambda x: np.append(x.sum() / k - x, 1 - x.sum())},
        method="SLSQP",
        tol=1e-12,
    )
    return -result.fun


def smooth_hinge(s, y, k, temperature=1.0, margin=1.0):
    sets = list(itertools.combinations(range(len(s)), k))
    mean = {S: np.mean([s[j] for j in S]) for S in sets}
    every = logsumexp([(margin * (y not in S) + mean[S]) / temperature for S in sets])
    with_true = logsumexp([mean[S] / temperature for S in sets if y in S])
    return temperature * (every - with_true)


LITERAL = {
    **{f"autkc_{surrogate}": autkc(surrogate) for surrogate in SURROGATES},
    "autkc_sigmoid": sigmoid,
    "cross_entropy": cross_entropy,
    "hinge": lambda s, y, k: max(0, 1 + rival_leads(s, y)[0]),
    "top_k_hinge_v1": lambda s, y, k: max(0, 1 + rival_leads(s, y)[k - 1]),
    "top_k_hinge_v2": hinge_v2,
    "top_k_hinge_v3": lambda s, y, k: np.mean([max(0, 1 + a) for a in rival_leads(s, y)[:k]]),
    "top_k_hinge_v4": lambda s, y, k: max(0, np.mean([1 + a for a in rival_leads(s, y)[:k]])),
    "top_k_hinge_v5": hinge_v5,
    "truncated_entropy": lambda s, y, k: math.log(1 + np.exp(rival_leads(s, y)[k - 1 :]).sum()),
    "top_k_entropy": top_k_entropy,
    "smooth_top_k_hinge": smooth_hinge,
    "noised_top_k_hinge": hinge_v5,
}
