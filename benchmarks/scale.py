"""Time and peak memory at ten times the rows, categories and classes, and on very large inputs."""

import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import torch
from scipy import sparse

from benchmarks.timing import print_hardware
from skautkc import AUTKCClassifier, make_autkc_scorer, predict_top_k


def own_memory():
    """Resident bytes without mapped files, which the system can drop at any time. Linux only."""
    memory = psutil.Process().memory_info()
    return memory.rss - memory.shared


def measure(work):
    """CPU seconds, and the highest memory of the process and its rise, in MB."""
    before = peak = own_memory()
    done = threading.Event()

    def watch():
        nonlocal peak
        while not done.wait(0.005):
            peak = max(peak, own_memory())

    threading.Thread(target=watch).start()
    start = time.thread_time()
    try:
        work()
    finally:
        done.set()
    seconds = time.thread_time() - start
    return f"{seconds:6.2f} s, +{(peak - before) / 1e6:4.0f} = {peak / 1e6:4.0f} MB"


def dense(n_rows, n_features, folder):
    return np.random.default_rng(0).standard_normal((n_rows, n_features), np.float32)


def sparse_rows(n_rows, n_features, folder):
    columns = np.random.default_rng(0).integers(n_features, size=50 * n_rows)
    parts = (np.full(len(columns), 50**-0.5), columns, np.arange(0, len(columns) + 1, 50))
    return sparse.csr_array(parts, shape=(n_rows, n_features))


def frame(n_rows, n_categories, folder):
    rng = np.random.default_rng(0)
    codes = np.char.add("c", (rng.permutation(n_rows) % n_categories).astype(str))
    return pd.DataFrame({"code": codes, "amount": rng.standard_normal(n_rows)})


def memmap(n_rows, n_features, folder):
    X = np.lib.format.open_memmap(folder / "X.npy", "w+", np.float32, (n_rows, n_features))
    for block in np.array_split(X, 100):
        np.random.default_rng().standard_normal(dtype=np.float32, out=block)
    return np.load(folder / "X.npy", mmap_mode="r")


def run(make, n_rows, n_features, n_classes):
    torch.set_num_threads(1)
    model = AUTKCClassifier(hidden_layer_sizes=(), max_epochs=1, batch_size=256, device="cpu")
    scorer, y = make_autkc_scorer(5), np.arange(n_rows) % n_classes
    scorer(model.fit(np.eye(9), y[:9]), np.eye(9), y[:9])  # imports and compiles
    if make is frame:
        model.set_params(hidden_layer_sizes="auto")
    with tempfile.TemporaryDirectory() as folder:
        X = make(n_rows, n_features, Path(folder))
        print(f"{make.__name__} {n_rows:,} x {n_features:,}, {n_classes:,} classes")
        print("  an epoch     ", measure(lambda: model.fit(X, y)))
        print("  scorer       ", measure(lambda: scorer(model, X, y)))
        print("  predict_top_k", measure(lambda: predict_top_k(model, X, 5)), flush=True)


def main():
    print_hardware()
    jobs = [
        (dense, 50_000, 64, 2_000),
        (dense, 500_000, 64, 2_000),
        (dense, 50_000, 64, 20_000),
        (frame, 10_000, 400, 100),
        (frame, 100_000, 400, 100),
        (frame, 10_000, 4_000, 100),
        (frame, 10_000, 400, 1_000),
        (sparse_rows, 100_000, 1_000_000, 20),
        (memmap, 1_000_000, 1_000, 20),
    ]
    # A process for each job, so that none inherits another's memory.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for job in jobs:
            pool.submit(run, *job).result()


if __name__ == "__main__":
    main()
