"""What happened in each epoch of training."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator

from skautkc._ranking.estimators import final_estimator
from skautkc.plotting import _matplotlib as mpl


class HistoryDisplay:
    """Training loss, validation AUTKC and learning rate by epoch, with the warm-up's end marked.

    Make one with :meth:`from_estimator`. The warm-up and the main phase minimise different losses,
    so each has its own scale: the warm-up's on the left, the other on the right. Both start at 0,
    so that a loss which hardly moves looks flat.

    Parameters
    ----------
    history : sequence of dict
        A neural classifier's `history_`.
    best_epoch : int, default=None
        The epoch that early stopping restored, which is marked.

    Attributes
    ----------
    epochs, train_loss, valid_autkc, lr, in_warmup : ndarray of shape (n_epochs,)
        `valid_autkc` is NaN for an epoch without validation.
    warmup_end : int or None
        The last epoch of the warm-up, if there was one and training went on past it.
    axes_ : dict of matplotlib Axes
        Those of ``"warmup_loss"``, ``"train_loss"``, ``"valid_autkc"`` and ``"lr"`` that are drawn.
    ax_, figure_ : matplotlib Axes and Figure
        `ax_` is the top panel.

    Examples
    --------
    >>> from skautkc.plotting import HistoryDisplay
    >>> history = [
    ...     {"epoch": 1, "phase": "warmup", "train_loss": 2.1, "lr": 0.1, "valid_autkc": None},
    ...     {"epoch": 2, "phase": "main", "train_loss": 0.9, "lr": 0.05, "valid_autkc": None},
    ... ]
    >>> HistoryDisplay(history=history).plot().warmup_end
    1
    """

    __module__ = "skautkc.plotting"

    best_epoch: int | None = None  # for displays that were pickled without it

    def __init__(
        self, *, history: Sequence[Mapping[str, Any]], best_epoch: int | None = None
    ) -> None:
        if not history:
            raise ValueError("The history is empty: there is no epoch to plot.")
        self.epochs = np.array([row["epoch"] for row in history])
        self.train_loss = np.array([row["train_loss"] for row in history], dtype=float)
        self.valid_autkc = np.array([row["valid_autkc"] for row in history], dtype=float)
        self.lr = np.array([row["lr"] for row in history], dtype=float)
        self.in_warmup = np.array([row["phase"] == "warmup" for row in history])
        has_ended = self.in_warmup.any() and not self.in_warmup[-1]
        self.warmup_end = int(self.epochs[self.in_warmup].max()) if has_ended else None
        self.best_epoch = best_epoch

    @classmethod
    def from_estimator(cls, estimator: BaseEstimator, *, ax: "mpl.Axes | None" = None) -> Self:
        """Plot the history of a fitted neural classifier, also inside a Pipeline or a search.

        Parameters
        ----------
        estimator : classifier
        ax : matplotlib Axes, default=None
            An empty subplot, whose space the panels share. None makes a new figure.

        Returns
        -------
        HistoryDisplay
        """
        final = final_estimator(estimator)
        if not hasattr(final, "history_"):
            raise ValueError(
                f"{type(final).__name__} has no history_. Pass a fitted AUTKCClassifier or "
                "AUTKCImageClassifier, or a Pipeline or search that ends in one."
            )
        return cls(history=final.history_, best_epoch=getattr(final, "best_epoch_", None)).plot(ax)

    def plot(self, ax: "mpl.Axes | None" = None) -> Self:
        """Draw in the space of the subplot `ax`, or in a new figure."""
        validated = ~np.isnan(self.valid_autkc)
        heights = [3, 3, 2] if validated.any() else [3, 2]
        ax = mpl.axes_or_new(ax, (6.4, 0.6 + 0.62 * sum(heights)))
        panels = _split(ax, heights)
        self.axes_ = self._draw_losses(ax)
        if validated.any():
            self.axes_["valid_autkc"] = panels[1]
            self._draw(panels[1], self.valid_autkc, validated, "Validation\nAUTKC", mpl.COLOURS[2])
        self.axes_["lr"] = panels[-1]
        self._draw(panels[-1], self.lr, slice(None), "Learning\nrate", "0.3")

        for panel in panels:
            mpl.tidy(panel)
            panel.tick_params(labelbottom=panel is panels[-1])
            if self.warmup_end is not None:
                panel.axvline(self.warmup_end + 0.5, color="0.3", linestyle="--", linewidth=1)
        if self.warmup_end is not None:
            place = (self.warmup_end + 0.5, 1.03)
            ax.text(*place, "end of warm-up", ha="center", transform=ax.get_xaxis_transform())
        if self.best_epoch is not None:
            self._mark_restored_epoch(panels, self.best_epoch)
        panels[-1].set(xlabel="Epoch", xlim=(self.epochs.min() - 0.6, self.epochs.max() + 0.6))
        mpl.whole_number_ticks(panels[-1].xaxis)
        ax.figure.align_ylabels(panels)
        self.ax_, self.figure_ = ax, ax.figure
        return self

    def _draw_losses(self, ax: "mpl.Axes") -> dict[str, "mpl.Axes"]:
        axes = {}
        if self.in_warmup.any():
            axes["warmup_loss"] = ax
            self._draw(ax, self.train_loss, self.in_warmup, "Warm-up\nloss", mpl.COLOURS[1])
        if not self.in_warmup.all():
            main = axes["train_loss"] = ax.twinx() if axes else ax
            main.spines["top"].set_visible(False)
            self._draw(main, self.train_loss, ~self.in_warmup, "Training\nloss", mpl.COLOURS[0])
        for panel in axes.values():
            panel.update_datalim([(self.epochs[0], 0.0)])
            panel.lines[0].sticky_edges.y.append(0.0)
            panel.margins(y=0.1)
        return axes

    def _mark_restored_epoch(self, panels: list["mpl.Axes"], epoch: int) -> None:
        for panel in panels:
            panel.axvline(epoch, color=mpl.COLOURS[3], linewidth=1.5, zorder=1.8)
        # Above the second panel, where it cannot meet the text for the end of the warm-up.
        is_late = epoch > self.epochs.mean()
        panels[1].text(
            epoch,
            1.03,
            f"restored epoch {epoch}",
            ha="right" if is_late else "left",
            transform=panels[1].get_xaxis_transform(),
        )

    def _draw(
        self, ax: "mpl.Axes", values: np.ndarray, rows: np.ndarray | slice, label: str, colour: str
    ) -> None:
        ax.plot(self.epochs[rows], values[rows], color=colour, marker="o", markersize=2.5)
        ax.set_ylabel(label, color=colour)
        mpl.plain_y_numbers(ax)


def _split(ax: "mpl.Axes", heights: list[int]) -> list["mpl.Axes"]:
    """Shrink `ax` to the top of its space, and fill the rest with panels that share its x axis."""
    space = ax.get_subplotspec()
    if space is None:
        raise ValueError("ax must be a subplot, as from plt.subplots(), so that it can be split.")
    if ax.has_data():
        raise ValueError("ax must be empty, because a history splits it into panels of its own.")
    grid = space.subgridspec(len(heights), 1, height_ratios=heights)
    ax.set_subplotspec(grid[0])
    return [ax, *(ax.figure.add_subplot(grid[row], sharex=ax) for row in range(1, len(heights)))]
