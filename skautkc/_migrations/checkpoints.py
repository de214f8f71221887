"""Finds a checkpoint of format 1 or 2, and gives it in today's format.

Their names are hashes of the encoded rows, and in format 1 also of what each "auto" came to. So the
rules that made those are frozen here, and run only for a folder that holds such a file. Nothing
here may change a number.
"""

import hashlib
import inspect
import math
import os
import warnings
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from numbers import Integral
from pathlib import Path

import numpy as np
import torch
from scipy import sparse
from sklearn.utils import check_array

from skautkc._columns import ColumnOptions, Encoder, RawRows, Table
from skautkc._devices import cpu_copy, seeded_global_generator
from skautkc._held_out import hold_out
from skautkc._migrations.columns import fit_encoder_of_format_2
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
from skautkc.neural_network._base import NeuralClassifier
from skautkc.neural_network._batches import Rows
from skautkc.neural_network._modules import row_module

Read = Callable[[Path], State | None]

_IGNORED = {"checkpoint_dir", "compile", "device", "n_jobs", "verbose", "random_state"}
_IGNORED |= {"pretrained", "warm_start"}
_AFTER_WARMUP = {"loss", "k", "loss_params", "cross_entropy_weight"}
_HASH = "[0-9a-f]" * 32


def find_old_checkpoint(
    model: NeuralClassifier, rows: Rows, valid: Rows | None, seed: int, folder: Path, read: Read
) -> State | None:
    """`rows` and `valid` are as the user gave them, and `read` opens a file if it is there.

    A fit that got no further than its trial has nothing but "findings".
    """
    finders = {
        _find_format_1: [f"{_HASH}.checkpoint"],
        _find_format_2: [
            f"fit-{_HASH}.checkpoint",
            f"shared/warmup-{_HASH}.checkpoint",
            f"shared/length-{_HASH}.checkpoint",
        ],
    }
    for find, patterns in finders.items():
        if not any(any(folder.glob(pattern)) for pattern in patterns):
            continue
        held_out = np.empty(0, np.int64)
        if model.early_stopping and valid is None:
            first_seed = seed if model._hold_out_seed is None else model._hold_out_seed
            held_out = hold_out(rows.positions, rows.codes, model.validation_fraction, first_seed)[
                1
            ]
        with warnings.catch_warnings(action="ignore"):
            stored = find(model, rows, valid, held_out, seed, folder, read)
        if stored is not None:
            flips = isinstance(model.augment, str) and model.augment == "shift"  # as it then did
            stored.get("choices", {}).update(held_out=held_out, augment=flips or None)
            return stored
    return None


def _find_format_2(
    model: NeuralClassifier,
    rows: Rows,
    valid: Rows | None,
    held_out: np.ndarray,
    seed: int,
    folder: Path,
    read: Read,
) -> State | None:
    params, encoder, X = model.get_params(deep=False), model._encoder, rows.inputs
    try:
        if isinstance(X, RawRows) and encoder is None:
            encoder = _encoder_of_format_2(X, params, np.setdiff1d(rows.positions, held_out))
        data = _contents(
            lambda X: _features(encoder.transform(X)) if encoder else _pixels(X),
            rows,
            valid,
            held_out,
        )
    except (TypeError, ValueError):
        return None  # that release refused this input
    pretrained = params.get("pretrained")
    if isinstance(pretrained, str | os.PathLike) and Path(pretrained).expanduser().is_file():
        pretrained = fingerprint(np.fromfile(Path(pretrained).expanduser(), np.uint8))
    n_earlier, weights = _earlier(model)
    start = fingerprint([[seed, n_earlier, weights, pretrained], model.classes_, data])

    def name(without: Collection[str] = ()) -> str:
        return fingerprint([type(model), _changed(model, without), start])

    stored, is_shared = read(folder / f"fit-{name()}.checkpoint"), False
    if stored is None and not (model.callbacks or n_earlier or params["loss"] == "cross_entropy"):
        stored, is_shared = read(folder / f"shared/warmup-{name(_AFTER_WARMUP)}.checkpoint"), True
    if stored is None:
        without = {*_AFTER_WARMUP, "cross_entropy_epochs"}
        length = read(folder / f"shared/length-{name(without)}.checkpoint")
        return length and {"findings": {"max_epochs": length["max_epochs"]}}
    users: State = {"module": params.get("module"), "module_params": {}}
    stored["choices"]["network"] |= users
    embeds = encoder is not None and encoder.sentence_model is not None
    encoder_state = replace(encoder, sentence_model=None).to_state() if encoder else None
    choices = stored["choices"]
    return _upgraded(
        stored, choices["network"], choices["settings"], encoder_state, embeds, is_shared
    )


