"""Finds a checkpoint of format 1 or 2, and gives it in today's format.

Their names are hashes of the encoded rows, and in format 1 also of what each "auto" came to. So the
rules that made those are frozen here, and run only for a folder that holds such a file. Nothing
here may change a number.
"""

import math
import warnings
from collections.abc import Callable, Collection
from contextlib import suppress

import numpy as np
import torch
from scipy import sparse
from sklearn.utils import check_array

from skautkc._columns import Encoder, RawRows, Table
from skautkc._devices import cpu_copy, seeded_global_generator
from skautkc._held_out import hold_out
from skautkc._migrations.columns import encoder_of_format_2
from skautkc._migrations.networks import (
    ADDED_PARAMS,
    State,
    encoder_of_numbers,
    upgrade_architecture,
)
from skautkc._state.fingerprint import fingerprint
from skautkc._validation import is_auto
from skautkc._vision.backbones import look_up
from skautkc._vision.images import typical_side
from skautkc.neural_network._architecture import Architecture
from skautkc.neural_network._checkpoints import (
    AFTER_WARMUP,
    Checkpoint,
    cells_of,
    encoder_choices,
    pretrained_of,
    read_checkpoint,
)
from skautkc.neural_network._modules import row_module
from skautkc.neural_network._optimizers import own_defaults
from skautkc.neural_network._settings import count_warmup, users_code
from skautkc.neural_network._updates import with_new_columns

_NAME = "[0-9a-f]" * 32 + ".checkpoint"


def find_old_checkpoint(fit: Checkpoint) -> State | None:
    """A fit that got no further than its trial has nothing but "findings"."""
    model, rows = fit.model, fit.rows
    prefixes = {_find_format_1: [""], _find_format_2: ["fit-", "shared/warmup-", "shared/length-"]}
    for find, own in prefixes.items():
        if not any(any(fit.folder.glob(prefix + _NAME)) for prefix in own):
            continue
        kept, held_out = rows.positions, np.empty(0, np.int64)
        if model.early_stopping and fit.valid is None:
            seed = fit.seed if model._hold_out_seed is None else model._hold_out_seed
            kept, held_out = hold_out(rows.positions, rows.codes, model.validation_fraction, seed)
        with warnings.catch_warnings(action="ignore"):
            stored = find(fit, kept, held_out)
        if stored is not None:
            flips = model.augment == "shift"  # as it then did
            stored.get("choices", {}).update(held_out=held_out, augment=flips or None)
            return stored
    return None


def _find_format_2(fit: Checkpoint, kept: np.ndarray, held_out: np.ndarray) -> State | None:
    model, encoder, n_earlier, weights = fit.model, fit.model._encoder, 0, {}
    try:
        if isinstance(fit.rows.inputs, RawRows) and encoder is None:
            encoder = encoder_of_format_2(fit.rows.inputs, model.get_params(deep=False), kept)
        encode = (lambda X: _features(encoder.transform(X))) if encoder else cells_of
        data = _contents(fit, encode, kept, held_out)
    except (TypeError, ValueError):
        return None  # that release refused this input
    if model.__sklearn_is_fitted__():
        n_earlier, weights = len(model.history_), _warm_weights(fit, kept)
    pretrained = pretrained_of(model, lambda path: fingerprint(np.fromfile(path, np.uint8)))
    start = fingerprint([[fit.seed, n_earlier, weights, pretrained], model.classes_, data])

    def read(kind: str, without: Collection[str] = ()) -> State | None:
        name = fingerprint([type(model), _changed_params(fit, without), start])
        return read_checkpoint(fit.folder / f"{kind}-{name}.checkpoint")

    stored, is_shared = read("fit"), False
    if stored is None and fit.shares_warmup:
        stored, is_shared = read("shared/warmup", AFTER_WARMUP), True
    if stored is None:
        length = read("shared/length", {*AFTER_WARMUP, "cross_entropy_epochs"})
        return length and {"findings": {"max_epochs": length["max_epochs"]}}
    module = getattr(model, "module", None)
    network = stored["choices"]["network"] | {"module": module, "module_params": {}}
    return _upgraded(stored, network, stored["choices"]["settings"], encoder, is_shared)


