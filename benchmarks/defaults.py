"""The untuned classifier, against itself with cross-entropy alone and against other models.

Each result is appended to a file as it comes, so a second run of the same source resumes.
"""

import argparse
import hashlib
import json
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from skorch import NeuralNetClassifier
from threadpoolctl import threadpool_limits

import skautkc
from benchmarks.data import Split, load_rows
from benchmarks.rivals import network
from benchmarks.timing import print_hardware
from skautkc import AUTKCClassifier, make_autkc_scorer

SETS = ["digits", "letter", "banking77", "cifar100", "tiny-imagenet"]
OURS = {
    "skautkc": {},
    "skautkc, cross-entropy": {"loss": "cross_entropy"},
    "skautkc, cross-entropy, early stopping": {"loss": "cross_entropy", "early_stopping": True},
}
PEERS = ["LogisticRegression", "SVC", "MLPClassifier", "gradient boosting", "stock skorch"]
# The best C that we know for each set, which favours the baselines: ours is not tuned by set.
LOGISTIC_C = {"banking77": 30, "cifar100": 0.01, "tiny-imagenet": 0.01}
SVC_C = {"cifar100": 3, "tiny-imagenet": 3}


def make_model(name, data_name, X, n_classes, seed):
    if name in OURS:
        return AUTKCClassifier(device="cpu", random_state=seed, **OURS[name])
    torch.manual_seed(seed)
    model = {
        "LogisticRegression": LogisticRegression(C=LOGISTIC_C.get(data_name, 1), max_iter=200),
        "SVC": SVC(C=SVC_C.get(data_name, 10)),
        "MLPClassifier": MLPClassifier(random_state=seed),
        "gradient boosting": HistGradientBoostingClassifier(random_state=seed),
        "stock skorch": NeuralNetClassifier(
            network((X.shape[1], 256, n_classes)),
            criterion=torch.nn.CrossEntropyLoss,
            optimizer=torch.optim.AdamW,
            lr=1e-3,
            iterator_train__shuffle=True,
            verbose=0,
        ),
    }[name]
    return model if sparse.issparse(X) else make_pipeline(StandardScaler(), model)


def measure(name, data_name, data, noise, seed):
    classes, y = np.unique(data.y_train, return_inverse=True)
    rng = np.random.default_rng(seed)
    y = np.where(rng.random(len(y)) < noise, rng.integers(len(classes), size=len(y)), y)
    model = make_model(name, data_name, data.X_train, len(classes), seed)
    start = time.process_time()
    model.fit(data.X_train, y)
    seconds = time.process_time() - start
    score = make_autkc_scorer(5)(model, data.X_test, np.searchsorted(classes, data.y_test))
    return {"autkc": score, "seconds": seconds}


def jobs(args):
    for name in args.models:
        for noise in args.noise:
            for seed in range(args.seeds if name in OURS else 1):
                yield name, noise, seed


def source_digest():
    files = [Path(__file__), *sorted(Path(skautkc.__file__).parent.rglob("*.py"))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS[:4])
    parser.add_argument("--models", nargs="+", choices=[*OURS, *PEERS], default=[*OURS, *PEERS])
    parser.add_argument("--noise", nargs="+", type=float, default=[0.0, 0.3])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("results/defaults.jsonl"))
    args = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    print_hardware()
    args.out.parent.mkdir(parents=True, exist_ok=True)
    args.out.touch()
    done = {
        tuple(key): result for key, result in map(json.loads, args.out.read_text().splitlines())
    }
    source = source_digest()
    for data_name in args.sets:
        X, y, X_test, y_test = load_rows(data_name, args.data)
        data, groups = Split(X.astype(np.float32), y, X_test.astype(np.float32), y_test), {}
        for name, noise, seed in jobs(args):
            if name == "gradient boosting" and sparse.issparse(X):
                continue  # it takes dense input only
            key = (source, data_name, name, noise, seed)
            if key not in done:
                with threadpool_limits(1):
                    done[key] = measure(name, data_name, data, noise, seed)
                with args.out.open("a") as file:
                    print(json.dumps([key, done[key]]), file=file)
            groups.setdefault((name, noise), []).append(done[key])
        for (name, noise), results in groups.items():
            scores, seconds = ([result[n] for result in results] for n in ("autkc", "seconds"))
            print(
                f"{data_name:14} {name:38} {noise:4.0%} noise: AUTKC@5 {np.mean(scores):.4f} "
                f"(range {np.ptp(scores):.4f}), {np.mean(seconds):.1f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
