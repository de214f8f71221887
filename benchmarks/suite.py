"""Untuned models on a folder of real tables and texts, beside a linear model.

python -m benchmarks.suite path/to/suite --models linear network ensemble --out suite.jsonl

Each set is a folder with train.csv.gz and test.csv.gz, whose target is in the column "label".
Every fit runs in a process of its own, on one thread, and is added to --out as it ends, so that
the same command resumes. Seconds are CPU seconds of `fit`; memory is the whole process's peak.
"""

import argparse
import json
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, ShuffleSplit, train_test_split
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_limits

import skautkc
from benchmarks.timing import print_hardware
from skautkc.metrics import make_autkc_scorer, predict_top_k

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MEASURES = {
    "autkc_5": "AUTKC@5, percent",
    "top_1": "Top-1 accuracy, percent",
    "calibration_error": "Expected calibration error of the top label, percent",
    "seconds": "CPU seconds to fit",
    "megabytes": "Peak memory, MB",
    "row_ms": "CPU milliseconds to predict one row",
}


def read_set(folder, validation=False):
    """The training and test frames, or else three quarters and one quarter of the first."""
    options = {"dtype": {"label": str}, "keep_default_na": False, "na_values": [""]}
    train = pd.read_csv(folder / "train.csv.gz", **options)
    if validation:
        return train_test_split(train, test_size=0.25, random_state=0)
    return train, pd.read_csv(folder / "test.csv.gz", **options)


def text_columns(X):
    strings = X.select_dtypes(exclude="number")
    return [name for name in strings if strings[name].nunique() > len(X) / 2]


def encoded_by_hand(X, vectorizer):
    numbers, texts = list(X.select_dtypes("number")), text_columns(X)
    categories = [name for name in X if name not in numbers + texts]
    imputer = SimpleImputer(strategy="median", add_indicator=True)
    return make_column_transformer(
        (make_pipeline(imputer, StandardScaler()), numbers),
        (OneHotEncoder(handle_unknown="ignore"), categories),
        *((vectorizer, name) for name in texts),
    )


def fit_linear(X, y, seed):
    words = TfidfVectorizer(sublinear_tf=True, ngram_range=(1, 2))
    characters = TfidfVectorizer(sublinear_tf=True, analyzer="char_wb", ngram_range=(2, 5))
    if text_columns(X):
        model = LinearSVC(C=0.3, random_state=seed)
    else:
        model = GridSearchCV(
            LogisticRegression(max_iter=300),
            {"C": [0.03, 0.3, 3, 30]},
            scoring=make_autkc_scorer(k=5),
            cv=ShuffleSplit(1, test_size=0.2, random_state=seed),
        )
    return make_pipeline(encoded_by_hand(X, make_union(words, characters)), model).fit(X, y)


def fit_hand_encoded(X, y, seed):
    encoder = encoded_by_hand(X, TfidfVectorizer(sublinear_tf=True, ngram_range=(1, 2), min_df=2))
    return make_pipeline(encoder, skautkc.AUTKCClassifier(random_state=seed)).fit(X, y)


def fit_lightgbm(X, y, seed):
    """Stops early on a fifth of the rows, then trains that long on all of them."""
    import lightgbm

    types = {
        name: pd.CategoricalDtype(sorted(X[name].dropna().unique()))
        for name in X.select_dtypes(exclude="number")
    }

    def with_categories(X):
        known = {name: X[name].where(X[name].isin(t.categories)) for name, t in types.items()}
        return X.assign(**known).astype(types)

    # With the default min_child_weight and no penalty, boosting diverges on rare classes.
    options = {"learning_rate": 0.1, "reg_lambda": 1.0, "min_child_weight": 0.1}
    model = lightgbm.LGBMClassifier(n_estimators=500, random_state=seed, verbose=-1, **options)
    X = with_categories(X)
    X_fit, X_stop, y_fit, y_stop = train_test_split(X, y, test_size=0.2, random_state=seed)
    is_known, seen = y_stop.isin(y_fit), np.unique(y_fit)
    model.set_params(n_jobs=1).fit(
        X_fit,
        np.searchsorted(seen, y_fit),
        eval_X=X_stop[is_known],
        eval_y=np.searchsorted(seen, y_stop[is_known]),
        callbacks=[lightgbm.early_stopping(10, verbose=False)],
    )
    model.set_params(n_estimators=model.best_iteration_).fit(X, y)
    return make_pipeline(FunctionTransformer(with_categories), model)


