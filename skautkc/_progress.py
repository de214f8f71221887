"""Progress bars, which by default appear only where somebody is waiting for them."""

import multiprocessing
import sys
import threading
import time

from tqdm.auto import tqdm

from skautkc._validation import is_auto

_PATIENCE_SECONDS = 10.0


def progress_bar(
    verbose: bool | int | str, total: int, *, unit: str, began: float | None = None
) -> tqdm:
    """With "auto", it shows in a terminal or a notebook once the work has taken ten seconds.

    `began` is the `time.monotonic()` of the start, for work that has several bars.
    """
    if not is_auto(verbose):
        return tqdm(total=total, unit=unit, disable=not verbose)
    waited = 0.0 if began is None else time.monotonic() - began
    delay = max(0.0, _PATIENCE_SECONDS - waited)
    return tqdm(total=total, unit=unit, disable=not _is_watched(), delay=delay, leave=False)


def _is_watched() -> bool:
    is_worker = (
        multiprocessing.parent_process() is not None
        or threading.current_thread() is not threading.main_thread()
    )
    has_screen = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return has_screen and not is_worker
