"""What the user says about the columns."""

import os
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from skautkc._columns.rows import RawRows
from skautkc._validation import is_auto


@dataclass(frozen=True)
class ColumnOptions:
    """An estimator's column parameters, as they were given."""

    categorical_features: object = "auto"
    text_features: object = "auto"
    text_encoder: object = None


@dataclass(frozen=True)
class ColumnChoices:
    """`ColumnOptions`, checked against the columns of X.

    Naming some columns leaves the others to be detected. Naming none turns that kind off.
    """

    categories: frozenset[int]
    texts: frozenset[int]
    detects_categories: bool
    detects_texts: bool
    text_encoder: str | None

    @classmethod
    def resolve(cls, options: ColumnOptions, X: RawRows) -> "ColumnChoices":
        categories = _positions(options.categorical_features, "categorical_features", X)
        texts = _positions(options.text_features, "text_features", X)
        if categories & texts:
            raise ValueError(
                f"Column {X.name(min(categories & texts))!r} is in both categorical_features and "
                "text_features. Leave it out of one."
            )
        if X.is_sparse and (categories or texts):
            raise ValueError(
                "A sparse X holds only numbers, so categorical_features and text_features cannot "
                "name its columns. Pass a frame or a dense array."
            )
        encoder = options.text_encoder
        if not (encoder is None or (isinstance(encoder, str | os.PathLike) and encoder != "")):
            raise ValueError(
                "text_encoder must be None, or the name or folder of a sentence-transformers "
                f"model; got {encoder!r}."
            )
        return cls(
            categories,
            texts,
            detects_categories=bool(categories) or is_auto(options.categorical_features),
            detects_texts=bool(texts) or is_auto(options.text_features),
            text_encoder=None if encoder is None else os.fspath(encoder),
        )


def _positions(chosen: object, parameter: str, X: RawRows) -> frozenset[int]:
    if chosen is None or is_auto(chosen):
        return frozenset()
    if isinstance(chosen, str) or not np.iterable(chosen):
        raise ValueError(
            f"{parameter} must be 'auto' or a list of column names or positions; got {chosen!r}. "
            f"For one column, write [{chosen!r}]."
        )
    listed = list(chosen)
    if listed and all(isinstance(item, bool | np.bool_) for item in listed):
        if len(listed) != X.n_columns:
            raise ValueError(
                f"{parameter} is a mask of {len(listed)} values, but X has {X.n_columns} columns."
            )
        return frozenset(np.flatnonzero(listed).tolist())
    by_name = {} if X.names is None else {name: at for at, name in enumerate(X.names)}
    positions = set()
    for item in listed:
        if isinstance(item, str) and item in by_name:
            positions.add(by_name[item])
        elif isinstance(item, Integral) and -X.n_columns <= int(item) < X.n_columns:
            positions.add(int(item) % X.n_columns)
        else:
            known = f"X has {X.n_columns} columns" + ("" if by_name else ", which have no names")
            raise ValueError(f"{parameter} names {item!r}, which is not a column: {known}.")
    return frozenset(positions)
