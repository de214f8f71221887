"""Checks that labels from any kind of file go through."""

import re
import unicodedata
from collections import defaultdict
from decimal import Decimal
from pathlib import Path

import numpy as np

from skautkc._validation import list_labels
from skautkc._warn import warn_user
from skautkc.datasets._columns import shorten

_NUMBER = re.compile(r"[+-]?\d+([.,]\d*)?(e[+-]?\d{1,3})?")


def text_array(strings: list[str]) -> np.ndarray:
    """NumPy's strings, unless a few long ones would widen the rest out of all proportion."""
    lengths = np.fromiter(map(len, strings), int, len(strings))
    is_lopsided = lengths.max(initial=0) * len(strings) > 16 * lengths.sum() + 1_000_000
    return np.array(strings, dtype=object if is_lopsided else str)


def find_missing(labels: np.ndarray) -> np.ndarray:
    """The rows whose label is masked, blank or NaN."""
    missing = np.ma.getmaskarray(labels)
    values = np.ma.getdata(labels)
    if values.dtype.kind in "US":
        missing = missing | (np.strings.str_len(np.strings.strip(values)) == 0)
    elif values.dtype == object:
        missing = missing | [not label.strip() for label in values.tolist()]
    elif values.dtype.kind in "fmM":
        missing = missing | np.isnan(values)
    return np.flatnonzero(missing)


def warn_of_lookalikes(classes: np.ndarray, source: Path) -> None:
    """Warn of classes that are probably one class typed in several ways, or have stray spaces."""
    if classes.dtype.kind not in "UO":
        return
    spellings: dict[str | Decimal, list[str]] = defaultdict(list)
    for label in classes.tolist():
        text = unicodedata.normalize("NFKC", label).strip().casefold()
        key = Decimal(text.replace(",", ".")) if _NUMBER.fullmatch(text) else text.rstrip(".")
        spellings[key].append(label)
    numbers = {key: group[0] for key, group in spellings.items() if isinstance(key, Decimal)}
    as_floats = [label for label in numbers.values() if "." in label or "," in label]
    groups = [" / ".join(map(repr, group)) for group in spellings.values() if len(group) > 1]
    padded = np.array([shorten(c) for c in classes.tolist() if c != c.strip()])
    if groups:
        warn_user(
            f"{source}: these labels differ only in letter case, surrounding spaces, a final "
            "full stop, Unicode form or how a number is written, and are kept as separate "
            f"classes: {'; '.join(groups)}."
        )
    elif len(padded):
        warn_user(
            f"{source}: these labels keep the spaces around them: {list_labels(padded)}. If a "
            "space follows every separator, pass both as delimiter=, such as ', '."
        )
    elif as_floats and all(number == number.to_integral_value() for number in numbers):
        warn_user(
            f"{source}: whole-number labels are written as floats, such as {as_floats[0]!r}, and "
            "stay text, which matches no other spelling of the number. Save them as integers "
            "(fmt='%d' in np.savetxt), or convert them with .astype(float).astype(int)."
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
