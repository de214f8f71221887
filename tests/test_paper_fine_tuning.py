import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from benchmarks.data import Split
from benchmarks.paper import branching


@pytest.mark.parametrize("peak", [1, 2, 3, 4, 5])
def test_climbing_finds_a_peak_anywhere(peak):
    assert branching.climb((1, 2, 3, 4, 5), lambda value: -abs(value - peak)) == peak


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_run_resumes_and_takes_another_loss(monkeypatch, tmp_path):
    def backbone():
        torch.manual_seed(0)
        return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 16))

    def run(losses):
        branching.run(Split(X[:240], y[:240], X[240:], y[240:]), losses, 2, tmp_path)
        return pd.read_csv(tmp_path / "results.csv").set_index("loss")

    def written():
        return {file: file.stat().st_mtime_ns for file in (tmp_path / "checkpoints").iterdir()}

    monkeypatch.setattr(branching, "resnet18_for_32_pixels", backbone)
    y = np.arange(300) % 12
    colours = np.random.default_rng(0).integers(256, size=(12, 1, 1, 3), dtype=np.uint8)
    X = np.tile(colours[y], (1, 32, 32, 1))
    first, checkpoints = run([]), written()
    second = run(["autkc_square"])

    assert second.index.tolist() == ["cross_entropy", "autkc_square"]
    assert second.loc["cross_entropy", "autkc_5"] == first.loc["cross_entropy", "autkc_5"] > 0.5
    assert checkpoints.items() < written().items()
    trials = pd.read_csv(tmp_path / "trials.csv")
    for loss, tried in trials.groupby("loss"):
        best = tried.loc[tried["validation_autkc_5"].idxmax(), ["lr", "weight_decay"]]
        assert second.loc[loss, ["lr", "weight_decay"]].tolist() == best.tolist()
