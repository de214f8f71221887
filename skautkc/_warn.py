"""Warnings that point at the user's line, however deep inside the library they arise."""

import inspect
import traceback
import warnings
from itertools import takewhile


def warn_user(message: str, category: type[Warning] = UserWarning) -> None:
    frames = traceback.walk_stack(inspect.currentframe())
    homes = (frame.f_globals.get("__name__", "") for frame, _ in frames)
    ours = takewhile(lambda home: home.startswith(("skautkc.", "contextlib")), homes)
    warnings.warn(message, category, stacklevel=1 + len(list(ours)))
