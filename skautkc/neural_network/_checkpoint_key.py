"""Names the checkpoint of one fit after everything that decides its result."""

import inspect
from pathlib import Path
from typing import Any

from skautkc._training.fingerprint import fingerprint
from skautkc.neural_network._planning import users_code

# A fit may move to another machine or folder. The seed and the weights stand for the last three.
_IGNORED = {"checkpoint_dir", "compile", "device", "n_jobs", "verbose"}
_IGNORED |= {"random_state", "pretrained", "warm_start"}


def checkpoint_path(estimator: Any, inputs: list[Any]) -> Path:
    """`inputs` is what matters besides the parameters: resolved settings, data, first weights."""
    if not isinstance(estimator.checkpoint_dir, str | Path):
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
    key = fingerprint([type(estimator), changed, inputs])
    return Path(estimator.checkpoint_dir).expanduser() / f"{key}.checkpoint"
