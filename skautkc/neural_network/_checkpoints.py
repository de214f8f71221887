"""Saves a fit after every epoch, and picks it up where it was killed.

A file's name covers what the user gave: the parameters, the seed and the raw rows. Whatever we made
of those is inside the file, the encoder too, so a later release finishes the fit as it began.
Nothing here may change a name, and the names of older formats depend on some of it too.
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
from skautkc._state.archive import read_archive, write_archive
from skautkc._state.fingerprint import fingerprint
from skautkc._vision.augmentation import make_augment
from skautkc.neural_network._architecture import Architecture, Values
from skautkc.neural_network._batches import Rows
from skautkc.neural_network._settings import Settings, users_code
from skautkc.neural_network._trainer import RunState

if TYPE_CHECKING:
    from skautkc.neural_network._base import NeuralClassifier
    from skautkc.neural_network._trial import Trial

# A fit may move to another machine or folder. The seed and the weights stand for the last three.
_IGNORED = {"checkpoint_dir", "compile", "device", "n_jobs", "verbose"}
_IGNORED |= {"random_state", "pretrained", "warm_start"}
AFTER_WARMUP = {"loss", "k", "loss_params", "cross_entropy_weight"}


class Checkpoint:
    """The files of one fit. Its warm-up and its trial go to files that other fits share."""

    state: RunState | None = None
    choices: dict[str, Any] | None = None
    """What `begin` has noted, if the fit has begun before."""

    def __init__(
        self, model: "NeuralClassifier", rows: Rows, valid: Rows | None, seed: int, lock: ExitStack
    ) -> None:
        """The rows are not yet encoded. Until `lock` is closed, this fit writes the warm-up."""
        from skautkc._migrations.checkpoints import find_old_checkpoint  # it imports this module

        self.model, self.rows, self.valid, self.seed = model, rows, valid, seed
        self.folder, self._lock, self._start = _folder(model), lock, self._fingerprint_of_start()
        self._path, self._warmup_path = self._named("run"), None
        self._trial_path = self._named("shared/trial", {*AFTER_WARMUP, "cross_entropy_epochs"})
        stored = read_checkpoint(self._path)
        if stored is None and rows.groups is None:
            stored = find_old_checkpoint(self)
        self._old_findings = stored.pop("findings", None) if stored else None
        if not (stored and stored["finished"]):
            _prepare_folder(self.folder)
        if self.shares_warmup and (not stored or stored["is_shared"]):
            self._warmup_path = self._named("shared/warm-up", AFTER_WARMUP)
            # Read under the lock too, because Windows cannot replace a file that is open.
            lock.enter_context(_sole_user(self._warmup_path))
            stored = read_checkpoint(self._warmup_path) or stored
        if stored:
            self.state, self.choices = RunState.from_state(stored), stored["choices"]
            self._of_another_fit = AFTER_WARMUP if stored["is_shared"] else ()
            if len(self.state.history) >= self.choices["settings"]["cross_entropy_epochs"]:
                lock.close()

    @property
    def shares_warmup(self) -> bool:
        model = self.model
        has_none = model.__sklearn_is_fitted__() or model.loss == "cross_entropy"
        # A callback may keep state, or look at the loss, so a fit with one shares nothing.
        return bool(model.cross_entropy_epochs) and not (has_none or model.callbacks)

    def share(self, trial: "Trial", run: Settings) -> Values:
        """The trial's findings. It runs only if no other fit has run it."""
        with _sole_user(self._trial_path):
            if (stored := read_checkpoint(self._trial_path)) is None:
                stored = {"findings": self._old_findings or trial.run([run])[0]}
                write_archive(self._trial_path, "checkpoint", stored)
        return stored["findings"]

    def revive(self) -> tuple[Architecture, Settings]:
        """Give the model the encoder that the fit began with, and return its other choices."""
        assert self.choices is not None
        model, choices, params = self.model, self.choices, self.model.get_params(deep=False)
        encoder = choices["encoder"] and Encoder.from_state(choices["encoder"])
        if choices["embeds"]:
            sentence_model = SentenceModel.named(os.fspath(params["text_encoder"]))
            encoder = replace(encoder, sentence_model=sentence_model)
        model._use_encoder(encoder)
        module = params.get("module", params.get("backbone"))
        architecture = replace(
            Architecture(**choices["architecture"]),
            module=None if isinstance(module, str) else cpu_copy(module),
            module_params=dict(params.get("module_params") or {}),
        )
        values = {n: one for n, one in choices["settings"].items() if n not in self._of_another_fit}
        settings = Settings(model, architecture, values, self.seed, has_begun=True)
        if choices["augment"] is not None:
            settings.augment = make_augment(choices["augment"])
        return architecture, settings

    def begin(self, architecture: Architecture, settings: Settings, held_out: np.ndarray) -> None:
        """Note what every file of this fit is to hold, but for what the parameters give again."""
        self._n_shared_epochs = settings.cross_entropy_epochs if self._warmup_path else 0
        if not self._n_shared_epochs:
            self._lock.close()
        augment = self.choices["augment"] if self.choices else self.model.augment
        self.choices = encoder_choices(self.model._encoder) | {
            "architecture": architecture.without_module().to_state(),
            "settings": settings.values(),
            "augment": None if callable(augment) else augment,
            "held_out": held_out,
        }

    def save(self, state: RunState) -> None:
        n_left = self._n_shared_epochs - len(state.history)
        is_shared = n_left >= 0 and not state.finished
        path = self._warmup_path if is_shared and self._warmup_path else self._path
        extras = {"choices": self.choices, "is_shared": is_shared}
        write_archive(path, "checkpoint", state.to_state() | extras)
        if n_left <= 0:
            self._lock.close()

    def changed_params(self, without: Collection[str] = ()) -> dict[str, object]:
        """Leaving out defaults keeps a name the same when a later release adds a parameter."""
        signature = inspect.signature(type(self.model)).parameters
        return {
            name: value
            for name, value in self.model.get_params(deep=False).items()
            if name not in {*_IGNORED, *without}
            and fingerprint(value) != fingerprint(signature[name].default)
        }

    def _named(self, kind: str, without: Collection[str] = ()) -> Path:
        name = fingerprint([type(self.model), self.changed_params(without), self._start])
        return self.folder / f"{kind}-{name}.checkpoint"

    def _fingerprint_of_start(self) -> str:
        """Of the data, the seed, and any weights that the seed does not decide."""
        model, pretrained = self.model, pretrained_of(self.model, _digest_of_file)
        is_warm = model.__sklearn_is_fitted__()
        earlier = [len(model.history_), model._network.weights] if is_warm else []
        parts = [part for part in (self.rows, self.valid) if part is not None]
        data = [(cells_of(part.inputs), part.codes, part.weights, part.groups) for part in parts]
        return fingerprint([self.seed, earlier, pretrained, model.classes_, data])


