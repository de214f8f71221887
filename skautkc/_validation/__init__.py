"""Checks of users' input that more than one module needs."""

from skautkc._validation.scalars import (
    check_choice,
    check_count,
    check_flag,
    check_number,
    draw_seed,
    is_auto,
)
from skautkc._validation.targets import (
    as_array,
    check_labels,
    encode_known_labels,
    encode_labels,
    find_columns,
    label_kind,
    list_labels,
    partial_fit_classes,
    plain_labels,
    require_two_classes,
    with_added_classes,
)
from skautkc._validation.weights import check_sample_weight, training_weights

__all__ = [
    "as_array",
    "check_choice",
    "check_count",
    "check_flag",
    "check_labels",
    "check_number",
    "check_sample_weight",
    "draw_seed",
    "encode_known_labels",
    "encode_labels",
    "find_columns",
    "is_auto",
    "label_kind",
    "list_labels",
    "partial_fit_classes",
    "plain_labels",
    "require_two_classes",
    "training_weights",
    "with_added_classes",
]
