"""The whole top-k curve against one top-k accuracy from scikit-learn, and against one read."""

import tracemalloc
from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.metrics import top_k_accuracy_score

from benchmarks.timing import best_times, print_hardware
from skautkc.metrics import top_k_curve

N_ROWS, N_CLASSES = 50_000, 1000
CURVE, READ, SKLEARN = "top_k_curve", "scores.max()", "scikit-learn, top-5"


def extra_megabytes(run: Callable[[], object]) -> float:
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def main() -> None:
    print_hardware()
    rng = np.random.default_rng(0)
    y = rng.integers(N_CLASSES, size=N_ROWS)
    scores = rng.standard_normal((N_ROWS, N_CLASSES), np.float32)
    quick = {CURVE: partial(top_k_curve, y, scores), READ: scores.max}
    slow = {SKLEARN: partial(top_k_accuracy_score, y, scores, k=5)}
    times = best_times(quick, repeats=50) | best_times(slow, repeats=2)

    print(f"{N_ROWS:,} x {N_CLASSES:,} float32 scores ({scores.nbytes / 1e6:.0f} MB)")
    print(f"{'':20}{'ms':>10}{'extra MB':>10}")
    for name, run in (quick | slow).items():
        print(f"{name:20}{times[name] * 1e3:10.1f}{extra_megabytes(run):10.1f}")
    print(f"scikit-learn / curve: {times[SKLEARN] / times[CURVE]:.0f}")
    print(f"curve / one read:     {times[CURVE] / times[READ]:.2f}")


if __name__ == "__main__":
    main()