def _warm_weights(fit: Checkpoint, kept: np.ndarray) -> State:
    """Format 2 named a warm start by its weights once they had taken in the rows' new columns."""
    network = fit.model._network
    if network.architecture.backbone is None:
        rows = fit.model._encode_as_fitted(fit.rows.take(kept), network.architecture)
        places = np.arange(len(network.architecture.sparse_columns))
        network = with_new_columns(network, None, rows, places)[0]
    return network.weights


def _features(table: Table) -> object:
    """The last bits of embeddings vary by machine, so the n-grams stand for their texts."""
    numbers, terms = table.numbers, table.sparse
    if table.categories.size:
        terms = sparse.hstack([table.one_hot(), terms], format="csr")
    if table.embeddings.size:
        return (numbers if numbers.size else table.embeddings[:, :0]), terms
    if table.categories.size or (numbers.size and terms.shape[1]):
        return numbers, terms
    return terms if terms.shape[1] else numbers if numbers.size else np.zeros((len(table), 1))


def _contents(
    fit: Checkpoint, encode: Callable[..., object], kept: np.ndarray, held_out: np.ndarray
) -> list[tuple[object, ...]]:
    rows, valid, X = fit.rows, fit.valid, encode(fit.rows.inputs)
    parts: list[tuple[object, ...]] = [(X, kept, rows.codes, rows.take(kept).weights)]
    if len(held_out):
        parts.append((X, held_out, rows.codes, rows.held_out(held_out).weights))
    elif valid is not None:
        parts.append((encode(valid.inputs), valid.positions, valid.codes, None))
    return parts


def _changed_params(fit: Checkpoint, without: Collection[str] = ()) -> State:
    """Both the old and the new default of `augment` count as unchanged."""
    return fit.changed_params([*without, "augment"] if fit.model.augment is True else without)


def _upgraded(
    stored: State, network: State, settings: State, encoder: Encoder | None, is_shared: bool
) -> State:
    architecture, stored["weights"] = upgrade_architecture(network, stored["weights"])
    if stored.get("best_weights"):
        stored["best_weights"] = upgrade_architecture(network, stored["best_weights"])[1]
    values = {name: value for name, value in settings.items() if value is not None}
    if network.get("sparse_input") and stored.get("optimizer"):
        values["eps"] = stored["optimizer"]["param_groups"][0].get("eps")
    choices = {"architecture": architecture, "settings": values | {"temperature": 1.0}}
    return stored | {"choices": encoder_choices(encoder) | choices, "is_shared": is_shared}


def _find_format_1(fit: Checkpoint, kept: np.ndarray, held_out: np.ndarray) -> State | None:
    model, X, encoder = fit.model, fit.rows.inputs, None
    params, changed = model.get_params(deep=False), _changed_params(fit)
    for name, old_value in ADDED_PARAMS.items():
        value = changed.pop(name, old_value)
        if not (isinstance(value, int | float | tuple | None) and value == old_value):
            return None
    previous = model._network.architecture.to_state() if model.__sklearn_is_fitted__() else {}
    try:
        if isinstance(X, RawRows):
            data = _contents(fit, _matrix, kept, held_out)
            network = _network_of_rows(params, _matrix(X), previous)
            suggested = _suggest_for_rows(len(kept), network, params["optimizer"])
            encoder = encoder_of_numbers(network, X.names)
        else:
            data = _contents(fit, cells_of, kept, held_out)
            network = _network_of_images(params, X, previous.get("backbone"))
            suggested = _suggest_for_images(len(kept), params)
        network |= {"n_classes": len(model.classes_), "seed": previous.get("seed", fit.seed)}
        settings = _settings_of_format_1(params, suggested, is_warm=bool(previous))
    except (TypeError, ValueError):
        return None  # that release refused this input, such as a frame with strings
    n_earlier, weights = 0, {}
    if previous:
        n_earlier, weights = len(model.history_), model._network.weights
    elif encoder is None or users_code(model):  # the seed alone may not decide the first weights
        weights = _first_weights(fit, network)
    fixed = ("standardize.", "columns.", "buffer:")
    trained = {name: weight for name, weight in weights.items() if not name.startswith(fixed)}
    start = [network, trained, fit.seed, n_earlier]
    name = fingerprint([type(model), changed, settings, start, model.classes_, data])
    stored = read_checkpoint(fit.folder / f"{name}.checkpoint")
    settings["cross_entropy_weight"] = 0.0
    return stored and _upgraded(stored, network, settings, encoder, is_shared=False)


