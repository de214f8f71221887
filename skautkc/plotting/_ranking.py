"""The best labels of a few single rows."""

import math
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from skautkc._validation import check_count
from skautkc.metrics._counting import nan_scores_error
from skautkc.metrics._inputs import (
    check_scores,
    distinct_values,
    match_labels,
    warn_of_columns_out_of_order,
)
from skautkc.metrics._names import name_labels, printable
from skautkc.metrics._predict import predict_top_k
from skautkc.metrics._ranks import check_same_length
from skautkc.metrics._response import ResponseMethod, count_rows, fitted_classes
from skautkc.plotting import _matplotlib as mpl
from skautkc.plotting._images import are_images, are_strings, check_images, pixels

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ROWS, _MOST_LABELS = 24, 30
_FONT_SIZE, _LINE_INCHES, _CHARS_PER_INCH, _WIDEST_INCHES = 9, 0.22, 14, 12.5
# Pale, so that the text on them stays readable.
_TRUE_COLOUR, _OTHER_COLOUR = "#F5CF80", "#CFE6F5"


class RankingDisplay:
    """For each of a few rows, bars for its best labels, with the true one marked.

    Make one with :meth:`from_estimator` or :meth:`from_predictions`. A true label that is not
    among the best gets a line of its own, with its place. Tied labels are in the order of the
    columns, as from :func:`~skautkc.metrics.predict_top_k`.

    Parameters
    ----------
    top_labels, top_scores : ndarray of shape (n_samples, k)
        Each row's best labels, as the text to show, and their scores.
    true_labels : sequence of str, default=None
    true_ranks : ndarray of shape (n_samples,), default=None
        The place of each true label in its row's list, from 1; ``inf`` if it has no score.
    images : uint8 array of shape (n_samples, height, width, channels) or paths, default=None
    titles : sequence of str, default=None

    Attributes
    ----------
    axes_, image_axes_ : list of matplotlib Axes
        Each row's bars, and its image if there are images.
    ax_, figure_ : matplotlib Axes and Figure
        `ax_` is the frame around the panels.

    Examples
    --------
    >>> from skautkc.plotting import RankingDisplay
    >>> labels = ["cat", "dog", "fox"]
    >>> display = RankingDisplay.from_predictions(["cat"], [[0.1, 0.3, 0.6]], labels=labels, k=2)
    >>> display.top_labels.tolist(), display.true_ranks.tolist()
    ([['fox', 'dog']], [3.0])
    """

    __module__ = "skautkc.plotting"

    def __init__(
        self,
        *,
        top_labels: np.ndarray,
        top_scores: np.ndarray,
        true_labels: Sequence[str] | None = None,
        true_ranks: np.ndarray | None = None,
        images: Any = None,
        titles: Sequence[str] | None = None,
    ) -> None:
        for name, given in {"images": images, "titles": titles}.items():
            if isinstance(given, str | os.PathLike):
                raise ValueError(f"{name} must have one entry for each row: put it in a list.")
        self.top_labels = top_labels
        self.top_scores = top_scores
        self.true_labels = None if true_labels is None else list(true_labels)
        self.true_ranks = true_ranks
        self.images = None if images is None else check_images(images)
        self.titles = None if titles is None else list(titles)
        for name, values in {"images": self.images, "titles": self.titles}.items():
            if values is not None and len(values) != len(top_labels):
                raise ValueError(
                    f"{name} must have one entry for each of the {len(top_labels)} rows, got "
                    f"{len(values)}."
                )

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: ArrayLike | None = None,
        *,
        k: int = 5,
        response_method: ResponseMethod = "auto",
        target_names: ArrayLike | None = None,
        images: Any = None,
        titles: Sequence[str] | None = None,
        ax: "Axes | None" = None,
    ) -> Self:
        """Plot what a fitted classifier, Pipeline or search predicts for the rows of `X`.

        Parameters
        ----------
        estimator : classifier
        X : array-like of shape (n_samples, ...)
            At most 24 rows. If they are images or paths of images, they are the default for
            `images`; if they are other strings, for `titles`.
        y : array-like of shape (n_samples,), default=None
            The true labels, if known.
        response_method : {"auto", "decision_function", "predict_proba"}, default="auto"
            Where the scores come from. "predict_proba" shows probabilities.
        k, target_names, images, titles, ax
            As in :meth:`from_predictions`.

        Returns
        -------
        RankingDisplay
        """
        _check_size(count_rows(X) or 0, k)
        classes = fitted_classes(estimator)
        ranked, scores = predict_top_k(estimator, X, len(classes), response_method=response_method)
        if y is not None:
            match_labels(y, classes, len(classes))
        if are_images(X):
            images = X if images is None else images
        elif titles is None and are_strings(X):
            titles = X
        arrays = _summarise(ranked, scores, y, k, name_labels(classes, target_names))
        return cls(**arrays, images=images, titles=titles).plot(ax)

    @classmethod
    def from_predictions(
        cls,
        y_true: ArrayLike | None,
        y_score: ArrayLike,
        *,
        k: int = 5,
        labels: ArrayLike | None = None,
        target_names: ArrayLike | None = None,
        images: Any = None,
        titles: Sequence[str] | None = None,
        ax: "Axes | None" = None,
    ) -> Self:
        """Plot a few rows of a matrix of scores.

        Parameters
        ----------
        y_true : array-like of shape (n_samples,) or None
            The true labels, if known.
        y_score : array-like of shape (n_samples, n_classes)
            At most 24 rows.
        k : int, default=5
            How many labels to show for each row, at most 30.
        labels : array-like of shape (n_classes,), default=None
            The label of each column, as in :func:`~skautkc.metrics.autkc_score`.
        target_names : array-like of shape (n_classes,), default=None
            A name for each column, to show in place of its label.
        images : uint8 array of shape (n_samples, height, width, channels) or paths, default=None
            An image to show beside each row.
        titles : sequence of str, default=None
            A title for each row.
        ax : matplotlib Axes, default=None
            The space that the panels share. None makes a new figure.

        Returns
        -------
        RankingDisplay
        """
        scores = check_scores(y_score)
        _check_size(len(scores), k)
        has_nan = np.isnan(scores).any(axis=1)
        if has_nan.any():
            raise nan_scores_error(int(has_nan.argmax()))
        n_classes = scores.shape[1]
        # Without true labels, the columns' own labels serve to check them.
        known = y_true if y_true is not None else range(n_classes) if labels is None else labels
        classes = match_labels(known, labels, n_classes).column_labels
        warn_of_columns_out_of_order(y_score, classes, "y_score", stacklevel=2)
        order = np.argsort(-scores.astype(float), axis=1, kind="stable")
        scores = np.take_along_axis(scores, order, axis=1)
        arrays = _summarise(classes[order], scores, y_true, k, name_labels(classes, target_names))
        return cls(**arrays, images=images, titles=titles).plot(ax)

    def plot(self, ax: "Axes | None" = None) -> Self:
        """Draw in the space of `ax`, or in a new figure."""
        pictures = [] if self.images is None else list(map(pixels, self.images))
        n_rows, k = self.top_labels.shape
        n_lines = k + int(self.true_ranks is not None and (self.true_ranks > k).any())
        # A panel's parts, in inches of a new figure. Given axes scale them to fit.
        longest = max(map(len, [*self.top_labels.flat, *(self.true_labels or [])]))
        bars_width = 4.6 if self.titles else np.clip(1.4 + longest / _CHARS_PER_INCH, 2.4, 4.6)
        bars_height = n_lines * _LINE_INCHES
        image_width = np.clip(bars_height, 1.0, 2.0) + 0.08 if pictures else 0.0
        body_height = max(bars_height, 1.0) if pictures else bars_height
        width = image_width + bars_width + 0.25
        height = body_height + (0.45 if self.titles else 0.2)
        n_across, scale = _arrange(n_rows, width, height, ax)
        n_down = math.ceil(n_rows / n_across)
        size = np.array([n_across * width, n_down * height])
        frame = mpl.axes_or_new(ax, (size[0], size[1]))
        frame.set_axis_off()
        font_size = _FONT_SIZE * scale

        def inset(*box: float) -> "Axes":
            panel = frame.inset_axes(tuple(np.divide(box, np.tile(size, 2))))
            panel.set_axis_off()
            panel.set_in_layout(False)
            return panel

        self.axes_, self.image_axes_ = [], []
        for row in range(n_rows):
            left, bottom = row % n_across * width, (n_down - 1 - row // n_across) * height + 0.1
            if pictures:
                self.image_axes_.append(inset(left, bottom, image_width - 0.08, body_height))
                self.image_axes_[-1].imshow(pictures[row], cmap="gray", vmin=0, vmax=255)
            panel = inset(left + image_width, bottom, bars_width, body_height)
            self._draw_row(panel, row, bars_width, font_size)
            panel.set_ylim(n_lines - 0.5, -0.5)
            self.axes_.append(panel)
        self.ax_, self.figure_ = frame, frame.figure
        return self

    def _draw_row(self, ax: "Axes", row: int, inches: float, font_size: float) -> None:
        def write(x: float, line: float, text: str, **style: Any) -> None:
            families = mpl.font_families([text])
            ax.text(x, line, text, va="center", size=font_size, fontfamily=families, **style)

        k = self.top_labels.shape[1]
        rank = math.nan if self.true_ranks is None else self.true_ranks[row]
        colours = [_TRUE_COLOUR if line + 1 == rank else _OTHER_COLOUR for line in range(k)]
        ax.barh(range(k), _bar_lengths(self.top_scores)[row], height=0.86, color=colours)
        ax.set_xlim(0, 1)
        numbers = _format_scores(self.top_scores[row])
        for line, label in enumerate(self.top_labels[row]):
            name = mpl.literal_within(label, inches - 0.9, _FONT_SIZE)
            write(0.01, line, f"{name} ✓" if line + 1 == rank else name)
            write(0.99, line, numbers[line], ha="right")
        if self.true_labels is not None and rank > k:
            name = mpl.literal_within(self.true_labels[row], inches - 0.9, _FONT_SIZE)
            place = f"rank {rank:.0f}" if math.isfinite(rank) else "unknown"
            write(0.01, k, f"{name} ✓", color="#A34700")
            write(0.99, k, place, ha="right", color="#A34700")
        if self.titles:
            title = mpl.literal_within(" ".join(str(self.titles[row]).split()), inches, _FONT_SIZE)
            style: dict[str, Any] = {"size": font_size, "fontfamily": mpl.font_families([title])}
            ax.set_title(title, loc="left", pad=4, color="0.35", **style)


def _check_size(n_rows: int, k: int) -> None:
    if n_rows > _MOST_ROWS:
        raise ValueError(
            f"RankingDisplay draws a panel for each row, at most {_MOST_ROWS}, but got {n_rows}. "
            "Pass the few rows that you want to see."
        )
    if check_count(k, "k") > _MOST_LABELS:
        raise ValueError(f"RankingDisplay shows at most {_MOST_LABELS} labels a row, got k={k}.")


def _arrange(n_panels: int, width: float, height: float, ax: "Axes | None") -> tuple[int, float]:
    """How many panels go side by side, and how much their text must shrink to fit in `ax`."""
    if ax is None:
        return min(math.ceil(math.sqrt(n_panels)), max(int(_WIDEST_INCHES / width), 1)), 1.0
    mpl.check_axes(ax)
    across = np.arange(1, n_panels + 1)
    down = np.ceil(n_panels / across)
    scales = np.minimum(ax.bbox.width / (across * width), ax.bbox.height / (down * height))
    return int(across[scales.argmax()]), min(scales.max() / ax.figure.dpi, 1.0)


def _summarise(
    ranked: np.ndarray, scores: np.ndarray, y_true: ArrayLike | None, k: int, names: dict[Any, str]
) -> dict[str, Any]:
    """The display's arrays, from every row's labels and scores in order."""
    top_labels = np.array([[names[label] for label in row] for row in ranked[:, :k].tolist()])
    arrays = {"top_labels": top_labels, "top_scores": scores[:, :k]}
    if y_true is None:
        return arrays
    distinct, codes = distinct_values(y_true, "y_true")
    check_same_length(len(codes), len(ranked), "the input")
    truth = distinct[codes].tolist()
    ranks = [
        row.index(label) + 1 if label in names else math.inf
        for label, row in zip(truth, ranked.tolist(), strict=True)
    ]
    true_labels = [names.get(label, printable(label)) for label in truth]
    return arrays | {"true_labels": true_labels, "true_ranks": np.array(ranks, dtype=float)}


def _bar_lengths(scores: np.ndarray) -> np.ndarray:
    """Probabilities as they are. Other scores have no zero, so the lowest shown gets a stub."""
    if ((scores >= 0) & (scores <= 1)).all():
        return scores.astype(float)
    finite = scores[np.isfinite(scores)].astype(float)
    low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 0.0)
    return (0.03 + 0.97 * (scores - low) / ((high - low) or 1.0)).clip(0, 1)


def _format_scores(scores: np.ndarray) -> list[str]:
    values = scores.astype(float)
    all_tiny = np.abs(values).max() < 0.01
    return [f"{value:.3g}" if all_tiny or abs(value) >= 100 else f"{value:.3f}" for value in values]
