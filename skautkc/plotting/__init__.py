"""Plots of top-k curves, acceptance, searches, rankings and training, with the "plot" extra."""

from skautkc.plotting._acceptance import AcceptanceDisplay
from skautkc.plotting._curve import TopKCurveDisplay
from skautkc.plotting._history import HistoryDisplay
from skautkc.plotting._ranking import RankingDisplay
from skautkc.plotting._sensitivity import SensitivityDisplay

# Each display's class has defaults for the options that an old pickle of it may lack.
__all__ = [
    "AcceptanceDisplay",
    "HistoryDisplay",
    "RankingDisplay",
    "SensitivityDisplay",
    "TopKCurveDisplay",
]
