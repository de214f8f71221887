"""How often AutoAcceptClassifier's accepted rows miss the target accuracy, in simulated data.

    python -m benchmarks.acceptance_promise [--draws 200] [--cases NAME ...]

Each draw fits on new rows. The chance of each label is known for every row, so the accuracy of
what the fitted model accepts is computed, not sampled, on thousands of further rows.
"""

import argparse
import warnings
from dataclasses import dataclass

import numpy as np
from scipy import special
from sklearn.base import BaseEstimator, clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

from skautkc import AUTKCEnsembleClassifier, AutoAcceptClassifier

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


LDA = LinearDiscriminantAnalysis()
FOREST = ExtraTreesClassifier(10, min_samples_leaf=3, random_state=0)
ENSEMBLE = AUTKCEnsembleClassifier(members=["kernel", ("lda", LDA)], random_state=0)
CASES = {
    "frozen": Case(LDA, frozen=True),
    "folds": Case(LDA),
    "folds-98": Case(LDA, target=0.98),
    "few-rows": Case(LDA, target=0.9, n_rows=300),
    "sharpening": Case(LogisticRegression(C=1e-3)),
    "forest": Case(FOREST, n_rows=1000, n_test=5000),
    "ensemble": Case(ENSEMBLE, target=0.9, n_rows=600, n_test=5000),
    "long-tail": Case(LDA, target=0.9, n_test=5000, n_classes=100, tail=1.5),
    "groups": Case(LDA, n_rows=4000, group_size=8),
    "out-of-reach": Case(LDA, noise=0.06),
}


class Population:
    """Gaussian classes that overlap."""

    def __init__(self, case: Case) -> None:
        self.noise = case.noise
        self.centres = 1.2 * np.random.default_rng(0).normal(size=(case.n_classes, N_FEATURES))
        frequencies = np.arange(1.0, case.n_classes + 1) ** -case.tail
        self.priors = frequencies / frequencies.sum()

    def draw(self, n_rows: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        y = rng.choice(len(self.priors), n_rows, p=self.priors)
        X = self.centres[y] + rng.normal(size=(n_rows, N_FEATURES))
        is_random = rng.random(n_rows) < self.noise
        return X, np.where(is_random, rng.integers(len(self.priors), size=n_rows), y)

    def chances(self, X: np.ndarray) -> np.ndarray:
        logits = X @ self.centres.T - (self.centres**2).sum(axis=1) / 2 + np.log(self.priors)
        return (1 - self.noise) * special.softmax(logits, axis=1) + self.noise / len(self.priors)


def simulate(case: Case, draws: int) -> np.ndarray:
    """For each draw: the accepted share, the share expected, and the accepted rows' accuracy."""
    population, rng = Population(case), np.random.default_rng(1)
    X_test, _ = population.draw(case.n_test, rng)
    chances, results = population.chances(X_test), []
    for _ in range(draws):
        estimator = case.estimator
        if case.frozen:
            estimator = FrozenEstimator(clone(estimator).fit(*population.draw(case.n_rows, rng)))
        X, y = population.draw(case.n_rows // case.group_size, rng)
        groups = None
        if case.group_size > 1:
            groups = np.arange(len(y)).repeat(case.group_size)
            X, y = X[groups] + rng.normal(0, 0.05, (len(groups), N_FEATURES)), y[groups]
        model = AutoAcceptClassifier(estimator, target_accuracy=case.target).fit(
            X, y, groups=groups
        )
        rows = np.flatnonzero(model.accept(X_test))
        accuracy = chances[rows, model.predict(X_test[rows])].mean() if len(rows) else np.nan
        results.append((len(rows) / case.n_test, model.accepted_share_, accuracy))
    return np.array(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "target_accuracy=.* is out of reach|Only one sample")
    print(f"{'case':14}{'rows':>6}{'target':>8}{'missed':>8}{'accepted':>10}{'expected':>10}")
    for name in args.cases:
        case = CASES[name]
        share, expected, accuracy = simulate(case, args.draws).T
        print(
            f"{name:14}{case.n_rows:6}{case.target:8.0%}{np.mean(accuracy < case.target):8.1%}"
            f"{share.mean():10.1%}{expected.mean():10.1%}",
            flush=True,
        )


if __name__ == "__main__":
    main()
