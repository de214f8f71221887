"""What the labels of any kind of file go through."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from skautkc._validation import list_labels
from skautkc._warn import warn_user
from skautkc._written import NULLS, SHEET_ERRORS
from skautkc.datasets._request import Request, fold

LABEL_HEADINGS = {"label", "labels", "class", "target", "category"}
_NUMERIC_CODE = re.compile(r"-?\d[-\d. ]*|\d\.\d+e[-+]\d+")
_WHOLE_FLOAT = re.compile(r"-?\d+\.0|-?\d\.\d{18}e[-+]\d\d")


def text_array(distinct: list[str], codes: np.ndarray) -> np.ndarray:
    """NumPy's strings, unless a few long ones would widen the rest out of all proportion."""
    counts = np.bincount(codes % len(distinct), minlength=len(distinct))
    distinct = [label if count else "" for label, count in zip(distinct, counts, strict=True)]
    lengths = np.fromiter(map(len, distinct), int, len(distinct))[codes]
    is_lopsided = lengths.max(initial=0) * len(codes) > 16 * lengths.sum() + 1_000_000
    return np.array(distinct, dtype=object if is_lopsided else str)[codes]


def find_unlabelled(labels: np.ndarray) -> np.ndarray:
    """Where the label is masked, blank or NaN."""
    values = np.ma.getdata(labels)
    if values.dtype.kind == "U":
        return np.strings.isspace(values) | (values == "")
    if values.dtype == object:
        return np.array([not label.strip() for label in values.tolist()], bool)
    return np.ma.getmaskarray(labels) | (values != values)


def find_nulls(labels: np.ndarray) -> np.ndarray:
    """Where a program wrote that there is no label. Only among numeric codes is NA no class."""
    distinct = set(labels.tolist()) if labels.dtype.kind in "UO" else set()
    others = {label.strip() for label in distinct} - NULLS - {""}
    nulls = NULLS if others and all(map(_NUMERIC_CODE.fullmatch, others)) else SHEET_ERRORS
    found = [label for label in distinct if label.strip() in nulls]
    return np.isin(labels, found) if found else np.zeros(len(labels), bool)


def describe_unlabelled(
    is_unlabelled: np.ndarray, numbers: np.ndarray, request: Request, unit: str
) -> str:
    if is_unlabelled.all():
        raise ValueError(
            f"{request.path}: every label is missing. To load the features alone, pass the "
            "labels' column as drop=."
        )
    listed = list_labels(numbers[is_unlabelled])
    return f"{is_unlabelled.sum()} of {len(numbers)} rows, which have no label ({unit} {listed})"


def lookalike_groups(classes: Iterable[str]) -> list[list[str]]:
    """Classes that differ only in spaces, letter case, Unicode form or a final full stop."""
    groups = defaultdict(list)
    for label in classes:
        # In short codes such as a and A, or 1. and 1, every character counts.
        is_word = sum(map(str.isalpha, label)) > 2
        groups[fold(label).removesuffix(".") if is_word else label.strip()].append(label)
    return list(groups.values())


def clean_labels(labels: np.ndarray, source: Path) -> np.ndarray:
    """Each class in its commonest spelling, without spaces around it."""
    if labels.dtype.kind not in "UO":
        return labels
    count_of, cleaned, merged = Counter(labels.tolist()), dict[str, str](), []
    for group in lookalike_groups(count_of):
        usual = max(group, key=lambda label: (count_of[label], label.strip(" ."), -len(label)))
        cleaned |= dict.fromkeys(group, usual.strip())
        merged += [
            f"{label!r} as {usual.strip()!r}" for label in group if label.strip() != usual.strip()
        ]
    if merged:
        warn_user(
            f"{source}: read the labels {', '.join(merged[:10])}{', ...' * (len(merged) > 10)}. "
            "To keep the labels as written, name their column in text_columns=."
        )
    floats = [label for label in cleaned if _WHOLE_FLOAT.fullmatch(label)]
    if floats and all(map(str.isdecimal, cleaned.keys() - floats)):
        warn_user(
            f"{source}: whole-number labels are written as floats, such as {floats[0]!r}, and stay "
            "text, which matches no other spelling of the number. Save them as integers "
            "(fmt='%d' in np.savetxt), or convert them with .astype(float).astype(int)."
        )
    if all(label == usual for label, usual in cleaned.items()):
        return labels
    return np.array(
        [cleaned[label] for label in labels.tolist()], object if labels.dtype == object else str
    )
