"""Top-k accuracy against k."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from skautkc._ranking.estimators import Inputs, ResponseMethod, final_estimator
from skautkc._ranking.ranks import (
    Average,
    Ranks,
    Ties,
    check_confidence_level,
    check_options,
    rank_rival,
    rank_true_labels,
    rank_with_estimator,
)
from skautkc._validation import list_labels
from skautkc._warn import warn_user
from skautkc.metrics._intervals import Sample
from skautkc.plotting import _matplotlib as mpl


@dataclass(kw_only=True, eq=False, repr=False)
class TopKCurveDisplay:
    """The top-k curve with its area shaded, or its gain over a baseline's curve.

    Make one with :meth:`from_estimator` or :meth:`from_predictions`. Pass the same `ax` again to
    add another model. Curves can share an `ax`, and so can gains, but not the two kinds.

    Parameters
    ----------
    curve : array-like of shape (k,)
        Entry i is top-(i + 1) accuracy, or the gain in it.
    low, high : array-like of shape (k,), default=None
        The ends of each entry's confidence interval.
    name : str, default=None
        The model's name in the legend.
    is_gain : bool, default=False
        Whether `curve` is a difference from a baseline.
    baseline_name : str, default=None
        That baseline's name in the legend.
    average : {"micro", "macro"}, default="micro"
        The legend says so if `curve` is a macro average.

    Attributes
    ----------
    cutoffs : ndarray of shape (k,)
        1 to k.
    autkc : float
        The mean of `curve`: AUTKC@k, or the gain in it.
    line_, area_, band_ : matplotlib artists
        `band_` is None without an interval.
    ax_, figure_ : matplotlib Axes and Figure

    Examples
    --------
    >>> from skautkc.plotting import TopKCurveDisplay
    >>> display = TopKCurveDisplay.from_predictions([0, 0, 1, 2], [[0.5, 0.3, 0.2]] * 4)
    >>> display.curve
    array([0.5 , 0.75, 1.  ])
    """

    __module__ = "skautkc.plotting"

    curve: np.ndarray
    low: np.ndarray | None = None
    high: np.ndarray | None = None
    name: str | None = None
    is_gain: bool = False
    baseline_name: str | None = None
    average: Average = "micro"

    def __post_init__(self) -> None:
        self.curve = np.asarray(self.curve, dtype=float)
        self.low = None if self.low is None else np.asarray(self.low, dtype=float)
        self.high = None if self.high is None else np.asarray(self.high, dtype=float)
        self.cutoffs = np.arange(1, len(self.curve) + 1)
        self.autkc = float(self.curve.mean())

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: Inputs,
        y: ArrayLike,
        *,
        k: int | None = 10,
        baseline: BaseEstimator | None = None,
        confidence_level: float | None = None,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        average: Average = "micro",
        ties: Ties = "pessimistic",
        response_method: ResponseMethod = "auto",
        name: str | None = None,
        ax: "mpl.Axes | None" = None,
        baseline_name: str | None = None,
        **line_options: Any,
    ) -> Self:
        """Plot the curve of a fitted classifier, Pipeline or search on `X` and `y`.

        Parameters
        ----------
        estimator : classifier
        X : array-like of shape (n_samples, ...)
        y : array-like of shape (n_samples,)
        baseline : classifier, default=None
            Another fitted classifier. Plot the gain over it.
        response_method : {"auto", "decision_function", "predict_proba"}, default="auto"
            What to rank by. "auto" is `decision_function` where the estimator has one.
        name, baseline_name : str, default=None
            By default, the names of the classifiers' classes.
        k, confidence_level, groups, sample_weight, average, ties, ax, **line_options
            As in :meth:`from_predictions`.

        Returns
        -------
        TopKCurveDisplay
        """
        _check_options(k, average, ties, confidence_level, groups)
        ranks = _rank(estimator, X, y, response_method, "estimator")
        rival = None if baseline is None else _rank(baseline, X, y, response_method, "baseline")
        arrays = _measure(ranks, rival, k, confidence_level, groups, sample_weight, average, ties)
        name = type(final_estimator(estimator)).__name__ if name is None else name
        if baseline is not None and baseline_name is None:
            baseline_name = type(final_estimator(baseline)).__name__
        return cls(**arrays, name=name, baseline_name=baseline_name).plot(ax, **line_options)

    @classmethod
    def from_predictions(
        cls,
        y_true: ArrayLike,
        y_score: ArrayLike,
        *,
        k: int | None = 10,
        labels: ArrayLike | None = None,
        baseline: ArrayLike | None = None,
        confidence_level: float | None = None,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        average: Average = "micro",
        ties: Ties = "pessimistic",
        name: str | None = None,
        ax: "mpl.Axes | None" = None,
        baseline_name: str | None = None,
        **line_options: Any,
    ) -> Self:
        """Plot the curve of a matrix of scores.

        Parameters
        ----------
        y_true, y_score, labels, sample_weight, average, ties
            As in :func:`~skautkc.metrics.autkc_score`.
        k : int or None, default=10
            The last cut-off. The curve ends at the number of classes if that is less, or if `k`
            is None.
        baseline : array-like of shape (n_samples, n_classes), default=None
            Another model's scores. Plot the gain over them.
        confidence_level : float, default=None
            Such as 0.95: draw a band of that confidence at each k, paired if there is a baseline.
            It holds at each k on its own, not at all of them at once.
        groups : array-like of shape (n_samples,), default=None
            For the band, as in :func:`~skautkc.metrics.autkc_interval`.
        name, baseline_name : str, default=None
            The models' names in the legend.
        ax, **line_options
            As in :meth:`plot`.

        Returns
        -------
        TopKCurveDisplay
        """
        _check_options(k, average, ties, confidence_level, groups)
        ranks = rank_true_labels(y_true, y_score, labels)
        rival = None if baseline is None else rank_rival(ranks, baseline, "baseline")
        arrays = _measure(ranks, rival, k, confidence_level, groups, sample_weight, average, ties)
        return cls(**arrays, name=name, baseline_name=baseline_name).plot(ax, **line_options)

    def plot(self, ax: "mpl.Axes | None" = None, **line_options: Any) -> Self:
        """Draw on `ax`, or in a new figure. `line_options` go to matplotlib's `plot`."""
        ax = mpl.axes_or_new(ax)
        kind, other_kind = ("gain", "curve") if self.is_gain else ("curve", "gain")
        if mpl.lines_of_kind(ax, f"top-k-{other_kind}"):
            raise ValueError(
                "A top-k curve and a gain over a baseline have different y axes, and ax already "
                "shows the other kind. Pass another ax."
            )
        n_drawn = len(mpl.lines_of_kind(ax, f"top-k-{kind}"))
        (self.line_,) = ax.plot(
            self.cutoffs,
            self.curve,
            color=mpl.COLOURS[n_drawn % len(mpl.COLOURS)],
            marker=mpl.MARKERS[n_drawn % len(mpl.MARKERS)],
            markersize=4.5,
            markevery=1 + (len(self.curve) - 1) // 25,
            label=self._legend_entry(),
            gid=f"top-k-{kind}-{n_drawn}",
        )
        self.line_.set(**line_options)
        fill: dict[str, Any] = {"facecolor": self.line_.get_color(), "linewidth": 0}

        self.band_ = None
        if self.low is not None and self.high is not None:
            # Around a single point, the band would have no width.
            span = self.cutoffs if len(self.cutoffs) > 1 else np.array([0.9, 1.1])
            low, high = np.resize(self.low, len(span)), np.resize(self.high, len(span))
            self.band_ = ax.fill_between(span, low, high, alpha=0.22, **fill)
        # The area reaches down to 0, but the view should not: good curves lie close to 1.
        limits = ax.dataLim.frozen()
        self.area_ = ax.fill_between(self.cutoffs, 0, self.curve, alpha=0.07, **fill)
        if self.is_gain:
            ax.axhline(0, color="0.3", linewidth=0.8)
        else:
            ax.dataLim.set(limits)
        ax.autoscale_view()

        ax.set(xlabel="k", ylabel="Gain in top-k accuracy" if self.is_gain else "Top-k accuracy")
        mpl.whole_number_ticks(ax.xaxis)
        mpl.tidy(ax)
        legend = mpl.legend(ax, "upper right" if self.is_gain else "lower right")
        if self.is_gain:  # A gain can peak anywhere, so the legend gets room of its own.
            bottom, top = ax.get_ylim()
            share = min(legend.get_window_extent().height / ax.bbox.height + 0.03, 0.6)
            ax.set_ylim(top=bottom + (top - bottom) / (1 - share), auto=None)
        self.ax_, self.figure_ = ax, ax.figure
        return self

    def _legend_entry(self) -> str:
        metric = f"{'macro ' if self.average == 'macro' else ''}AUTKC@{len(self.curve)}"
        summary = f"{metric} {self.autkc:+.4f}" if self.is_gain else f"{metric} = {self.autkc:.4f}"
        entry = summary if self.name is None else f"{mpl.literal(self.name, 36)} ({summary})"
        if self.is_gain:
            entry += f"\nover {mpl.literal(self.baseline_name or 'the baseline', 50)}"
        return entry


