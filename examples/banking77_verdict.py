"""Does a top-k loss beat cross-entropy on BANKING77? From the CSV files to a verdict.

    python examples/banking77_verdict.py FOLDER [--plots FOLDER]

FOLDER holds train.csv and test.csv. The plots need skautkc's "plot" extra.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from banking77_data import load_banking77
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import Pipeline

from skautkc import AUTKCClassifier, make_autkc_scorer
from skautkc.metrics import (
    autkc_interval,
    compare_autkc,
    smallest_k_for_accuracy,
    top_k_report,
    true_label_rank,
)
from skautkc.plotting import HistoryDisplay, RankingDisplay, SensitivityDisplay, TopKCurveDisplay

K = 5
BASELINE = "cross_entropy"
LOSSES = [BASELINE, "autkc_square", "autkc_hinge", "autkc_sigmoid"]
WEIGHT_DECAYS = [1e-6, 1e-5, 3e-5]
SEEDS = [0, 1, 2]


def search_losses(texts: list[str], y: np.ndarray) -> GridSearchCV:
    """Cross-validate on the training rows. Every loss gets the same tuning."""
    tfidf = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    linear_model = AUTKCClassifier(
        hidden_layer_sizes=(),
        standardize=False,  # TF-IDF is scaled already, and lr was chosen for it
        input_dropout=0.0,
        optimizer="sgd",
        lr=30.0,
        batch_size=256,
        max_epochs=15,
        cross_entropy_epochs=10,
        label_smoothing=0.1,
        random_state=0,
    )
    pipeline = Pipeline([("tfidf", tfidf), ("model", linear_model)])
    grid = {"model__loss": LOSSES, "model__weight_decay": WEIGHT_DECAYS}
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    search = GridSearchCV(pipeline, grid, scoring=make_autkc_scorer(K), cv=folds, refit=False)
    return search.fit(texts, y)


def choose_finalists(search: GridSearchCV) -> list[dict]:
    """The best settings of the best top-k loss, and of cross-entropy."""
    results, best = search.cv_results_, {}
    print(f"Cross-validated AUTKC@{K}, with each loss's best weight decay")
    for row in np.argsort(results["rank_test_score"], kind="stable"):
        params = results["params"][row]
        loss, decay = params["model__loss"], params["model__weight_decay"]
        if loss not in best:
            best[loss] = params
            print(f"  {loss:16}{results['mean_test_score'][row]:.4f}  {decay:g}")
    baseline = best.pop(BASELINE)
    return [next(iter(best.values())), baseline]


def print_verdict(y: np.ndarray, runs: list[dict[str, np.ndarray]], classes: np.ndarray) -> None:
    """An interval covers the luck of the test set. Only training again shows that of the seed."""
    challenger, gains = next(iter(runs[0])), []
    print(f"\nTest AUTKC@{K}, with 95% intervals")
    print(f"  seed  {challenger:27}{BASELINE:27}difference")
    for seed, scores in zip(SEEDS, runs, strict=True):
        line = f"  {seed:4}  "
        for y_score in scores.values():
            area = autkc_interval(y, y_score, k=K, labels=classes)
            line += f"{area.estimate:.4f} ({area.low:.4f} to {area.high:.4f})  "
        gain = compare_autkc(y, scores[challenger], scores[BASELINE], k=K, labels=classes)
        gains.append(gain)
        interval = f"({gain.low:+.4f} to {gain.high:+.4f}), p = {gain.pvalue:.2g}"
        print(f"{line}{gain.estimate:+.4f} {interval}")
    if all(gain.low > 0 for gain in gains):
        print(f"Verdict: {challenger} is better than {BASELINE}, with every seed.")
    elif all(gain.high < 0 for gain in gains):
        print(f"Verdict: {challenger} is worse than {BASELINE}, with every seed.")
    else:
        print(f"Verdict: no reliable difference between {challenger} and {BASELINE}.")


def draw_curves(y: np.ndarray, scores: dict[str, np.ndarray], classes: np.ndarray) -> plt.Figure:
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
    options = {"k": K, "labels": classes, "confidence_level": 0.95}
    for loss, y_score in scores.items():
        TopKCurveDisplay.from_predictions(y, y_score, name=loss, ax=left, **options)
    challenger = next(iter(scores))
    TopKCurveDisplay.from_predictions(
        y,
        scores[challenger],
        baseline=scores[BASELINE],
        name=challenger,
        baseline_name=BASELINE,
        ax=right,
        **options,
    )
    left.set_title("BANKING77 test set, with 95% bands")
    right.set_title("The gain, on the same rows")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", help="holds train.csv and test.csv")
    parser.add_argument("--plots", type=Path, default="banking77-plots", help="where to save them")
    args = parser.parse_args()
    texts, y, test_texts, y_test = load_banking77(args.folder)
    args.plots.mkdir(parents=True, exist_ok=True)

    search = search_losses(texts, y)
    finalists = {
        params["model__loss"]: clone(search.estimator).set_params(**params)
        for params in choose_finalists(search)
    }
    models = [
        {
            loss: clone(pipeline).set_params(model__random_state=seed).fit(texts, y)
            for loss, pipeline in finalists.items()
        }
        for seed in SEEDS
    ]

    # Only now, with both sets of settings chosen, is the test set used.
    runs = [{loss: m.decision_function(test_texts) for loss, m in pair.items()} for pair in models]
    challenger, model = next(iter(models[0].items()))
    scores, classes = runs[0], model.classes_
    print_verdict(y_test, runs, classes)
    print(f"\nWhere {challenger} fails, with the first seed")
    print(top_k_report(y_test, scores[challenger], k=K, labels=classes, n_rivals=1, limit=8))
    needed = smallest_k_for_accuracy(y_test, scores[challenger], 0.99, labels=classes)
    print(f"\nA list of {needed} labels holds the true one for 99% of the test rows.")

    ranks = true_label_rank(y_test, scores[challenger], labels=classes)
    rows = np.unique(ranks, return_index=True)[1][:6]
    figures = {
        "top-k-curve": draw_curves(y_test, scores, classes),
        "losses": SensitivityDisplay.from_cv_results(search.cv_results_, "model__loss").figure_,
        "history": HistoryDisplay.from_estimator(model).figure_,
        "rankings": RankingDisplay.from_estimator(
            model, [test_texts[row] for row in rows], y_test[rows]
        ).figure_,
    }
    for name, figure in figures.items():
        figure.savefig(args.plots / f"{name}.png", dpi=120)
    print(f"The plots are in {args.plots}.")


if __name__ == "__main__":
    main()
