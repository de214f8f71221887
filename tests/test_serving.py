"""Saved models predict with NumPy and SciPy alone."""

import json
import os
import pickle
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from skautkc import (
    AUTKCClassifier,
    AUTKCEnsembleClassifier,
    AutoAcceptClassifier,
    MirrorDescentClassifier,
    predict_top_k,
)
from skautkc.persistence import save_model
from tests.networks import UsersNet
from tests.tickets import tickets

ROOT = Path(__file__).parents[1]
X, Y = tickets(120)
# CI names a Python that has only the serving requirements and the built wheel.
SERVER = os.environ.get("SKAUTKC_SERVING_PYTHON", sys.executable)
AS_IF_NOT_INSTALLED = """
import sys

class Missing:
    def find_spec(self, name, *args):
        if name in ("torch", "skorch", "numba", "llvmlite", "filelock"):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)

sys.meta_path.insert(0, Missing())
"""


def inputs_of(kind, rng):
    numbers = rng.normal(3, 10, (120, 5))
    if kind == "waves":
        return np.arange(800.0)[:, None], np.arange(800) // 20 % 3
    counts = sparse.csr_array(rng.poisson(0.05, (120, 150)))
    return {
        "numbers": numbers,
        "float32": 1e6 + numbers.astype(np.float32),
        "gaps": np.where(rng.random(numbers.shape) < 0.2, np.nan, numbers),
        "sparse": counts,
        "sparse with a price": sparse.hstack([counts, 100 * numbers[:, :1]], format="csr"),
        "mostly zeros": counts.toarray(),
        "frame": X,
        "texts": X["text"].tolist(),
    }[kind], Y


KINDS = ["numbers", "float32", "gaps", "waves", "sparse", "sparse with a price", "mostly zeros"]


@pytest.mark.parametrize("kind", [*KINDS, "frame", "texts"])
@given(
    hidden=st.sampled_from(["auto", (), (7,), (5, 9, 4)]),
    standardize=st.sampled_from(["auto", True, "shrink"]),
    seed=st.integers(0, 99),
)
@settings(max_examples=5)
def test_numpy_gives_the_scores_of_torch(kind, hidden, standardize, seed):
    rows, y = inputs_of(kind, np.random.default_rng(seed))
    model = AUTKCClassifier(hidden_layer_sizes=hidden, standardize=standardize, max_epochs=2)
    model.set_params(lr=0.03, random_state=seed, device="cpu").fit(rows, y)
    with torch.no_grad():
        expected = model.net_.forward(model._read(rows, model._network.architecture))
    np.testing.assert_allclose(model.decision_function(rows), expected, atol=1e-4, rtol=0)


def network(**params):
    return AUTKCClassifier(**{"hidden_layer_sizes": (16,), "max_epochs": 8, "lr": 0.03} | params)


PREDICT = """
import json, pickle
import pandas as pd
from skautkc import predict_top_k
from skautkc.persistence import load_model

rows = pd.read_csv("rows.csv")
found, errors = {}, []
for name in ("network", "ensemble", "accept_network", "accept_ensemble", "mirror"):
    X = rows[["amount"]].fillna(0) if name == "mirror" else rows
    for model in (load_model(name), pickle.load(open(f"{name}.pickle", "rb"))):
        found.setdefault(name, []).append(predict_top_k(model, X, k=3)[0].tolist())
        if name.startswith("accept"):
            assert len(model.decide(X)) == len(model.accept(X)) == len(X)
model = load_model("network")
for call in (
    lambda: model.partial_fit(rows, model.predict(rows)),
    lambda: model.module_,
    lambda: model.set_params(device="cuda").predict(rows),
    lambda: load_model("own", module=lambda n_features, n_classes: None),
):
    try:
        call()
    except ImportError as error:
        errors.append(str(error))
print(json.dumps([found, errors]))
"""


@pytest.mark.filterwarnings("ignore:target_accuracy")
def test_saved_and_pickled_models_predict_where_torch_is_missing(tmp_path):
    ensemble = AUTKCEnsembleClassifier(members=["network", "forest", "kernel", "linear"], cv=2)
    amounts = X[["amount"]].fillna(0)
    accepting = AutoAcceptClassifier(ensemble, target_accuracy=0.6).fit(X, Y)
    models = {
        "network": network().fit(X, Y),
        "ensemble": accepting.estimator_,
        "accept_network": AutoAcceptClassifier(network(), target_accuracy=0.6, cv=2).fit(X, Y),
        "accept_ensemble": accepting,
        "mirror": MirrorDescentClassifier().fit(amounts, Y),
    }
    for name, model in models.items():
        save_model(model, tmp_path / name)
        (tmp_path / f"{name}.pickle").write_bytes(pickle.dumps(model))
    save_model(AUTKCClassifier(module=UsersNet, max_epochs=1).fit(amounts, Y), tmp_path / "own")
    X[:9].to_csv(tmp_path / "rows.csv", index=False)

    command = [SERVER, "-c", AS_IF_NOT_INSTALLED + PREDICT]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    found, errors = json.loads(run.stdout)
    for name, model in models.items():
        expected = predict_top_k(model, (amounts if name == "mirror" else X)[:9], k=3)[0].tolist()
        assert found[name] == [expected, expected], name
    assert ["pip install torch" in error for error in errors] == [True] * 4


def test_the_web_service(tmp_path):
    model = network().fit(X[["text", "channel"]], Y)
    save_model(model, tmp_path / "model")
    command = [SERVER, ROOT / "examples/web_service.py", tmp_path / "model", "0"]
    local = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address, rows = server.stdout.readline().strip(), X[["channel", "text"]][:2]
            with local.open(address, rows.to_json(orient="records").encode(), 60) as response:
                answers = json.load(response)
            with pytest.raises(urllib.error.HTTPError, match="400") as refusal:
                local.open(address, b'["my parcel"]', 60)
            assert "expecting 2 features" in json.load(refusal.value)["error"]
        finally:
            server.kill()
    expected = predict_top_k(model, X[["text", "channel"]][:2], k=5)[0].tolist()
    assert [answer["labels"] for answer in answers] == expected
