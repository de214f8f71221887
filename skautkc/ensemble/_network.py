"""Our own network as a member."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from skautkc.ensemble._features import Features
from skautkc.ensemble._folds import Fold
from skautkc.ensemble._member import Device, Member, Model, Task, spread_over_classes
from skautkc.neural_network import AUTKCClassifier


@dataclass(frozen=True, repr=False)
class NetworkModel(Model):
    classifier: AUTKCClassifier
    n_classes: int

    def scores(self, features: Features, device: Device) -> np.ndarray:
        self.classifier.device = device
        proba = self.classifier.predict_proba(features.table)
        return spread_over_classes(proba, self.classifier.classes_, self.n_classes)

    def to_state(self) -> dict[str, Any]:
        state = self.classifier.__getstate__()
        state["params"]["device"] = "auto"
        return {"classifier": state, "n_classes": self.n_classes}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        classifier = AUTKCClassifier()
        classifier.__setstate__(state["classifier"])
        return cls(classifier, state["n_classes"])


@dataclass(frozen=True)
class Network(Member):
    model_type = NetworkModel
    max_epochs: int | str = "auto"
    weight_decay: float | str = "auto"

    def begin(self, task: Task, folds: list[Fold], seed: int) -> tuple["Network", NetworkModel]:
        """The network of all the rows finds how long to train, so the folds' need no trial run."""
        model = self.fit(task, seed)
        return Network(model.classifier.max_epochs_, model.classifier.weight_decay_), model

    def fit(self, task: Task, seed: int) -> NetworkModel:
        classifier = AUTKCClassifier(
            max_epochs=self.max_epochs,
            weight_decay=self.weight_decay,
            device=task.device,
            random_state=seed,
        )
        classifier.fit(task.features.table, task.codes, task.sample_weight)
        return NetworkModel(classifier, task.n_classes)
