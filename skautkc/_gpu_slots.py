"""How a new worker process takes its share of a GPU. It imports little, so workers start fast."""

import os
import time
from contextlib import suppress
from pathlib import Path

import filelock

# In a worker, its slot's lock. The system frees it when the process ends, however that happens.
_held_locks: list[filelock.BaseFileLock] = []


def claim_slot(folder: str, slots: list[str]) -> None:
    """Runs first in each new worker, and returns once the worker holds a slot."""
    while Path(folder).is_dir():
        for slot, id_ in enumerate(slots):
            lock = filelock.FileLock(Path(folder, f"{slot}.lock"), thread_local=False)
            with suppress(filelock.Timeout):
                lock.acquire(blocking=False)
                _held_locks.append(lock)
                os.environ["CUDA_VISIBLE_DEVICES"] = id_
                return
        time.sleep(0.1)
