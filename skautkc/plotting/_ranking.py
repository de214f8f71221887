"""The best labels of a few single rows."""

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from skautkc._ranking.estimators import (
    Inputs,
    Ranker,
    ResponseMethod,
    count_rows,
    fitted_classes,
    rereadable,
)
from skautkc._ranking.labels import (
    TrueLabels,
    are_probabilities,
    check_scores,
    in_order_of,
    match_labels,
    name_columns,
    name_true_labels,
    refuse_nan,
)
from skautkc._ranking.ranks import (
    Ranks,
    Ties,
    check_options,
    check_same_length,
    rank_range,
    read_scores,
)
from skautkc._validation import check_count, find_columns
from skautkc.metrics import predict_top_k
from skautkc.plotting import _matplotlib as mpl
from skautkc.plotting._images import are_images, are_strings, check_images, pixels

Entry = TypeVar("Entry")

_MOST_ROWS, _MOST_LABELS, _MOST_TITLE_LINES = 24, 30, 8
_TITLE_LINE_INCHES, _CAPTION_INCHES = 0.15, 0.25
_FONT_SIZE, _LINE_INCHES, _CHARS_PER_INCH, _WIDEST_INCHES = 9, 0.22, 14, 12.5
# Pale, so that the text on them stays readable.
_TRUE_COLOUR, _OTHER_COLOUR = "#F5CF80", "#CFE6F5"


