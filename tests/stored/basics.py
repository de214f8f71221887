"""The plainest model of each estimator, every loss and scorer, and one checkpoint."""

import contextlib
import json
import os
import pickle
from unittest import mock

import torch
from scipy import sparse

from skautkc import AUTKCClassifier, AUTKCImageClassifier, BackboneFeatures, MirrorDescentClassifier
from skautkc.losses import LOSS_NAMES, make_loss
from skautkc.metrics import make_autkc_scorer, make_multi_scorer, make_top_k_scorer
from skautkc.persistence import save_model
from tests.networks import tiny_backbone
from tests.stored.samples import IMAGES, X, Y


def checkpointed(folder):
    """No setting is "auto", whose meaning may change."""
    shape = {"hidden_layer_sizes": (3,), "dropout": 0.1, "input_dropout": 0.0, "standardize": True}
    steps = {"max_epochs": 4, "cross_entropy_epochs": 1, "batch_size": 8, "label_smoothing": 0.1}
    rates = {"lr": 0.01, "weight_decay": 0.1, "k": 2}
    return AUTKCClassifier(
        early_stopping=True,
        checkpoint_dir=folder,
        random_state=0,
        device="cpu",
        **shape | steps | rates,
    )


def output(name, thing, everything):
    """Numbers that depend on all that the object holds."""
    if name.startswith("loss"):
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            return thing(torch.tensor(X), torch.arange(24) % 4).item()
    if name.startswith("scorer"):
        scores = thing(everything["dense"], X, Y)
        return list(scores.values()) if isinstance(scores, dict) else scores
    method = thing.transform if hasattr(thing, "transform") else thing.decision_function
    return method((IMAGES if name.startswith("image") else X)[:3]).tolist()


def write(folder):
    folder.mkdir()
    images = {"backbone": tiny_backbone(), "image_size": 4, "precision": "float32"}
    models = {
        "dense": AUTKCClassifier(hidden_layer_sizes=(3, 3), max_epochs=2).fit(X, Y),
        "sparse": AUTKCClassifier(hidden_layer_sizes=()).partial_fit(sparse.csr_array(X), Y, Y),
        "mirror": MirrorDescentClassifier().partial_fit(X, Y, classes=Y),
        "mirror_kernel": MirrorDescentClassifier(kernel="rbf").fit(X, Y),
        "image_classifier": AUTKCImageClassifier(max_epochs=2, **images).fit(IMAGES, Y),
        "image_features": BackboneFeatures(**images).fit(),
    }
    for name, model in models.items():
        save_model(model, folder / f"{name}.safetensors")
    # A pickled backbone would test torch's format, not ours.
    pickled = {name: model for name, model in models.items() if not name.startswith("image")}
    pickled |= {f"loss_{name}": make_loss(name, 2) for name in LOSS_NAMES}
    scorers = [make_autkc_scorer(3), make_top_k_scorer(2), make_multi_scorer(2, 1)]
    pickled |= {f"scorer_{i}": scorer for i, scorer in enumerate(scorers)}
    (folder / "objects.pickle").write_bytes(pickle.dumps(pickled))
    with (
        mock.patch.object(os, "fsync", side_effect=[None, None, OSError]),
        contextlib.suppress(OSError),
    ):
        checkpointed(folder).fit(X, Y)
    outputs = {name: output(name, thing, models) for name, thing in (models | pickled).items()}
    (folder / "outputs.json").write_text(json.dumps(outputs) + "\n")
