"""AUTKC losses against cross-entropy on real tables, with the same candidates for each loss.

python -m benchmarks.loss_study path/to/suite --out results/loss-study

The sets are those of `benchmarks.suite` that have no text. Each loss picks its rate and decay on
held-out training rows, and is then fitted to all of them with each seed. Results are kept in
--out as they come, so that the same command resumes.
"""

import argparse
import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np
import pandas as pd
from scipy import stats
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, ShuffleSplit

from benchmarks.suite import read_set, text_columns
from benchmarks.timing import print_hardware
from skautkc import AUTKCClassifier, make_autkc_scorer
from skautkc.metrics import true_label_rank

K, N_SEEDS, WRONG_SHARE = 5, 3, 0.3
BATCH_SIZE, N_STEPS, MAX_EPOCHS, FEW_ROWS = 256, 400, 80, 1000


class Method(NamedTuple):
    loss: str
    cross_entropy_weight: float = 0.0
    cross_entropy_epochs: float = 0


class Setting(NamedTuple):
    hidden_layer_sizes: tuple[int, ...]
    rates: tuple[float, ...]
    decays: tuple[float, ...]
    wrong_share: float = 0.0


class Result(NamedTuple):
    validation: float
    lr: float
    weight_decay: float
    credits: np.ndarray
    """Each test row's AUTKC, of shape (n_seeds, n_rows)."""


BASELINE, CHOSEN = "cross-entropy", "the best on validation"
METHODS = {
    BASELINE: Method("cross_entropy"),
    "square, warm-up": Method("autkc_square", 0.0, 0.7),
    "square + 0.3, warm-up": Method("autkc_square", 0.3, 0.7),
    "sigmoid + 0.01": Method("autkc_sigmoid", 0.01),
    "hinge": Method("autkc_hinge"),
}
_LINEAR = Setting((), rates=(0.03, 0.15, 0.75), decays=(0.001, 0.02, 0.4))
_SMALL = Setting((32,), rates=(0.01, 0.03, 0.1), decays=(0.01, 0.1, 1.0))
SETTINGS = {
    "linear": _LINEAR,
    "linear-wrong": _LINEAR._replace(wrong_share=WRONG_SHARE),
    "small": _SMALL,
    "small-wrong": _SMALL._replace(wrong_share=WRONG_SHARE),
}


def with_wrong_labels(y: np.ndarray, share: float, seed: int) -> np.ndarray:
    """Gives that share of the rows a label that is drawn evenly from all the classes."""
    rng = np.random.default_rng(seed)
    return np.where(rng.random(len(y)) < share, rng.choice(np.unique(y), len(y)), y)


def measure(train: pd.DataFrame, test: pd.DataFrame, setting: Setting, method: Method) -> Result:
    X, X_test = train.drop(columns="label"), test.drop(columns="label")
    y = train["label"].to_numpy(str)
    labels = [with_wrong_labels(y, setting.wrong_share, seed) for seed in range(N_SEEDS)]
    model = AUTKCClassifier(
        hidden_layer_sizes=setting.hidden_layer_sizes,
        dropout=0.0,
        label_smoothing=0.0,
        batch_size=BATCH_SIZE,
        max_epochs=min(MAX_EPOCHS, math.ceil(N_STEPS * BATCH_SIZE / len(X))),
        k=K,
        random_state=0,
        **method._asdict(),
    )
    search = GridSearchCV(
        model,
        {"lr": setting.rates, "weight_decay": setting.decays},
        scoring=make_autkc_scorer(K),
        cv=ShuffleSplit(3 if len(X) < FEW_ROWS else 1, test_size=0.2, random_state=0),
        refit=False,
    ).fit(X, labels[0])
    ranks = []
    for seed, y in enumerate(labels):
        fitted = clone(model).set_params(**search.best_params_, random_state=seed).fit(X, y)
        scores = fitted.decision_function(X_test)
        ranks.append(true_label_rank(test["label"], scores, labels=fitted.classes_))
    credits = np.maximum(K + 1 - np.array(ranks), 0) / K
    return Result(search.best_score_, credits=credits, **search.best_params_)


def mean_gain(gains: Sequence[np.ndarray]) -> tuple[float, float]:
    """The mean over sets of paired gains (n_seeds, n_rows), and half its 95% interval.

    The interval allows for the test rows and for the seeds, but not for the choice of sets.
    """
    by_seed = np.mean([gain.mean(1) for gain in gains], axis=0)
    over_seeds = stats.t.ppf(0.975, len(by_seed) - 1) * stats.sem(by_seed)
    over_rows = stats.norm.ppf(0.975) * math.hypot(*(stats.sem(gain.mean(0)) for gain in gains))
    return by_seed.mean(), math.hypot(over_seeds, over_rows / len(gains))


def gain_table(results: dict[str, dict[str, Result]]) -> pd.DataFrame:
    """In points, for each set and their mean: the baseline's score, and the others' gains."""
    gains = {}
    for name, by_method in results.items():
        others = {method: result for method, result in by_method.items() if method != BASELINE}
        others[CHOSEN] = max(others.values(), key=lambda result: result.validation)
        gains[name] = {m: r.credits - by_method[BASELINE].credits for m, r in others.items()}
    rows = {}
    for row, names in ({name: [name] for name in results} | {"mean": list(results)}).items():
        baseline = np.mean([results[name][BASELINE].credits.mean() for name in names])
        rows[row] = {BASELINE: f"{100 * baseline:.2f}"}
        for method in gains[names[0]]:
            gain, half_width = mean_gain([gains[name][method] for name in names])
            rows[row][method] = f"{100 * gain:+.2f} ± {100 * half_width:.2f}"
    return pd.DataFrame(rows).T


def run(tables: dict[str, Sequence[pd.DataFrame]], setting: Setting, out: Path) -> pd.DataFrame:
    cached = joblib.Memory(out, verbose=0).cache(measure)
    results: dict[str, dict[str, Result]] = {name: {} for name in tables}
    for name, (train, test) in tables.items():
        for title, method in METHODS.items():
            result = results[name][title] = cached(train, test, setting, method)
            print(
                f"{name}, {title}: validation {100 * result.validation:.2f} at lr {result.lr} and "
                f"weight decay {result.weight_decay}",
                flush=True,
            )
    return gain_table(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    folders = sorted(path.parent for path in args.folder.glob("*/train.csv.gz"))
    sets = {folder.name: read_set(folder) for folder in folders}
    tables = {n: s for n, s in sets.items() if not text_columns(s[0].drop(columns="label"))}
    if not tables:
        parser.error(f"{args.folder} has no folder with a train.csv.gz that has no text")
    warnings.filterwarnings("ignore", "y_true has labels with no column")  # they count as misses
    print_hardware()
    for name in args.settings:
        table = run(tables, SETTINGS[name], args.out).to_string()
        print(f"\n{name}: test AUTKC@{K}, and gains with 95% intervals\n{table}\n", flush=True)


if __name__ == "__main__":
    main()
