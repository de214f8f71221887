"""Saves a fit after every epoch, and picks it up where it was killed.

A file's name covers what the user gave: the parameters, the seed and the raw rows. Whatever we made
of those is inside the file, the encoder too, so a later release finishes the fit as it began.
"""

import hashlib
import inspect
import json
import os
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import narwhals.stable.v2 as nw
import numpy as np
from filelock import FileLock

from skautkc._columns import Encoder, RawRows
from skautkc._columns.sentences import SentenceModel
from skautkc._devices import cpu_copy
from skautkc._migrations.checkpoints import find_old_checkpoint
from skautkc._state.archive import read_archive, write_archive
from skautkc._state.fingerprint import fingerprint
from skautkc._validation import is_auto
from skautkc.neural_network._architecture import Architecture
from skautkc.neural_network._batches import Rows
from skautkc.neural_network._settings import Settings, Values, users_code
from skautkc.neural_network._trainer import RunState

if TYPE_CHECKING:
    from skautkc.neural_network._base import NeuralClassifier

# A fit may move to another machine or folder. The seed and the weights stand for the last three.
_IGNORED = {"checkpoint_dir", "compile", "device", "n_jobs", "verbose"}
_IGNORED |= {"random_state", "pretrained", "warm_start"}
_AFTER_WARMUP = {"loss", "k", "loss_params", "cross_entropy_weight"}


@contextmanager
def open_checkpoint(
    model: "NeuralClassifier", rows: Rows, valid: Rows | None, seed: int
) -> Iterator["Checkpoint | None"]:
    """Yield the fit's checkpoint, if it is to have one. `rows` and `valid` are not yet encoded."""
    if model.checkpoint_dir is None:
        yield None
        return
    with ExitStack() as warmup_lock:
        yield Checkpoint(model, rows, valid, seed, warmup_lock)


class Checkpoint:
    """The files of one fit. Its warm-up and its trial go to files that other fits share."""

    _findings: Values | None = None
    state: RunState | None = None
    choices: dict[str, Any] | None = None
    """If the fit has begun: its "encoder", "architecture", "settings", "augment" and "held_out"."""

    def __init__(
        self,
        model: "NeuralClassifier",
        rows: Rows,
        valid: Rows | None,
        seed: int,
        warmup_lock: ExitStack,
    ) -> None:
        folder, start = _folder(model), _fingerprint_of_start(model, rows, valid, seed)

        def name(without: Collection[str] = ()) -> str:
            return (
                f"{fingerprint([type(model), _changed_params(model, without), start])}.checkpoint"
            )

        self._path, self._warmup_lock = folder / f"run-{name()}", warmup_lock
        self._trial_path = (
            folder / "shared" / f"trial-{name({*_AFTER_WARMUP, 'cross_entropy_epochs'})}"
        )
        self._warmup_path, self._augment = None, None if callable(model.augment) else model.augment
        stored = _read(self._path)
        if stored is None and rows.groups is None:
            stored = find_old_checkpoint(model, rows, valid, seed, folder, _read)
        if stored is not None and "findings" in stored:
            self._findings, stored = stored["findings"], None
        if stored is None or not stored["finished"]:
            _prepare_folder(folder)
        if _shares_warmup(model) and (stored is None or stored.get("is_shared")):
            self._warmup_path = folder / "shared" / f"warm-up-{name(_AFTER_WARMUP)}"
            # Read under the lock too, because Windows cannot replace a file that is open.
            warmup_lock.enter_context(_sole_user(self._warmup_path))
            stored = _read(self._warmup_path) or stored
        if stored is not None:
            self.state, self.choices = RunState.from_state(stored), _revived(stored, model)
            if len(self.state.history) >= self.choices["settings"]["cross_entropy_epochs"]:
                warmup_lock.close()

    def shared_trial(self, run: Callable[[], Values]) -> Values:
        with _sole_user(self._trial_path):
            if (stored := _read(self._trial_path)) is None:
                stored = {"findings": self._findings or run()}
                write_archive(self._trial_path, "checkpoint", stored)
        return stored["findings"]

    def begin(
        self,
        encoder: Encoder | None,
        architecture: Architecture,
        settings: Settings,
        held_out: np.ndarray,
    ) -> None:
        """Note what every file of this fit is to hold, but for what the parameters give again."""
        self._n_shared_epochs = settings.cross_entropy_epochs if self._warmup_path else 0
        if not self._n_shared_epochs:
            self._warmup_lock.close()
        self._choices = {
            "encoder": encoder and replace(encoder, sentence_model=None).to_state(),
            "embeds": encoder is not None and encoder.sentence_model is not None,
            "architecture": replace(architecture, module=None, module_params={}).to_state(),
            "settings": settings.values(),
            "augment": self._augment if self.choices is None else self.choices["augment"],
            "held_out": held_out,
        }

    def save(self, state: RunState) -> None:
        n_left = self._n_shared_epochs - len(state.history)
        is_shared = n_left >= 0 and not state.finished
        path = self._warmup_path if is_shared and self._warmup_path else self._path
        extras = {"choices": self._choices, "is_shared": is_shared}
        write_archive(path, "checkpoint", state.to_state() | extras)
        if n_left <= 0:
            self._warmup_lock.close()


