"""Turns the members' scores into one set of probabilities, in three steps.

A link makes each member's scores into probabilities, those are averaged with weights, and the
average is sharpened or flattened until the top label is right as often as it claims.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from skautkc._blocks import row_slices
from skautkc._calibration import fit_sharpness, log_softmax, sharpened

# A few parameters need no more scores than this.
_MAX_ROWS = 20_000
_EXACT_RANKS = 32
_PLAIN_LINK = np.array([1.0, 0.0])
# Above 0, so that a link keeps the order of the scores whatever a few held-out rows say.
_LINK_BOUNDS = [(0.0, None), (0.01, None)]
_LINK_PENALTY = 0.3
_HEAD_START_ROWS, _HEAD_START_SHARE = 50, 0.06
_NEGLIGIBLE_WEIGHT = 0.005


@dataclass(frozen=True)
class Blend:
    """A member's scores are NaN for a class that it never saw.

    There it defers to the `informed` members, which know a codebook's classes without rows.
    """

    links: dict[str, np.ndarray]
    weights: dict[str, float]
    sharpness: np.ndarray
    informed: tuple[str, ...] = ()

    @classmethod
    def fit(
        cls,
        scores: dict[str, np.ndarray],
        codes: np.ndarray,
        weights: np.ndarray,
        seed: int,
        informed: tuple[str, ...] = (),
        ranker: str | None = None,
    ) -> "Blend":
        """Learn from each member's held-out scores for the same rows.

        The `ranker` was trained to rank, which the log-loss undervalues, so it has a head start.
        """
        sample = np.random.default_rng(seed).permutation(len(codes))[:_MAX_ROWS]
        scores, sizes = _condensed(scores, codes, sample)
        weights = weights[sample] / weights[sample].mean()
        # A row of a class that nobody saw counts only as a miss, at the end.
        knows = {name: ~np.isnan(own[:, 0]) for name, own in scores.items()}
        links = {
            name: _fit_link(scores[name][known], weights[known], sizes)
            for name, known in knows.items()
        }
        blend = cls(links, {}, np.zeros(2), informed)
        chances = np.array([own[:, 0] for own in blend._linked(scores, sizes).values()])
        counted = weights * np.any(list(knows.values()), axis=0)
        # Each member starts with credit for one row, which steadies the shares of a small set.
        head_start = min(_HEAD_START_ROWS, _HEAD_START_SHARE * len(sample))
        credits = np.array([1 + head_start * (name == ranker) for name in scores])
        shares = _fit_shares(chances.astype(float), counted, credits)
        blend = replace(blend, weights=dict(zip(scores, shares.tolist(), strict=True)))
        log_proba = blend._log_mean(scores, sizes)
        is_right = log_proba[:, 0] > log_proba[:, 1:].max(axis=1)
        return replace(blend, sharpness=fit_sharpness(log_proba, sizes, is_right, weights))

    def log_proba(self, scores: dict[str, np.ndarray]) -> np.ndarray:
        """`scores` may lack the members of weight 0."""
        sizes = np.ones(next(iter(scores.values())).shape[1], np.float32)
        return sharpened(self._log_mean(scores, sizes), self.sharpness, sizes)

    def _log_mean(self, scores: dict[str, np.ndarray], sizes: np.ndarray) -> np.ndarray:
        linked = self._linked({n: scores[n] for n, w in self.weights.items() if w}, sizes)
        mean = sum(self.weights[name] * proba for name, proba in linked.items())
        return np.log(np.maximum(mean, np.finfo(np.float32).tiny))

    def _linked(self, scores: dict[str, np.ndarray], sizes: np.ndarray) -> dict[str, np.ndarray]:
        linked = {}
        for name, own in scores.items():
            (logs, plain), link = _terms(own, sizes), self.links[name].tolist()
            linked[name] = np.exp(log_softmax(link[0] * logs + link[1] * plain, sizes))
        informed = [linked[name] for name in self.informed if name in linked]
        for name in linked.keys() - self.informed if informed else ():
            unknown = np.where(np.isnan(scores[name]), sum(informed) / len(informed), 0)
            linked[name] = linked[name] * (1 - unknown @ sizes).clip(min=0)[:, None] + unknown
        return linked


def _condensed(
    scores: dict[str, np.ndarray], codes: np.ndarray, sample: np.ndarray
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The sample's scores in few columns, and how many classes each stands for.

    The true class comes first, then the best ones, then the middle one of each run of lower ranks.
    """
    n_classes = next(iter(scores.values())).shape[1]
    edges = np.arange(min(n_classes, _EXACT_RANKS) + 1)
    edges = np.union1d(edges, np.geomspace(edges[-1], n_classes, _EXACT_RANKS).round().astype(int))
    ranks, columns = (edges[:-1] + edges[1:]) // 2, []
    for block in row_slices(len(sample), n_classes, 2**21):
        total = np.sum([np.fmax(own[sample[block]], 0) for own in scores.values()], axis=0)
        total[np.arange(len(total)), codes[sample[block]]] = np.inf
        columns.append(np.argsort(-total, axis=1)[:, ranks])
    chosen = sample[:, None], np.vstack(columns)
    return {name: own[chosen] for name, own in scores.items()}, np.diff(edges).astype(np.float32)


def _terms(scores: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The logarithm suits a probability, and the score itself a regression's output or a vote."""
    return np.stack([np.log(np.fmax(scores, 0) + 0.01 / sizes.sum()), 4 * np.nan_to_num(scores)])


def _fit_link(scores: np.ndarray, weights: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The factors of the terms that give the least log-loss."""
    if not len(scores):
        return _PLAIN_LINK
    terms = _terms(scores, sizes)

    def loss_and_gradient(link: np.ndarray) -> tuple[float, np.ndarray]:
        log_proba = log_softmax(np.tensordot(link.astype(np.float32), terms, 1), sizes)
        slopes = np.einsum("tij,ij->ti", terms, np.exp(log_proba) * sizes) - terms[:, :, 0]
        drift = link - _PLAIN_LINK
        loss = _LINK_PENALTY * drift @ drift - weights @ log_proba[:, 0]
        return loss / len(scores), (2 * _LINK_PENALTY * drift + slopes @ weights) / len(scores)

    return optimize.minimize(
        loss_and_gradient, _PLAIN_LINK, jac=True, bounds=_LINK_BOUNDS, options={"ftol": 1e-6}
    ).x


def _fit_shares(chances: np.ndarray, weights: np.ndarray, credits: np.ndarray) -> np.ndarray:
    """The likeliest mixture, by EM, from the chance that each member gave each row's label."""
    shares, chances = np.full(len(chances), 1 / len(chances)), chances + 1e-12
    for _ in range(300):
        shares = shares * (chances @ (weights / (shares @ chances))) + credits
        shares /= shares.sum()
    shares[shares < _NEGLIGIBLE_WEIGHT * shares.max()] = 0
    return shares / shares.sum()
