"""How often AutoAcceptClassifier's accepted rows miss the target accuracy, in simulated data.

    python -m benchmarks.acceptance_promise [--draws 200] [--cases NAME ...]

Each draw fits on new rows. The chance of each label is known for every row, so the accuracy of
what the fitted model accepts is computed, not sampled, on thousands of further rows. With a
codebook, a fit misses if its detailed answers do, or all its answers together. Each fit also audits
300 new rows, and any alarm about those is false unless the fit missed.
"""

import argparse
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special
from sklearn.base import BaseEstimator, clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

from skautkc import AUTKCClassifier, AUTKCEnsembleClassifier, AutoAcceptClassifier, Codebook

N_CLASSES, N_FEATURES = 10, 8


@dataclass(frozen=True)
class Case:
    estimator: BaseEstimator
    target: float = 0.95
    n_rows: int = 2000
    n_test: int = 20_000
    frozen: bool = False
    noise: float = 0.0
    """The share of labels that are drawn at random."""
    n_classes: int = N_CLASSES
    tail: float = 0.0
    """Class i is as frequent as i to the power of minus this."""
    group_size: int = 1
    """Rows come as this many near copies with one label."""
    copied: float = 0.0
    """The share of rows that the export repeats, without telling the model."""
    n_kinds: int = 0
    """If not 0, all rows, old and new, are drawn from this many by Zipf's law."""
    has_tree: bool = False
    """Classes are like their two siblings, and a little like their cousins."""


LDA = LinearDiscriminantAnalysis()
FOREST = ExtraTreesClassifier(10, min_samples_leaf=3, random_state=0)
ENSEMBLE = AUTKCEnsembleClassifier(members=["kernel", ("lda", LDA)], random_state=0)
MEMORISER = ExtraTreesClassifier(20, random_state=0)
NETWORK = AUTKCClassifier(hidden_layer_sizes=(128,), max_epochs=40, lr=0.02, random_state=0)
SMALL = {"target": 0.9, "n_rows": 600, "n_test": 5000}
TREE = {"n_classes": 27, "n_test": 5000, "has_tree": True}
CASES = {
    "frozen": Case(LDA, frozen=True),
    "folds": Case(LDA),
    "folds-98": Case(LDA, target=0.98),
    "few-rows": Case(LDA, target=0.9, n_rows=300),
    "sharpening": Case(LogisticRegression(C=1e-3)),
    "forest": Case(FOREST, n_rows=1000, n_test=5000),
    "ensemble": Case(ENSEMBLE, **SMALL),
    "long-tail": Case(LDA, target=0.9, n_test=5000, n_classes=100, tail=1.5),
    "groups": Case(LDA, n_rows=4000, group_size=8),
    "out-of-reach": Case(LDA, noise=0.06),
    "broader": Case(LDA, **TREE),
    "broader-frozen": Case(LDA, frozen=True, **TREE),
    "broader-few-rows": Case(LDA, target=0.9, n_rows=400, **TREE),
    **{
        f"{name}-{kind}": Case(model, **SMALL, **repeats)
        for name, model in {"forest": MEMORISER, "network": NETWORK, "ensemble": ENSEMBLE}.items()
        for kind, repeats in {"copies": {"copied": 0.3}, "repeats": {"n_kinds": 2000}}.items()
    },
}


