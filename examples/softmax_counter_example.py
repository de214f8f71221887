"""Shows that the best softmax output for an AUTKC loss need not rank the top k classes.

With the outputs sorted as the class probabilities are, the expected loss is convex in them, so a
constrained solver finds its true minimum.
"""

import numpy as np
import torch
from scipy.optimize import minimize

from skautkc.losses import make_loss

K = 3
TRUTH = np.array([0.5, 0.25, 0.12, 0.06, 0.03, 0.02, 0.01, 0.005, 0.003, 0.002])
SURROGATES = {
    "autkc_square": lambda t: (1 - t) ** 2,
    "autkc_exp": lambda t: np.exp(-t),
    "autkc_logistic": lambda t: np.log1p(np.exp(-t)),
}


def best_outputs(surrogate):
    def expected_loss(p):
        return TRUTH @ surrogate(p[:, None] - p[: K + 1]).sum(1) / K

    constraints = [
        {"type": "eq", "fun": lambda p: p.sum() - 1},
        {"type": "ineq", "fun": lambda p: -np.diff(p)},
    ]
    bounds = [(0, 1)] * len(TRUTH)
    return minimize(expected_loss, TRUTH, bounds=bounds, constraints=constraints, tol=1e-14).x


def library_loss(name, p):
    scores = torch.tensor(p).clamp(min=1e-300).log().expand(len(p), -1)
    return TRUTH @ make_loss(name, K, reduction="none")(scores, torch.arange(len(p))).numpy()


if __name__ == "__main__":
    print(f"{'class probabilities':20}", *(f"{p:.3f}" for p in TRUTH))
    for name, surrogate in SURROGATES.items():
        best = best_outputs(surrogate)
        gain = f"loss {library_loss(name, best):.4f}, against {library_loss(name, TRUTH):.4f}"
        print(f"{name:20}", *(f"{p:.3f}" for p in best), f"  {gain}")
    print(f"Each minimum ties class {K} with the classes below it.")