def _revived(stored: dict[str, Any], model: "NeuralClassifier") -> dict[str, Any]:
    choices, params = stored["choices"], model.get_params(deep=False)
    encoder = choices["encoder"] and Encoder.from_state(choices["encoder"])
    if choices["embeds"]:
        encoder = replace(
            encoder, sentence_model=SentenceModel.named(os.fspath(params["text_encoder"]))
        )
    module = params.get("module", params.get("backbone"))
    users = {
        "module": None if isinstance(module, str) else cpu_copy(module),
        "module_params": dict(params.get("module_params") or {}),
    }
    others = _AFTER_WARMUP if stored["is_shared"] else ()
    return choices | {
        "encoder": encoder,
        "architecture": Architecture.from_state(choices["architecture"] | users),
        "settings": {n: value for n, value in choices["settings"].items() if n not in others},
    }


def _shares_warmup(model: "NeuralClassifier") -> bool:
    has_none = model.__sklearn_is_fitted__() or (
        isinstance(model.loss, str) and model.loss == "cross_entropy"
    )
    # A callback may keep state, or look at the loss, so a fit with one shares nothing.
    return not (has_none or model.callbacks) and (
        is_auto(model.cross_entropy_epochs) or bool(model.cross_entropy_epochs)
    )


def _folder(model: "NeuralClassifier") -> Path:
    if not isinstance(model.checkpoint_dir, str | os.PathLike):
        raise ValueError(f"checkpoint_dir must be a path, got {model.checkpoint_dir!r}.")
    if (code := users_code(model)) and model.checkpoint_tag is None:
        raise ValueError(
            f"A checkpoint cannot see edits to the code in {' and '.join(code)}. Set "
            "checkpoint_tag to any string, and change it whenever you change that code."
        )
    return Path(model.checkpoint_dir).expanduser()


def _changed_params(model: "NeuralClassifier", without: Collection[str]) -> dict[str, object]:
    """Leaving out defaults keeps a name the same when a later release adds a parameter."""
    signature = inspect.signature(type(model)).parameters
    return {
        name: value
        for name, value in model.get_params(deep=False).items()
        if name not in _IGNORED
        and name not in without
        and fingerprint(value) != fingerprint(signature[name].default)
    }


def _fingerprint_of_start(
    model: "NeuralClassifier", rows: Rows, valid: Rows | None, seed: int
) -> str:
    """Of the data, the seed, and any weights that the seed does not decide."""
    pretrained = getattr(model, "pretrained", None)
    if isinstance(pretrained, str | os.PathLike) and Path(pretrained).expanduser().is_file():
        pretrained = _digest_of_file(Path(pretrained).expanduser())
    earlier = [len(model.history_), model._network.weights] if model.__sklearn_is_fitted__() else []
    data = [
        (_cells(part.inputs), part.codes, part.weights, part.groups)
        for part in (rows, valid)
        if part is not None
    ]
    return fingerprint([seed, earlier, pretrained, model.classes_, data])


def _cells(X: RawRows | np.ndarray) -> object:
    """The user's input, through none of our rules for reading it."""
    if not isinstance(X, RawRows):
        return X if X.ndim == 4 else [_digest_of_file(Path(path)) for path in X]
    if isinstance(X.data, nw.DataFrame):
        columns = map(X.data.get_column, X.data.columns)
        return [
            (c.name, c.dtype in (nw.Categorical, nw.Enum), _spelt(c.to_list())) for c in columns
        ]
    return [X.names, _spelt(X.data.tolist()) if X.data.dtype == object else X.data]


def _spelt(values: list[object]) -> str:
    return json.dumps(values, default=str)


def _digest_of_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _read(path: Path) -> dict[str, Any] | None:
    if not path.exists():
        return None
    try:
        return read_archive(path, "checkpoint")
    except ValueError as error:
        raise ValueError(f"{error} To train this fit anew, delete that file.") from error


@contextmanager
def _sole_user(path: Path) -> Iterator[None]:
    """Wait for any other worker that is making this file. The system frees a dead one's lock."""
    _prepare_folder(path.parent)
    with FileLock(path.with_suffix(".lock")):
        yield


def _prepare_folder(folder: Path) -> None:
    """Fail now, not after the first epoch."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        message = f"Cannot write to checkpoint_dir: {error.strerror}"
        raise OSError(error.errno, message, str(folder)) from error
