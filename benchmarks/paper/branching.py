"""CIFAR-100 fine-tuning at 32 pixels for a CPU: every trial branches off one shared warm-up.

Only each loss's best trial is trained to the end. Run it again to resume.
"""

import argparse
import copy
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.model_selection import train_test_split

from benchmarks.data import Split, load_images
from benchmarks.paper import experiment, plots, tables
from benchmarks.paper.backbone import resnet18_for_32_pixels
from benchmarks.paper.protocol import BASELINE, LOSSES
from skautkc import AUTKCImageClassifier, make_autkc_scorer

RATES, DECAYS = (0.003, 0.01, 0.03, 0.1, 0.3), (1e-4, 3e-4, 1e-3, 3e-3, 1e-2)
WARMUP = {"loss": BASELINE, "lr": 0.03, "weight_decay": 1e-3}


def load_pixels(folder: Path) -> Split:
    data = load_images("cifar100", folder)
    if data.X_train.dtype == np.uint8:
        return data
    X_train, X_test = (np.stack([np.array(Image.open(p)) for p in paths]) for paths in data[::2])
    return data._replace(X_train=X_train, X_test=X_test)


def go_on(model: AUTKCImageClassifier, rows: Split, epochs: int, **params) -> AUTKCImageClassifier:
    return copy.deepcopy(model).set_params(max_epochs=epochs, **params).fit(*rows[:2])


def climb(values: tuple[float, ...], score: Callable[[float], float]) -> float:
    """Walks from the middle of `values` to one that is no worse than its neighbours."""
    here = len(values) // 2
    while True:
        near = [place for place in (here, here - 1, here + 1) if 0 <= place < len(values)]
        best = max(near, key=lambda place: score(values[place]))
        if best == here:
            return values[here]
        here = best


def run_loss(
    warm: AUTKCImageClassifier, loss: str, rows: Split, stage: int, X_test: np.ndarray
) -> experiment.Outcome:
    """Tunes the decay and then the rate. `rows` holds the training and the validation rows."""
    scorer, trials = make_autkc_scorer(5), []

    @cache
    def trial(lr: float, decay: float) -> tuple[float, AUTKCImageClassifier]:
        model = go_on(warm, rows, stage - stage // 2, loss=loss, lr=lr, weight_decay=decay)
        # Before the rate first drops, scores favour the lowest rate whatever comes later.
        model = go_on(model, rows, 1, lr=lr / 10)
        score = scorer(model, *rows[2:])
        print(f"{loss}, lr {lr}, weight decay {decay}: validation AUTKC@5 {score:.4f}", flush=True)
        trials.append({"loss": loss, "lr": lr, "weight_decay": decay, "validation_autkc_5": score})
        return score, model

    decay = climb(DECAYS, lambda decay: trial(WARMUP["lr"], decay)[0])
    lr = climb(RATES, lambda lr: trial(lr, decay)[0])
    model = go_on(trial(lr, decay)[1], rows, stage - 1)
    model = go_on(model, rows, stage, lr=lr / 100)
    params = {"loss": loss, "lr": lr, "weight_decay": decay, "k": model.k_}
    params["cross_entropy_epochs"] = None if loss == BASELINE else stage // 2
    scores = model.decision_function(X_test)[None]
    return experiment.Outcome(params, scorer(model, *rows[2:]), model.classes_, scores, trials)


def run(data: Split, losses: list[str], stage: int, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    X, X_val, y, y_val = train_test_split(
        *data[:2], test_size=0.1, stratify=data.y_train, random_state=0
    )
    rows = Split(X, y, X_val, y_val)
    start = AUTKCImageClassifier(
        resnet18_for_32_pixels(),
        image_size=32,
        augment="flip",
        batch_size=128,
        optimizer="sgd",
        lr_schedule="constant",
        label_smoothing=0.0,
        warm_start=True,
        checkpoint_dir=out / "checkpoints",
        checkpoint_tag="1",
        random_state=0,
    )
    warm = go_on(start, rows, stage // 2, **WARMUP)
    outcomes = [
        run_loss(warm, loss, rows, stage, data.X_test)
        for loss in dict.fromkeys([BASELINE, *losses])
    ]
    results = [experiment.summarise(outcome, outcomes[0], data.y_test) for outcome in outcomes]
    caption = f"cifar100, fine-tuned for {3 * stage} epochs, one seed"
    print(tables.write_tables(results, outcomes, "cifar100", caption, out))
    plots.plot_gains(results, out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of data sets")
    parser.add_argument("--out", type=Path, required=True, help="for results and checkpoints")
    parser.add_argument(
        "--losses", nargs="+", choices=LOSSES, default=["autkc_square", "autkc_exp"]
    )
    parser.add_argument("--stage", type=int, default=10, help="epochs at each of the three rates")
    args = parser.parse_args()
    if args.stage < 2:
        parser.error("--stage must be 2 or more")
    run(load_pixels(args.data), args.losses, args.stage, args.out)