def encoder_choices(encoder: Encoder | None) -> dict[str, Any]:
    """A text encoder is large, and is found again by its name."""
    state = encoder and replace(encoder, sentence_model=None).to_state()
    return {"encoder": state, "embeds": encoder is not None and encoder.sentence_model is not None}


def read_checkpoint(path: Path) -> dict[str, Any] | None:
    try:
        return read_archive(path, "checkpoint") if path.exists() else None
    except ValueError as error:
        raise ValueError(f"{error} To train this fit anew, delete that file.") from error


def _folder(model: "NeuralClassifier") -> Path:
    if not isinstance(model.checkpoint_dir, str | os.PathLike):
        raise ValueError(f"checkpoint_dir must be a path, got {model.checkpoint_dir!r}.")
    if (code := users_code(model)) and model.checkpoint_tag is None:
        raise ValueError(
            f"A checkpoint cannot see edits to the code in {' and '.join(code)}. Set "
            "checkpoint_tag to any string, and change it whenever you change that code."
        )
    return Path(model.checkpoint_dir).expanduser()


def pretrained_of(model: "NeuralClassifier", digest: Callable[[Path], str]) -> object:
    """That parameter, or the digest of the file that it names."""
    pretrained = getattr(model, "pretrained", None)
    if isinstance(pretrained, str | os.PathLike) and Path(pretrained).expanduser().is_file():
        return digest(Path(pretrained).expanduser())
    return pretrained


def cells_of(X: RawRows | np.ndarray) -> object:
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
