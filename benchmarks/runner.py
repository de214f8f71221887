"""Measures models on folders of real data, for `benchmarks.suite` and `benchmarks.coding`.

Every fit runs in a process of its own, on one thread. Seconds are CPU seconds of the fit, and
memory is the whole process's peak. Each result is added to a file in --results as it ends, so the
same command resumes; delete a file to measure again. There is a file for the peers, and one for
each checkout of the library that --library has named. The tables show them all side by side.
"""

import argparse
import json
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

import skautkc
from benchmarks.timing import print_hardware
from skautkc.metrics import predict_top_k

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


def fit_ours(estimator_name, X, y, seed, **params):
    return getattr(skautkc, estimator_name)(random_state=seed, **params).fit(X, y)


def calibration_error(confidence, is_right, n_bins=15):
    """The mean gap between confidence and accuracy, over bins of equal width."""
    bins = np.minimum((confidence * n_bins).astype(int), n_bins - 1)
    return np.abs(np.bincount(bins, confidence - is_right)).sum() / len(bins)


def measure(fit, train, test, seed, is_peer=False):
    X, X_test = train.drop(columns="label"), test.drop(columns="label")
    if not is_peer:  # so that torch's imports are not timed
        skautkc.AUTKCClassifier(max_epochs=2).fit(np.eye(4), [0, 1, 0, 1])
    with threadpool_limits(1):
        start = time.process_time()
        model = fit(X, train["label"], seed)
        result = {"seconds": time.process_time() - start}
        labels, _ = predict_top_k(model, X_test, k=5)
        is_right = labels == test["label"].to_numpy()[:, None]
        result["autkc_5"] = 100 * is_right.cumsum(axis=1).mean()
        result["top_1"] = 100 * is_right[:, 0].mean()
        if hasattr(model, "predict_proba"):
            _, proba = predict_top_k(model, X_test, k=1, response_method="predict_proba")
            result["calibration_error"] = 100 * calibration_error(proba[:, 0], is_right[:, 0])
        start = time.process_time()
        for row in range(20):
            model.predict(X_test[row : row + 1])
        result["row_ms"] = 1000 * (time.process_time() - start) / 20
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    result["megabytes"] = peak / (2**20 if sys.platform == "darwin" else 2**10)
    return {name: round(float(value), 3) for name, value in result.items()}


@contextmanager
def fresh_process(library):
    """A process that imports skautkc from the checkout `library`, and benchmarks from this one."""
    with tempfile.TemporaryDirectory() as links:
        Path(links, "skautkc").symlink_to(library / "skautkc", target_is_directory=True)
        sys.path.insert(0, links)
        try:
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                yield process
        finally:
            sys.path.remove(links)


def read_results(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def print_tables(folder, sets, settings):
    frame = pd.DataFrame(
        result | {"source": path.stem}
        for path in sorted(folder.glob("*.jsonl"))
        for result in read_results(path)
        if result["set"] in sets and settings.items() <= result.items()
    )
    for name in filter(frame.__contains__, MEASURES):
        table = frame.pivot_table(name, index="set", columns=["source", "model"])
        summary = "sum" if name == "seconds" else "mean"
        table.loc[summary] = table.agg(summary, skipna=False)
        print(f"\n{MEASURES[name]}\n{table.round(2).to_string(na_rep='')}")


def parse_arguments(description, models, default_models):
    parser = argparse.ArgumentParser(
        description=description, epilog=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--models",
        nargs="*",
        choices=models,
        default=default_models,
        help="with no name, only the tables are printed",
    )
    parser.add_argument("--sets", nargs="+", help="the names of some sets; by default, all")
    parser.add_argument("--results", type=Path, default=Path("results"))
    parser.add_argument(
        "--library",
        type=Path,
        default=Path(skautkc.__file__).parents[1],
        help="the checkout of skautkc to measure; by default, this one",
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--validation", action="store_true", help="score on a quarter of the training rows"
    )
    args = parser.parse_args()
    args.sets = args.sets or sorted(p.parent.name for p in args.folder.glob("*/train.csv.gz"))
    if not args.sets:
        parser.error(f"{args.folder} has no folder with a train.csv.gz in it")
    if not (args.library / "skautkc").is_dir():
        parser.error(f"{args.library} is not a checkout of skautkc")
    return args


def run(description, choose_fit, peers, ours, default_models):
    """The whole command. `choose_fit(model, folder, X)` is None where a model does not apply."""
    args = parse_arguments(description, [*peers, *ours], default_models)
    library = args.library.resolve()
    settings = {"validation": args.validation, "seed": args.seed}
    args.results.mkdir(parents=True, exist_ok=True)
    print_hardware()
    for name in args.sets:
        for model in args.models:
            job = {"set": name, "model": model} | settings
            path = args.results / f"{'peers' if model in peers else library.name}.jsonl"
            if any(job.items() <= result.items() for result in read_results(path)):
                continue
            train, test = read_set(args.folder / name, args.validation)
            fit = choose_fit(model, args.folder / name, train.drop(columns="label"))
            if fit is None:
                continue
            with fresh_process(library) as process:
                job |= process.submit(measure, fit, train, test, args.seed, model in peers).result()
            with path.open("a") as file:
                print(json.dumps(job), file=file)
            print(job, flush=True)
    print_tables(args.results, args.sets, settings)