def _encoder_of_format_2(X: RawRows, params: State, positions: np.ndarray) -> Encoder:
    kinds = [params["categorical_features"], params["text_features"]]
    if params["module"] is not None and all(map(is_auto, kinds)):
        every = range(X.n_columns)
        if X.is_numeric_matrix or all(X.column(at).dtype.kind in "fiub" for at in every):
            return Encoder(X.n_columns, X.names, X.is_sparse)
    return fit_encoder_of_format_2(
        X, ColumnOptions(kinds[0], kinds[1], params["text_encoder"]), positions
    )[0]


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


def _pixels(images: np.ndarray) -> object:
    if images.ndim == 4:
        return images
    return [hashlib.sha256(Path(path).read_bytes()).hexdigest() for path in images]


def _contents(
    encode: Callable[..., object], rows: Rows, valid: Rows | None, held_out: np.ndarray
) -> list[object]:
    X, parts = encode(rows.inputs), []
    training = rows.take(np.setdiff1d(rows.positions, held_out))
    parts.append((X, training.positions, rows.codes, training.weights))
    if len(held_out):
        parts.append((X, held_out, rows.codes, rows.held_out(held_out).weights))
    elif valid is not None:
        parts.append((encode(valid.inputs), valid.positions, valid.codes, None))
    return list(parts)


def _earlier(model: NeuralClassifier) -> tuple[int, State]:
    """The epochs and the weights that a warm start has."""
    return (
        (len(model.history_), model._network.weights) if model.__sklearn_is_fitted__() else (0, {})
    )


def _changed(model: NeuralClassifier, without: Collection[str] = ()) -> State:
    """The parameters that are not at their defaults. Both the old and the new `augment` are."""
    signature = inspect.signature(type(model)).parameters
    return {
        name: value
        for name, value in model.get_params(deep=False).items()
        if name not in {*_IGNORED, *without}
        and fingerprint(value) != fingerprint(signature[name].default)
        and not (name == "augment" and value is True)
    }


def _upgraded(
    stored: State,
    network: State,
    settings: State,
    encoder: State | None,
    embeds: bool,
    is_shared: bool,
) -> State:
    architecture, weights = upgrade_architecture(network, stored["weights"])
    if stored.get("best_weights"):
        stored["best_weights"] = upgrade_architecture(network, stored["best_weights"])[1]
    groups = (stored.get("optimizer") or {}).get("param_groups", [{}])
    values = {name: value for name, value in settings.items() if value is not None}
    values |= {"temperature": 1.0} | (
        {"eps": groups[0]["eps"]} if network.get("sparse_input") and "eps" in groups[0] else {}
    )
    choices = {
        "encoder": encoder,
        "embeds": embeds,
        "architecture": architecture,
        "settings": values,
    }
    return stored | {"weights": weights, "choices": choices, "is_shared": is_shared}


def _find_format_1(
    model: NeuralClassifier,
    rows: Rows,
    valid: Rows | None,
    held_out: np.ndarray,
    seed: int,
    folder: Path,
    read: Read,
) -> State | None:
    params, changed = model.get_params(deep=False), _changed(model)
    for name, old_value in ADDED_PARAMS.items():
        value = changed.pop(name, old_value)
        if not (isinstance(value, int | float | tuple | None) and value == old_value):
            return None
    previous = model._network.architecture if model.__sklearn_is_fitted__() else None
    n_rows, is_of_rows = len(rows) - len(held_out), isinstance(rows.inputs, RawRows)
    try:
        data = _contents(_matrix if is_of_rows else _pixels, rows, valid, held_out)
        if is_of_rows:
            network = _network_of_rows(
                params, _matrix(rows.inputs), previous.to_state() if previous else None
            )
            suggested = _suggest_for_rows(n_rows, network, params["optimizer"])
        else:
            network = _network_of_images(
                params, rows.inputs, previous.to_state()["backbone"] if previous else None
            )
            suggested = _suggest_for_images(n_rows, params)
        network |= {"n_classes": len(model.classes_), "seed": previous.seed if previous else seed}
        settings = _settings_of_format_1(params, suggested, is_warm=previous is not None)
    except (TypeError, ValueError):
        return None  # that release refused this input, such as a frame with strings
    n_earlier, weights = _earlier(model)
    if previous is None and _had_users_code(params):
        weights = _first_weights(model, network, rows, seed)
    weights = {
        n: w
        for n, w in weights.items()
        if not n.startswith(("standardize.", "columns.", "buffer:"))
    }
    start = [network, weights, seed, n_earlier]
    name = fingerprint([type(model), changed, settings, start, model.classes_, data])
    if (stored := read(folder / f"{name}.checkpoint")) is None:
        return None
    encoder = encoder_of_numbers(network, rows.inputs.names) if is_of_rows else None
    return _upgraded(
        stored, network, settings | {"cross_entropy_weight": 0.0}, encoder, False, False
    )


