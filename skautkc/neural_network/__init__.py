"""Neural classifiers that train with a cross-entropy warm-up and then a top-k loss."""

from skautkc._training.net import StopTraining
from skautkc.neural_network._features import AUTKCClassifier
from skautkc.neural_network._images import AUTKCImageClassifier
from skautkc.neural_network._input_layers import Densify, Rescale, SplitColumns, Waves
from skautkc.neural_network._layers import (
    Dropout,
    Float32Linear,
    Shrink,
    SparseInputLinear,
    Standardize,
)

__all__ = [
    "AUTKCClassifier",
    "AUTKCImageClassifier",
    "Densify",
    "Dropout",
    "Float32Linear",
    "Rescale",
    "Shrink",
    "SparseInputLinear",
    "SplitColumns",
    "Standardize",
    "StopTraining",
    "Waves",
]
