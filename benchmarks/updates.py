"""Streams, feedback and new classes, with default settings. python -m benchmarks.updates DATA"""

import argparse
import copy
from pathlib import Path

import numpy as np

from benchmarks.data import load_rows
from benchmarks.timing import print_hardware
from skautkc import AUTKCClassifier, make_autkc_scorer

autkc = make_autkc_scorer(k=5)


def feed(model, X, y, n_calls, rng, **options):
    """Shuffled batches of 200 rows."""
    for rows in rng.permutation(len(y))[: 200 * n_calls].reshape(n_calls, 200):
        model.partial_fit(X[rows], y[rows], **options)
    return model


def letter(folder):
    X, y, *test = load_rows("letter", folder)
    rng, model = np.random.default_rng(0), AUTKCClassifier(random_state=0)
    scores = [autkc(feed(model, X, y, 80, rng, classes=y), *test) for _ in range(3)]
    print("A stream, after each pass:", np.round(scores, 4))

    new = ["D", "Q", "X"]
    old, is_new = ~np.isin(y, new), np.isin(test[1], new)
    old_test, new_test = ([part[rows] for part in test] for rows in (~is_new, is_new))
    fitted = AUTKCClassifier(random_state=0).fit(X[old], y[old])
    updated = feed(copy.deepcopy(fitted), X[old], y[old], 20, rng)
    print(f"20 calls after fit: {autkc(fitted, *old_test):.4f} to {autkc(updated, *old_test):.4f}")
    feed(fitted.add_classes(new), X, y, 80, rng)
    print(f"A pass after add_classes: old {autkc(fitted, *old_test):.4f}, ", end="")
    print(f"new {autkc(fitted, *new_test):.4f}")


def banking77(folder):
    X, y, X_test, y_test = load_rows("banking77", folder)
    model = AUTKCClassifier(hidden_layer_sizes=(), random_state=0).fit(X, y)
    before = model.score(X_test, y_test)
    for row in np.random.default_rng(0).choice(len(y), 10):
        model.partial_fit(X[[row]], y[[row]])
    print(f"Ten one-row calls, linear: accuracy {before:.4f} to {model.score(X_test, y_test):.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    print_hardware()
    for run in (letter, banking77):
        run(parser.parse_args().data)
