"""What "auto" means. The values were chosen on validation data, and may improve in a release."""

import math
from typing import Any

_MANY_FEATURES = 128
# A hidden layer has a row of weights for each feature, and AdamW keeps three more copies.
_MAX_FIRST_LAYER_WEIGHTS = 2**26


def suggest_network(n_features: int, is_sparse: bool, hidden: Any) -> dict[str, Any]:
    """Few features need depth to combine them. Many need dropout, and one layer is enough.

    `hidden` is the user's choice of layers, or None.
    """
    if n_features < _MANY_FEATURES:
        layers, dropout, input_dropout = (512, 256), 0.1, 0.0
    elif is_sparse:
        layers, dropout, input_dropout = (256,), 0.5, 0.4
    else:
        layers, dropout, input_dropout = (1024,), 0.3, 0.2
    if hidden is None:
        hidden = layers if n_features * layers[0] <= _MAX_FIRST_LAYER_WEIGHTS else ()
    if not hidden:
        dropout, input_dropout = 0.0, (input_dropout / 2 if is_sparse else 0.0)
    return {"hidden_layer_sizes": hidden, "dropout": dropout, "input_dropout": input_dropout}


def suggest_for_features(
    n_rows: int, architecture: dict[str, Any], optimizer: str | None
) -> dict[str, Any]:
    is_linear, norm = architecture["hidden_layer_sizes"] == (), architecture["sparse_row_norm"]
    is_wide = architecture["n_features"] >= _MANY_FEATURES
    # Each pair is a learning rate and a weight decay.
    if norm is None and is_linear:
        n_steps, adamw, sgd = 4000, ((1e-3, 0.3) if is_wide else (0.1, 1e-3)), (0.1, 1e-4)
    elif norm is None:
        n_steps, adamw, sgd = 4000, ((3e-3, 0.3) if is_wide else (1e-2, 0.05)), (0.1, 1e-4)
    elif is_linear:
        n_steps, adamw, sgd = 400, (1 / norm, 3e-3 * norm), (30 / norm**2, 3e-6 * norm**2)
    else:
        n_steps, adamw, sgd = 1000, (1e-2, 0.1), (2 / norm, 1e-5)
    lr, weight_decay = sgd if optimizer == "sgd" else adamw
    batch_size = min(256, max(32, 2 ** math.ceil(math.log2(n_rows / 16))))
    return {
        "batch_size": batch_size,
        "max_epochs": min(60, max(10, round(n_steps / math.ceil(n_rows / batch_size)))),
        "lr": lr,
        "weight_decay": weight_decay,
        "label_smoothing": 0.0,
        "cross_entropy_epochs": 0.7,
    }


def suggest_adamw_options(architecture: dict[str, Any], lr: float) -> dict[str, float]:
    """With its usual eps, AdamW gives a rare feature steps as long as a common one's, and overfits.

    A larger eps caps the steps at those of SGD with the rate lr / eps.
    """
    norm = architecture["sparse_row_norm"]
    if norm is None:
        return {}
    return {"eps": lr * norm**2 / 300 if architecture["hidden_layer_sizes"] == () else lr / 100}


def suggest_for_images(n_images: int, is_frozen: bool, optimizer: str | None) -> dict[str, Any]:
    batch_size = min(128, max(16, 2 ** math.ceil(math.log2(n_images / 64))))
    if optimizer == "sgd":
        lr, weight_decay = 0.03, 5e-4
    else:
        lr, weight_decay = (1e-2 if is_frozen else 2e-3 * math.sqrt(batch_size / 128)), 0.05
    return {
        "batch_size": batch_size,
        "max_epochs": min(20, max(5, round(2000 / math.ceil(n_images / batch_size)))),
        "lr": lr,
        "weight_decay": weight_decay,
        "label_smoothing": 0.1,
        "cross_entropy_epochs": 0.7,
    }


def suggest_image_size(typical_side: int) -> int:
    """Small images gain from being enlarged: a backbone shrinks its input 32 times."""
    return max(96, 32 * math.ceil(typical_side / 32))
