"""Checks that labels from any kind of file go through."""

import unicodedata
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np


def find_missing(labels: np.ndarray) -> np.ndarray:
    """The rows whose label is masked, blank or NaN."""
    missing = np.ma.getmaskarray(labels)
    values = np.ma.getdata(labels)
    if values.dtype.kind in "US":
        missing = missing | (np.strings.str_len(np.strings.strip(values)) == 0)
    elif values.dtype.kind in "fmM":
        missing = missing | np.isnan(values)
    return np.flatnonzero(missing)


def warn_of_lookalikes(classes: np.ndarray, source: Path) -> None:
    """Warn a loader's caller of classes that are probably one class, typed in several ways."""
    if classes.dtype.kind != "U":
        return
    spellings = defaultdict(list)
    for label in classes.tolist():
        spellings[unicodedata.normalize("NFC", label).strip().casefold()].append(label)
    groups = [" / ".join(map(repr, group)) for group in spellings.values() if len(group) > 1]
    if groups:
        warnings.warn(
            f"{source}: these labels differ only in letter case, surrounding spaces or Unicode "
            f"form, and are kept as separate classes: {'; '.join(groups)}.",
            stacklevel=3,
        )
