"""States of `MirrorDescentClassifier` that earlier formats stored."""

from typing import Any


def upgrade_mirror_descent(state: dict[str, Any]) -> dict[str, Any]:
    """A model from before `standardize` reads its columns as they are, now and after a refit."""
    if "standardize" in state["params"]:
        return state
    attributes = dict(state["attributes"])
    if "_record" in attributes:
        attributes["_settings"] = attributes["_settings"] | {"standardize": False}
        # Format 1 scaled each step by its row's weight, and such a stream goes on as it began.
        attributes["_record"] = {"draws_by_weight": False} | attributes["_record"]
        attributes |= dict.fromkeys(["mean_", "scale_", "_first_rows", "_seen_rows", "_added"])
        attributes["_revision"] = 0
    return state | {"params": state["params"] | {"standardize": False}, "attributes": attributes}
