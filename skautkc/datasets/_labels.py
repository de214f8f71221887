"""Checks that labels from any kind of file go through."""

import unicodedata
from collections import defaultdict
from pathlib import Path

import numpy as np

from skautkc._validation import list_labels
from skautkc.datasets._warn import warn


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
    """Warn of classes that are probably one class typed in several ways, or have stray spaces."""
    if classes.dtype.kind != "U":
        return
    spellings = defaultdict(list)
    for label in classes.tolist():
        spellings[unicodedata.normalize("NFC", label).strip().casefold()].append(label)
    groups = [" / ".join(map(repr, group)) for group in spellings.values() if len(group) > 1]
    padded = np.array([label for label in classes.tolist() if label != label.strip()])
    if groups:
        warn(
            f"{source}: these labels differ only in letter case, surrounding spaces or Unicode "
            f"form, and are kept as separate classes: {'; '.join(groups)}."
        )
    elif len(padded):
        warn(
            f"{source}: these labels keep the spaces around them: {list_labels(padded)}. If a "
            "space follows every separator, pass both as delimiter=, such as ', '."
        )


def check_label_array(labels: np.ndarray, source: Path) -> np.ndarray:
    """A stored array as one label a row."""
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1 or labels.dtype.kind not in "biufUS":
        raise ValueError(
            f"{source}: the labels have shape {labels.shape} and type {labels.dtype}, but there "
            "must be one number or string a row."
        )
    if labels.dtype.kind == "S":  # scikit-learn refuses bytes as labels
        labels = np.strings.decode(labels, "utf-8")
    missing = find_missing(labels)
    if len(missing):
        raise ValueError(
            f"{source}, row {missing[0] + 1}: the label is missing ({len(missing)} of "
            f"{len(labels)} are). Fill in the labels, or remove those rows."
        )
    return labels
