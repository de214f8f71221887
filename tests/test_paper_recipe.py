import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from benchmarks.data import Split
from benchmarks.paper import backbone, plots, recipe

Y = np.arange(150) % 12
COLOURS = np.random.default_rng(0).integers(256, size=(12, 1, 1, 3), dtype=np.uint8)
X = np.tile(COLOURS[Y], (1, 32, 32, 1))


@pytest.fixture(autouse=True)
def inputs(monkeypatch):
    """Puts a tiny network in the ResNet's place, and fills with the batches that it trains on."""
    seen = []

    class Tiny(nn.Linear):
        def forward(self, images):
            if self.training:
                record(images)
            return super().forward(images[:, :, 0, 0])

    def record(images):
        seen.append(images[:, :, 0, 0])

    def make_tiny():
        torch.manual_seed(0)
        return Tiny(3, 16)

    monkeypatch.setattr(backbone, "resnet18_for_32_pixels", make_tiny)
    return seen


def test_the_recipe_is_that_of_the_authors_code(inputs, tmp_path):
    model = recipe.make_model(recipe.METHODS[1][0], 9, 0, tmp_path)
    model.fit(X[:12], Y[:12], X_val=X, y_val=Y)
    pixels = inputs[0].sort(0).values
    np.testing.assert_allclose(pixels, np.sort(COLOURS[:, 0, 0], 0) / 255, atol=1e-6)
    assert [row["lr"] for row in model.history_] == pytest.approx(np.repeat([1e-2, 1e-3, 1e-4], 3))
    assert [row["phase"] for row in model.history_] == 2 * ["warmup"] + 7 * ["main"]
    assert {"momentum": 0.9, "nesterov": False}.items() <= model.optimizer_params_.items()
    assert (model.loss.surrogate, model.loss.k, model.loss.rivals_only) == ("exp", 5, True)


def test_no_two_candidates_are_the_same_at_any_length():
    for epochs in range(recipe.FEWEST_EPOCHS, recipe.PAPERS_EPOCHS + 1):
        for method in recipe.METHODS:
            settings = {
                candidate._replace(papers_warmup=candidate.warmup(epochs)) for candidate in method
            }
            assert len(settings) == recipe.MAX_CANDIDATES


@pytest.mark.filterwarnings("error::UserWarning")
def test_methods_share_a_warm_up_and_a_run_resumes(inputs, tmp_path):
    def count_steps(n_candidates):
        inputs.clear()
        recipe.run("cifar100", Split(X[:120], Y[:120], X, Y), 9, 1, n_candidates, tmp_path)
        return len(inputs)

    assert count_steps(1) == 2 + 3 * 7
    # Only the second mixed loss has the first warm-up.
    assert count_steps(2) == 9 + 9 + 7
    results, trials = (pd.read_csv(tmp_path / f"{name}.csv") for name in ("results", "trials"))
    best = trials["validation_autkc_5"].to_numpy().reshape(3, 2).max(1)
    assert results["validation_autkc_5"].tolist() == best.tolist()
    assert results["gain"].notna().tolist() == [False, True, True]


def test_the_papers_own_comparison_draws_both_curves(monkeypatch, tmp_path):
    drawn, plot = {}, plots.plot_validation
    monkeypatch.setattr(plots, "plot_validation", lambda c, out: (drawn.update(c), plot(c, out)))
    data = Split(X[:120], Y[:120], X, Y)
    recipe.run("cifar100", data, 9, 1, 1, tmp_path, recipe.PAPERS_METHODS)
    assert list(drawn) == ["cross_entropy", "autkc_exp"]
    assert drawn["cross_entropy"][:2] == drawn["autkc_exp"][:2]
    results = pd.read_csv(tmp_path / "results.csv")
    best_after_warmup = [max(curve[2:]) for curve in drawn.values()]
    assert results["validation_autkc_5"].tolist() == pytest.approx(best_after_warmup)
    assert (tmp_path / "validation.png").is_file()
