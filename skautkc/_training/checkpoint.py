"""Saves a fit after every epoch, and picks it up where it was killed."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock
from skorch.callbacks import Callback

from skautkc._state.archive import read_archive, write_archive
from skautkc._training.net import Net
from skautkc._training.run_state import RunState


def read_checkpoint(path: Path) -> dict[str, Any] | None:
    if not path.exists():
        return None
    try:
        return read_archive(path, "checkpoint")
    except ValueError as error:
        raise ValueError(f"{error} To train this fit anew, delete that file.") from error


@contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Wait for any other worker that is making this file. The system frees a dead one's lock."""
    _prepare_folder(path.parent)
    with FileLock(path.with_suffix(".lock")):
        yield


class Checkpoint(Callback):
    """The epochs of the warm-up go to `warmup_path`, if there is one, for other fits to start from.

    `choices` says what each "auto" came to, so that a later release finishes the fit alike.
    """

    def __init__(
        self,
        path: Path,
        choices: Mapping[str, object],
        stored: RunState | None,
        warmup_path: Path | None = None,
    ) -> None:
        self.path, self.choices, self.stored, self.warmup_path = path, choices, stored, warmup_path

    @contextmanager
    def resumed(self, n_warmup_epochs: int) -> Iterator[RunState | None]:
        """Yield the state to go on from, if any. Training runs inside the block."""
        state, self.stored = self.stored, None
        if state is None or not state.finished:
            _prepare_folder(self.path.parent)
        self._warmup_lock = ExitStack()
        with self._warmup_lock:
            if state is None and self.warmup_path is not None:
                self._warmup_lock.enter_context(sole_writer(self.warmup_path))
                shared = read_checkpoint(self.warmup_path)
                state = RunState.from_state(shared) if shared else None
                if state is not None and len(state.history) == n_warmup_epochs:
                    self._warmup_lock.close()
            yield state

    def on_epoch_end(self, net: Net, **kwargs: object) -> None:
        n_left = net.plan.n_warmup_epochs - len(net.history)
        shared = self.warmup_path if n_left >= 0 else None
        self._write(shared or self.path, net.run_state())
        if n_left == 0:
            self._warmup_lock.close()

    def finish(self, state: RunState) -> None:
        self._write(self.path, RunState(state.weights, state.history, finished=True))

    def _write(self, path: Path, state: RunState) -> None:
        write_archive(path, "checkpoint", state.to_state() | {"choices": self.choices})


def _prepare_folder(folder: Path) -> None:
    """Fail now, not after the first epoch."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        message = f"Cannot write to checkpoint_dir: {error.strerror}"
        raise OSError(error.errno, message, str(folder)) from error
