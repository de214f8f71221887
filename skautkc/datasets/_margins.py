"""Titles, totals and footers that would pass for samples.

They are noticed by their cells and never by their words, which differ by language.
"""

from itertools import islice

import numpy as np

from skautkc.datasets._text_cells import CellReader

_SUMMED_COLUMNS = 16


def find_notes(
    ends: dict[int, list[str]], inner: list[list[str]], texts: np.ndarray, reader: CellReader
) -> set[int]:
    """The rows at the ends that hold only one text, which does not recur among `texts`.

    Where `inner` rows hold as little, such rows are ordinary.
    """

    def lone_text(cells: list[str]) -> str | None:
        filled = list(islice(filter(str.strip, cells), 2))
        is_lone = len(cells) > len(filled) == 1 and not reader.could_be_feature(filled[0])
        return filled[0] if is_lone else None

    notes = {row: text for row, cells in ends.items() if (text := lone_text(cells))}
    if notes and any(map(lone_text, inner)):
        return set()
    return {row for row, text in notes.items() if np.count_nonzero(texts == text) < 2}


def find_totals(numbers: np.ndarray, rows: list[int]) -> set[int]:
    """Rows in which at least half of the numbers are the sums of their columns' other numbers."""
    columns = np.nan_to_num(numbers[:, :_SUMMED_COLUMNS], posinf=0, neginf=0)
    with np.errstate(all="ignore"):
        is_sum = np.isclose(columns.sum(axis=0) - columns[rows], columns[rows], rtol=1e-3, atol=0)
    is_sum &= columns[rows] != 0
    totals = set()
    for row, matches in zip(rows, is_sum, strict=True):
        if 2 * matches.sum() >= max(1, np.count_nonzero(columns[row])):
            # One other number, or two in a single column, give such a sum by chance.
            n_terms = np.count_nonzero(columns[:, matches], axis=0) - 1
            if n_terms[n_terms > 1].sum() > 2:
                totals.add(row)
    return totals
