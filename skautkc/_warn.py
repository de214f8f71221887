"""Warnings that point at the user's line, however deep inside the library they arise."""

import traceback
import warnings
from itertools import takewhile


def warn_user(message: str, category: type[Warning] = UserWarning) -> None:
    homes = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    ours = takewhile(lambda home: home.startswith(("skautkc.", "contextlib")), homes)
    warnings.warn(message, category, stacklevel=2 + len(list(ours)))
