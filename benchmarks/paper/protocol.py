"""The models and grids of each budget."""

from dataclasses import dataclass
from pathlib import Path

from sklearn.base import BaseEstimator

from benchmarks.paper.published import PUBLISHED
from skautkc import AUTKCClassifier, AUTKCImageClassifier

BASELINE = "cross_entropy"
LOSSES = [*PUBLISHED, "autkc_sigmoid"]


@dataclass(frozen=True)
class Protocol:
    model: BaseEstimator
    lr: list[float]
    weight_decay: list[float]
    k: list[int]
    warmup: list[int]

    def grid(self, loss: str) -> dict[str, list]:
        """Every loss gets the same values of each setting that it has."""
        grid = {"loss": [loss], "lr": self.lr, "weight_decay": self.weight_decay}
        if loss != BASELINE:
            grid["cross_entropy_epochs"] = self.warmup
        if loss not in (BASELINE, "hinge"):
            grid["k"] = self.k
        return grid


def make_protocol(
    data: str, budget: str, on_features: bool, epochs: int | None, out: Path
) -> Protocol:
    is_full = budget == "full"
    is_reduced = budget == "reduced"
    full_epochs = 50 if data == "tiny-imagenet" else 90
    epochs = (
        epochs or {"full": full_epochs, "reduced": 12 if on_features else 30, "smoke": 12}[budget]
    )
    # The paper's recipe, with each of our own additions turned off.
    recipe = {
        "optimizer": "sgd",
        "lr_schedule": "step",
        "lr_schedule_params": {"step_size": 30} if is_full else None,
        "label_smoothing": 0.0,
        "max_epochs": epochs,
        "checkpoint_dir": out / "checkpoints",
        "random_state": 0,
    }
    if on_features:
        model = AUTKCClassifier(
            hidden_layer_sizes=(64, 32) if budget == "smoke" else (512, 256),
            dropout=0.0,
            input_dropout=0.0,
            batch_size=4096 if data == "places365" else 512 if is_reduced else 128,
            precision="auto" if is_reduced else "float32",
            **recipe,
        )
    else:
        size = 64 if data == "tiny-imagenet" else 32
        model = AUTKCImageClassifier(image_size=size, augment="flip", batch_size=128, **recipe)
    if is_full:
        return Protocol(
            model,
            lr=[0.1] * on_features + [0.01, 0.001, 0.0001],
            weight_decay=[1e-2, 1e-3, 1e-4, 1e-5],
            k=[3, 5] if data == "cifar10" else [3, 5, 10],
            warmup=[5, 10, 20, 30, 40],
        )
    if is_reduced:
        rates = [0.3, 0.1, 0.03] if on_features else [0.03, 0.01]
    else:
        rates = [0.1, 0.01]
    return Protocol(model, lr=rates, weight_decay=[1e-3, 1e-4], k=[5], warmup=[epochs // 6])
