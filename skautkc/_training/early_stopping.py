"""Finds the epoch with the best validation AUTKC."""

from collections.abc import Sequence

from skorch.callbacks import Callback

from skautkc._training.run_state import HistoryRow


def best_epoch(history: Sequence[HistoryRow]) -> int | None:
    """The first best epoch, from 1. The warm-up does not count: the chosen loss has not run."""
    scores = {
        epoch: float(row["valid_autkc"] or 0)
        for epoch, row in enumerate(history, 1)
        if row["phase"] == "main"
    }
    return max(scores, key=scores.__getitem__, default=None)


class RestoreBestEpoch(Callback):
    """Does nothing. A `net_` that was pickled in format 1 names it."""