def _first_weights(fit: Checkpoint, network: State) -> State:
    architecture = Architecture(**upgrade_architecture(network, {})[0])
    with seeded_global_generator(fit.seed, torch.device("cpu")):
        if architecture.backbone is not None:
            return fit.model._first_module(architecture, fit.rows).state_dict()
        module = row_module(architecture).eval()
        with suppress(RuntimeError, IndexError), torch.no_grad():  # lazy layers get their shapes
            module(torch.zeros(2, architecture.n_features))
    return module.state_dict()


def _matrix(X: RawRows) -> np.ndarray:
    data = X.data.to_native() if hasattr(X.data, "to_native") else X.data
    matrix = check_array(data, accept_sparse="csr", ensure_all_finite=False)
    return matrix if matrix.dtype.kind in "fiub" else matrix.astype(float)


def _network_of_rows(params: State, X: np.ndarray, previous: State) -> State:
    is_sparse, is_ours = sparse.issparse(X), params["module"] is None
    if is_auto(standardize := params["standardize"]):
        standardize = True if not is_sparse else "shrink" if is_ours else False
        standardize = previous.get("standardize", standardize)
    sparse_input = is_sparse and standardize is not True and is_ours
    shape: State = dict.fromkeys(("hidden_layer_sizes", "dropout", "input_dropout"))
    if is_ours:
        hidden = params["hidden_layer_sizes"]
        hidden = None if is_auto(hidden) else tuple(map(int, np.atleast_1d(hidden)))
        suggested = previous or _suggest_shape(X.shape, is_sparse, hidden)
        shape["hidden_layer_sizes"] = suggested["hidden_layer_sizes"] if hidden is None else hidden
        for name in ("dropout", "input_dropout"):
            shape[name] = suggested[name] if is_auto(params[name]) else float(params[name])
        shape["dropout"] = shape["dropout"] if shape["hidden_layer_sizes"] else 0.0
    return shape | {
        "n_features": X.shape[1],
        "standardize": standardize,
        "sparse_input": sparse_input,
        "sparse_row_norm": _row_norm(X, standardize == "shrink") if sparse_input else None,
        "module": cpu_copy(params["module"]),
        "module_params": dict(params["module_params"] or {}),
    }


def _row_norm(X: sparse.csr_array, is_shrunk: bool) -> float:
    scale = np.ones(X.shape[1])
    if is_shrunk:
        np.maximum.at(scale, X.indices, np.abs(X.data, dtype=float))
    mean_square = np.square(X.data / scale[X.indices]).sum() / X.shape[0]
    return 2.0 ** round(np.log2(mean_square) / 2) if 0 < mean_square < np.inf else 1.0


def _suggest_shape(size: tuple[int, ...], is_sparse: bool, hidden: tuple[int, ...] | None) -> State:
    n_rows, n_features = size
    layers: tuple[int, ...]
    if n_features < 128:
        has_few_rows = hidden is None and n_rows < 5000
        layers, dropout, input_dropout = (512, 256), 0.3 if has_few_rows else 0.1, 0.0
    elif is_sparse:
        layers, dropout, input_dropout = (256,), 0.5, 0.4
    else:
        layers, dropout, input_dropout = (1024,), 0.3, 0.2
    if hidden is None:
        hidden = layers if n_features * layers[0] <= 2**26 else ()
    if not hidden:
        dropout, input_dropout = 0.0, (input_dropout / 2 if is_sparse else 0.0)
    return {"hidden_layer_sizes": hidden, "dropout": dropout, "input_dropout": input_dropout}