@dataclass(kw_only=True, eq=False, repr=False)
class RankingDisplay:
    """For each of a few rows, bars for its best labels, with the true one marked.

    Make one with :meth:`from_estimator` or :meth:`from_predictions`. Bars and numbers are
    probabilities where there are any. Raw scores have no zero, so their bars run from the lowest
    shown in the row to the highest. A caption says which it is.

    Tied labels are in the order of the columns, as from :func:`~skautkc.metrics.predict_top_k`. A
    true label whose rank is not its place in the list gets a line with that rank.

    Parameters
    ----------
    top_labels, top_scores : ndarray of shape (n_samples, k)
        Each row's best labels, as the text to show, and their scores.
    true_labels : sequence of str, default=None
    true_ranks : ndarray of shape (n_samples,), default=None
        As from :func:`~skautkc.metrics.true_label_rank`.
    images : uint8 array of shape (n_samples, height, width, channels) or paths, default=None
        An image to show beside each row.
    titles : sequence of str, default=None
        A title for each row. A long one is wrapped, and cut after eight lines.
    top_probabilities : ndarray of shape (n_samples, k), None or "auto", default="auto"
        Drawn in place of `top_scores`. "auto" is `top_scores` if they could be probabilities.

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

    top_labels: np.ndarray
    top_scores: np.ndarray
    true_labels: Sequence[str] | None = None
    true_ranks: np.ndarray | None = None
    images: Inputs = None
    titles: Sequence[str] | None = None
    top_probabilities: np.ndarray | Literal["auto"] | None = "auto"

    def __post_init__(self) -> None:
        self.true_labels = None if self.true_labels is None else list(self.true_labels)
        if self.images is not None:
            self.images = check_images(self._one_for_each_row(self.images, "images"))
        if self.titles is not None:
            self.titles = self._one_for_each_row(self.titles, "titles")

    def _one_for_each_row(self, given: Iterable[Entry], name: str) -> list[Entry]:
        if isinstance(given, str | os.PathLike):
            raise ValueError(f"{name} must have one entry for each row: put it in a list.")
        if len(entries := list(given)) != (n_rows := len(self.top_labels)):
            raise ValueError(
                f"{name} must have one entry for each of the {n_rows} rows, got {len(entries)}."
            )
        return entries

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: Inputs,
        y: ArrayLike | None = None,
        *,
        k: int = 5,
        response_method: ResponseMethod = "auto",
        target_names: ArrayLike | None = None,
        images: Inputs = None,
        titles: Sequence[str] | None = None,
        ax: "mpl.Axes | None" = None,
        ties: Ties = "pessimistic",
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
            What to rank by and show. "auto" ranks as the scorers do, by `decision_function` where
            there is one, and shows `predict_proba` where there is one.
        k, target_names, images, titles, ax, ties
            As in :meth:`from_predictions`.

        Returns
        -------
        RankingDisplay
        """
        X = rereadable(X)
        _check_options(count_rows(X) or 0, k, ties)
        classes = fitted_classes(estimator)
        ranked, ordered = predict_top_k(estimator, X, len(classes), response_method=response_method)
        order = find_columns(ranked.ravel(), classes).reshape(ranked.shape)
        scores = np.take_along_axis(ordered, order.argsort(axis=1), axis=1)
        probabilities = None
        if response_method != "decision_function" and hasattr(estimator, "predict_proba"):
            probabilities = Ranker(estimator, "predict_proba").scores(X)
        truth = None if y is None else match_labels(y, classes, len(classes), allow_all_unseen=True)
        if are_images(X):
            images = X if images is None else images
        elif titles is None and are_strings(X):
            titles = X
        names = name_columns(classes, target_names)
        arrays = _summarise(scores, probabilities, order[:, :k], truth, names, ties)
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
        images: Inputs = None,
        titles: Sequence[str] | None = None,
        ax: "mpl.Axes | None" = None,
        ties: Ties = "pessimistic",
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
        images, titles
            As in :class:`RankingDisplay`.
        ax : matplotlib Axes, default=None
            The space that the panels share. None makes a new figure.
        ties : {"pessimistic", "optimistic", "expected"}, default="pessimistic"
            The rank of a true label that ties with others.

        Returns
        -------
        RankingDisplay
        """
        scores = check_scores(y_score)
        _check_options(len(scores), k, ties)
        refuse_nan(scores)
        if y_true is not None:
            scores, truth = read_scores(y_true, y_score, labels, allow_all_unseen=True)
        else:  # The columns' own labels serve to check them.
            known = (
                getattr(y_score, "columns", range(scores.shape[1])) if labels is None else labels
            )
            truth = match_labels(known, known, scores.shape[1])
            scores = scores[:, in_order_of(truth.column_labels, y_score)]
        order = np.argsort(-scores.astype(float), axis=1, kind="stable")[:, :k]
        probabilities = scores if are_probabilities(scores) else None
        names = name_columns(truth.column_labels, target_names)
        arrays = _summarise(
            scores, probabilities, order, None if y_true is None else truth, names, ties
        )
        return cls(**arrays, images=images, titles=titles).plot(ax)

    def plot(self, ax: "mpl.Axes | None" = None) -> Self:
        """Draw in the space of `ax`, or in a new figure."""
        pictures = [] if self.images is None else list(map(pixels, self.images))
        n_rows, k = self.top_labels.shape
        n_lines = k + any(self._rank_note(row) for row in range(n_rows))
        # A panel's parts, in inches of a new figure. Given axes scale them to fit.
        longest = max(map(len, [*self.top_labels.flat, *(self.true_labels or [])]))
        bars_width = 4.6 if self.titles else np.clip(1.4 + longest / _CHARS_PER_INCH, 2.4, 4.6)
        bars_height = n_lines * _LINE_INCHES
        image_width = np.clip(bars_height, 1.0, 2.0) + 0.08 if pictures else 0.0
        body_height = max(bars_height, 1.0) if pictures else bars_height
        width = image_width + bars_width + 0.25
        titles = [
            mpl.wrapped(title, bars_width, _FONT_SIZE, _MOST_TITLE_LINES)
            for title in self.titles or [""] * n_rows
        ]
        height = body_height + 0.25 + _TITLE_LINE_INCHES * max(map(len, titles))
        n_across, scale = _arrange(n_rows, width, height, ax)
        n_down = math.ceil(n_rows / n_across)
        size = np.array([n_across * width, n_down * height + _CAPTION_INCHES])
        frame = mpl.axes_or_new(ax, (size[0], size[1]))
        frame.set_axis_off()
        font_size = _FONT_SIZE * scale

        def inset(*box: float) -> "mpl.Axes":
            panel = frame.inset_axes(tuple(np.divide(box, np.tile(size, 2))))
            panel.set_axis_off()
            panel.set_in_layout(False)
            return panel

        self.axes_, self.image_axes_ = [], []
        for row in range(n_rows):
            left = row % n_across * width
            bottom = (n_down - 1 - row // n_across) * height + _CAPTION_INCHES + 0.1
            if pictures:
                self.image_axes_.append(inset(left, bottom, image_width - 0.08, body_height))
                self.image_axes_[-1].imshow(pictures[row], cmap="gray", vmin=0, vmax=255)
            panel = inset(left + image_width, bottom, bars_width, body_height)
            self._draw_row(panel, row, bars_width, font_size)
            panel.set_ylim(n_lines - 0.5, -0.5)
            if titles[row]:
                font: dict[str, Any] = {"size": font_size, "family": mpl.font_families(titles[row])}
                panel.set_title("\n".join(titles[row]), loc="left", pad=4, color="0.35", **font)
            self.axes_.append(panel)
        caption = "Predicted probabilities"
        if self._probabilities() is None:
            caption = "Raw scores, not probabilities.\nEach row's bars have their own scale."
        frame.text(
            0, 0, caption, size=0.9 * font_size, color="0.35", style="italic", va="bottom", zorder=6
        )
        self.ax_, self.figure_ = frame, frame.figure
        return self

    def _probabilities(self) -> np.ndarray | None:
        if not isinstance(self.top_probabilities, str):
            return self.top_probabilities
        could_be = (self.top_scores >= 0).all() and (self.top_scores.sum(axis=1) <= 1.01).all()
        return self.top_scores if could_be else None

    def _true_line(self, row: int) -> int | None:
        """Where the row's true label is in its list. Several classes may share a name."""
        if self.true_labels is None or self.true_ranks is None or np.isinf(self.true_ranks[row]):
            return None
        lines = np.flatnonzero(self.top_labels[row] == self.true_labels[row])
        return int(lines[np.abs(lines + 1 - self.true_ranks[row]).argmin()]) if len(lines) else None

    def _rank_note(self, row: int) -> str:
        """The true label's rank, unless its place in the list shows it."""
        if self.true_labels is None or self.true_ranks is None:
            return ""
        rank, line = self.true_ranks[row], self._true_line(row)
        if line is not None and line + 1 == rank:
            return ""
        return f"rank {rank:.10g}" if math.isfinite(rank) else "unknown"

    def _draw_row(self, ax: "mpl.Axes", row: int, inches: float, font_size: float) -> None:
        def write(line: int, label: str, mark: str, number: str, colour: str | None = None) -> None:
            # At a screen's resolution, letters come out a little wider than their outlines.
            room = 0.9 * inches - mpl.text_inches(f" ✓{number}", _FONT_SIZE)
            name = mpl.literal_within(label, room, _FONT_SIZE) + mark
            style: dict[str, Any] = {"va": "center", "size": font_size, "color": colour}
            ax.text(0.01, line, name, fontfamily=mpl.font_families([name]), **style)
            ax.text(0.99, line, number, ha="right", **style)

        k = self.top_labels.shape[1]
        probabilities, true_line = self._probabilities(), self._true_line(row)
        values = (self.top_scores if probabilities is None else probabilities)[row].astype(float)
        lengths = _relative_lengths(values) if probabilities is None else values
        colours = [_TRUE_COLOUR if line == true_line else _OTHER_COLOUR for line in range(k)]
        ax.barh(range(k), lengths, height=0.86, color=colours)
        ax.set_xlim(0, 1)
        for line, number in enumerate(_format_scores(values)):
            write(line, self.top_labels[row, line], " ✓" if line == true_line else "", number)
        if self.true_labels is not None and (note := self._rank_note(row)):
            write(k, self.true_labels[row], " ✓", note, "#A34700")


