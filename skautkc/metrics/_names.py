"""Labels as text for people to read."""

import re

import numpy as np
from numpy.typing import ArrayLike

from skautkc._validation import as_array, find_columns, plain_labels
from skautkc.metrics._inputs import TrueLabels

_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


def name_columns(column_labels: np.ndarray, target_names: ArrayLike | None) -> list[str]:
    """The text to show for each column."""
    names = column_labels if target_names is None else as_array(target_names)
    if names.shape != column_labels.shape:
        raise ValueError(
            f"target_names must have one name for each of the {len(column_labels)} classes, in "
            f"the order of the columns; got shape {names.shape}."
        )
    return [printable(name) for name in plain_labels(names)]


def name_true_labels(truth: TrueLabels, column_names: list[str]) -> list[str]:
    """The text to show for each distinct true label."""
    columns = find_columns(truth.distinct, truth.column_labels)
    return [
        printable(label) if column < 0 else column_names[column]
        for label, column in zip(plain_labels(truth.distinct), columns, strict=True)
    ]


def printable(label: object) -> str:
    """A label as one line of text, with control characters spelled out."""
    return _CONTROL_CHARACTER.sub(lambda match: repr(match[0])[1:-1], str(label))
