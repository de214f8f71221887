"""What "auto" meant for rows of features."""

import math
from typing import NamedTuple

from skautkc.neural_network._feature_spec import FeatureSpec
from skautkc.neural_network._mlp import Shape
from skautkc.neural_network._settings import Suggestion

_MANY_FEATURES = 128
_FEW_ROWS = 10_000
# A hidden layer has a row of weights for each feature, and AdamW keeps three more copies.
_MAX_FIRST_LAYER_WEIGHTS = 2**26


def suggest_network(
    n_rows: int, n_features: int, is_sparse: bool, hidden: tuple[int, ...] | None
) -> Shape:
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
    return Shape(hidden_layer_sizes=hidden, dropout=dropout, input_dropout=input_dropout)


class _Recipe(NamedTuple):
    n_steps: int
    label_smoothing: float
    adamw: tuple[float, float]
    """The learning rate and the weight decay."""
    sgd: tuple[float, float]


def _recipe(spec: FeatureSpec) -> _Recipe:
    is_linear, norm = spec.hidden_layer_sizes == (), spec.sparse_row_norm
    is_wide = spec.n_features >= _MANY_FEATURES
    if norm is None and is_linear:
        return _Recipe(4000, 0.0, (1e-3, 0.3) if is_wide else (0.1, 1e-3), (0.1, 1e-4))
    if norm is None:
        return _Recipe(4000, 0.1, (3e-3, 0.3) if is_wide else (1e-2, 0.05), (0.1, 1e-4))
    if is_linear:
        return _Recipe(400, 0.1, (1 / norm, 3e-3 * norm), (30 / norm**2, 3e-6 * norm**2))
    return _Recipe(1000, 0.0, (1e-2, 0.03), (2 / norm, 1e-5))


def suggest_for_features(n_rows: int, spec: FeatureSpec, optimizer: str | None) -> Suggestion:
    recipe = _recipe(spec)
    batch_size = min(256, max(32, 2 ** math.ceil(math.log2(n_rows / 16))))
    steps_per_epoch = math.ceil(n_rows / batch_size)
    max_epochs = min(60, max(10, round(recipe.n_steps / steps_per_epoch)))
    lr, weight_decay = recipe.sgd if optimizer == "sgd" else recipe.adamw
    # Weight decay acts at every step, so more rows need less of it.
    length = max_epochs * steps_per_epoch / recipe.n_steps
    if length > 1:
        weight_decay /= length
    elif spec.hidden_layer_sizes and not spec.sparse_input:
        # An MLP overfits few rows, the more so where classes overlap.
        if spec.n_features >= _MANY_FEATURES:
            lr, weight_decay = lr * math.sqrt(max(length, 0.1)), weight_decay / max(length, 0.1)
        elif n_rows < _FEW_ROWS:
            weight_decay *= min(16, (_FEW_ROWS / n_rows) ** 2)
    return Suggestion(
        batch_size=batch_size,
        max_epochs=max_epochs,
        lr=float(f"{lr:.2g}"),
        weight_decay=float(f"{weight_decay:.2g}"),
        label_smoothing=recipe.label_smoothing,
        cross_entropy_epochs=0.7,
    )


def suggest_adamw_eps(spec: FeatureSpec, lr: float) -> float | None:
    """With its usual eps, AdamW gives a rare feature steps as long as a common one's, and overfits.

    A larger eps caps the steps at those of SGD with the rate lr / eps.
    """
    norm = spec.sparse_row_norm
    if norm is None:
        return None
    return lr * norm**2 / 300 if spec.hidden_layer_sizes == () else lr / 30