def _had_users_code(params: State) -> bool:
    """If so, the name covered the first weights, which the seed alone may not decide."""

    def is_code(value: object) -> bool:
        if isinstance(value, dict | list | tuple):
            return any(map(is_code, value.values() if isinstance(value, dict) else value))
        home = getattr(value, "__module__", None) or ""
        return callable(value) and not home.startswith(("skautkc.losses", "torch.optim."))

    return "backbone" in params or bool(params["callbacks"]) or is_code(params)


def _first_weights(model: NeuralClassifier, network: State, rows: Rows, seed: int) -> State:
    with seeded_global_generator(seed, torch.device("cpu")):
        architecture = Architecture.from_state(upgrade_architecture(network, {})[0])
        is_of_images = architecture.backbone is not None
        module = (
            model._first_module(architecture, rows) if is_of_images else row_module(architecture)
        )
        if network["module"] is not None and "n_features" in network:
            with (
                suppress(RuntimeError, IndexError),
                torch.no_grad(),
            ):  # gives lazy layers their shapes
                module.eval()(torch.zeros(2, network["n_features"]))
    return module.state_dict()


def _matrix(X: RawRows) -> np.ndarray:
    data = X.data.to_native() if hasattr(X.data, "to_native") else X.data
    matrix = check_array(data, accept_sparse="csr", ensure_all_finite=False)
    return matrix if matrix.dtype.kind in "fiub" else matrix.astype(float)


def _network_of_rows(params: State, X: np.ndarray, previous: State | None) -> State:
    is_sparse, is_ours, standardize = (
        sparse.issparse(X),
        params["module"] is None,
        params["standardize"],
    )
    if is_auto(standardize):
        standardize = True if not is_sparse else "shrink" if is_ours else False
        standardize = previous["standardize"] if previous else standardize
    sparse_input = is_sparse and standardize is not True and is_ours
    shape: State = dict.fromkeys(("hidden_layer_sizes", "dropout", "input_dropout"))
    if is_ours:
        hidden = params["hidden_layer_sizes"]
        hidden = None if is_auto(hidden) else tuple(map(int, np.atleast_1d(hidden)))
        suggested = previous or _suggest_shape(X.shape, is_sparse, hidden)
        shape = {
            n: suggested[n] if is_auto(params[n]) else float(params[n])
            for n in ("dropout", "input_dropout")
        }
        shape["hidden_layer_sizes"] = hidden = (
            suggested["hidden_layer_sizes"] if hidden is None else hidden
        )
        shape["dropout"] = shape["dropout"] if hidden else 0.0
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
        layers, dropout, input_dropout = (
            (512, 256),
            (0.3 if hidden is None and n_rows < 5000 else 0.1),
            0.0,
        )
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
        n_steps, smoothing, adamw, sgd = (
            4000,
            0.0,
            (1e-3, 0.3) if is_wide else (0.1, 1e-3),
            (0.1, 1e-4),
        )
    elif norm is None:
        n_steps, smoothing, adamw, sgd = (
            4000,
            0.1,
            (3e-3, 0.3) if is_wide else (1e-2, 0.05),
            (0.1, 1e-4),
        )
    elif hidden == ():
        n_steps, smoothing, adamw, sgd = (
            400,
            0.1,
            (1 / norm, 3e-3 * norm),
            (30 / norm**2, 3e-6 * norm**2),
        )
    else:
        n_steps, smoothing, adamw, sgd = 1000, 0.0, (1e-2, 0.03), (2 / norm, 1e-5)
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
    return rates | {
        "batch_size": batch_size,
        "max_epochs": max_epochs,
        "label_smoothing": smoothing,
    }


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
    if not isinstance(params["optimizer"], str):
        own = inspect.signature(params["optimizer"]).parameters
        for name in ("lr", "weight_decay"):
            is_given = name in own and isinstance(own[name].default, int | float)
            suggested[name] = own[name].default if is_given else 0.0
    suggested |= {"cross_entropy_epochs": 0.7, "k": 5}
    chosen = {n: value if is_auto(params[n]) else params[n] for n, value in suggested.items()}
    max_epochs, warmup = int(chosen["max_epochs"]), chosen["cross_entropy_epochs"]
    if not isinstance(warmup, Integral):
        warmup = min(math.floor(warmup * max_epochs + 1e-9), max_epochs - 1)
    return {name: float(chosen[name]) for name in ("lr", "weight_decay", "label_smoothing")} | {
        "max_epochs": max_epochs,
        "batch_size": int(chosen["batch_size"]),
        "cross_entropy_epochs": 0 if is_warm or params["loss"] == "cross_entropy" else int(warmup),
        "k": int(chosen["k"]) if isinstance(params["loss"], str) else None,
    }
