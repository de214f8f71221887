"""Names the checkpoint of one fit after everything that decides its result."""

import inspect
import os
from pathlib import Path
from typing import Any

from torch import nn

from skautkc._training.fingerprint import fingerprint
from skautkc._training.plan import Plan
from skautkc._training.rows import Rows
from skautkc.neural_network._planning import users_code

# A fit may move to another machine or folder. The seed and the weights stand for the last three.
_IGNORED = {"checkpoint_dir", "compile", "device", "n_jobs", "verbose"}
_IGNORED |= {"random_state", "pretrained", "warm_start"}


def checkpoint_path(
    estimator: Any, settings: dict[str, Any], plan: Plan, module: nn.Module, sets: list[Rows | None]
) -> Path:
    if not isinstance(estimator.checkpoint_dir, str | os.PathLike):
        raise ValueError(f"checkpoint_dir must be a path, got {estimator.checkpoint_dir!r}.")
    unseen = users_code(estimator)
    if unseen and estimator.checkpoint_tag is None:
        raise ValueError(
            f"A checkpoint cannot see edits to the code in {' and '.join(unseen)}. Set "
            "checkpoint_tag to any string, and change it whenever you change that code."
        )
    signature = inspect.signature(type(estimator)).parameters
    # Leaving out defaults keeps the key the same when a later release adds a parameter.
    changed = {
        name: value
        for name, value in estimator.get_params(deep=False).items()
        if name not in _IGNORED and fingerprint(value) != fingerprint(signature[name].default)
    }
    data = [
        (estimator._contents_of(rows.source.X), rows.positions, rows.codes, rows.weights)
        for rows in sets
        if rows is not None
    ]
    # The seed and the data stand for the weights that they decide, whose last bits may vary.
    weights = module.state_dict() if plan.epochs_before or plan.uses_global_generator else {}
    weights = {name: w for name, w in weights.items() if not name.startswith("standardize.")}
    start = [estimator._architecture, weights, plan.seed, plan.epochs_before]
    key = fingerprint([type(estimator), changed, settings, start, estimator.classes_, data])
    return Path(estimator.checkpoint_dir).expanduser() / f"{key}.checkpoint"
