"""What "auto" means for images."""

import math

from skautkc.neural_network._settings import Suggestion


def suggest_for_images(n_images: int, is_frozen: bool, optimizer: str | None) -> Suggestion:
    batch_size = min(128, max(16, 2 ** math.ceil(math.log2(n_images / 64))))
    if optimizer == "sgd":
        lr, weight_decay = 0.03, 5e-4
    else:
        lr, weight_decay = (1e-2 if is_frozen else 2e-3 * math.sqrt(batch_size / 128)), 0.05
    return Suggestion(
        batch_size=batch_size,
        max_epochs=min(20, max(5, round(2000 / math.ceil(n_images / batch_size)))),
        lr=lr,
        weight_decay=weight_decay,
        label_smoothing=0.1,
        cross_entropy_epochs=0.7,
    )


def suggest_image_size(typical_side: int) -> int:
    """Small images gain from being enlarged: a backbone shrinks its input 32 times."""
    return max(96, 32 * math.ceil(typical_side / 32))
