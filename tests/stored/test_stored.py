"""Files from every format version so far. They are never rewritten."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

from skautkc._state import FORMAT_VERSION
from skautkc._training.net import Net
from skautkc.persistence import load_model
from tests.networks import tiny_backbone
from tests.stored.make import X, Y, checkpointed, output


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def folder(request):
    return Path(__file__).parent / f"v{request.param}"


def assert_outputs(things, folder):
    expected = json.loads((folder / "outputs.json").read_text())
    assert len(things) >= 6
    for name, thing in things.items():
        np.testing.assert_allclose(
            output(name, thing, things), expected[name], atol=1e-4, err_msg=name
        )
    for name in ("sparse", "mirror"):
        assert len(things[name].partial_fit(X, Y).predict(X)) == len(X)


def test_saved_models(folder):
    models = {
        path.stem: load_model(
            path, module=tiny_backbone() if "image" in path.stem else None, device="cpu"
        )
        for path in folder.glob("*.safetensors")
    }
    assert_outputs(models, folder)


def test_pickles(folder):
    assert_outputs(pickle.loads((folder / "objects.pickle").read_bytes()), folder)


def test_a_checkpoint_resumes(folder, tmp_path, monkeypatch):
    [path] = folder.glob("*.checkpoint")
    shutil.copy(path, tmp_path)
    epochs, train = [], Net._train_epoch
    monkeypatch.setattr(
        Net, "_train_epoch", lambda net, *a: epochs.append(len(net.history)) or train(net, *a)
    )
    assert len(checkpointed(tmp_path).fit(X, Y).history_) == 4
    assert epochs == [3, 4]
