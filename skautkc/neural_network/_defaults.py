"""What "auto" means. The values were chosen on validation data, and may improve in a release."""

import math
from typing import Any


def suggest_network(n_features: int, is_sparse: bool) -> dict[str, Any]:
    """Few features need depth to combine them. Many need regularising, and one layer is enough."""
    if is_sparse:
        # The first layer has a row of weights for each feature.
        width = 256 if n_features <= 200_000 else None
        return {
            "hidden_layer_sizes": (width,) if width else (),
            "dropout": 0.5,
            "input_dropout": 0.2,
        }
    if n_features < 128:
        return {"hidden_layer_sizes": (512, 256), "dropout": 0.1, "input_dropout": 0.0}
    return {"hidden_layer_sizes": (1024,), "dropout": 0.3, "input_dropout": 0.2}


def suggest_for_features(
    n_rows: int, architecture: dict[str, Any], optimizer: str | None
) -> dict[str, Any]:
    is_sparse = architecture["sparse_input"]
    batch_size = min(256, max(32, 2 ** math.ceil(math.log2(n_rows / 16))))
    steps_per_epoch = math.ceil(n_rows / batch_size)
    n_steps = 800 if is_sparse else 3000
    if optimizer == "sgd":
        lr, weight_decay = (10.0, 1e-5) if is_sparse else (0.1, 1e-4)
    else:
        lr, weight_decay = (1e-2, 0.1) if is_sparse else (3e-3, 0.2)
    return {
        "batch_size": batch_size,
        "max_epochs": min(60, max(10, round(n_steps / steps_per_epoch))),
        "lr": lr,
        "weight_decay": weight_decay,
        "label_smoothing": 0.1,
        "cross_entropy_epochs": 0.7,
    }


def suggest_for_images(n_images: int, is_frozen: bool, optimizer: str | None) -> dict[str, Any]:
    batch_size = min(128, max(16, 2 ** math.ceil(math.log2(n_images / 64))))
    if optimizer == "sgd":
        lr, weight_decay = 0.03, 5e-4
    else:
        lr, weight_decay = (1e-2 if is_frozen else 2e-3 * math.sqrt(batch_size / 128)), 0.05
    return {
        "batch_size": batch_size,
        "max_epochs": 10,
        "lr": lr,
        "weight_decay": weight_decay,
        "label_smoothing": 0.1,
        "cross_entropy_epochs": 0.7,
    }


def suggest_image_size(typical_side: int) -> int:
    """Small images gain from being enlarged: a backbone shrinks its input 32 times."""
    return max(96, 32 * math.ceil(typical_side / 32))
