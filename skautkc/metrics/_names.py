"""Labels as text for people to read."""

import re
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from skautkc._validation import as_array

_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


def name_labels(column_labels: np.ndarray, target_names: ArrayLike | None) -> dict[Any, str]:
    """The text to show for each column's label."""
    names = column_labels if target_names is None else as_array(target_names)
    if names.shape != column_labels.shape:
        raise ValueError(
            f"target_names must have one name for each of the {len(column_labels)} classes, in "
            f"the order of the columns; got shape {names.shape}."
        )
    return dict(zip(column_labels.tolist(), map(printable, names.tolist()), strict=True))


def printable(label: object) -> str:
    """A label as one line of text, with control characters spelled out."""
    return _CONTROL_CHARACTER.sub(lambda match: repr(match[0])[1:-1], str(label))
