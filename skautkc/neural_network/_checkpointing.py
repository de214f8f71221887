"""Finds the file in which a fit is checkpointed."""

import inspect
import os
from collections.abc import Mapping
from pathlib import Path

from skautkc._training.fingerprint import fingerprint
from skautkc.neural_network._params import TrainingParams

# A fit may move to another machine or folder. The seed and the weights stand for the last three.
_IGNORED = {"checkpoint_dir", "compile", "device", "n_jobs", "verbose"}
_IGNORED |= {"random_state", "pretrained", "warm_start"}


def checkpoint_folder(params: TrainingParams) -> Path:
    if not isinstance(params.checkpoint_dir, str | os.PathLike):
        raise ValueError(f"checkpoint_dir must be a path, got {params.checkpoint_dir!r}.")
    if params.users_code and params.checkpoint_tag is None:
        raise ValueError(
            f"A checkpoint cannot see edits to the code in {' and '.join(params.users_code)}. Set "
            "checkpoint_tag to any string, and change it whenever you change that code."
        )
    return Path(params.checkpoint_dir).expanduser()


def changed_params(kind: type, params: Mapping[str, object]) -> dict[str, object]:
    """Leaving out defaults keeps a name the same when a later release adds a parameter."""
    signature = inspect.signature(kind).parameters
    return {
        name: value
        for name, value in params.items()
        if name not in _IGNORED and fingerprint(value) != fingerprint(signature[name].default)
    }
