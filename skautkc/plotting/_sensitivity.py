"""A search's scores against one of its parameters."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np

from skautkc._validation import check_choice
from skautkc._warn import warn_user
from skautkc.plotting import _matplotlib as mpl

# A reader can guess a number between two labels, but not a name.
_MOST_NUMBERS, _MOST_NAMES = 16, 28
_LABEL_WIDTH = 30


@dataclass(kw_only=True, eq=False, repr=False)
class SensitivityDisplay:
    """A box of scores for each value of a searched parameter, with the candidates as points.

    Make one with :meth:`from_cv_results`. Each point has a line for the standard deviation of its
    folds, and a cross at the foot marks a value whose fits failed. Numbers that were each tried
    about once, as in a random search, get a numeric axis and no boxes.

    Parameters
    ----------
    param_name : str
    param_values : sequence
        The parameter's distinct values.
    scores : sequence of array-like
        For each value, the mean test scores of the candidates that have it.
    score_name : str, default="score"
    spreads : sequence of array-like, default=None
        Like `scores`: the standard deviation of each candidate's folds.
    n_failed : sequence of int, default=None
        For each value, how many candidates failed.
    best : (int, int), default=None
        The position in `scores` of the candidate with the star. None is the highest score.

    Attributes
    ----------
    boxes_ : dict
        What matplotlib's `boxplot` returns.
    points_, best_ : matplotlib artists
        All candidates, and the star on the best one.
    spreads_, failed_ : matplotlib artists or None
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

    param_name: str
    param_values: Sequence[object]
    scores: Sequence[np.ndarray]
    score_name: str = "score"
    spreads: Sequence[np.ndarray] | None = None
    n_failed: Sequence[int] | None = None
    best: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        self.param_values = list(self.param_values)
        self.scores = [np.asarray(group, dtype=float) for group in self.scores]
        if self.spreads is not None:
            self.spreads = [np.asarray(group, dtype=float) for group in self.spreads]
        self.n_failed = None if self.n_failed is None else list(self.n_failed)

    @classmethod
    def from_cv_results(
        cls,
        cv_results: Mapping[str, Any],
        param_name: str,
        *,
        score_name: str | None = None,
        ax: "mpl.Axes | None" = None,
    ) -> Self:
        """Plot the results of a fitted search.

        Candidates without the parameter are left out, and those that failed are marked, with a
        warning. Of a halving search only the first round is shown: later rounds have more
        resources and only the best candidates. The star is on the one that won the last round.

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
        winners = scores
        if "iter" in cv_results:
            shown, winners = _follow_halving(cv_results, param_name, shown, scores)
        failed = shown & ~np.isfinite(scores)
        if failed.sum() == shown.sum():
            raise ValueError(f"No candidate with {param_name} has a score: their fits all failed.")
        if failed.any():
            warn_user(f"{failed.sum()} of {shown.sum()} candidates failed, and have no point.")
        scored = np.flatnonzero(shown & ~failed)
        best_row = scored[np.lexsort([-scores[scored], -winners[scored]])[0]]

        groups: dict[str, tuple[object, list[int]]] = {}
        for row in np.flatnonzero(shown).tolist():
            value = candidates[row][param_name]
            groups.setdefault(_identity(value), (value, []))[1].append(row)
        ordered = sorted(groups.values(), key=lambda group: _as_number(group[0]))
        rows = [[row for row in group if not failed[row]] for _, group in ordered]
        spreads = cv_results.get(f"std_test_{score_name}")
        return cls(
            param_name=param_name,
            param_values=[value for value, _ in ordered],
            scores=[scores[group] for group in rows],
            score_name=score_name,
            spreads=None if spreads is None else [np.asarray(spreads)[group] for group in rows],
            n_failed=[int(failed[group].sum()) for _, group in ordered],
            best=next((i, g.index(best_row)) for i, g in enumerate(rows) if best_row in g),
        ).plot(ax)

    def plot(self, ax: "mpl.Axes | None" = None) -> Self:
        """Draw on `ax`, or in a new figure."""
        ax = mpl.axes_or_new(ax)
        sizes = [len(group) for group in self.scores]
        if self._has_numeric_axis(sizes):
            places = np.array(self.param_values, dtype=float)
            x = places.repeat(sizes)
            self.boxes_ = ax.bxp([], widths=[], manage_ticks=False)
            _choose_scale(ax, places)
        else:
            places = np.arange(len(sizes), dtype=float)
            # Side by side, so that equal scores do not hide each other.
            shifts = [np.linspace(-0.25, 0.25, size + 2)[1:-1] for size in sizes]
            x = places.repeat(sizes) + np.concatenate(shifts)
            self._draw_boxes(ax, places)
            self._name_values(ax, places)
        self._draw_candidates(ax, x, sizes)
        self.failed_ = None
        if self.n_failed is not None and any(self.n_failed):
            ax.margins(y=0.12)
            at = places[np.flatnonzero(self.n_failed)]
            style: dict[str, Any] = {"color": "0.15", "transform": ax.get_xaxis_transform()}
            (self.failed_,) = ax.plot(at, [0.035] * len(at), "x", label="failed", **style)
        ax.set(
            xlabel=mpl.literal(self.param_name),
            ylabel=mpl.literal(f"Mean cross-validated {self.score_name}"),
        )
        mpl.tidy(ax)
        ax.legend(
            loc="lower right",
            bbox_to_anchor=(1, 1),
            ncols=4,
            frameon=False,
            borderaxespad=0,
            columnspacing=1,
            handletextpad=0.3,
        )
        self.ax_, self.figure_ = ax, ax.figure
        return self

    def _has_numeric_axis(self, sizes: list[int]) -> bool:
        """Whether the values are numbers that are too many, or too thinly tried, for boxes."""
        numbers = {_as_number(value) for value in self.param_values}
        if len(numbers) < max(len(sizes), 4) or not all(map(math.isfinite, numbers)):
            return False
        return len(sizes) > _MOST_NUMBERS or bool(np.median(sizes) < 2)

    def _draw_candidates(self, ax: "mpl.Axes", x: np.ndarray, sizes: list[int]) -> None:
        y = np.concatenate(self.scores)
        self.points_ = ax.scatter(x, y, s=16, color=mpl.COLOURS[0], zorder=3, label="candidate")
        self.spreads_ = None
        if self.spreads is not None and (spread := np.concatenate(self.spreads)).any():
            style: dict[str, Any] = {"color": mpl.COLOURS[0], "alpha": 0.35, "zorder": 2.5}
            self.spreads_ = ax.vlines(x, y - spread, y + spread, label="± SD of folds", **style)
        best = y.argmax() if self.best is None else sum(sizes[: self.best[0]]) + self.best[1]
        label = "best" if y[best] == y.max() else "best in last round"
        self.best_ = ax.scatter(
            x[best], y[best], s=140, marker="*", color=mpl.COLOURS[1], zorder=4, label=label
        )

    def _draw_boxes(self, ax: "mpl.Axes", places: np.ndarray) -> None:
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

    def _name_values(self, ax: "mpl.Axes", places: np.ndarray) -> None:
        all_numbers = all(math.isfinite(_as_number(value)) for value in self.param_values)
        step = math.ceil(len(places) / (_MOST_NUMBERS if all_numbers else _MOST_NAMES))
        texts = _tick_labels(self.param_values[::step])
        font_size = mpl.pyplot().rcParams["xtick.labelsize"]
        widest = max(mpl.text_inches(text, font_size) for text in texts)
        style: dict[str, Any] = {"fontfamily": mpl.font_families(texts)}
        if 1.15 * widest * len(texts) > ax.bbox.width / ax.figure.dpi:
            style |= {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        ax.set_xticks(places[::step], texts, **style)
        ax.set_xlim(-0.6, len(places) - 0.4)


def _follow_halving(
    cv_results: Mapping[str, Any], param_name: str, shown: np.ndarray, scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The rows to show, and for each row its candidate's score in the last round, or NaN."""
    candidates, rounds = list(cv_results["params"]), np.asarray(cv_results["iter"])
    last = np.flatnonzero(rounds == rounds.max())
    # A parameter can be the resource, and then differs between a candidate's rounds.
    resources = list(cv_results["n_resources"])
    growing = {
        name
        for name in candidates[0]
        if [_identity(c.get(name)) for c in candidates] == list(map(_identity, resources))
    }
    if param_name in growing:
        return shown, np.where(rounds == rounds.max(), scores, np.nan)
    keys = [
        tuple((name, _identity(c[name])) for name in sorted(c.keys() - growing)) for c in candidates
    ]
    final = {keys[row]: scores[row] for row in last}
    return shown & (rounds == 0), np.array([final.get(key, np.nan) for key in keys])


def _identity(value: object) -> str:
    """Values may be lists, dicts or estimators, which cannot all be hashed or compared.

    Their text also tells 1 from 1.0, as `max_features` does.
    """
    return repr(value.tolist() if isinstance(value, np.generic | np.ndarray) else value)


def _choose_scale(ax: "mpl.Axes", values: np.ndarray) -> None:
    """Logarithmic, if that spreads the values more evenly."""
    positive = np.sort(values[values > 0])
    if values.min() < 0 or positive[-1] < 10 * positive[0]:
        return
    logs = np.log(positive)
    steps = np.arange(len(positive))
    if np.corrcoef(steps, logs)[0, 1] > np.corrcoef(steps, positive)[0, 1]:
        if values.min() > 0:
            ax.set_xscale("log")
        else:
            ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(positive[0])))
        # Plain numbers, as they are written in a grid.
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter("")


def _as_number(value: object) -> float:
    """The value, or infinity for anything else, which therefore sorts last."""
    return float(value) if isinstance(value, Real) and not math.isnan(value) else math.inf


def _tick_labels(values: Sequence[object]) -> list[str]:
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
