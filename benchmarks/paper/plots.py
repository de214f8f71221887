"""Draws the paper's plots."""

from itertools import cycle
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from benchmarks.paper.experiment import Outcome
from skautkc.metrics import true_label_rank
from skautkc.plotting import RankingDisplay


def normalised_gains(gains: np.ndarray) -> np.ndarray:
    """Gains as shares of the largest gain, and losses as shares of the largest loss."""
    largest = np.where(gains > 0, gains.max(), -gains.min())
    return np.divide(gains, largest, out=np.zeros_like(gains), where=gains != 0)


def plot_gains(rows: list[dict], out: Path) -> None:
    curves = np.array([[v for name, v in row.items() if name.startswith("top_")] for row in rows])
    points, ks = 100 * (curves - curves[0]), np.arange(1, curves.shape[1] + 1)
    gains = normalised_gains(points)
    is_autkc = np.array([row["loss"].startswith("autkc") for row in rows])
    is_other = ~is_autkc & (np.arange(len(rows)) > 0)
    figure, ax = plt.subplots(layout="constrained")
    for name, members, marker in [("AUTKC losses", is_autkc, "o"), ("Other losses", is_other, "s")]:
        if members.any():
            mean, spread = gains[members].mean(0), gains[members].std(0)
            ax.plot(ks, mean, marker=marker, label=f"{name}: mean and standard deviation")
            ax.fill_between(ks, mean - spread, mean + spread, alpha=0.2)
    ax.axhline(0, color="grey", linewidth=1)
    ax.set(xticks=ks, xlabel="k", ylabel="Normalised gain in top-k accuracy over cross-entropy")
    ax.set_title(f"+1 is a gain of {points.max():.2f} points, -1 a loss of {abs(points.min()):.2f}")
    if len(rows) > 1:
        ax.legend()
    figure.savefig(out / "gain.png", dpi=120)


def plot_validation(curves: dict[str, list[float]], out: Path) -> None:
    figure, ax = plt.subplots(figsize=(7, 4), layout="constrained")
    for (name, curve), style in zip(curves.items(), cycle(["-", "--", ":"])):
        ax.plot(np.arange(1, len(curve) + 1), 100 * np.array(curve), style, label=name)
    ax.set(xlabel="Epoch", ylabel="Validation AUTKC@5, in percent")
    ax.grid(alpha=0.3)
    ax.legend(loc="lower right")
    figure.savefig(out / "validation.png", dpi=100)


def plot_sensitivity(trials: list[dict], name: str, baseline_autkc: float, out: Path) -> None:
    """A line for each rate, whose effect would otherwise hide that of the setting."""
    values = sorted({trial[name] for trial in trials})
    figure, ax = plt.subplots(layout="constrained")
    for lr, marker in zip(sorted({trial["lr"] for trial in trials}), cycle("os^D")):
        scores = {t[name]: t["validation_autkc_5"] for t in trials if t["lr"] == lr}
        ax.plot([scores[value] for value in values], marker=marker, label=f"lr {lr:g}")
    ax.axhline(baseline_autkc, color="grey", linestyle="--", label="Tuned cross-entropy")
    ax.set_xticks(range(len(values)), values)
    ax.set(title=trials[0]["loss"], xlabel=name, ylabel="Validation AUTKC@5")
    ax.legend()
    figure.savefig(out / f"sensitivity-{name.replace('_', '-')}.png", dpi=120)


def plot_case_study(
    best: Outcome, baseline: Outcome, y: np.ndarray, images, class_names: dict, out: Path
) -> None:
    """The two rows that each model gains most on, so that the choice favours neither."""
    outcomes = (baseline, best)
    before, after = (
        np.minimum(true_label_rank(y, o.scores[0], labels=o.classes), 6) for o in outcomes
    )
    rows = np.repeat(np.argsort(after - before, kind="stable")[[0, 1, -2, -1]], 2)
    shown = list(zip(rows, cycle(outcomes)))
    figure, ax = plt.subplots(figsize=(12, 7), layout="constrained")
    RankingDisplay.from_predictions(
        y[rows],
        [outcome.scores[0, row] for row, outcome in shown],
        labels=best.classes,
        target_names=[class_names.get(label, label) for label in best.classes],
        images=None if images is None else images[rows],
        titles=[f"Test row {row}: {outcome.params['loss']}" for row, outcome in shown],
        ax=ax,
    )
    figure.savefig(out / "case-study.png", dpi=120)
