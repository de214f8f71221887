"""`BatchedGridSearchCV` and a shared warm-up, side by side with a stock `GridSearchCV`.

python -m benchmarks.search_speed DATA [--cases small linear ...]

Times are CPU seconds on one thread. The case "gpu" needs a GPU and takes wall seconds, while
"simulated-gpu" counts operations and waits on the tests' simulated device.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from threadpoolctl import threadpool_limits

from benchmarks.data import load_rows
from benchmarks.timing import print_hardware
from examples.banking77_data import load_banking77
from skautkc import AUTKCClassifier, make_autkc_scorer
from skautkc.model_selection import BatchedGridSearchCV

SCORER = make_autkc_scorer(k=5)
ONE_SPLIT = ShuffleSplit(1, test_size=0.2, random_state=0)
GRID = {"k": [3, 5, 10], "lr": [0.001, 0.003, 0.01, 0.03], "weight_decay": [0.001, 0.03, 1.0]}
PAPERS_GRID = {
    "k": [3, 4, 5, 6, 7],
    "lr": [0.1, 0.01, 0.001],
    "weight_decay": [1e-3, 1e-4, 1e-5],
    "cross_entropy_epochs": [1 / 9, 2 / 9, 3 / 9, 4 / 9],
}


def classifier(**params):
    return AUTKCClassifier(**{"device": "cpu", "random_state": 0} | params)


def compare(title, stock, faster, X, y):
    seconds = []
    for search in (stock, faster):
        start = time.process_time()
        search.fit(X, y)
        seconds.append(time.process_time() - start)
    gap = np.abs(stock.cv_results_["mean_test_score"] - faster.cv_results_["mean_test_score"])
    print(
        f"{title}: {seconds[0]:.1f} s against {seconds[1]:.1f} s, {seconds[0] / seconds[1]:.2f} "
        f"times faster; scores differ by at most {gap.max():.4f}",
        flush=True,
    )


def batched(title, model, grid, X, y, **options):
    kinds = (GridSearchCV, BatchedGridSearchCV)
    compare(title, *(kind(model, grid, scoring=SCORER, **options) for kind in kinds), X, y)


def letter(folder):
    return (part[:6000] for part in load_rows("letter", folder)[:2])


def small(folder, hidden=(64,)):
    model = classifier(hidden_layer_sizes=hidden, batch_size=64, max_epochs=10)
    batched(f"Letter, hidden layers {hidden}", model, GRID, *letter(folder), cv=3)


def default_network(title, X, y):
    batched(title, classifier(), {"k": GRID["k"]}, X, y, cv=ONE_SPLIT, refit=False)


def no_sharing(folder):
    """The worst case: a network too large to stack, and candidates with nothing in common."""
    model, grid = classifier(max_epochs=10), {"lr": GRID["lr"]}
    batched("Letter, four rates", model, grid, *letter(folder), cv=ONE_SPLIT, refit=False)


def warm_up(folder):
    model = classifier(max_epochs=10, cross_entropy_epochs=0.7)
    stock = GridSearchCV(model, {"k": GRID["k"]}, scoring=SCORER, cv=ONE_SPLIT, refit=False)
    with tempfile.TemporaryDirectory() as checkpoints:
        sharing = clone(stock).set_params(estimator__checkpoint_dir=checkpoints)
        compare("A shared warm-up", stock, sharing, *load_rows("letter", folder)[:2])


def papers_grid(n_rows, n_features, width, max_epochs, measure):
    X, y = make_blobs(n_rows, n_features=n_features, centers=20, cluster_std=9, random_state=0)
    options = {"optimizer": "sgd", "lr_schedule": "step", "batch_size": 128, "device": "cuda"}
    model = classifier(hidden_layer_sizes=(width, width), max_epochs=max_epochs, **options)
    one = {name: values[1:2] for name, values in PAPERS_GRID.items()}
    costs = [
        measure(kind(model, grid, scoring=SCORER, cv=ONE_SPLIT, refit=False), X, y)
        for kind, grid in [(GridSearchCV, one)] * 2 + [(BatchedGridSearchCV, PAPERS_GRID)]
    ]
    return costs[1:]  # the first fit starts the device up


def gpu(folder):
    def seconds(search, X, y):
        start = time.perf_counter()
        search.fit(X, y)
        return time.perf_counter() - start

    one, grid = papers_grid(50_000, 512, 256, 18, seconds)
    print(f"180 candidates on {torch.cuda.get_device_name()}: the time of {grid / one:.1f} fits")


def simulated_gpu(folder):
    from tests import simulated_gpu as device

    def operations(search, X, y):
        device.OPS.clear()
        device.SYNCS.clear()
        search.fit(X, y)
        in_training = [n for (_, place), n in device.SYNCS.items() if "net.py" in str(place)]
        return device.OPS.total(), in_training

    device.install()
    (one, _), (grid, waits) = papers_grid(5000, 16, 16, 9, operations)
    print(f"180 candidates on a simulated GPU: the operations of {grid / one:.1f} fits")
    print(f"Waits at each place in the trainer, in 9 epochs of 32 steps: {waits}")


CASES = {
    "small": small,
    "linear": lambda folder: small(folder, ()),
    "letter": lambda folder: default_network("Letter, the default network", *letter(folder)),
    "banking77": lambda folder: default_network(
        "BANKING77, the default network", *load_banking77(folder / "banking77")[:2]
    ),
    "no-sharing": no_sharing,
    "warm-up": warm_up,
    "gpu": gpu,
    "simulated-gpu": simulated_gpu,  # last, since it patches torch
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cases", nargs="+", choices=CASES)
    args = parser.parse_args()
    missing = "simulated-gpu" if torch.cuda.is_available() else "gpu"
    print_hardware()
    with threadpool_limits(1):
        SCORER(classifier(max_epochs=2).fit(np.eye(9), np.arange(9) % 6), np.eye(9), [0] * 9)
        for name in args.cases or [name for name in CASES if name != missing]:
            CASES[name](args.data)


if __name__ == "__main__":
    main()
