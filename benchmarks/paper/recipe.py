"""Fine-tuning on CIFAR as the authors' code does it, for three methods with equal tuning.

Fits that share a seed, a decay and a warm-up branch from that warm-up's whole run state, which
`checkpoint_dir` keeps.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from sklearn.model_selection import train_test_split
from torch import nn

from benchmarks.data import Split, load_images
from benchmarks.paper import plots, tables
from benchmarks.paper.backbone import authors_backbone
from benchmarks.paper.experiment import Outcome, summarise
from benchmarks.paper.protocol import BASELINE
from skautkc import AUTKCImageClassifier
from skautkc.losses import MixedLoss, make_loss

PAPERS_EPOCHS, RATE, K = 90, 0.01, 5
FEWEST_EPOCHS = 9  # with fewer, two candidates' warm-ups would be equally long


class Candidate(NamedTuple):
    loss: str
    cross_entropy_weight: float = 0.0
    weight_decay: float = 1e-3
    papers_warmup: int = 20

    def warmup(self, epochs: int) -> int:
        return math.ceil(self.papers_warmup * epochs / PAPERS_EPOCHS)

    def criterion(self) -> nn.Module:
        # As an instance, cross-entropy keeps its warm-up count, and so shares the others' warm-up.
        options = {"rivals_only": True} if self.loss == "autkc_exp" else {}
        loss = make_loss(self.loss, K, **options)
        return MixedLoss(loss, self.cross_entropy_weight) if self.cross_entropy_weight else loss


# A smaller budget takes the first few of each. The decays and warm-ups are from the paper's grids,
# and the first weight is the classifier's automatic one.
METHODS = (
    [Candidate(BASELINE, weight_decay=decay) for decay in (1e-3, 1e-2, 1e-4, 1e-5)],
    [Candidate("autkc_exp", papers_warmup=warmup) for warmup in (20, 10, 30, 40)],
    [Candidate(loss, weight) for weight in (0.3, 0.03) for loss in ("autkc_sigmoid", "autkc_exp")],
)
PAPERS_METHODS = METHODS[:2]
MAX_CANDIDATES = len(METHODS[0])


def load_pixels(name: str, folder: Path) -> Split:
    """Decoded once, because every epoch of every fit reads them."""
    data = load_images(name, folder)
    if data.X_train.dtype == np.uint8:
        return data
    X_train, X_test = (np.stack([np.array(Image.open(p)) for p in paths]) for paths in data[::2])
    return data._replace(X_train=X_train, X_test=X_test)


def make_model(candidate: Candidate, epochs: int, seed: int, out: Path) -> AUTKCImageClassifier:
    return AUTKCImageClassifier(
        authors_backbone(),
        image_size=32,
        augment="flip",
        loss=candidate.criterion(),
        cross_entropy_epochs=candidate.warmup(epochs),
        label_smoothing=0.0,
        max_epochs=epochs,
        batch_size=128,
        optimizer="sgd",
        optimizer_params={"nesterov": False},  # the paper says Nesterov, but its code does not
        lr=RATE,
        weight_decay=candidate.weight_decay,
        lr_schedule="step",
        early_stopping=True,  # never stops, but keeps the best epoch
        n_iter_no_change=epochs,
        precision="float32",
        checkpoint_dir=out / "checkpoints",
        checkpoint_tag="1",
        random_state=seed,
    )


def run(
    name: str,
    data: Split,
    epochs: int,
    n_seeds: int,
    n_candidates: int,
    out: Path,
    methods: Sequence[list[Candidate]] = METHODS,
) -> None:
    """Chooses on the first seed's held-out rows. The first candidate of each method runs first."""
    X, X_val, y, y_val = train_test_split(
        data.X_train, data.y_train, test_size=0.1, stratify=data.y_train, random_state=0
    )

    def fit(candidate: Candidate, seed: int) -> AUTKCImageClassifier:
        return make_model(candidate, epochs, seed, out).fit(X, y, X_val=X_val, y_val=y_val)

    curves = {}

    def validate(candidate: Candidate) -> float:
        model = fit(candidate, 0)
        curve = curves[candidate] = [epoch["valid_autkc"] for epoch in model.history_]
        score = curve[model.best_epoch_ - 1]  # which is never in the warm-up
        print(
            f"{settings(candidate)}: validation AUTKC@5 {score:.4f} after epoch "
            f"{model.best_epoch_}, and {curve[-1]:.4f} at the end",
            flush=True,
        )
        return score

    def settings(candidate: Candidate) -> dict:
        common = {"loss": candidate.loss, "lr": RATE, "weight_decay": candidate.weight_decay}
        if candidate.loss == BASELINE:
            return common
        return common | {
            "k": K,
            "cross_entropy_epochs": candidate.warmup(epochs),
            "cross_entropy_weight": candidate.cross_entropy_weight,
        }

    validation = {m[place]: validate(m[place]) for place in range(n_candidates) for m in methods}
    outcomes, best_curves = [], {}
    for method in methods:
        tried = method[:n_candidates]
        best = max(tried, key=validation.get)
        # The first seed's fit is read back from its checkpoint.
        scores = np.stack([fit(best, s).decision_function(data.X_test) for s in range(n_seeds)])
        trials = [settings(c) | {"validation_autkc_5": validation[c]} for c in tried]
        outcomes.append(Outcome(settings(best), validation[best], np.unique(y), scores, trials))
        best_curves[tables.loss_name(settings(best))] = curves[best]
    rows = [summarise(outcome, outcomes[0], data.y_test) for outcome in outcomes]
    caption = (
        f"{name}, the authors' recipe; epochs: {epochs}, seeds: {n_seeds}, candidates for each "
        f"method: {n_candidates}"
    )
    print(tables.write_tables(rows, outcomes, name, caption, out))
    plots.plot_gains(rows, out)
    plots.plot_validation(best_curves, out)
