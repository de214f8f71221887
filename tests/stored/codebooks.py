"""Models with a codebook, which format 3 added: each estimator that takes one, and a checkpoint."""

import json
import pickle
from pathlib import Path
from unittest import mock

import pandas as pd

from skautkc import AUTKCClassifier, AUTKCEnsembleClassifier, AutoAcceptClassifier, Codebook
from skautkc.neural_network import _defaults
from skautkc.persistence import save_model
from tests.stored.checkpoints import fit_until

EXAMPLES = Path(__file__).parents[2] / "examples"


def read(folder):
    codes, rows = (pd.read_csv(folder / f"{name}.csv", dtype=str) for name in ("codes", "answers"))
    book = Codebook(codes["code"], descriptions=codes["title"], parents="prefix")
    return book, rows[["answer"]], rows["code"]


def small(book, **params):
    options = {"hidden_layer_sizes": (6,), "max_epochs": 20, "lr": 0.1, "device": "cpu"}
    return AUTKCClassifier(codebook=book, random_state=0, **options | params)


def outputs(name, model, X, y):
    if name == "stream":
        model.partial_fit(X.assign(answer=X["answer"] + " okapi"), y)
    found = model.decision_function(X[:3]).ravel().tolist()
    if name == "auto_accept":
        found += [model.threshold_, *model.decide(X)["level"].astype(float).fillna(0)]
    return found


def write(folder):
    folder.mkdir()
    for name, n_rows in {"codes": None, "answers": 150}.items():
        pd.read_csv(EXAMPLES / f"{name}.csv", dtype=str)[:n_rows].to_csv(
            folder / f"{name}.csv", index=False
        )
    book, X, y = read(folder)
    ensemble = AUTKCEnsembleClassifier(
        members=["network", "matcher"], codebook=book, cv=2, random_state=0
    )
    suggest = _defaults.suggest_network
    with mock.patch.object(_defaults, "suggest_network", lambda *a: suggest(*a[:2], (3,))):
        ensemble.fit(X, y)  # with a small network, for a small file
    models = {
        "network": small(book).fit(X, y),
        "stream": small(book).partial_fit(X, y),
        "ensemble": ensemble,
        "auto_accept": AutoAcceptClassifier(small(book), target_accuracy=0.6).fit(X, y),
    }
    assert models["auto_accept"].accept(X).any()
    for name, model in models.items():
        save_model(model, folder / f"{name}.safetensors")
    (folder / "objects.pickle").write_bytes(pickle.dumps((book, models["auto_accept"])))
    fit_until(16, small(book), X, y, folder / "checkpoint")
    expected = {name: outputs(name, model, X, y) for name, model in models.items()}
    (folder / "outputs.json").write_text(json.dumps(expected) + "\n")
