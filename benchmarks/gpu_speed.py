"""An epoch on the paper's Places-365 shape, against a bare loop over resident data and skorch."""

import argparse
from functools import partial

import numpy as np
import torch

from benchmarks import rivals
from benchmarks.timing import best_times, print_hardware

SIZES, BATCH_SIZE = (2048, 512, 256, 365), 4096


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--epochs", type=int, default=20)
    args = parser.parse_args()
    if args.device != "cpu" and not torch.cuda.is_available():
        parser.error("torch sees no GPU; to try the benchmark, pass --device cpu --rows 10000")
    print_hardware(torch.get_num_threads())
    if args.device != "cpu":
        print(torch.cuda.get_device_name(args.device))

    X = np.random.default_rng(0).standard_normal((args.rows, SIZES[0]), np.float32)
    job = (X, np.arange(args.rows) % SIZES[-1], SIZES, BATCH_SIZE)
    epoch_times = {}
    for train in (rivals.bare_loop, rivals.skautkc, rivals.stock_skorch):
        # The difference of two fits leaves out the checks and the upload, which happen once.
        extra = 1 if train is rivals.stock_skorch else args.epochs
        fits = {n: partial(train, *job, n, args.device) for n in (1, 1 + extra)}
        short, long = best_times(fits, repeats=3).values()
        epoch = epoch_times[train] = (long - short) / extra
        ratio = epoch / epoch_times[rivals.bare_loop]
        print(
            f"{train.__name__:14} {epoch * 1e3:8.1f} ms an epoch, {ratio:.2f} x the bare loop; "
            f"set-up {short - epoch:.2f} s"
        )


if __name__ == "__main__":
    main()
