"""Tunes each loss on a validation split, and looks at the test set once."""

from dataclasses import dataclass

import numpy as np
from scipy import stats
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, StratifiedShuffleSplit

from benchmarks.data import Split
from benchmarks.paper.protocol import Protocol
from skautkc import make_autkc_scorer
from skautkc.metrics import autkc_score, compare_autkc, top_k_curve

CUTOFFS = (3, 5, 10)
SETTINGS = ("loss", "lr", "weight_decay", "k", "cross_entropy_epochs", "cross_entropy_weight")


@dataclass(frozen=True)
class Outcome:
    params: dict
    validation_autkc: float
    classes: np.ndarray
    scores: np.ndarray
    """Test scores, of shape (n_seeds, n_rows, n_classes)."""
    trials: list[dict]
    """Each candidate's settings and validation score."""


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
    trials = _trials(tuned)
    return Outcome(tuned.best_params_, tuned.best_score_, model.classes_, np.stack(scores), trials)


def _trials(tuned: GridSearchCV) -> list[dict]:
    results = zip(tuned.cv_results_["params"], tuned.cv_results_["mean_test_score"], strict=True)
    return [params | {"validation_autkc_5": score} for params, score in results]


def summarise(outcome: Outcome, baseline: Outcome, y: np.ndarray) -> dict:
    """A row of results.csv. Scores are means over the seeds."""
    n_seeds, labels = len(outcome.scores), outcome.classes
    truth, scores = np.tile(y, n_seeds), np.vstack(outcome.scores)
    gain = (None,) * 3 if outcome is baseline else gain_with_interval(outcome, baseline, y)
    cutoffs = [k for k in CUTOFFS if k < len(labels)]
    curve = top_k_curve(truth, scores, k=min(10, len(labels) - 1), labels=labels)
    return {
        **{name: outcome.params.get(name) for name in SETTINGS},
        "validation_autkc_5": outcome.validation_autkc,
        **{f"autkc_{k}": curve[:k].mean() for k in cutoffs},
        "seed_range": np.ptp(_by_seed(outcome, y)),
        **dict(zip(("gain", "gain_low", "gain_high"), gain, strict=True)),
        **{f"top_{k}": accuracy for k, accuracy in enumerate(curve, 1)},
    }


def gain_with_interval(outcome: Outcome, baseline: Outcome, y: np.ndarray) -> tuple[float, ...]:
    """The gain in AUTKC@5, and 95% limits that allow for the test rows and for the seeds."""
    n_seeds = len(outcome.scores)
    over_rows = compare_autkc(
        np.tile(y, n_seeds),
        np.vstack(outcome.scores),
        np.vstack(baseline.scores),
        labels=outcome.classes,
        groups=np.tile(np.arange(len(y)), n_seeds),  # the seeds share their test rows
    )
    ours, theirs = _by_seed(outcome, y), _by_seed(baseline, y)
    over_seeds = 0.0
    if np.ptp(ours) or np.ptp(theirs):
        low, high = stats.ttest_ind(ours, theirs, equal_var=False).confidence_interval()
        over_seeds = (high - low) / 2
    gain = over_rows.estimate
    below, above = np.hypot([gain - over_rows.low, over_rows.high - gain], over_seeds)
    return gain, gain - below, gain + above


def _by_seed(outcome: Outcome, y: np.ndarray) -> list[float]:
    return [autkc_score(y, scores, labels=outcome.classes) for scores in outcome.scores]


def sensitivity(protocol: Protocol, best: Outcome, name: str, data: Split) -> list[dict]:
    """Validation scores as one setting of the best AUTKC loss varies, at each learning rate."""
    if name == "k":
        values = np.geomspace(1, len(best.classes), 6).round()
    else:
        values = np.linspace(0, protocol.model.max_epochs * 2 / 3, 5).round()
    grid = {setting: [value] for setting, value in best.params.items()}
    grid |= {"lr": protocol.lr, name: sorted(set(map(int, values)))}
    return _trials(search(protocol, grid, data))
