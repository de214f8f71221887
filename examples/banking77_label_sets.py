"""More labels for ambiguous questions and fewer for clear ones, on BANKING77.

    python examples/banking77_label_sets.py FOLDER

FOLDER holds train.csv and test.csv. The conformal sets need MAPIE: pip install mapie
"""

import argparse

import numpy as np
from banking77_data import load_banking77
from mapie.classification import SplitConformalClassifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

from skautkc import AUTKCClassifier
from skautkc.metrics import top_k_curve

AVERAGE_SIZES = (2, 3, 5)
CONFIDENCE_LEVELS = (0.95, 0.98, 0.99)


def threshold_for_average_size(probabilities: np.ndarray, size: float) -> float:
    """The probability that `size` labels a row exceed on average. It needs no true labels."""
    return np.quantile(probabilities, 1 - size / probabilities.shape[1])


def print_sets(name: str, sets: np.ndarray, is_true: np.ndarray, curve: np.ndarray) -> None:
    sizes = sets.sum(axis=1)
    # To average 2.3 labels, plain top-k gives three to 30% of the rows and two to the rest.
    top_k = np.interp(sizes.mean(), np.arange(len(curve) + 1), [0, *curve])
    extremes = f"{sizes.min()} to {sizes.max()}"
    print(f"{name:22}{sizes.mean():9.2f}{extremes:>10}{sets[is_true].mean():16.4f}{top_k:21.4f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", help="holds train.csv and test.csv")
    texts, y, test_texts, y_test = load_banking77(parser.parse_args().folder)
    # MAPIE takes neither sparse matrices nor lists of texts, so it gets arrays and a Pipeline.
    X, X_test = np.array(texts, dtype=object), np.array(test_texts, dtype=object)

    # Training, the temperature and the thresholds each get rows of their own.
    X, X_held, y, y_held = train_test_split(X, y, test_size=0.2, stratify=y, random_state=0)
    X_temperature, X_threshold, y_temperature, y_threshold = train_test_split(
        X_held, y_held, test_size=0.5, stratify=y_held, random_state=0
    )
    tfidf = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    linear_model = AUTKCClassifier(
        loss="autkc_square",
        hidden_layer_sizes=(),
        standardize=False,  # TF-IDF is scaled already, and lr was chosen for it
        input_dropout=0.0,
        optimizer="sgd",
        lr=30.0,
        weight_decay=1e-5,
        batch_size=256,
        max_epochs=15,
        cross_entropy_epochs=10,
        label_smoothing=0.1,
        random_state=0,
    )
    model = make_pipeline(tfidf, linear_model).fit(X, y)
    calibrated = CalibratedClassifierCV(FrozenEstimator(model), method="temperature", cv=2)
    calibrated.fit(X_temperature, y_temperature)

    print(f"{'probabilities':22}{'log-loss':>9}{'confidence':>12}{'accuracy':>10}")
    for name, classifier in {"as trained": model, "temperature-scaled": calibrated}.items():
        # Calibration returns float32 values as float64, whose sums log_loss would find inexact.
        probabilities = classifier.predict_proba(X_test).astype(np.float32)
        loss = log_loss(y_test, probabilities, labels=model.classes_)
        confidence, accuracy = probabilities.max(axis=1).mean(), classifier.score(X_test, y_test)
        print(f"{name:22}{loss:9.3f}{confidence:12.3f}{accuracy:10.3f}")

    probabilities = calibrated.predict_proba(X_test)
    held_probabilities = calibrated.predict_proba(X_threshold)
    sets = {
        f"threshold, {size} labels": (
            probabilities > threshold_for_average_size(held_probabilities, size)
        )
        for size in AVERAGE_SIZES
    }
    conformal = SplitConformalClassifier(calibrated, confidence_level=CONFIDENCE_LEVELS)
    _, conformal_sets = conformal.conformalize(X_threshold, y_threshold).predict_set(X_test)
    for i, level in enumerate(CONFIDENCE_LEVELS):
        sets[f"conformal, {level:.0%}"] = conformal_sets[:, :, i]

    is_true = y_test[:, None] == model.classes_
    curve = top_k_curve(y_test, model.decision_function(X_test), labels=model.classes_)
    print(f"\n{'sets':22}{'mean size':>9}{'sizes':>10}{'hold the truth':>16}  top-k of equal size")
    for name, chosen in sets.items():
        print_sets(name, chosen, is_true, curve)

    name, chosen = next(iter(sets.items()))
    print(f"\nA question for each size of set ({name}):")
    sizes, first_rows = np.unique(chosen.sum(axis=1), return_index=True)
    for size, row in zip(sizes[:4], first_rows, strict=False):
        labels = model.classes_[np.argsort(-probabilities[row])[:size]]
        print(f"  {X_test[row].strip()}\n    {', '.join(labels)}")


if __name__ == "__main__":
    main()
