"""Models of a frame, which format 2 added: networks, the ensemble, and what wraps them."""

import json
import pickle
from unittest import mock

import numpy as np
import pandas as pd

from skautkc import AUTKCClassifier, AUTKCEnsembleClassifier, AutoAcceptClassifier
from skautkc.losses import AUTKCLoss, MixedLoss
from skautkc.metrics import make_autkc_scorer
from skautkc.model_selection import BatchedGridSearchCV
from skautkc.neural_network import _defaults
from skautkc.persistence import save_model
from tests.stored.checkpoints import fit_until
from tests.tickets import tickets


def read_rows(folder):
    """Stored, because NumPy's generators may change."""
    X = pd.read_csv(folder / "rows.csv", parse_dates=["opened"])
    return X, X.pop("label")


def small(**params):
    options = {"hidden_layer_sizes": (3,), "max_epochs": 4, "random_state": 0, "device": "cpu"}
    return AUTKCClassifier(**options | params)


def fit_models(X, y):
    ensemble = AUTKCEnsembleClassifier(cv=2, random_state=0, device="cpu")
    minutes = np.arange(800.0)[:, None]
    return {
        "stream": small(hidden_layer_sizes=()).partial_fit(X, y, classes=y).add_classes(["other"]),
        "ensemble": ensemble.fit(X, y),
        "auto_accept": AutoAcceptClassifier(small(max_epochs=30, lr=0.1), target_accuracy=0.2).fit(
            X, y
        ),
        "waves": small(hidden_layer_sizes="auto").fit(minutes, minutes[:, 0] // 20 % 3),
    }


def outputs(name, model, X, y):
    if name == "stream":
        model.partial_fit(X, y)
    found = model.decision_function([[5.0], [50.0]] if name == "waves" else X[:3]).ravel()
    return [*found.tolist(), *([model.threshold_] if name == "auto_accept" else [])]


def write(folder):
    folder.mkdir()
    X, y = tickets(80)
    X.assign(label=y).round({"amount": 2}).to_csv(folder / "rows.csv", index=False)
    X, y = read_rows(folder)
    suggest = _defaults.suggest_network
    with mock.patch.object(
        _defaults, "suggest_network", lambda *a: suggest(*a[:2], (3,))
    ):  # small files
        models = fit_models(X, y)
    models["network"] = small().fit(X, y)
    assert hasattr(models["waves"].module_, "waves")
    for name, model in models.items():
        save_model(model, folder / f"{name}.safetensors")
    search = BatchedGridSearchCV(small(), {"k": [1, 2]}, scoring=make_autkc_scorer(2), cv=2)
    pickled = {name: models[name] for name in ("network", "auto_accept")}
    pickled |= {
        "search": search.fit(X, y),
        "mixed": small(loss=MixedLoss(AUTKCLoss(2), 0.1)).fit(X, y),
    }
    (folder / "models.pickle").write_bytes(pickle.dumps(pickled))
    fit_until(1, small(), X, y, folder / "checkpoint")  # in its shared warm-up
    expected = {name: outputs(name, model, X, y) for name, model in (models | pickled).items()}
    (folder / "outputs.json").write_text(json.dumps(expected) + "\n")