def fit_ours(estimator_name, X, y, seed, **params):
    return getattr(skautkc, estimator_name)(random_state=seed, **params).fit(X, y)


MODELS = {
    "linear": fit_linear,
    "lightgbm": fit_lightgbm,
    "hand-encoded": fit_hand_encoded,
    "network": partial(fit_ours, "AUTKCClassifier"),
    "network+minilm": partial(fit_ours, "AUTKCClassifier", text_encoder=MINILM),
    "ensemble": partial(fit_ours, "AUTKCEnsembleClassifier"),
    "ensemble+minilm": partial(fit_ours, "AUTKCEnsembleClassifier", text_encoder=MINILM),
}


def applies(model_name, X):
    if model_name == "lightgbm":
        return not text_columns(X)
    return bool(text_columns(X)) or not model_name.endswith("+minilm")


def calibration_error(confidence, is_right, n_bins=15):
    """The mean gap between confidence and accuracy, over bins of equal width."""
    bins = np.minimum((confidence * n_bins).astype(int), n_bins - 1)
    return np.abs(np.bincount(bins, confidence - is_right)).sum() / len(bins)


def measure(fit, train, test, seed):
    X, X_test = train.drop(columns="label"), test.drop(columns="label")
    if fit not in (fit_linear, fit_lightgbm):  # so that torch's imports are not timed
        skautkc.AUTKCClassifier(max_epochs=2).fit(np.eye(4), [0, 1, 0, 1])
    with threadpool_limits(1):
        start = time.process_time()
        model = fit(X, train["label"], seed)
        result = {"seconds": time.process_time() - start}
        result["autkc_5"] = 100 * make_autkc_scorer(k=5)(model, X_test, test["label"])
        result["top_1"] = 100 * make_autkc_scorer(k=1)(model, X_test, test["label"])
        if hasattr(model, "predict_proba"):
            labels, proba = predict_top_k(model, X_test, k=1, response_method="predict_proba")
            is_right = labels[:, 0] == test["label"].to_numpy()
            result["calibration_error"] = 100 * calibration_error(proba[:, 0], is_right)
        start = time.process_time()
        for row in range(20):
            model.predict(X_test[row : row + 1])
        result["row_ms"] = 1000 * (time.process_time() - start) / 20
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    result["megabytes"] = peak / (2**20 if sys.platform == "darwin" else 2**10)
    return {name: round(float(value), 3) for name, value in result.items()}


def print_tables(results):
    frame = pd.DataFrame(results)
    for name in filter(frame.__contains__, MEASURES):
        table = frame.pivot(index="set", columns="model", values=name)
        table.loc["mean"] = table.mean(skipna=False)
        print(f"\n{MEASURES[name]}\n{table.round(2).to_string(na_rep='')}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=["linear", "network"])
    parser.add_argument("--sets", nargs="+", help="the names of some sets; by default, all")
    parser.add_argument("--out", type=Path, default=Path("suite.jsonl"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--validation", action="store_true", help="score on a quarter of the training rows"
    )
    args = parser.parse_args()
    sets = args.sets or sorted(path.parent.name for path in args.folder.glob("*/train.csv.gz"))
    if not sets:
        parser.error(f"{args.folder} has no folder with a train.csv.gz in it")
    print_hardware()
    run = {"validation": args.validation, "seed": args.seed}
    lines = args.out.read_text().splitlines() if args.out.exists() else []
    results = [result for result in map(json.loads, lines) if run.items() <= result.items()]
    for name in sets:
        train, test = read_set(args.folder / name, args.validation)
        for model in args.models:
            job = {"set": name, "model": model} | run
            is_done = any(job.items() <= result.items() for result in results)
            if is_done or not applies(model, train.drop(columns="label")):
                continue
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                results.append(
                    job | process.submit(measure, MODELS[model], train, test, args.seed).result()
                )
            with args.out.open("a") as file:
                print(json.dumps(results[-1]), file=file)
            print(results[-1], flush=True)
    if results:
        print_tables(results)


if __name__ == "__main__":
    main()
