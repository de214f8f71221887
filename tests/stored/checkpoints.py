"""Fits with "auto" values, which a later release must find and finish as they began."""

import contextlib
import json
import os
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from scipy import sparse

from skautkc import AUTKCClassifier, AUTKCImageClassifier
from skautkc.losses import AUTKCLoss
from tests.networks import UsersNet, tiny_backbone
from tests.stored.samples import IMAGES, NAMED, SPARSE, X, Y, labels, table


def features(**params):
    return AUTKCClassifier(device="cpu", **params)


def images():
    backbone = tiny_backbone()
    with torch.no_grad():
        for weights in backbone.parameters():  # a checkpoint's name covers them
            weights.copy_(torch.tensor(table(1, weights.numel()) / 8 - 0.25).view_as(weights))
    return AUTKCImageClassifier(backbone, image_size=4, precision="float32", device="cpu")


# The estimator, its input, and after how many epochs it is cut off.
FITS = {
    "finished": lambda: (features(hidden_layer_sizes=(3,)), X, None),
    "dense": lambda: (features(hidden_layer_sizes=(3,)), X, 35),
    "named": lambda: (features(hidden_layer_sizes=(3,), max_epochs=6), NAMED, 2),
    "sparse_linear": lambda: (features(hidden_layer_sizes=(), max_epochs=6), SPARSE, 2),
    "early_stopping": lambda: (features(hidden_layer_sizes=(3,), early_stopping=True), X, 45),
    "loss_instance": lambda: (features(hidden_layer_sizes=(), loss=AUTKCLoss(2)), X, 50),
    "own_module": lambda: (features(module=UsersNet, max_epochs=6, checkpoint_tag="1"), X, 2),
    "images": lambda: (images().set_params(checkpoint_tag="1"), IMAGES, 12),
}
# Automatic networks are too large to keep, so of these fits only the files' names are stored.
NAMED_FITS = {
    f"{n_rows} x {n_features}, {container.__name__}, {params}": (
        n_rows,
        n_features,
        container,
        params,
    )
    for n_rows, n_features in [(40, 4), (40, 128), (6000, 4)]
    for container in (np.asarray, sparse.csr_array)
    for params in ({}, {"hidden_layer_sizes": ()}, {"optimizer": "sgd", "early_stopping": True})
}


def named_fit(name):
    n_rows, n_features, container, params = NAMED_FITS[name]
    rows = table(n_rows, n_features)
    return features(**params), container(rows), labels(rows)


def fit_until(n_epochs, model, rows, y, folder):
    """Fits as if the disk were full after that many epochs."""
    cut = mock.patch.object(os, "fsync", side_effect=[None] * (n_epochs or 0) + [OSError])
    with contextlib.nullcontext() if n_epochs is None else cut, contextlib.suppress(OSError):
        model.set_params(checkpoint_dir=folder).fit(rows, y)


def outputs(model, rows):
    names = ["max_epochs_", "n_iter_", "best_epoch_", "lr_", "weight_decay_", "batch_size_"]
    scores = model.decision_function(rows[:3]).tolist()
    return {"scores": scores, "attributes": {name: getattr(model, name) for name in names}}


def write(folder):
    expected, names = {}, {}
    for name, make in FITS.items():
        model, rows, n_epochs = make()
        fit_until(n_epochs, model, rows, Y, folder / name)
        with tempfile.TemporaryDirectory() as other:
            expected[name] = outputs(model.set_params(checkpoint_dir=other).fit(rows, Y), rows)
    for name in NAMED_FITS:
        with tempfile.TemporaryDirectory() as other:
            fit_until(1, *named_fit(name), other)
            [names[name]] = [
                p.relative_to(other).as_posix() for p in Path(other).rglob("*.checkpoint")
            ]
    (folder / "outputs.json").write_text(json.dumps(expected) + "\n")
    (folder / "names.json").write_text(json.dumps(names, indent=1) + "\n")
