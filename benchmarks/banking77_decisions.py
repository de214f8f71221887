"""What AutoAcceptClassifier answers on real texts, and how well wrong labels are found.

    python -m benchmarks.banking77_decisions DATA [--parts network ensemble labels ...]

"network" and "ensemble" accept BANKING77's tickets at 98%. "banking77" and "hwu64" fit a network at
95%, and give it the other set's texts. A coding set's name fits one at 95% with its codebook.
"labels" gives a tenth of the training rows another label at random, and looks for them.
"""

import argparse
import time
import timeit
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from benchmarks.suite import MINILM
from benchmarks.timing import print_hardware
from skautkc import (
    AUTKCClassifier,
    AUTKCEnsembleClassifier,
    AutoAcceptClassifier,
    Codebook,
    predict_top_k,
)
from skautkc.datasets import load_features
from skautkc.decision import find_label_issues
from skautkc.plotting import AcceptanceDisplay

MODELS = {
    "network": AUTKCClassifier(random_state=0),
    "ensemble": AUTKCEnsembleClassifier(text_encoder=MINILM, random_state=0),
}
OFF_TOPIC = {"banking77": "hwu64", "hwu64": "banking77"}
CODING_SETS = ["naics_index", "surgery_zh", "coicop_cz"]


def read(path: Path) -> tuple[pd.DataFrame, np.ndarray]:
    X, y = load_features(path, target="category", as_frame=True, return_X_y=True)
    return X, y.to_numpy(str)


def print_acceptance(model: AutoAcceptClassifier, X: pd.DataFrame, y: np.ndarray) -> None:
    labels, chances = predict_top_k(model, X, k=5, response_method="predict_proba")
    accepted, is_true = model.accept(X), labels == y[:, None]
    curve = AcceptanceDisplay.from_estimator(model, X, y)
    in_hindsight = curve.share[curve.accuracy >= model.target_accuracy].max(initial=0)
    figures = {
        "accuracy on all rows": is_true[:, 0].mean(),
        "mean probability of the first label": chances[:, 0].mean(),
        "expected to be accepted": model.accepted_share_,
        "accepted": accepted.mean(),
        "accuracy of the accepted": is_true[accepted, 0].mean(),
        "top-5 accuracy of the rest": is_true[~accepted].any(axis=1).mean(),
        "accepted by the best threshold in hindsight": in_hindsight,
    }
    print_figures(figures)


def print_figures(figures: dict[str, float]) -> None:
    for name, value in figures.items():
        print(f"  {name:45}{value:7.1%}", flush=True)


def read_texts(folder: Path, name: str) -> pd.DataFrame:
    return pd.read_csv(folder / f"{name}.csv.gz", dtype=str, keep_default_na=False)


def print_decisions(folder: Path, off_topic: Path | None = None) -> None:
    train, test, book = read_texts(folder, "train"), read_texts(folder, "test"), None
    if off_topic is None:
        codes = read_texts(folder, "codebook")
        book = Codebook(codes["label"], descriptions=codes["description"], parents=codes["parent"])
    network = AUTKCClassifier(codebook=book, random_state=0)
    model = AutoAcceptClassifier(network, target_accuracy=0.95).fit(train[["text"]], train["label"])
    X, y = test[["text"]], test["label"]
    audit, accepted = model.audit(X, y), model.accept(X)
    figures = {
        "expected to be answered": model.answered_share_,
        "answered": audit.answered_share,
        "accuracy of the answers": audit.accuracy,
        "accepted, with a detailed code": accepted.mean(),
        "accuracy of the accepted": np.mean((model.predict(X) == y)[accepted]),
        "unfamiliar": audit.unfamiliar_share,
    }
    if off_topic is not None:
        others = read_texts(off_topic, "test")[["text"]]
        figures[f"accepted of {off_topic.name}'s texts"] = model.accept(others).mean()
    print_figures(figures)
    seconds = timeit.repeat(
        lambda: model.decide(X[:1]), timer=time.process_time, number=1, repeat=51
    )
    print(f"  decide for one row: {1000 * np.median(seconds):.1f} ms")


def print_label_issues(X: pd.DataFrame, y: np.ndarray) -> None:
    rng, tenth = np.random.default_rng(0), len(y) // 10
    classes, true = np.unique(y, return_inverse=True)
    given, replaced = true.copy(), rng.choice(len(y), tenth, replace=False)
    given[replaced] = (true[replaced] + rng.integers(1, len(classes), tenth)) % len(classes)
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    proba = cross_val_predict(MODELS["network"], X, given, cv=folds, method="predict_proba")
    issues = find_label_issues(given, proba)
    rows, suggested = issues.rows[:tenth], issues.suggested[:tenth]
    found = np.isin(rows, replaced)
    print(f"  {found.sum() / tenth:.1%} of the first {tenth} rows have a replaced label")
    print(f"  {np.mean(suggested[found] == true[rows[found]]):.1%} of those get the original back")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="holds the folders banking77, suite and coding")
    parts = [*MODELS, "labels", *OFF_TOPIC, *CODING_SETS]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    args = parser.parse_args()
    print_hardware()
    train, test = (read(args.data / "banking77" / f"{name}.csv") for name in ("train", "test"))
    for part in args.parts:
        print(part, flush=True)
        start = time.process_time()
        if part == "labels":
            print_label_issues(*train)
        elif part in OFF_TOPIC:
            print_decisions(args.data / "suite" / part, args.data / "suite" / OFF_TOPIC[part])
        elif part in CODING_SETS:
            print_decisions(args.data / "coding" / part)
        else:
            print_acceptance(AutoAcceptClassifier(MODELS[part]).fit(*train), *test)
        print(f"  {time.process_time() - start:.0f} CPU seconds", flush=True)


if __name__ == "__main__":
    main()
