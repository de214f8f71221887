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
    """`epochs` stretches the budget's schedule and warm-ups to another length."""
    model = _papers_model(data, on_features).set_params(checkpoint_dir=out / "checkpoints")
    if budget == "full":
        papers_epochs = 50 if data == "tiny-imagenet" else 90
        epochs = epochs or papers_epochs
        step, *warmups = (max(1, n * epochs // papers_epochs) for n in (30, 5, 10, 20, 30, 40))
        return Protocol(
            model.set_params(max_epochs=epochs, lr_schedule__step_size=step),
            lr=[0.1] * on_features + [0.01, 0.001, 0.0001],
            weight_decay=[1e-2, 1e-3, 1e-4, 1e-5],
            k=[3, 5] if data == "cifar10" else [3, 5, 10],
            warmup=sorted(set(warmups)),
        )
    if budget == "smoke":
        rates = [0.1, 0.01]
        model.set_params(hidden_layer_sizes=(64, 32))
    elif on_features:
        rates = [0.3, 0.1, 0.03]  # a rate of 1 makes the MLP collapse
        model.set_params(batch_size=max(512, model.batch_size), precision="auto")
    else:
        rates = [0.03, 0.01]
    epochs = epochs or (12 if on_features else 30)
    model.set_params(max_epochs=epochs)
    return Protocol(model, rates, weight_decay=[1e-3, 1e-4], k=[5], warmup=[max(1, epochs // 6)])


def _papers_model(data: str, on_features: bool) -> BaseEstimator:
    """The paper's recipe, with each of our own additions turned off."""
    recipe = {
        "optimizer": "sgd",
        "lr_schedule": "step",
        "label_smoothing": 0.0,
        "batch_size": 4096 if data == "places365" else 128,
        "random_state": 0,
    }
    if on_features:
        return AUTKCClassifier(
            hidden_layer_sizes=(512, 256),
            dropout=0.0,
            input_dropout=0.0,
            standardize=True,
            **recipe,
        )
    size = 64 if data == "tiny-imagenet" else 32
    return AUTKCImageClassifier(image_size=size, augment="flip", **recipe)
