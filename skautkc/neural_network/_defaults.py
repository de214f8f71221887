"""What "auto" means for tables and text. The number of epochs is only a start: see `_trial`."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

from skautkc.neural_network._architecture import MANY_COLUMNS, MANY_NUMBERS, Architecture

if TYPE_CHECKING:
    from skautkc.neural_network._settings import Values

_MAX_FIRST_LAYER_WEIGHTS = 2**28
_MANY_ENTRIES = 30
_AMPLE_ROWS = 12_000


def suggest_network(
    n_rows: int, columns: Architecture, hidden: tuple[int, ...] | None
) -> Architecture:
    """Few columns need depth to combine them. Many need dropout, and one layer is enough.

    `hidden` is the user's choice of layers, or None.
    """
    n_columns = columns.dense_width + len(columns.sparse_columns)
    layers: tuple[int, ...]
    has_many_numbers = len(columns.dense_columns) >= MANY_NUMBERS
    is_wide = has_many_numbers or columns.is_like_text
    is_huge = columns.reads_terms or n_columns > 4 * MANY_COLUMNS
    if is_wide:
        layers, dropout = ((256,), 0.5) if is_huge else ((1024,), 0.3)
    else:
        layers = (256 if is_huge else 512, 256)
        # These layers are too large for few rows, as the user's own need not be.
        excess = min(4.0, max(0.0, math.log2(_AMPLE_ROWS / n_rows))) if hidden is None else 0.0
        dropout = round(0.1 + 0.06 * excess, 2)
    if hidden is None:
        is_too_large = n_columns * layers[0] > _MAX_FIRST_LAYER_WEIGHTS
        hidden = () if is_too_large and columns.n_classes < layers[0] else layers
    # A row can spare some of its values in so far as it has many.
    input_dropout = 0.4 * min(1.0, columns.entries_per_row / _MANY_ENTRIES)
    if columns.reads_terms:
        share = min(1.0, columns.entries_per_row / (2 * _MANY_ENTRIES))
        scarcity = min(1.0, 2 * _AMPLE_ROWS / n_rows)  # many rows need less noise
        dropout = input_dropout = round(0.5 * math.sqrt(share) * scarcity ** (1 / 3), 2)
    if hidden and has_many_numbers:
        # Noise in the input stands in for rows, so more rows need less of it.
        input_dropout = max(input_dropout, 0.2 * min(1.0, math.sqrt(_AMPLE_ROWS / n_rows)))
    elif not is_wide:  # unlike n-grams, these columns seldom stand in for each other
        input_dropout = min(input_dropout, 0.2) if hidden else input_dropout / 2
    return replace(
        columns,
        hidden_layer_sizes=hidden,
        dropout=dropout if hidden else 0.0,
        input_dropout=round(input_dropout, 2),
    )


def with_one_wide_layer(architecture: Architecture) -> Architecture:
    """What a small table's trial compares with the two layers that are suggested for it."""
    return replace(architecture, hidden_layer_sizes=(1024,), dropout=0.1)


def suggest_training(n_rows: int, architecture: Architecture, optimizer: str | None) -> "Values":
    is_linear, n_numbers = architecture.hidden_layer_sizes == (), len(architecture.dense_columns)
    has_many_numbers, is_text = n_numbers >= MANY_NUMBERS, architecture.reads_terms
    is_wide = has_many_numbers or architecture.is_like_text
    # With its usual eps, AdamW gives a rare column steps as long as a common one's.
    eps = 1e-4
    # Weight decay acts at every step, so more rows need less of it.
    share = min(1.0, _AMPLE_ROWS / n_rows)
    if optimizer == "sgd":
        lr, weight_decay = (0.1, 1e-4) if n_numbers else (0.5, 1e-5)
    elif is_linear and is_text and not has_many_numbers:
        lr, weight_decay, eps = 0.5, 0.004 * share, 1e-3
    elif is_linear:
        lr = min(0.1, 1.6 / max(1.0, n_numbers + architecture.entries_per_row))
        weight_decay = 0.1 if has_many_numbers else 0.02 if is_wide else 1e-3
        eps = 2e-3 if architecture.is_like_text else eps  # it has no dropout to hold it back
    elif is_text:
        lr, weight_decay, eps = 0.01 if has_many_numbers else 0.02, 0.28 * share, 1e-5
    elif is_wide:
        lr, weight_decay = 0.004, 0.2
    else:
        lr, weight_decay = 0.01, min(0.8, 0.05 * _AMPLE_ROWS / n_rows)
    batch_size = min(256, max(32, 2 ** math.ceil(math.log2(n_rows / 16))))
    n_steps = 1500 if is_text else 4000
    values = {
        "batch_size": batch_size,
        "max_epochs": min(60, max(10, round(n_steps / math.ceil(n_rows / batch_size)))),
        "lr": float(f"{lr:.2g}"),
        "weight_decay": float(f"{weight_decay:.2g}"),
        "label_smoothing": 0.1 if is_wide else 0.0 if is_linear else 0.05,
        "cross_entropy_epochs": 0.7,
        "lazy": int(architecture.is_ours),
    }
    return values | {"eps": eps} if architecture.has_sparse_part else values