class Population:
    """Gaussian classes that overlap."""

    def __init__(self, case: Case) -> None:
        rng, classes = np.random.default_rng(0), np.arange(case.n_classes)
        self.noise, self.codebook, self.kinds = case.noise, None, None
        self.centres = 1.2 * rng.normal(size=(case.n_classes, N_FEATURES))
        self.priors = (classes + 1.0) ** -case.tail / np.sum((classes + 1.0) ** -case.tail)
        # Each row holds the codes that are right for a class: its own, and any above it.
        self.paths = classes[:, None]
        if case.has_tree:
            self.paths = np.column_stack([classes, 100 + classes // 3, 200 + classes // 9])
            parents = [*self.paths[:, 1:].ravel(), *[None] * len(classes)]
            labels = [*self.paths[:, :2].ravel(), *self.paths[:, 2]]
            self.codebook = Codebook(labels, parents=parents)
            shared = rng.normal(size=(300, N_FEATURES))[self.paths[:, 1:]]
            self.centres = 0.7 * (self.centres + shared.sum(axis=1))
        if case.n_kinds:
            X, y = self.draw(case.n_kinds, rng)
            X, first = np.unique(X.round(), axis=0, return_index=True)
            order = rng.permutation(len(X))
            self.kinds = X[order], y[first][order]

    def draw(self, n_rows: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        if self.kinds is not None:
            shares = 1 / np.arange(1, len(self.kinds[1]) + 1)
            rows = rng.choice(len(shares), n_rows, p=shares / shares.sum())
            return self.kinds[0][rows], self.kinds[1][rows]
        y = rng.choice(len(self.priors), n_rows, p=self.priors)
        X = self.centres[y] + rng.normal(size=(n_rows, N_FEATURES))
        is_random = rng.random(n_rows) < self.noise
        return X, np.where(is_random, rng.integers(len(self.priors), size=n_rows), y)

    def chances(self, X: np.ndarray) -> np.ndarray:
        logits = X @ self.centres.T - (self.centres**2).sum(axis=1) / 2 + np.log(self.priors)
        return (1 - self.noise) * special.softmax(logits, axis=1) + self.noise / len(self.priors)


def fit_one(case: Case, population: Population, rng: np.random.Generator) -> AutoAcceptClassifier:
    estimator, groups = case.estimator, None
    if case.frozen:
        estimator = FrozenEstimator(clone(estimator).fit(*population.draw(case.n_rows, rng)))
    X, y = population.draw(case.n_rows // case.group_size, rng)
    if case.group_size > 1:
        groups = np.arange(len(y)).repeat(case.group_size)
        X, y = X[groups] + rng.normal(0, 0.05, (len(groups), N_FEATURES)), y[groups]
    if case.copied:
        rows = rng.permutation(np.r_[: len(y), : round(case.copied * len(y))])
        X, y = X[rows], y[rows]
    model = AutoAcceptClassifier(
        estimator, target_accuracy=case.target, codebook=population.codebook
    )
    return model.fit(X, y, groups=groups)


def simulate(case: Case, draws: int) -> pd.DataFrame:
    """A row for each draw."""
    population, rng = Population(case), np.random.default_rng(1)
    X_test, y_test = population.draw(case.n_test, rng)
    chances = np.eye(case.n_classes)[y_test] if case.n_kinds else population.chances(X_test)
    results = []
    for _ in range(draws):
        model = fit_one(case, population, rng)
        answers = model.decide(X_test, k=1)["answer"].to_numpy(int, na_value=-1)
        is_right = (population.paths == answers[:, None, None]).any(axis=2)
        accuracy = pd.Series((chances * is_right).sum(axis=1))
        accepted, answered = model.accept(X_test), answers >= 0
        missed = accuracy[accepted].mean() < case.target or accuracy[answered].mean() < case.target
        audit = model.audit(*population.draw(300, rng))
        results.append(
            {
                "missed": missed,
                "accepted": accepted.mean(),
                "expected": model.accepted_share_,
                "answered": answered.mean(),
                "false alarms": audit.has_shifted or (audit.refutes_promise and not missed),
            }
        )
    return pd.DataFrame(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "target_accuracy=.* is out of reach|Only one sample")
    for name in args.cases:
        case = CASES[name]
        means = simulate(case, args.draws).mean()
        figures = ", ".join(f"{figure} {value:.1%}" for figure, value in means.items())
        print(f"{name:17}{case.n_rows:5} rows at {case.target:.0%}: {figures}", flush=True)


if __name__ == "__main__":
    main()
