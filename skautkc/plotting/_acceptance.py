"""The accuracy of the rows that are accepted, against their share."""

from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from skautkc._ranking.estimators import Inputs, final_estimator, fitted_classes, input_of_step
from skautkc._ranking.labels import match_labels
from skautkc._ranking.ranks import check_same_length, read_probabilities
from skautkc._validation import check_number, find_columns
from skautkc.metrics import predict_top_k
from skautkc.plotting import _matplotlib as mpl

Curve: TypeAlias = tuple[np.ndarray, np.ndarray, np.ndarray]

# Below this share, single errors throw the curve about, so the view need not hold it.
_NOISY_SHARE = 0.05


@dataclass(kw_only=True, eq=False, repr=False)
class AcceptanceDisplay:
    """How accurate the accepted rows are as more of them are accepted, the surest first.

    Make one with :meth:`from_estimator` or :meth:`from_predictions`. Pass the same `ax` again to
    add another model.

    Parameters
    ----------
    thresholds, share, accuracy : array-like of shape (n_thresholds,)
        Falling probabilities, the share of rows that reach each, and the accuracy of those rows.
    threshold : float, default=None
        Mark the point at which rows with at least this probability are accepted.
    target_accuracy : float, default=None
        Draw a line at this accuracy.
    name : str, default=None
        The model's name in the legend.
    broader : tuple of three arrays, default=None
        The thresholds, share and accuracy of a second curve, which counts broader codes too.

    Attributes
    ----------
    line_, point_ : matplotlib artists
        `point_` is None without a threshold, or if no row reaches it.
    broader_line_, broader_point_ : matplotlib artists or None
    ax_, figure_ : matplotlib Axes and Figure

    Examples
    --------
    >>> from skautkc.plotting import AcceptanceDisplay
    >>> proba = [[0.9, 0.1], [0.2, 0.8], [0.3, 0.7], [0.6, 0.4]]
    >>> display = AcceptanceDisplay.from_predictions([0, 1, 0, 0], proba, threshold=0.8)
    >>> display.share.tolist(), display.accuracy.round(2).tolist()
    ([0.25, 0.5, 0.75, 1.0], [1.0, 1.0, 0.67, 0.75])
    """

    __module__ = "skautkc.plotting"

    thresholds: np.ndarray
    share: np.ndarray
    accuracy: np.ndarray
    threshold: float | None = None
    target_accuracy: float | None = None
    name: str | None = None
    broader: Curve | None = None

    def __post_init__(self) -> None:
        curve = [self.thresholds, self.share, self.accuracy]
        self.thresholds, self.share, self.accuracy = (np.asarray(part, float) for part in curve)
        if self.threshold is not None and self.threshold != np.inf:
            check_number(self.threshold, "threshold")
        if self.target_accuracy is not None:
            check_number(self.target_accuracy, "target_accuracy", above=0, at_most=1)

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: Inputs,
        y: ArrayLike,
        *,
        name: str | None = None,
        ax: "mpl.Axes | None" = None,
        **line_options: Any,
    ) -> Self:
        """Plot a fitted classifier that has `predict_proba`, on rows that it did not train on.

        Parameters
        ----------
        estimator : classifier
            Of an `AutoAcceptClassifier`, the threshold and the target are marked, rows that it
            never answers are left out, and its broader answers get a second curve.
        X : array-like of shape (n_samples, ...)
        y : array-like of shape (n_samples,)
        name : str, default=None
            By default, the name of the classifier's class.
        ax, **line_options
            As in :meth:`plot`.

        Returns
        -------
        AcceptanceDisplay
        """
        final, marks = final_estimator(estimator), {}
        if hasattr(final, "decide"):
            outcomes = final._outcomes(input_of_step(estimator, X), y)
            curves = (_measure(chances, is_right, above=0) for chances, is_right in outcomes)
            (thresholds, share, accuracy), *broader = curves
            marks = {"threshold": final.threshold_, "target_accuracy": final.target_accuracy}
            marks["broader"] = broader[0] if broader else None
            final = final_estimator(final.estimator_)
        else:
            classes = fitted_classes(estimator)
            truth = match_labels(y, classes, len(classes), allow_all_unseen=True)
            labels, chances = predict_top_k(estimator, X, 1, response_method="predict_proba")
            check_same_length(len(truth.codes), len(labels), "X")
            is_right = find_columns(labels[:, 0], classes) == truth.columns
            thresholds, share, accuracy = _measure(chances, is_right[:, None])
        name = type(final).__name__ if name is None else name
        display = cls(thresholds=thresholds, share=share, accuracy=accuracy, name=name, **marks)
        return display.plot(ax, **line_options)

    @classmethod
    def from_predictions(
        cls,
        y_true: ArrayLike,
        y_proba: ArrayLike,
        *,
        labels: ArrayLike | None = None,
        threshold: float | None = None,
        target_accuracy: float | None = None,
        name: str | None = None,
        ax: "mpl.Axes | None" = None,
        **line_options: Any,
    ) -> Self:
        """Plot a matrix of probabilities. A row's label is its first most probable column.

        Parameters
        ----------
        y_true, labels
            As in :func:`~skautkc.metrics.autkc_score`.
        y_proba : array-like of shape (n_samples, n_classes)
            Probabilities, because the raw scores of different rows cannot be compared.
        threshold, target_accuracy, name
            As in :class:`AcceptanceDisplay`.
        ax, **line_options
            As in :meth:`plot`.

        Returns
        -------
        AcceptanceDisplay
        """
        proba, truth = read_probabilities(y_true, y_proba, labels)
        is_right = proba.argmax(axis=1) == truth.columns
        thresholds, share, accuracy = _measure(proba.max(axis=1, keepdims=True), is_right[:, None])
        marks: dict[str, Any] = {"threshold": threshold, "target_accuracy": target_accuracy}
        display = cls(thresholds=thresholds, share=share, accuracy=accuracy, name=name, **marks)
        return display.plot(ax, **line_options)

    def plot(self, ax: "mpl.Axes | None" = None, **line_options: Any) -> Self:
        """Draw on `ax`, or in a new figure. `line_options` go to matplotlib's `plot`."""
        ax = mpl.axes_or_new(ax)
        n_drawn = len(mpl.lines_of_kind(ax, "acceptance"))
        curves = [(self.thresholds, self.share, self.accuracy)]
        title = None if self.name is None else mpl.literal(self.name, 45)
        colour = mpl.COLOURS[n_drawn % len(mpl.COLOURS)]
        style: dict[str, Any] = {"color": colour, "gid": f"acceptance-{n_drawn}"}
        self.line_, self.point_ = self._draw(ax, curves[0], title, "accepts", style)
        self.line_.set(**line_options)
        if self.point_ is not None:
            self.point_.set_color(self.line_.get_color())
        self.broader_line_ = self.broader_point_ = None
        if self.broader is not None:
            curves.append(self.broader)
            style = {"color": self.line_.get_color(), "linestyle": ":"}
            drawn = self._draw(ax, self.broader, "with broader codes", "answers", style)
            self.broader_line_, self.broader_point_ = drawn
        lowest = min(
            accuracy[share >= min(_NOISY_SHARE, share.max(initial=0))].min(initial=1)
            for _, share, accuracy in curves
        )
        if self.target_accuracy is not None:
            lowest = min(lowest, self.target_accuracy)
            label = f"target: {100 * self.target_accuracy:g}%"
            if label not in ax.get_legend_handles_labels()[1]:
                ax.axhline(self.target_accuracy, color="0.3", linestyle="--", lw=1, label=label)

        margin = 0.06 * max(1 - lowest, 0.01)
        bottom = min(lowest - margin, ax.get_ylim()[0] if n_drawn else 1.0)
        ax.set(xlim=(0, 1.02), ylim=(bottom, 1 + 0.04 * (1 - bottom)))
        ax.set(xlabel="Share of rows accepted", ylabel="Accuracy of the accepted rows")
        mpl.tidy(ax)
        mpl.legend(ax, "lower left")
        self.ax_, self.figure_ = ax, ax.figure
        return self

    def _draw(
        self, ax: "mpl.Axes", curve: Curve, title: str | None, verb: str, style: dict[str, Any]
    ) -> tuple["mpl.Line2D", "mpl.Line2D | None"]:
        thresholds, share, accuracy = curve
        # Few distinct probabilities allow only these points, not the line between them.
        (line,) = ax.plot(share, accuracy, marker="." if len(share) < 30 else "", **style)
        entry, point = [] if title is None else [title], None
        if n_reached := 0 if self.threshold is None else np.sum(thresholds >= self.threshold):
            x, y = share[n_reached - 1], accuracy[n_reached - 1]
            (point,) = ax.plot(x, y, "o", color=line.get_color(), ms=8, mec="white", zorder=3)
            entry.append(f"{verb} {x:.1%}, of which {y:.1%} are right")
        elif self.threshold is not None:
            entry.append(f"{verb} nothing")
        line.set_label("\n".join(entry) or f"accuracy on all rows: {accuracy[-1]:.1%}")
        return line, point


def _measure(chances: np.ndarray, is_right: np.ndarray, above: float = -1) -> Curve:
    """The curve of each row's answers, which have a column each, the broadest first.

    A row's answer is the last that reaches the threshold, of those with a chance `above` this.
    """
    rows, levels = np.nonzero(chances > above)
    answers, right = chances[rows, levels].astype(float), is_right[rows, levels].astype(float)
    is_first = np.diff(rows, prepend=-1) > 0
    # As the threshold falls, each answer takes the place of the broader one before it.
    gains = np.where(is_first, right, np.diff(right, prepend=0))
    order = np.argsort(-answers, kind="stable")
    ends = np.flatnonzero(np.diff(answers[order], append=-np.inf))
    counts = is_first[order].cumsum()[ends]
    return answers[order][ends], counts / len(chances), gains[order].cumsum()[ends] / counts
