"""How each member of the ensemble grows with the rows, and how fast it predicts one.

python -m benchmarks.ensemble_scaling path/to/suite/portal_species --factor 10

The larger table repeats the set's training rows with their numbers jittered and a tenth of their
labels shuffled, so that trees cannot treat the copies as one. An exponent of 1 is linear growth,
and 2 is quadratic. Each member is fitted alone, in a process of its own, on one thread.
"""

import argparse
import math
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.runner import fit_ours, measure, read_set
from benchmarks.timing import print_hardware

MEMBERS = ["network", "forest", "extra_trees", "kernel", "linear"]


def enlarged(train, factor):
    rng = np.random.default_rng(0)
    frame = pd.concat([train] * factor, ignore_index=True)
    for name in frame.select_dtypes("number"):
        frame[name] = frame[name] + 0.05 * frame[name].std() * rng.normal(size=len(frame))
    shuffled = rng.random(len(frame)) < 0.1
    frame.loc[shuffled, "label"] = rng.permutation(frame["label"].to_numpy()[shuffled])
    return frame


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="one set of the suite")
    parser.add_argument("--factor", type=int, default=10)
    parser.add_argument("--members", nargs="+", default=MEMBERS)
    args = parser.parse_args()
    train, test = read_set(args.folder)
    print_hardware()
    print(f"From {len(train):,} to {args.factor * len(train):,} rows")
    for member in args.members:
        fit, runs = partial(fit_ours, "AUTKCEnsembleClassifier", members=[member]), []
        for factor in (1, args.factor):
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                job = process.submit(measure, fit, enlarged(train, factor), test[:200], seed=0)
                runs.append(job.result())
        seconds, megabytes, row_ms = (
            [run[name] for run in runs] for name in ("seconds", "megabytes", "row_ms")
        )
        print(
            f"{member:<12} fit {seconds[0]:.1f} to {seconds[1]:.1f} s, "
            f"exponent {math.log(seconds[1] / seconds[0], args.factor):.2f}; "
            f"peak {megabytes[0]:.0f} to {megabytes[1]:.0f} MB; "
            f"one row {row_ms[0]:.1f} to {row_ms[1]:.1f} ms",
            flush=True,
        )


if __name__ == "__main__":
    main()
