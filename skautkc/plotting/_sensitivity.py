"""A search's scores against one of its parameters."""

import math
import os
import warnings
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from skautkc._validation import check_choice
from skautkc.plotting import _matplotlib as mpl

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# A reader can guess a number between two labels, but not a name.
_MOST_NUMBERS, _MOST_NAMES = 16, 28
_LABEL_WIDTH = 30


class SensitivityDisplay:
    """A box of scores for each value of a searched parameter, with the candidates as points.

    Make one with :meth:`from_cv_results`.

    Parameters
    ----------
    param_name : str
    param_values : sequence
        The parameter's distinct values.
    scores : sequence of array-like
        For each value, the mean test scores of the candidates that have it.
    score_name : str, default="score"

    Attributes
    ----------
    boxes_ : dict
        What matplotlib's `boxplot` returns.
    points_, best_ : matplotlib artists
        All candidates, and the star on the best one.
    ax_, figure_ : matplotlib Axes and Figure

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.linear_model import RidgeClassifier
    >>> from sklearn.model_selection import GridSearchCV
    >>> from skautkc.plotting import SensitivityDisplay
    >>> grid = {"alpha": [1, 1000], "fit_intercept": [True, False]}
    >>> search = GridSearchCV(RidgeClassifier(), grid, cv=2).fit(*load_digits(return_X_y=True))
    >>> SensitivityDisplay.from_cv_results(search.cv_results_, "alpha").param_values
    [1, 1000]
    """

    __module__ = "skautkc.plotting"

    def __init__(
        self,
        *,
        param_name: str,
        param_values: Sequence[Any],
        scores: Sequence[ArrayLike],
        score_name: str = "score",
    ) -> None:
        self.param_name = param_name
        self.param_values = list(param_values)
        self.scores = [np.asarray(group, dtype=float) for group in scores]
        self.score_name = score_name

    @classmethod
    def from_cv_results(
        cls,
        cv_results: Mapping[str, Any],
        param_name: str,
        *,
        score_name: str | None = None,
        ax: "Axes | None" = None,
    ) -> Self:
        """Plot the results of a fitted search.

        Candidates without the parameter are left out, and so are those that failed, with a
        warning. Of a halving search only the first round is shown: later rounds have more
        resources and only the best candidates.

        Parameters
        ----------
        cv_results : dict or DataFrame
            The search's `cv_results_`.
        param_name : str
            As in the grid, such as ``"k"`` or ``"classifier__k"``.
        score_name : str, default=None
            Which metric of a search with several, such as ``"autkc_5"``.
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        SensitivityDisplay
        """
        candidates = list(cv_results.get("params", [])) if hasattr(cv_results, "keys") else []
        if not candidates or not all(isinstance(candidate, Mapping) for candidate in candidates):
            raise ValueError(
                "cv_results must be the cv_results_ attribute of a fitted search, whose 'params' "
                "has a dict for each candidate."
            )
        check_choice(param_name, "param_name", sorted(set().union(*candidates)))
        metrics = [key[len("mean_test_") :] for key in cv_results if key.startswith("mean_test_")]
        if score_name is None and len(metrics) == 1:
            score_name = metrics[0]
        score_name = check_choice(score_name, "score_name", metrics)
        scores = np.asarray(cv_results[f"mean_test_{score_name}"], dtype=float)

        shown = np.array([param_name in candidate for candidate in candidates])
        if "iter" in cv_results:
            shown &= np.asarray(cv_results["iter"]) == 0
        failed = shown & ~np.isfinite(scores)
        if failed.sum() == shown.sum():
            raise ValueError(f"No candidate with {param_name} has a score: their fits all failed.")
        if failed.any():
            warnings.warn(
                f"{failed.sum()} of {shown.sum()} candidates failed, and are not in the plot.",
                UserWarning,
                stacklevel=2,
            )

        # Values may be lists, dicts or estimators, which cannot all be hashed or compared. Their
        # text also tells 1 from 1.0, as max_features does.
        groups: dict[str, tuple[Any, list[float]]] = {}
        for row in np.flatnonzero(shown):
            value = candidates[row][param_name]
            plain = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
            _, group = groups.setdefault(repr(plain), (value, []))
            if not failed[row]:
                group.append(scores[row])
        ordered = sorted(groups.values(), key=lambda g: g[0] if _is_number(g[0]) else math.inf)
        return cls(
            param_name=param_name,
            param_values=[value for value, _ in ordered],
            scores=[group for _, group in ordered],
            score_name=score_name,
        ).plot(ax)

    def plot(self, ax: "Axes | None" = None) -> Self:
        """Draw on `ax`, or in a new figure."""
        ax = mpl.axes_or_new(ax)
        places = np.arange(len(self.scores))
        self.boxes_ = ax.boxplot(
            self.scores,
            positions=places,
            widths=0.6,
            showfliers=False,
            manage_ticks=False,
            patch_artist=True,
            boxprops={"facecolor": "0.95", "edgecolor": "0.5"},
            whiskerprops={"color": "0.5"},
            capprops={"color": "0.5"},
            medianprops={"color": "0.15"},
        )
        # Side by side, so that equal scores do not hide each other.
        spreads = [np.linspace(-0.25, 0.25, len(group) + 2)[1:-1] for group in self.scores]
        x = np.concatenate([place + spread for place, spread in enumerate(spreads)])
        y = np.concatenate(self.scores)
        self.points_ = ax.scatter(x, y, s=16, color=mpl.COLOURS[0], zorder=3, label="candidate")
        best = y.argmax()
        self.best_ = ax.scatter(
            x[best], y[best], s=140, marker="*", color=mpl.COLOURS[1], zorder=4, label="best"
        )

        most_labels = _MOST_NUMBERS if all(map(_is_number, self.param_values)) else _MOST_NAMES
        ticks = places[:: math.ceil(len(places) / most_labels)]
        texts = _tick_labels([self.param_values[tick] for tick in ticks])
        font_size = mpl.pyplot().rcParams["xtick.labelsize"]
        widest = max(mpl.text_inches(text, font_size) for text in texts)
        style: dict[str, Any] = {"fontfamily": mpl.font_families(texts)}
        if 1.15 * widest * len(texts) > ax.bbox.width / ax.figure.dpi:
            style |= {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        ax.set_xticks(ticks, texts, **style)
        ax.set(
            xlim=(-0.6, len(places) - 0.4),
            xlabel=mpl.literal(self.param_name),
            ylabel=mpl.literal(f"Mean cross-validated {self.score_name}"),
        )
        mpl.tidy(ax)
        ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, borderaxespad=0)
        self.ax_, self.figure_ = ax, ax.figure
        return self


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not math.isnan(value)


def _tick_labels(values: list[Any]) -> list[str]:
    """Short labels, which keep the part in which the values differ."""
    full = [str(value) for value in values]
    short = [
        f"{value:.4g}" if isinstance(value, float) and len(text) > 8 else text
        for value, text in zip(values, full, strict=True)
    ]
    labels = [mpl.literal(text, _LABEL_WIDTH) for text in short]
    for label in {label for label in labels if labels.count(label) > 1}:
        alike = [i for i, other in enumerate(labels) if other == label]
        shared = len(os.path.commonprefix([full[i] for i in alike]))  # noqa: RUF071 (not paths)
        for i in alike:
            labels[i] = mpl.literal(_excerpt(full[i], shared), _LABEL_WIDTH)
    return labels


def _excerpt(text: str, position: int) -> str:
    """The start of a long text, and its characters around `position`."""
    if len(text) <= _LABEL_WIDTH:
        return text
    third = _LABEL_WIDTH // 3
    start = max(position - third + 2, third)
    end = start + 2 * third - 2
    return f"{text[:third]}…{text[start:end]}{'…' if end < len(text) else ''}"
