import runpy
import sys
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from sklearn.datasets import load_digits

from examples import softmax_counter_example, stock_skorch
from skautkc import make_autkc_scorer

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_the_stock_skorch_recipe():
    X, y = load_digits(return_X_y=True)
    X = (X / 16).astype(np.float32)
    net = stock_skorch.make_net().fit(X[:1000], y[:1000])
    assert make_autkc_scorer(5)(net, X[1000:], y[1000:]) > 0.95
    np.testing.assert_allclose(net.predict_proba(X).sum(1), 1, rtol=1e-5)
    # Cross-entropy can approach 0, while the square loss keeps the true class's own term of 1/k.
    losses = net.history[:, "train_loss"]
    assert losses[9] < 0.2 < min(losses[10:])


def test_onnxruntime_gives_the_same_labels():
    found = runpy.run_path(EXAMPLES / "onnx_export.py")
    np.testing.assert_array_equal(found["served"], found["expected"])


def test_the_counter_example():
    square = softmax_counter_example.SURROGATES["autkc_square"]
    best = softmax_counter_example.best_outputs(square)
    np.testing.assert_allclose(best, [0.623, 0.315] + [0.008] * 8, atol=1e-3)


def test_an_image_folder_goes_through_both_routes(tmp_path, monkeypatch):
    for i in range(36):
        folder = tmp_path / "photos" / f"shade {i % 6}"
        folder.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (20 + i, 30), (i % 6 * 50, i, 0)).save(folder / f"{i}.jpg")
    torch.save(timm.create_model("test_efficientnet").state_dict(), tmp_path / "weights.pth")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    options = "--backbone test_efficientnet --weights weights.pth --image-size 32 --epochs 1"
    monkeypatch.setattr(sys, "argv", ["", "photos", *options.split()])
    found = runpy.run_path(str(EXAMPLES / "image_folder.py"))
    assert found["display"].top_labels.shape == (6, 5)
    assert Image.open("rankings.png").width > 500
