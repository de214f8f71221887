"""Plots of top-k curves, searches, single rankings and training. They need the "plot" extra."""

from skautkc.plotting._curve import TopKCurveDisplay
from skautkc.plotting._history import HistoryDisplay
from skautkc.plotting._ranking import RankingDisplay
from skautkc.plotting._sensitivity import SensitivityDisplay

__all__ = ["HistoryDisplay", "RankingDisplay", "SensitivityDisplay", "TopKCurveDisplay"]
