"""Saves a fit after every epoch, and picks it up where it was killed."""

import tempfile
from pathlib import Path

from skorch.callbacks import Callback

from skautkc._state.archive import read_archive, write_archive
from skautkc._training.net import Net
from skautkc._training.run_state import RunState


class Checkpoint(Callback):
    def __init__(self, path: Path) -> None:
        self.path = path

    def resume(self) -> RunState | None:
        """The last stored state, if there is one."""
        state = None
        if self.path.exists():
            try:
                state = RunState.from_state(read_archive(self.path, "checkpoint"))
            except ValueError as error:
                raise ValueError(f"{error} To train this fit anew, delete that file.") from error
        if state is None or not state.finished:
            _prepare_folder(self.path.parent)
        return state

    def on_epoch_end(self, net: Net, **kwargs: object) -> None:
        write_archive(self.path, "checkpoint", net.run_state().to_state())

    def finish(self, state: RunState) -> None:
        finished = RunState(state.weights, state.history, finished=True)
        write_archive(self.path, "checkpoint", finished.to_state())


def _prepare_folder(folder: Path) -> None:
    """Fail now, not after the first epoch."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        message = f"Cannot write to checkpoint_dir: {error.strerror}"
        raise OSError(error.errno, message, str(folder)) from error