def _check_options(
    k: int | None, average: Average, ties: Ties, level: float | None, groups: ArrayLike | None
) -> None:
    check_options(k, average=average, ties=ties)
    if level is not None:
        check_confidence_level(level)
    elif groups is not None:
        raise ValueError("groups only affects the band: also pass confidence_level=0.95.")


def _rank(
    model: BaseEstimator, X: Inputs, y: ArrayLike, response_method: ResponseMethod, role: str
) -> Ranks:
    ranks = rank_with_estimator(model, X, y, response_method)
    if len(unknown := ranks.truth.without_column()):
        warn_user(
            f"y has labels that the {role} was not trained on: {list_labels(unknown)}. Their "
            "rows count as misses at every k."
        )
    return ranks


def _measure(
    ranks: Ranks,
    rival: Ranks | None,
    k: int | None,
    level: float | None,
    groups: ArrayLike | None,
    sample_weight: ArrayLike | None,
    average: Average,
    ties: Ties,
) -> dict[str, Any]:
    """The display's arguments: `curve`, what it is, and a band if there is a confidence level."""
    k = min(k or ranks.n_classes, ranks.n_classes)
    weights = ranks.row_weights(sample_weight, average)
    curve = ranks.curve(k, weights, ties)
    if rival is not None:
        curve -= rival.curve(k, weights, ties)
    measured = {"curve": curve, "is_gain": rival is not None, "average": average}
    if level is None:
        return measured
    sample = Sample(ranks, sample_weight, average, groups)
    low, high = np.empty((2, k))
    for i, cutoff in enumerate(range(1, k + 1)):
        hits = ranks.credit(cutoff, cutoff, ties)
        if rival is None:
            interval = sample.mean_interval(hits, level)
            low[i], high[i] = interval.low, interval.high
        else:
            gain = sample.compare(hits - rival.credit(cutoff, cutoff, ties), level)
            low[i], high[i] = gain.low, gain.high
    return measured | {"low": low, "high": high}
