"""The time and memory of `load_features` on a long and a wide CSV file, beside pandas.

    python -m benchmarks.csv_speed

Recent pandas uses several threads, as we do, so on Linux put `taskset -c 0` first for one core.
Each load runs in a new process, after its imports. Memory is the rise of the process's peak.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from skautkc.datasets import load_features

READERS = {
    "pandas": pd.read_csv,
    "array": partial(load_features, target="label"),
    "frame": partial(load_features, target="label", as_frame=True),
}


def write_table(file: Path, shape: tuple[int, int], decimals: int | None) -> None:
    numbers = np.random.default_rng(0).normal(size=shape)
    labels = pl.Series([f"class {row % 10}" for row in range(shape[0])])
    table = pl.DataFrame(numbers if decimals is None else numbers.round(decimals))
    table.with_columns(label=labels).write_csv(file)


def measure(reader: str, file: Path) -> np.ndarray:
    """Seconds on the clock, CPU seconds and megabytes (on Linux)."""

    def now() -> np.ndarray:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        return np.array([time.perf_counter(), time.process_time(), peak])

    start = now()
    READERS[reader](file)
    return now() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000, help="of the long file")
    parser.add_argument("--columns", type=int, default=20_000, help="of the wide file")
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()

    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["pandas", "polars", "pyarrow.compute", "pyarrow.csv", "skautkc.datasets"]
    )
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool,
    ):
        file = Path(folder, "table.csv")
        for shape in [(args.rows, 100), (50, args.columns)]:
            for decimals in (4, None):
                pool.submit(write_table, file, shape, decimals).result()
                runs = [
                    [pool.submit(measure, reader, file).result() for reader in READERS]
                    for _ in range(args.repeats)
                ]
                costs = np.median(runs, axis=0)
                print(f"{shape[0]:,} x {shape[1]:,}, {decimals or 'all'} decimals")
                for reader, cost in zip(READERS, costs, strict=True):
                    ratios = ", ".join(f"{ratio:.2f}" for ratio in cost / costs[0].clip(1e-9))
                    seconds, cpu, megabytes = cost
                    spent = f"{seconds:.2f} s, {cpu:.2f} CPU s, {megabytes:.0f} MB"
                    print(f"  {reader}: {spent} ({ratios})")


if __name__ == "__main__":
    main()
