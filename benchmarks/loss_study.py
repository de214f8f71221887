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
from functools import partial
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np
import pandas as pd
from scipy import stats
from sklearn.model_selection import ShuffleSplit

from benchmarks.runner import read_set
from benchmarks.suite import text_columns
from benchmarks.timing import print_hardware
from skautkc import AUTKCClassifier, make_autkc_scorer
from skautkc.metrics import true_label_rank
from skautkc.model_selection import BatchedGridSearchCV

K, N_SEEDS, N_BLOCKS, WRONG_SHARE = 5, 3, 100, 0.3
BLOCKS = [f"block_{number}" for number in range(N_BLOCKS)]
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
    test: np.ndarray
    """The AUTKC of each block of test rows, of shape (n_seeds, n_blocks)."""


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


def score_blocks(model: AUTKCClassifier, X: pd.DataFrame, y: np.ndarray) -> dict[str, float]:
    """A search keeps only numbers, so the intervals come from the scores of blocks of rows."""
    ranks = true_label_rank(y, model.decision_function(X), labels=model.classes_)
    credits = np.maximum(K + 1 - ranks, 0) / K
    blocks = np.random.default_rng(0).permutation(len(y)) % N_BLOCKS
    return dict(zip(BLOCKS, np.bincount(blocks, credits) * N_BLOCKS / len(y), strict=True))


def measure(train: pd.DataFrame, test: pd.DataFrame, setting: Setting) -> dict[str, Result]:
    n_rows, X = len(train), pd.concat([train, test], ignore_index=True)
    y = X.pop("label").to_numpy(str)
    labels = [with_wrong_labels(y[:n_rows], setting.wrong_share, s) for s in range(N_SEEDS)]
    make_model = partial(
        AUTKCClassifier,
        hidden_layer_sizes=setting.hidden_layer_sizes,
        dropout=0.0,
        label_smoothing=0.0,
        batch_size=BATCH_SIZE,
        max_epochs=min(MAX_EPOCHS, math.ceil(N_STEPS * BATCH_SIZE / n_rows)),
        k=K,
    )
    pairs = {"lr": setting.rates, "weight_decay": setting.decays}
    tuning = BatchedGridSearchCV(
        make_model(random_state=0),
        [as_grid(method._asdict()) | pairs for method in METHODS.values()],
        scoring=make_autkc_scorer(K),
        cv=ShuffleSplit(3 if n_rows < FEW_ROWS else 1, test_size=0.2, random_state=0),
        refit=False,
    ).fit(X[:n_rows], labels[0])
    validation = tuning.cv_results_["mean_test_score"].reshape(len(METHODS), -1)
    best = np.nanargmax(validation, axis=1) + np.arange(len(METHODS)) * validation.shape[1]
    winners = [tuning.cv_results_["params"][place] for place in best]
    scores = []
    for seed, y_train in enumerate(labels):
        # Not to choose anything, but to train the winners together.
        testing = BatchedGridSearchCV(
            make_model(random_state=seed),
            list(map(as_grid, winners)),
            scoring=score_blocks,
            cv=[np.split(np.arange(len(X)), [n_rows])],
            refit=False,
            error_score="raise",
        ).fit(X, np.r_[y_train, y[n_rows:]])
        scores.append([testing.cv_results_[f"mean_test_{block}"] for block in BLOCKS])
    by_method = zip(METHODS, validation.flat[best], winners, np.moveaxis(scores, 2, 0), strict=True)
    return {name: Result(v, p["lr"], p["weight_decay"], test) for name, v, p, test in by_method}


def as_grid(params: dict[str, object]) -> dict[str, list[object]]:
    return {name: [value] for name, value in params.items()}


def mean_gain(gains: Sequence[np.ndarray]) -> tuple[float, float]:
    """The mean over sets of paired gains (n_seeds, n_blocks), and half its 95% interval.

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
        gains[name] = {m: r.test - by_method[BASELINE].test for m, r in others.items()}
    rows = {}
    for row, names in ({name: [name] for name in results} | {"mean": list(results)}).items():
        baseline = np.mean([results[name][BASELINE].test.mean() for name in names])
        rows[row] = {BASELINE: f"{100 * baseline:.2f}"}
        for method in gains[names[0]]:
            gain, half_width = mean_gain([gains[name][method] for name in names])
            rows[row][method] = f"{100 * gain:+.2f} ± {100 * half_width:.2f}"
    return pd.DataFrame(rows).T


def run(tables: dict[str, Sequence[pd.DataFrame]], setting: Setting, out: Path) -> pd.DataFrame:
    cached = joblib.Memory(out, verbose=0).cache(measure)
    results = {}
    for name, (train, test) in tables.items():
        results[name] = cached(train, test, setting)
        for method, result in results[name].items():
            print(
                f"{name}, {method}: validation {100 * result.validation:.2f} at lr {result.lr} and "
                f"weight decay {result.weight_decay}",
                flush=True,
            )
    return gain_table(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    parser.add_argument("--sets", nargs="+", help="the names of some sets; by default, all")
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    names = args.sets or sorted(path.parent.name for path in args.folder.glob("*/train.csv.gz"))
    sets = {name: read_set(args.folder / name) for name in names}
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
