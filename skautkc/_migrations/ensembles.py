"""Ensembles of format 2, in which each member spread its own scores over all the classes."""

from typing import Any

import numpy as np

from skautkc._migrations.columns import upgrade_encoder


def upgrade_ensemble(state: dict[str, Any]) -> dict[str, Any]:
    attributes = dict(state["attributes"])
    if "_models" not in attributes or "informed" in attributes["_blend"]:
        return state
    n_classes = len(attributes["classes_"])
    attributes["_encoder"] = upgrade_encoder(attributes["_encoder"])
    attributes["_models"] = {
        name: (is_users, _upgrade_member(dict(member), is_users, n_classes))
        for name, (is_users, member) in attributes["_models"].items()
    }
    attributes["cv_rows_"] = np.arange(len(attributes["cv_proba_"]))
    return state | {"attributes": attributes}


def _upgrade_member(member: dict[str, Any], is_users: bool, n_classes: int) -> dict[str, Any]:
    member.pop("n_classes", None)
    if is_users:
        columns = member.pop("columns")
        member |= {"known_classes": np.sort(columns), "order": np.argsort(columns)}
    elif "classifier" in member:  # the network, whose labels were positions in `classes_`
        member["known_classes"] = member["classifier"]["attributes"]["classes_"]
    return {"known_classes": np.arange(n_classes)} | member
