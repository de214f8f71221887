"""What "auto" means. The values were chosen on validation data, and may improve in a release."""

import math
from typing import Any, NamedTuple

_MANY_FEATURES = 128
_FEW_ROWS = 10_000
# A hidden layer has a row of weights for each feature, and AdamW keeps three more copies.
_MAX_FIRST_LAYER_WEIGHTS = 2**26


def suggest_network(n_rows: int, n_features: int, is_sparse: bool, hidden: Any) -> dict[str, Any]:
    """Few features need depth to combine them. Many need dropout, and one layer is enough.

    `hidden` is the user's choice of layers, or None.
    """
    layers: tuple[int, ...]
    if n_features < _MANY_FEATURES:
        is_oversized = hidden is None and n_rows < _FEW_ROWS / 2
        layers, dropout, input_dropout = (512, 256), (0.3 if is_oversized else 0.1), 0.0
    elif is_sparse:
        layers, dropout, input_dropout = (256,), 0.5, 0.4
    else:
        layers, dropout, input_dropout = (1024,), 0.3, 0.2
    if hidden is None:
        hidden = layers if n_features * layers[0] <= _MAX_FIRST_LAYER_WEIGHTS else ()
    if not hidden:
        dropout, input_dropout = 0.0, (input_dropout / 2 if is_sparse else 0.0)
    return {"hidden_layer_sizes": hidden, "dropout": dropout, "input_dropout": input_dropout}


class _Recipe(NamedTuple):
    n_steps: int
    label_smoothing: float
    adamw: tuple[float, float]
    """The learning rate and the weight decay."""
    sgd: tuple[float, float]


def _recipe(architecture: dict[str, Any]) -> _Recipe:
    is_linear, norm = architecture["hidden_layer_sizes"] == (), architecture["sparse_row_norm"]
    is_wide = architecture["n_features"] >= _MANY_FEATURES
    if norm is None and is_linear:
        return _Recipe(4000, 0.0, (1e-3, 0.3) if is_wide else (0.1, 1e-3), (0.1, 1e-4))
    if norm is None:
        return _Recipe(4000, 0.1, (3e-3, 0.3) if is_wide else (1e-2, 0.05), (0.1, 1e-4))
    if is_linear:
        return _Recipe(400, 0.1, (1 / norm, 3e-3 * norm), (30 / norm**2, 3e-6 * norm**2))
    return _Recipe(1000, 0.0, (1e-2, 0.03), (2 / norm, 1e-5))


def suggest_for_features(
    n_rows: int, architecture: dict[str, Any], optimizer: str | None
) -> dict[str, Any]:
    recipe = _recipe(architecture)
    batch_size = min(256, max(32, 2 ** math.ceil(math.log2(n_rows / 16))))
    steps_per_epoch = math.ceil(n_rows / batch_size)
    max_epochs = min(60, max(10, round(recipe.n_steps / steps_per_epoch)))
    lr, weight_decay = recipe.sgd if optimizer == "sgd" else recipe.adamw
    # Weight decay acts at every step, so more rows need less of it.
    length = max_epochs * steps_per_epoch / recipe.n_steps
    if length > 1:
        weight_decay /= length
    elif architecture["hidden_layer_sizes"] and not architecture["sparse_input"]:
        # An MLP overfits few rows, the more so where classes overlap.
        if architecture["n_features"] >= _MANY_FEATURES:
            lr, weight_decay = lr * math.sqrt(max(length, 0.1)), weight_decay / max(length, 0.1)
        elif n_rows < _FEW_ROWS:
            weight_decay *= min(16, (_FEW_ROWS / n_rows) ** 2)
    return {
        "batch_size": batch_size,
        "max_epochs": max_epochs,
        "lr": float(f"{lr:.2g}"),
        "weight_decay": float(f"{weight_decay:.2g}"),
        "label_smoothing": recipe.label_smoothing,
        "cross_entropy_epochs": 0.7,
    }


def suggest_adamw_options(architecture: dict[str, Any], lr: float) -> dict[str, float]:
    """With its usual eps, AdamW gives a rare feature steps as long as a common one's, and overfits.

    A larger eps caps the steps at those of SGD with the rate lr / eps.
    """
    norm = architecture["sparse_row_norm"]
    if norm is None:
        return {}
    return {"eps": lr * norm**2 / 300 if architecture["hidden_layer_sizes"] == () else lr / 30}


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
