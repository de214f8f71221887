"""Test scores on Letter for each loss at its defaults, in the default network."""

import argparse
from pathlib import Path

from benchmarks.data import load_rows
from skautkc import AUTKCClassifier
from skautkc.losses import LOSS_NAMES
from skautkc.metrics import make_multi_scorer


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = load_rows("letter", parser.parse_args().data)
    scorer = make_multi_scorer(autkc=(5,), top_k=(1, 5))
    for loss in LOSS_NAMES:
        model = AUTKCClassifier(loss=loss, max_epochs=20, random_state=0).fit(*data[:2])
        scores = scorer(model, *data[2:])
        print(f"{loss:20}", *(f"{name} {score:.4f}" for name, score in scores.items()), flush=True)


if __name__ == "__main__":
    main()
