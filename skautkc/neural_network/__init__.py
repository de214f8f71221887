"""Neural classifiers that train with a cross-entropy warm-up and then a top-k loss."""

from importlib import import_module
from typing import TYPE_CHECKING

from skautkc.neural_network._table_classifier import AUTKCClassifier

if TYPE_CHECKING:
    from skautkc.neural_network._callbacks import StopTraining
    from skautkc.neural_network._image_classifier import AUTKCImageClassifier
    from skautkc.neural_network._modules import (
        Densify,
        Dropout,
        Float32Linear,
        Rescale,
        SparseInputLinear,
        SplitColumns,
        Waves,
    )

__all__ = [
    "AUTKCClassifier",
    "AUTKCImageClassifier",
    "Densify",
    "Dropout",
    "Float32Linear",
    "Rescale",
    "SparseInputLinear",
    "SplitColumns",
    "StopTraining",
    "Waves",
]

# These need torch, which a fitted AUTKCClassifier does not, so they load on first use.
_HOMES = dict.fromkeys(__all__, "neural_network._modules") | {
    "AUTKCImageClassifier": "neural_network._image_classifier",
    "StopTraining": "neural_network._callbacks",
    "Shrink": "_migrations.pickles",
    "Standardize": "_migrations.pickles",
}


def __getattr__(name: str) -> type:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from skautkc._optional import require_torch

    require_torch(name)
    return getattr(import_module(f"skautkc.{_HOMES[name]}"), name)
