"""The built-in members, and the choice among them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sklearn.base import BaseEstimator, is_classifier
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier

from skautkc._validation import is_auto
from skautkc.ensemble._forest import Forest
from skautkc.ensemble._kernel import Kernel
from skautkc.ensemble._linear import Linear
from skautkc.ensemble._member import Member, Model, Task
from skautkc.ensemble._network import Network
from skautkc.ensemble._users import UsersMember, UsersModel

# The names are part of the stored format.
BUILT_IN: dict[str, Member] = {
    "network": Network(),
    "forest": Forest(RandomForestClassifier, n_trees=64, rows_per_leaf=8, feature_share=0.4),
    "extra_trees": Forest(
        ExtraTreesClassifier, n_trees=160, rows_per_leaf=1, feature_share=1.0, skips_text=True
    ),
    "kernel": Kernel(),
    "embedding_kernel": Kernel(reads_sparse=False),
    "linear": Linear(),
}
BLEND = "blend"


@dataclass(frozen=True)
class Roster:
    members: dict[str, Member]
    notes: dict[str, str]
    """For each member that is left out or approximated, why."""


def check_members(members: object) -> dict[str, Member]:
    if is_auto(members):
        return BUILT_IN
    if isinstance(members, str) or not isinstance(members, Sequence) or not members:
        raise ValueError(
            "members must be 'auto', or a list of built-in names and (name, classifier) pairs; "
            f"got {members!r}."
        )
    named: dict[str, Member] = {}
    for name, member in map(_check_member, members):
        if name in named:
            raise ValueError(f"members has the name {name!r} twice. Give each its own.")
        named[name] = member
    return named


def _check_member(entry: object) -> tuple[str, Member]:
    match entry:
        case str(name) if name in BUILT_IN:
            return name, BUILT_IN[name]
        case (str(name), BaseEstimator() as classifier) if is_classifier(classifier):
            if name == BLEND or "__" in name:
                raise ValueError(f"A member's name cannot be {BLEND!r} or hold '__'; got {name!r}.")
            return name, UsersMember(classifier)
    raise ValueError(
        f"Each member must be one of {', '.join(map(repr, BUILT_IN))}, or a pair of a name and a "
        f"scikit-learn classifier; got {entry!r}."
    )


def draw_up(candidates: dict[str, Member], task: Task, *, may_leave_out: bool) -> Roster:
    members, notes = {}, {}
    for name, member in candidates.items():
        if may_leave_out and not member.is_relevant(task):
            continue
        if may_leave_out and (objection := member.objection(task)):
            notes[name] = f"left out: {objection}"
            continue
        members[name] = member
        if approximation := member.approximation(task):
            notes[name] = f"approximated: {approximation}"
    return Roster(members, notes)


def users_classifiers(members: object) -> dict[str, BaseEstimator]:
    """Those in a `members` parameter that has not been checked yet."""
    entries = members if isinstance(members, list | tuple) else []
    pairs = [entry for entry in entries if isinstance(entry, list | tuple) and len(entry) == 2]
    return {str(name): value for name, value in pairs if isinstance(value, BaseEstimator)}


def models_to_state(models: dict[str, Model]) -> dict[str, Any]:
    """A user's member may have a built-in one's name, so each is marked."""
    return {name: (isinstance(one, UsersModel), one.to_state()) for name, one in models.items()}


def models_from_state(state: dict[str, Any]) -> dict[str, Model]:
    models = {}
    for name, (is_users, own) in state.items():
        model_type = UsersModel if is_users else BUILT_IN[name].model_type
        models[name] = model_type.from_state(own)
    return models
