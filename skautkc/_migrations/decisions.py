"""`AutoAcceptClassifier` as earlier releases stored it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator


def upgrade_auto_accept(
    state: dict[str, Any], revision_of: Callable[[BaseEstimator], list[int]]
) -> dict[str, Any]:
    """A format 2 model refused no row for its text or its familiarity, and still refuses none."""
    params, attributes = state["params"], state["attributes"]
    if "threshold_" not in attributes or "_least_familiarity" in attributes:
        return state
    added = {
        "answered_share_": attributes["accepted_share_"],
        "_codebook": None,
        "_answers_leaves": True,
        "_refuses_unread": False,
        "_weighs_terms": False,
        "_ranges": {"names": np.empty(0, str), "low": np.empty(0), "high": np.empty(0)},
        "_least_familiarity": np.full(3, -np.inf),
        "_unfamiliar_share": 0.0,
        "_n_held_out": np.inf,
        "_promise": (params["target_accuracy"], params["confidence_level"]),
        "_estimator_revision": revision_of(attributes["estimator_"]),
    }
    return state | {"attributes": attributes | added}
