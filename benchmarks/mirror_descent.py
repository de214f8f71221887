"""MirrorDescentClassifier against scikit-learn's linear and kernel classifiers, on one thread."""

import argparse
import time
import timeit
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import hinge_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC
from threadpoolctl import threadpool_limits

from benchmarks.timing import print_hardware
from examples.banking77_data import load_banking77
from skautkc import MirrorDescentClassifier
from skautkc.datasets import load_features
from skautkc.metrics import make_multi_scorer

mirror = partial(MirrorDescentClassifier, random_state=0)


def compare(title, models, data, repeats):
    """Prints the best CPU times, also as multiples of the first model's."""
    X, y, X_test, y_test = data
    fits = {name: partial(model.fit, X, y) for name, model in models.items()}
    clone(next(iter(models.values()))).fit(X[::50], y[::50])  # Compiles the loop, or loads it.
    times = {
        name: min(timeit.repeat(fit, timer=time.process_time, repeat=repeats, number=1))
        for name, fit in fits.items()
    }
    print(f"\n{title:36} {'top-1':>6} {'AUTKC@5':>8} {'fit, s':>8} {'ratio':>6}")
    for name, model in models.items():
        scores = make_multi_scorer(autkc=(5,), top_k=(1,))(model, X_test, y_test)
        ratio = times[name] / next(iter(times.values()))
        print(
            f"{name:36} {scores['top_1']:6.3f} {scores['autkc_5']:8.3f} {times[name]:8.2f} "
            f"{ratio:6.1f}",
            flush=True,
        )


def bound_by_radius(data):
    X, y, X_test, y_test = data
    print(f"\n{'Letter, by radius':20} {'top-1':>6} {'hinge':>6} {'bound':>6} {'95% bound':>10}")
    for radius in (0.1, 0.3, 1, 3, "auto"):
        model = mirror(radius=radius).fit(X, y)
        hinge = hinge_loss(y, model.decision_function(X))
        print(
            f"{model.radius_:<20.3g} {model.score(X_test, y_test):6.3f} {hinge:6.2f} "
            f"{model.excess_risk_bound():6.2f} {model.excess_risk_bound(0.05):10.2f}"
        )


def letter(path):
    X, y = load_features(path, target=0, return_X_y=True)
    X = StandardScaler().fit(X[:16000]).transform(X)
    return X[:16000], y[:16000], X[16000:], y[16000:]


def banking77(folder):
    texts, y, test_texts, y_test = load_banking77(folder)
    tfidf = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    return tfidf.fit_transform(texts), y, tfidf.transform(test_texts), y_test


def many_classes(n_classes=1000, n_features=128, n_rows=20000):
    rng = np.random.default_rng(0)
    y = rng.integers(n_classes, size=2 * n_rows)
    X = 0.5 * rng.normal(size=(n_classes, n_features))[y] + rng.normal(size=(len(y), n_features))
    return X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("letter", type=Path, help="letter-recognition.data, from UCI")
    parser.add_argument("banking77", type=Path, help="the folder of train.csv and test.csv")
    parser.add_argument("--repeats", type=int, default=2)
    args = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    warnings.filterwarnings("ignore", "The number of unique classes")  # In the warm-up's few rows.
    threadpool_limits(1)
    print_hardware()

    ours = {
        "defaults": mirror(),
        "k=5": mirror(k=5),
        "prior": mirror(geometry="prior"),
        "l1l2": mirror(geometry="l1l2"),
    }
    sgd = SGDClassifier(random_state=0)
    crammer_singer = LinearSVC(multi_class="crammer_singer", max_iter=5000, random_state=0)
    data = letter(args.letter)
    peers = {"LinearSVC, Crammer-Singer": crammer_singer, "SGDClassifier": sgd}
    compare("Letter", ours | peers, data, args.repeats)
    bound_by_radius(data)

    kernels = {
        "rbf": mirror(kernel="rbf"),
        "Nystroem, 1,000": make_pipeline(Nystroem(n_components=1000, random_state=0), mirror()),
        "SVC(C=10)": SVC(C=10),
    }
    compare("Letter, RBF kernel", kernels, data, args.repeats)

    peers = {"LinearSVC": LinearSVC(random_state=0), "SGDClassifier": sgd}
    compare("BANKING77, TF-IDF", ours | peers, banking77(args.banking77), args.repeats)

    epochs = {
        "defaults": mirror(max_epochs=1),
        "l1l2": mirror(geometry="l1l2", max_epochs=1),
        "SGDClassifier": SGDClassifier(max_iter=1, tol=None, random_state=0),
    }
    compare("1,000 classes, one epoch", epochs, many_classes(), args.repeats)


if __name__ == "__main__":
    main()
