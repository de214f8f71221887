"""An AUTKC loss, forward and backward, against a full sort and against cross-entropy."""

import time
from functools import partial

import torch

from benchmarks.timing import best_times, print_hardware
from skautkc.losses import LOSS_NAMES, MixedLoss, make_loss

K = 5


def square_loss_by_sorting(scores, target):
    p = scores.softmax(1)
    largest = p.sort(1, descending=True).values[:, : K + 1]
    return (1 - p.gather(1, target[:, None]) + largest).square().sum(1).mean() / K


def forward_and_backward(criterion, scores, target):
    scores.grad = None
    criterion(scores, target).backward()


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print_hardware()
    criteria = {"sort": square_loss_by_sorting, "torch": torch.nn.CrossEntropyLoss()}
    ours = {name: make_loss(name, K) for name in LOSS_NAMES}
    ours["mixed, smoothed"] = MixedLoss(ours["autkc_square"], 0.3, label_smoothing=0.1)
    criteria |= ours
    for n_rows, n_classes in [(4096, 365), (1024, 1000), (256, 10_000)]:
        scores = torch.randn(n_rows, n_classes, requires_grad=True)
        target = torch.randint(n_classes, (n_rows,))
        runs = {n: partial(forward_and_backward, c, scores, target) for n, c in criteria.items()}
        times = best_times(runs, repeats=7, clock=time.process_time)
        print(
            f"\n{n_rows} x {n_classes}: the sort takes {times['sort'] * 1e3:.1f} ms, torch's "
            f"cross-entropy {times['torch'] * 1e3:.2f} ms"
        )
        print(f"{'loss':20} {'ms':>7} {'sort / loss':>12} {'loss / cross-entropy':>21}")
        for name in ours:
            took = times[name]
            print(
                f"{name:20} {took * 1e3:7.2f} {times['sort'] / took:12.1f} "
                f"{took / times['torch']:21.1f}"
            )


if __name__ == "__main__":
    main()
