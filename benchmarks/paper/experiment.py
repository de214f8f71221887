"""Tunes each loss on a validation split, and looks at the test set once."""

from dataclasses import dataclass

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, StratifiedShuffleSplit

from benchmarks.data import Split
from benchmarks.paper.protocol import Protocol
from skautkc import make_autkc_scorer
from skautkc.metrics import autkc_score, compare_autkc, top_k_curve

CUTOFFS = (3, 5, 10)


@dataclass(frozen=True)
class Outcome:
    params: dict
    validation_autkc: float
    classes: np.ndarray
    scores: np.ndarray
    """Test scores, of shape (n_seeds, n_rows, n_classes)."""


def search(protocol: Protocol, grid: dict, data: Split) -> GridSearchCV:
    split = StratifiedShuffleSplit(1, test_size=0.1, random_state=0)
    scorer = make_autkc_scorer(5)
    return GridSearchCV(protocol.model, grid, scoring=scorer, cv=split, refit=False).fit(*data[:2])


def run_loss(protocol: Protocol, loss: str, data: Split, n_seeds: int) -> Outcome:
    tuned = search(protocol, protocol.grid(loss), data)
    scores = []
    for seed in range(n_seeds):
        model = clone(protocol.model).set_params(**tuned.best_params_, random_state=seed)
        scores.append(model.fit(*data[:2]).decision_function(data.X_test))
    return Outcome(tuned.best_params_, tuned.best_score_, model.classes_, np.stack(scores))


def summarise(outcome: Outcome, baseline: Outcome, y: np.ndarray) -> dict:
    """A row of results.csv. Scores are means over the seeds."""
    n_seeds, labels = len(outcome.scores), outcome.classes
    truth, scores = np.tile(y, n_seeds), np.vstack(outcome.scores)
    # The seeds share their test rows, so a row's copies are one group.
    groups = np.tile(np.arange(len(y)), n_seeds)
    gain = compare_autkc(truth, scores, np.vstack(baseline.scores), labels=labels, groups=groups)
    by_seed = [autkc_score(y, seed_scores, labels=labels) for seed_scores in outcome.scores]
    cutoffs = [k for k in CUTOFFS if k < len(labels)]
    curve = top_k_curve(truth, scores, k=min(10, len(labels) - 1), labels=labels)
    return {
        **{name: outcome.params.get(name) for name in ("loss", "lr", "weight_decay", "k")},
        "cross_entropy_epochs": outcome.params.get("cross_entropy_epochs"),
        "validation_autkc_5": outcome.validation_autkc,
        **{f"autkc_{k}": curve[:k].mean() for k in cutoffs},
        "seed_range": np.ptp(by_seed),
        "gain": gain.estimate,
        "gain_low": gain.low,
        "gain_high": gain.high,
        **{f"top_{k}": accuracy for k, accuracy in enumerate(curve, 1)},
    }


def sensitivity(protocol: Protocol, best: Outcome, name: str, data: Split) -> dict:
    """Validation scores as one setting of the best AUTKC loss varies, at each learning rate."""
    if name == "k":
        values = np.geomspace(1, len(best.classes), 6).round()
    else:
        values = np.linspace(0, protocol.model.max_epochs * 2 / 3, 5).round()
    grid = {setting: [value] for setting, value in best.params.items()}
    grid |= {"lr": protocol.lr, name: sorted(set(map(int, values)))}
    return search(protocol, grid, data).cv_results_