def _check_options(n_rows: int, k: int, ties: Ties) -> None:
    if n_rows > _MOST_ROWS:
        raise ValueError(
            f"RankingDisplay draws a panel for each row, at most {_MOST_ROWS}, but got {n_rows}. "
            "Pass the few rows that you want to see."
        )
    if check_count(k, "k") > _MOST_LABELS:
        raise ValueError(f"RankingDisplay shows at most {_MOST_LABELS} labels a row, got k={k}.")
    check_options(ties=ties)


def _arrange(
    n_panels: int, width: float, height: float, ax: "mpl.Axes | None"
) -> tuple[int, float]:
    """How many panels go side by side, and how much their text must shrink to fit in `ax`."""
    if ax is None:
        return min(math.ceil(math.sqrt(n_panels)), max(int(_WIDEST_INCHES / width), 1)), 1.0
    mpl.check_axes(ax)
    across = np.arange(1, n_panels + 1)
    down = np.ceil(n_panels / across)
    scales = np.minimum(
        ax.bbox.width / (across * width), ax.bbox.height / (down * height + _CAPTION_INCHES)
    )
    return int(across[scales.argmax()]), min(scales.max() / ax.figure.dpi, 1.0)


def _summarise(
    scores: np.ndarray,
    probabilities: np.ndarray | None,
    top_columns: np.ndarray,
    truth: TrueLabels | None,
    names: list[str],
    ties: Ties,
) -> dict[str, Any]:
    """The display's arguments, from all of each row's scores and its columns to show."""
    shown = np.arange(len(scores))[:, None], top_columns
    arrays = {
        "top_labels": np.array([[names[column] for column in row] for row in top_columns]),
        "top_scores": scores[shown],
        "top_probabilities": None if probabilities is None else probabilities[shown],
    }
    if truth is None:
        return arrays
    check_same_length(len(truth.codes), len(scores), "the input")
    true_names = name_true_labels(truth, names)
    return arrays | {
        "true_labels": [true_names[code] for code in truth.codes],
        "true_ranks": Ranks(truth, *rank_range(scores, truth.columns)).rank(ties),
    }


def _relative_lengths(scores: np.ndarray) -> np.ndarray:
    """Bars for one row's raw scores. They have no zero, so the lowest shown gets a stub."""
    finite = scores[np.isfinite(scores)]
    low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 0.0)
    return (0.03 + 0.97 * (scores - low) / ((high - low) or 1.0)).clip(0, 1)


def _format_scores(values: np.ndarray) -> list[str]:
    all_tiny = np.abs(values).max() < 0.01
    return [f"{value:.3g}" if all_tiny or abs(value) >= 100 else f"{value:.3f}" for value in values]
