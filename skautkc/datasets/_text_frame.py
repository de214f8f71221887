"""The columns of a text table as a pandas frame."""

from collections.abc import Sequence
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from skautkc.datasets._pandas import import_pandas
from skautkc.datasets._text_cells import CellReader, Values

if TYPE_CHECKING:
    import pandas as pd

_MAX_MARKS, _ENOUGH_DOUBTS = 3, 100
_MARK_ADVICE = (
    "Pass na_values= if it marks a missing value, or skip_footer= if it stands below the table."
)


def make_frame(
    values: Values, numeric: Sequence[int], text: Sequence[int], flags: set[int], reader: CellReader
) -> "pd.DataFrame":
    """A frame whose columns are named by their positions in the file."""
    pd = import_pandas()
    frame = pd.DataFrame(values.numbers, columns=numeric, copy=False)
    integers = list(compress(numeric, values.is_integer))
    floats = sorted(set(numeric).difference(integers, flags))
    others = {}
    for position in flags.intersection(numeric):
        others[position] = frame[position].astype("boolean" if frame[position].hasnans else bool)
    for position, cells in zip(text, values.texts.T, strict=False):
        is_gap = [cell.strip() in reader.gaps for cell in cells.tolist()]
        others[position] = np.where(is_gap, np.nan, cells)
    parts = [frame[floats], frame[integers].astype(np.int64), pd.DataFrame(others, frame.index)]
    # pandas 2 warns about a part that has no columns.
    return pd.concat([part for part in parts if part.shape[1]] or parts[:1], axis=1)


def find_spoilt_numbers(cells: np.ndarray, reader: CellReader) -> tuple[int, str] | None:
    """If a column is text only by its notation or a few marks: the first such row, and advice."""
    plain = CellReader(reader.options)
    n_numbers, n_marks, doubts = 0, 0, []
    for cell in dict.fromkeys(cells.tolist()):
        if cell.strip() in reader.gaps or cell.lower() == "nan":
            continue
        if reader.could_be_feature(cell):
            n_numbers += 1
            continue
        notation = reader.advise_on(cell)
        n_numbers, n_marks = n_numbers + bool(notation), n_marks + (not notation)
        if n_marks > _MAX_MARKS or plain.could_be_feature(cell):  # words, or a code
            return None
        doubts.append((cell, notation or _MARK_ADVICE))
        if len(doubts) == _ENOUGH_DOUBTS:
            break
    if not doubts or n_numbers < n_marks:
        return None
    cell, advice = doubts[0]
    return int((cells == cell).argmax()), advice
