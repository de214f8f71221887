"""Plots mirror descent's measured excess risk and its bound, against steps and classes.

The population is a fixed table of unit-length rows, so its risk can be computed exactly. Each
model takes one pass over independent draws from it, which is what the bound assumes. A much
longer run stands in for the best model in the set, which understates the excess a little.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.lines import Line2D
from sklearn.preprocessing import normalize

from skautkc import MirrorDescentClassifier

N_ROWS, N_FEATURES, N_REPEATS = 1000, 8, 3
STEPS, CLASSES = [1000, 3000, 10_000, 30_000, 100_000], [10, 30, 100, 300, 1000]
USUAL_STEPS, USUAL_CLASSES = 30_000, 1000
RADIUS, LONG_RUN = 6.0, 1_000_000
COLOURS = {"euclidean": "#0072B2", "prior": "#009E73", "l1l2": "#D55E00"}


def three_classes(n_classes):
    """Three classes have all the rows, though the learner is not told which."""
    frequencies = np.where(np.arange(n_classes) < 3, 1 / 3, 0)
    # With equal priors, the prior geometry is the Euclidean one.
    return frequencies, np.ones(n_classes)


def power_law(n_classes):
    """The learner's priors are the true frequencies."""
    frequencies = np.arange(1.0, n_classes + 1) ** -2
    return frequencies / frequencies.sum(), frequencies


class Experiment:
    """One population, and one geometry's set of weights."""

    def __init__(self, case, n_classes, geometry):
        self.rng = np.random.default_rng(0)
        frequencies, self.priors = case(n_classes)
        centres = self.rng.normal(size=(n_classes, N_FEATURES))
        centres -= frequencies @ centres
        self.y = self.rng.choice(n_classes, N_ROWS, p=frequencies)
        self.X = normalize(centres[self.y] + self.rng.normal(size=(N_ROWS, N_FEATURES)))
        self.geometry = geometry
        # The l1/l2 radius is shared, and this gives it room for three classes at full length.
        self.radius = 3 * RADIUS if geometry == "l1l2" else RADIUS
        self.best_risk = self.risk(self.train(LONG_RUN))

    def train(self, n_steps):
        rows = self.rng.integers(N_ROWS, size=n_steps)
        model = MirrorDescentClassifier(
            geometry=self.geometry,
            radius=self.radius,
            priors=self.priors,
            fit_intercept=False,
            random_state=0,
        )
        return model.partial_fit(self.X[rows], self.y[rows], classes=range(len(self.priors)))

    def risk(self, model):
        scores, rows = model.decision_function(self.X), np.arange(N_ROWS)
        losses = 1 + scores - scores[rows, self.y, None]
        losses[rows, self.y] = 0
        return losses.max(axis=1).mean()

    def measure(self, n_steps):
        """The mean excess risk, and its bound."""
        models = [self.train(n_steps) for _ in range(N_REPEATS)]
        risk = np.mean([self.risk(model) for model in models])
        return risk - self.best_risk, models[0].excess_risk_bound()


def draw(ax, positions, results, geometry):
    excess, bound = np.transpose(results)
    ax.loglog(positions, excess, "o-", color=COLOURS[geometry])
    ax.loglog(positions, bound, "--", color=COLOURS[geometry])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", type=Path, help="where to save the plot")
    image = parser.parse_args().image
    figure, axes = plt.subplots(2, 2, figsize=(9, 7), sharey=True, layout="constrained")
    cases = {
        "Three classes carry the weight": (three_classes, ["euclidean", "l1l2"]),
        "Power-law classes": (power_law, list(COLOURS)),
    }
    for (by_steps, by_classes), (title, (case, geometries)) in zip(
        axes, cases.items(), strict=True
    ):
        print(f"{title}, {USUAL_CLASSES:,} classes, {USUAL_STEPS:,} steps")
        for geometry in geometries:
            experiments = {n: Experiment(case, n, geometry) for n in CLASSES}
            usual = experiments[USUAL_CLASSES]
            results = [usual.measure(n) for n in STEPS]
            draw(by_steps, STEPS, results, geometry)
            draw(
                by_classes,
                CLASSES,
                [experiments[n].measure(USUAL_STEPS) for n in CLASSES],
                geometry,
            )
            excess, bound = results[STEPS.index(USUAL_STEPS)]
            risk = usual.best_risk + excess
            print(f"  {geometry:10} risk {risk:.3f}, excess {excess:.3f}, bound {bound:.3f}")
        by_steps.set(
            title=title, xlabel=f"Steps, at {USUAL_CLASSES:,} classes", ylabel="Excess risk"
        )
        by_classes.set(title=title, xlabel=f"Classes, at {USUAL_STEPS:,} steps")
    handles = [Line2D([], [], color=colour, label=name) for name, colour in COLOURS.items()]
    handles += [
        Line2D([], [], color="grey", marker="o", label="measured"),
        Line2D([], [], color="grey", linestyle="--", label="bound"),
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(image, dpi=100)


if __name__ == "__main__":
    main()
