"""Checkpoints of a frame, and a model of format 1 that the release of format 2 saved again."""

import json
import pickle
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from skautkc import AUTKCClassifier
from skautkc.persistence import load_model, save_model
from tests.networks import UsersNet
from tests.stored import models
from tests.stored.checkpoints import fit_until, outputs

HERE = Path(__file__).parent
SAVED_AGAIN = ["sparse_mlp", "named", "stream"]

# The parameters, how often the 80 rows are repeated, and the files written before the cut.
FITS = {
    "finished": ({"max_epochs": 4}, 1, None),
    "after_warmup": ({"max_epochs": 10}, 1, 8),
    "early_stopping": ({"max_epochs": 6, "early_stopping": True, "optimizer": "sgd"}, 1, 3),
    "own_module": (
        {"max_epochs": 4, "module": UsersNet, "hidden_layer_sizes": "auto", "checkpoint_tag": "1"},
        1,
        3,
    ),
    "after_trial": ({"hidden_layer_sizes": (), "batch_size": 200}, 5, 3),
}


def fit_of(name):
    """A frame with text, categories, dates and gaps."""
    params, n_repeats, _ = FITS[name]
    X = pd.read_csv(HERE / "v2/tables/rows.csv", parse_dates=["opened"])
    X = pd.concat([X] * n_repeats, ignore_index=True)
    X["amount"] += np.arange(len(X)) // 80
    y = X.pop("label")
    options = {"hidden_layer_sizes": (3,), "random_state": 0, "device": "cpu"}
    return AUTKCClassifier(**options | params), X, y


def write(folder):
    folder.mkdir()
    expected = {}
    for name, (_, _, n_writes) in FITS.items():
        model, X, y = fit_of(name)
        fit_until(n_writes, model, X, y, folder / name)
        with tempfile.TemporaryDirectory() as other:
            expected[name] = outputs(model.set_params(checkpoint_dir=other).fit(X, y), X)
    shutil.rmtree(folder / "finished/shared")
    old = {name: load_model(HERE / f"v1/models/{name}.safetensors") for name in SAVED_AGAIN}
    (folder / "saved_again.pickle").write_bytes(pickle.dumps(old))
    for name, model in old.items():
        save_model(model, folder / f"{name}.safetensors")
        expected[name] = models.outputs(name, model)
    (folder / "outputs.json").write_text(json.dumps(expected) + "\n")
