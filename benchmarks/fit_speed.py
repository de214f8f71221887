"""`fit` of a linear model, against a bare torch loop, stock skorch and logistic regression."""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from benchmarks import rivals
from benchmarks.data import load_rows
from benchmarks.timing import best_times, print_hardware
from skautkc import AUTKCClassifier, make_autkc_scorer


def dense(n_features, n_classes):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((50_000, n_features), np.float32)
    y = (X @ rng.standard_normal((n_features, n_classes), np.float32)).argmax(1)
    job = (X, y, (n_features, n_classes), 128, 5)
    runs = {
        "bare loop": partial(rivals.bare_loop, *job),
        "skautkc": partial(rivals.skautkc, *job),
        "skautkc, standardising": partial(rivals.skautkc, *job, standardize=True),
        "stock skorch": partial(rivals.stock_skorch, *job),
    }
    times = best_times(runs, clock=time.process_time)
    print(f"\n50,000 x {n_features}, {n_classes} classes, 5 epochs in batches of 128")
    for name, took in times.items():
        print(f"{name:24} {took:6.2f} s {took / times['bare loop']:6.2f} x the bare loop")


def banking77(folder):
    data = load_rows("banking77", folder)
    models = {
        "LogisticRegression(C=30)": LogisticRegression(C=30, max_iter=200),
        "skautkc, linear": AUTKCClassifier(hidden_layer_sizes=(), device="cpu", random_state=0),
    }
    times = best_times(
        {n: partial(m.fit, *data[:2]) for n, m in models.items()}, 3, time.process_time
    )
    print("\nBANKING77 TF-IDF")
    for name, model in models.items():
        score, share = (
            make_autkc_scorer(5)(model, *data[2:]),
            times[name] / next(iter(times.values())),
        )
        print(f"{name:24} {times[name]:6.2f} s {share:6.2f} x, test AUTKC@5 {score:.4f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="without it, BANKING77 is left out")
    folder = parser.parse_args().data
    print_hardware()
    with threadpool_limits(1):
        dense(16, 26)
        dense(512, 100)
        if folder:
            banking77(folder)


if __name__ == "__main__":
    main()