def _suggest_for_rows(n_rows: int, network: State, optimizer: object) -> State:
    hidden, norm = network["hidden_layer_sizes"], network["sparse_row_norm"]
    is_wide = network["n_features"] >= 128
    if norm is None and hidden == ():
        n_steps, smoothing, sgd = 4000, 0.0, (0.1, 1e-4)
        adamw = (1e-3, 0.3) if is_wide else (0.1, 1e-3)
    elif norm is None:
        n_steps, smoothing, sgd = 4000, 0.1, (0.1, 1e-4)
        adamw = (3e-3, 0.3) if is_wide else (1e-2, 0.05)
    elif hidden == ():
        n_steps, smoothing, sgd = 400, 0.1, (30 / norm**2, 3e-6 * norm**2)
        adamw = (1 / norm, 3e-3 * norm)
    else:
        n_steps, smoothing, sgd = 1000, 0.0, (2 / norm, 1e-5)
        adamw = (1e-2, 0.03)
    batch_size = min(256, max(32, 2 ** math.ceil(math.log2(n_rows / 16))))
    steps_per_epoch = math.ceil(n_rows / batch_size)
    max_epochs = min(60, max(10, round(n_steps / steps_per_epoch)))
    lr, weight_decay = sgd if optimizer == "sgd" else adamw
    length = max_epochs * steps_per_epoch / n_steps
    if length > 1:
        weight_decay /= length
    elif hidden and not network["sparse_input"]:
        if is_wide:
            lr, weight_decay = lr * math.sqrt(max(length, 0.1)), weight_decay / max(length, 0.1)
        elif n_rows < 10_000:
            weight_decay *= min(16, (10_000 / n_rows) ** 2)
    rates = {"lr": float(f"{lr:.2g}"), "weight_decay": float(f"{weight_decay:.2g}")}
    lengths = {"batch_size": batch_size, "max_epochs": max_epochs}
    return rates | lengths | {"label_smoothing": smoothing}


def _network_of_images(params: State, images: np.ndarray, previous: State | None) -> State:
    facts, size = look_up(params["backbone"], follow_renames=False), params["image_size"]
    if is_auto(size) and previous is not None:
        size = previous["framing"]["size"]
    elif is_auto(size):
        size = facts.input_size[-1]
        if not facts.fixed_input_size:
            size = min(size, max(96, 32 * math.ceil(typical_side(images) / 32)))
    description = facts.describe(int(size))
    description["framing"]["crop_pct"] = 1.0
    return {**description, "frozen": bool(params["freeze_backbone"])}


def _suggest_for_images(n_rows: int, params: State) -> State:
    batch_size = min(128, max(16, 2 ** math.ceil(math.log2(n_rows / 64))))
    lr = 1e-2 if params["freeze_backbone"] else 2e-3 * math.sqrt(batch_size / 128)
    lr, weight_decay = (0.03, 5e-4) if params["optimizer"] == "sgd" else (lr, 0.05)
    max_epochs = min(20, max(5, round(2000 / math.ceil(n_rows / batch_size))))
    rates = {"lr": lr, "weight_decay": weight_decay, "label_smoothing": 0.1}
    return rates | {"batch_size": batch_size, "max_epochs": max_epochs}


def _settings_of_format_1(params: State, suggested: State, is_warm: bool) -> State:
    suggested |= own_defaults(params["optimizer"], needs_lr=False)
    suggested |= {"cross_entropy_epochs": 0.7, "k": 5}
    chosen = {n: value if is_auto(params[n]) else params[n] for n, value in suggested.items()}
    max_epochs = int(chosen["max_epochs"])
    warmup = count_warmup(chosen["cross_entropy_epochs"], max_epochs)
    return {name: float(chosen[name]) for name in ("lr", "weight_decay", "label_smoothing")} | {
        "max_epochs": max_epochs,
        "batch_size": int(chosen["batch_size"]),
        "cross_entropy_epochs": 0 if is_warm or params["loss"] == "cross_entropy" else warmup,
        "k": int(chosen["k"]) if isinstance(params["loss"], str) else None,
    }
