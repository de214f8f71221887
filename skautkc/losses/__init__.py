"""Top-k losses as torch modules. Each takes raw scores and class indices, like torch's own."""

from skautkc.losses._autkc import AUTKCLoss, SigmoidAUTKCLoss
from skautkc.losses._entropy import CrossEntropyLoss, TopKEntropyLoss, TruncatedEntropyLoss
from skautkc.losses._hinge import TopKHingeLoss
from skautkc.losses._mixed import MixedLoss
from skautkc.losses._names import LOSS_NAMES, make_loss
from skautkc.losses._smoothed_hinge import NoisedTopKHingeLoss, SmoothTopKHingeLoss

__all__ = [
    "LOSS_NAMES",
    "AUTKCLoss",
    "CrossEntropyLoss",
    "MixedLoss",
    "NoisedTopKHingeLoss",
    "SigmoidAUTKCLoss",
    "SmoothTopKHingeLoss",
    "TopKEntropyLoss",
    "TopKHingeLoss",
    "TruncatedEntropyLoss",
    "make_loss",
]
