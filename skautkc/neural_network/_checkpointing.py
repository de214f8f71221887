"""Names the files of a checkpointed fit, and takes up what they hold."""

import inspect
import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Generic

import numpy as np

from skautkc._state.archive import write_archive
from skautkc._training.checkpoint import Checkpoint, read_checkpoint, sole_writer
from skautkc._training.fingerprint import fingerprint
from skautkc._training.run_state import RunState
from skautkc.neural_network._design import Inputs, Raw, Spec
from skautkc.neural_network._job import Job
from skautkc.neural_network._params import TrainingParams
from skautkc.neural_network._settings import Settings

# A fit may move to another machine or folder. The seed and the weights stand for the last three.
_IGNORED = {"checkpoint_dir", "compile", "device", "n_jobs", "verbose"}
_IGNORED |= {"random_state", "pretrained", "warm_start"}
_AFTER_WARMUP = {"loss", "k", "loss_params", "cross_entropy_weight"}
_USERS_OBJECTS = ("module", "module_params")


def checkpoint_folder(params: TrainingParams) -> Path:
    if not isinstance(params.checkpoint_dir, str | os.PathLike):
        raise ValueError(f"checkpoint_dir must be a path, got {params.checkpoint_dir!r}.")
    if params.users_code and params.checkpoint_tag is None:
        raise ValueError(
            f"A checkpoint cannot see edits to the code in {' and '.join(params.users_code)}. Set "
            "checkpoint_tag to any string, and change it whenever you change that code."
        )
    return Path(params.checkpoint_dir).expanduser()


@dataclass(frozen=True)
class Identity:
    """Which estimator a fit is of: its class and its parameters."""

    kind: type
    params: Mapping[str, object]

    def changed(self, without: Collection[str] = ()) -> dict[str, object]:
        """Leaving out defaults keeps a name the same when a later release adds a parameter."""
        signature = inspect.signature(self.kind).parameters
        return {
            name: value
            for name, value in self.params.items()
            if name not in _IGNORED
            and name not in without
            and fingerprint(value) != fingerprint(signature[name].default)
        }


@dataclass(frozen=True)
class FitFiles(Generic[Raw, Inputs, Spec]):
    """A fit's own name covers what the user gave, and never what "auto" came to."""

    identity: Identity
    job: Job[Raw, Inputs, Spec]

    def open(
        self, choose_length: Callable[[Job[Raw, Inputs, Spec]], int] | None
    ) -> tuple[Job[Raw, Inputs, Spec], Checkpoint]:
        """The job as it began, if it has begun, and its checkpoint."""
        job, path = self.job, self._folder / f"fit-{self._name()}.checkpoint"
        if (stored := read_checkpoint(path)) is not None:
            job = _with_choices(job, stored["choices"])
            return job, Checkpoint(path, choices_of(job), RunState.from_state(stored))
        warmup_path = self._warmup_path()
        if warmup_path is not None and (stored := read_checkpoint(warmup_path)) is not None:
            own = {"k": job.settings.k, "cross_entropy_weight": job.settings.cross_entropy_weight}
            choices = stored["choices"] | {"settings": stored["choices"]["settings"] | own}
            job = _with_choices(job, choices)
        elif choose_length is not None:
            job = job.lasting(self._shared_length(choose_length))
        warmup_path = warmup_path if job.settings.cross_entropy_epochs else None
        return job, Checkpoint(path, choices_of(job), None, warmup_path)

    def _shared_length(self, choose: Callable[[Job[Raw, Inputs, Spec]], int]) -> int:
        name = self._name(without={*_AFTER_WARMUP, "cross_entropy_epochs"})
        path = self._folder / "shared" / f"length-{name}.checkpoint"
        with sole_writer(path):
            stored = read_checkpoint(path)
            if stored is None:
                stored = {"max_epochs": choose(self.job)}
                write_archive(path, "checkpoint", stored)
        return stored["max_epochs"]

    def _warmup_path(self) -> Path | None:
        # A callback may keep state, or look at the loss, so a fit with one shares nothing.
        if self.job.settings.cross_entropy_epochs == 0 or self.job.params.callbacks:
            return None
        return self._folder / "shared" / f"warmup-{self._name(without=_AFTER_WARMUP)}.checkpoint"

    def _name(self, without: Collection[str] = ()) -> str:
        return fingerprint([self.identity.kind, self.identity.changed(without), self._start])

    @cached_property
    def _folder(self) -> Path:
        return checkpoint_folder(self.job.params)

    @cached_property
    def _start(self) -> str:
        """The data, the seed, and any weights that the seed does not decide."""
        job, pretrained = self.job, self.identity.params.get("pretrained")
        if isinstance(pretrained, str | os.PathLike) and Path(pretrained).expanduser().is_file():
            pretrained = fingerprint(np.fromfile(Path(pretrained).expanduser(), np.uint8))
        weights = job.start.weights if job.start else {}
        start = [job.seed, len(job.earlier_epochs), weights, pretrained]
        return fingerprint([start, job.classes, job.contents()])


def choices_of(job: Job[Raw, Inputs, Spec]) -> dict[str, object]:
    network = {n: v for n, v in job.spec.to_state().items() if n not in _USERS_OBJECTS}
    return {"network": network, "settings": job.settings.to_state()}


def _with_choices(job: Job[Raw, Inputs, Spec], choices: dict[str, Any]) -> Job[Raw, Inputs, Spec]:
    users = {n: v for n, v in job.spec.to_state().items() if n in _USERS_OBJECTS}
    spec = type(job.spec).from_state(choices["network"] | users)
    return replace(job, spec=spec, settings=Settings(**choices["settings"]))
