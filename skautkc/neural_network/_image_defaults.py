"""What "auto" means for images."""

import math

import numpy as np

from skautkc._vision.description import BackboneFacts
from skautkc._vision.images import typical_side
from skautkc.neural_network._settings import Suggestion

_GENTLE_ADAMW_LR, _GENTLE_SGD_LR, _HEAD_LR = 1e-5, 1e-6, 1e-3


def suggest_for_images(
    n_images: int, optimizer: str | None, *, is_frozen: bool, is_delicate: bool
) -> Suggestion:
    """`is_delicate`: the weights of a pretrained transformer are trained."""
    batch_size = min(128, max(16, 2 ** math.ceil(math.log2(n_images / 64))))
    if optimizer == "sgd":
        lr, weight_decay = (_GENTLE_SGD_LR if is_delicate else 0.03), 5e-4
    elif is_frozen:
        lr, weight_decay = 1e-2, 0.05
    elif is_delicate:
        lr, weight_decay = _GENTLE_ADAMW_LR * math.sqrt(batch_size / 16), 0.05
    else:
        lr, weight_decay = 2e-3 * math.sqrt(batch_size / 128), 0.05
    return Suggestion(
        batch_size=batch_size,
        max_epochs=min(20, max(5, round(2000 / math.ceil(n_images / batch_size)))),
        lr=lr,
        weight_decay=weight_decay,
        label_smoothing=0.1,
        cross_entropy_epochs=0.7,
    )


def suggest_head_scale(optimizer: str | None, lr: float | None) -> float:
    """For a pretrained transformer. An `lr` of None is the automatic one.

    At the rate that such a backbone bears, a new head hardly learns, and its noisy gradients
    spoil the features meanwhile. Larger inputs speed the head up, with one rate for all weights:
    in proportion under AdamW, and by their square under SGD.
    """
    if optimizer == "sgd":
        return math.sqrt(max(1.0, _HEAD_LR / (lr or _GENTLE_SGD_LR)))
    return 1.0 if optimizer is None else max(1.0, _HEAD_LR / (lr or _GENTLE_ADAMW_LR))


def suggest_image_size(backbone: BackboneFacts, images: np.ndarray) -> int:
    """Small images gain from being enlarged: a convolutional network shrinks them 32 times."""
    size = backbone.natural_size(images)
    if backbone.preprocessing.fixed_input_size:
        return size
    return min(size, max(96, 32 * math.ceil(typical_side(images) / 32)))
