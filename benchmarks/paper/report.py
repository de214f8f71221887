"""Writes the tables and plots."""

import csv
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from benchmarks.data import Split
from benchmarks.paper.experiment import CUTOFFS, Outcome
from benchmarks.paper.protocol import BASELINE
from benchmarks.paper.published import PUBLISHED
from skautkc.metrics import true_label_rank
from skautkc.plotting import RankingDisplay, SensitivityDisplay


def write_tables(rows: list[dict], data_name: str, out: Path) -> str:
    with (out / "results.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    cutoffs = [k for k in CUTOFFS if f"autkc_{k}" in rows[0]]
    header = ["Loss", *(f"AUTKC@{k}" for k in cutoffs), "Gain @5, 95% interval", "Published @5"]
    lines = [header, ["---"] * len(header)]
    for row in rows:
        gain, low, high = (100 * row[name] for name in ("gain", "gain_low", "gain_high"))
        published = PUBLISHED.get(row["loss"], {}).get((data_name, 5))
        lines.append(
            [
                f"`{row['loss']}`",
                *(f"{100 * row[f'autkc_{k}']:.2f}" for k in cutoffs),
                "" if row["loss"] == BASELINE else f"{gain:+.2f} ({low:+.2f} to {high:+.2f})",
                f"{published:.2f}" if published else "",
            ]
        )
    table = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    (out / "results.md").write_text(table)
    return table


def normalised_gains(curves: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    """Gains as shares of the largest gain, and losses as shares of the largest loss."""
    gains = curves - baseline
    largest = np.where(gains > 0, gains.max(), -gains.min())
    return np.divide(gains, largest, out=np.zeros_like(gains), where=gains != 0)


def plot_gains(rows: list[dict], out: Path) -> None:
    curves = np.array([[v for name, v in row.items() if name.startswith("top_")] for row in rows])
    gains, ks = normalised_gains(curves, curves[0]), np.arange(1, curves.shape[1] + 1)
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
    ax.legend()
    figure.savefig(out / "gain.png", dpi=120)


def plot_sensitivity(results: dict, name: str, loss: str, out: Path) -> None:
    display = SensitivityDisplay.from_cv_results(results, name)
    display.ax_.set(title=loss, ylabel="Validation AUTKC@5")
    display.figure_.savefig(out / f"sensitivity-{name.replace('_', '-')}.png", dpi=120)


def plot_case_study(best: Outcome, baseline: Outcome, data: Split, images, out: Path) -> None:
    """The two rows that each model gains most on, so that the choice favours neither."""
    outcomes = (baseline, best)
    ranks = [true_label_rank(data.y_test, o.scores[0], labels=o.classes) for o in outcomes]
    rows = np.argsort(np.minimum(ranks[1], 6) - np.minimum(ranks[0], 6), kind="stable")[
        [0, 1, -2, -1]
    ]
    figure, axes = plt.subplots(1, 2, figsize=(16, 4), layout="constrained")
    for ax, outcome in zip(axes, outcomes, strict=True):
        RankingDisplay.from_predictions(
            data.y_test[rows],
            outcome.scores[0, rows],
            labels=outcome.classes,
            images=None if images is None else images[rows],
            ax=ax,
        )
        ax.set_title(outcome.params["loss"])
    figure.savefig(out / "case-study.png", dpi=120)
