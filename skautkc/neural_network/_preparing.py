"""From the arguments of `fit` or `partial_fit` to a `Job`."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from skautkc._training.tensors import weights_of
from skautkc._validation import (
    check_flag,
    check_labels,
    encode_known_labels,
    encode_labels,
    find_columns,
    partial_fit_classes,
    training_weights,
)
from skautkc._warn import warn_user
from skautkc.neural_network._design import Design, Inputs, Raw, Reader, Sample, Spec
from skautkc.neural_network._job import Examples, Job, Model, Part
from skautkc.neural_network._optimizers import optimizer_class, optimizer_name
from skautkc.neural_network._params import TrainingParams
from skautkc.neural_network._settings import resolve_settings
from skautkc.neural_network._splitting import split
from skautkc.neural_network._stream import Stream

# A chunk's size says nothing of the stream's, and must not move the automatic rates.
_TYPICAL_STREAM_ROWS = 50_000
_STREAM_WARMUP_CALLS = 10


def prepare_fit(
    design: Design[Raw, Inputs, Spec],
    params: TrainingParams,
    examples: Examples,
    previous: Model[Inputs, Spec] | None,
    seed: int,
) -> Job[Raw, Inputs, Spec]:
    """`previous` is the model of a warm start."""
    if (examples.X_val is None) != (examples.y_val is None):
        raise ValueError("X_val and y_val must be passed together.")
    X = design.check(examples.X)
    labels = check_labels(examples.y, design.count_rows(X), "y")
    if previous is None:
        classes, codes = encode_labels(labels)
    else:
        classes, codes = previous.classes, encode_known_labels(labels, previous.classes)

    holds_out = check_flag(params.early_stopping, "early_stopping") and examples.X_val is None
    hold_out_seed = _hold_out_seed(previous, seed) if holds_out else None
    train, held_out = split(params, classes, codes, examples.sample_weight, hold_out_seed)
    reader, inputs = _read(design, X, train.positions, previous)
    sample = Sample(inputs, train.positions, codes, train.weights, len(classes), len(codes), seed)
    spec = design.choose_network(sample, previous.spec if previous else None)

    valid = None
    if held_out is not None:
        valid = Part(inputs, held_out.positions, codes, held_out.weights)
    elif examples.X_val is not None:
        valid_inputs = reader.read(examples.X_val)
        valid_codes = _validation_codes(examples.y_val, design.count_rows(valid_inputs), classes)
        valid = Part(valid_inputs, np.arange(len(valid_codes)), valid_codes)

    suggested = design.suggest(spec, len(train.positions), optimizer_name(params.optimizer))
    return Job(
        design=design,
        params=params,
        reader=reader,
        classes=classes,
        spec=spec,
        suggested=suggested,
        settings=resolve_settings(params, suggested, is_warm=previous is not None),
        seed=seed,
        train=Part(inputs, train.positions, codes, train.weights),
        valid=valid,
        hold_out_seed=hold_out_seed,
        earlier_epochs=previous.history if previous else [],
        start=design.carry_over(previous.start(), spec) if previous else None,
    )


def prepare_partial_fit(
    design: Design[Raw, Inputs, Spec],
    params: TrainingParams,
    examples: Examples,
    previous: Model[Inputs, Spec] | None,
    all_labels: ArrayLike | None,
) -> Job[Raw, Inputs, Spec]:
    _refuse_whole_set_settings(params)
    X = design.check(examples.X)
    classes = partial_fit_classes(all_labels, previous.classes if previous else None)
    codes = encode_known_labels(check_labels(examples.y, design.count_rows(X), "y"), classes)

    weights = training_weights(codes, classes, examples.sample_weight, params.class_weight)
    before = Stream() if previous is None else previous.stream or Stream.after_fit()
    stream, weights = before.take(np.ones(len(codes)) if weights is None else weights)
    positions, seed = np.flatnonzero(weights), params.draw_seed()
    reader, inputs = _read(design, X, positions, previous)
    sample = Sample(inputs, positions, codes, weights, len(classes), _TYPICAL_STREAM_ROWS, seed)
    spec = design.choose_network(sample, previous.spec if previous else None)
    if previous is None and (unread := design.unread_columns(reader)):
        warn_user(
            f"The columns {unread} are empty, constant or identifiers in the first call, so the "
            "whole stream will ignore them. Drop them, or start with rows that are more typical."
        )
    scaling = spec.attributes().get("standardize_")
    if previous is None and len(codes) < 10 and scaling in (True, "robust"):
        warn_user(
            f"The first call fixes the standardisation, and has only {len(codes)} rows. Start "
            "with more, or scale the features yourself and set standardize=False."
        )

    optimizer = optimizer_name(params.optimizer)
    suggested = replace(
        design.suggest(spec, _TYPICAL_STREAM_ROWS, optimizer),
        batch_size=design.suggest(spec, len(positions), optimizer).batch_size,
        cross_entropy_epochs=_STREAM_WARMUP_CALLS,
    )
    batch_size = min(resolve_settings(params, suggested).batch_size, len(positions))
    lr = before.rate(suggested.lr, batch_size / design.steady_batch_size(spec))
    suggested = replace(suggested, lr=lr)
    start = None
    if previous is not None:
        kind = optimizer_class(params.optimizer).__name__
        start = design.carry_over(stream.start(weights_of(previous.module), kind), spec)
    return Job(
        design=design,
        params=params,
        reader=reader,
        classes=classes,
        spec=spec,
        suggested=suggested,
        settings=resolve_settings(params, suggested),
        seed=seed,
        train=Part(inputs, positions, codes, None if (weights == 1).all() else weights),
        earlier_epochs=previous.history if previous else [],
        start=start,
        stream=stream,
    )


def _read(
    design: Design[Raw, Inputs, Spec],
    X: Raw,
    positions: np.ndarray,
    previous: Model[Inputs, Spec] | None,
) -> tuple[Reader[Inputs], Inputs]:
    if previous is None:
        return design.fit_reader(X, positions)
    return previous.reader, previous.reader.read(X)


def _hold_out_seed(previous: Model[Inputs, Spec] | None, seed: int) -> int:
    """A warm start holds out the same rows again, since the model has trained on all the others."""
    if previous is not None and previous.hold_out_seed is not None:
        return previous.hold_out_seed
    if previous is not None:
        warn_user(
            "This model has trained without holding rows out. If it has seen these rows, early "
            "stopping will validate on training data: pass X_val and y_val."
        )
    return seed


def _validation_codes(y_val: ArrayLike | None, n_rows: int, classes: np.ndarray) -> np.ndarray:
    codes = find_columns(check_labels(y_val, n_rows, "y_val"), classes)
    if (codes < 0).all():
        raise ValueError("No label of y_val occurs in y. Give both the same type of labels.")
    return codes


def _refuse_whole_set_settings(params: TrainingParams) -> None:
    conflicts = {
        "early_stopping=True": check_flag(params.early_stopping, "early_stopping"),
        "checkpoint_dir": params.checkpoint_dir is not None,
        "class_weight='balanced'": isinstance(params.class_weight, str),
    }
    for setting, is_set in conflicts.items():
        if is_set:
            raise ValueError(f"{setting} needs all the rows at once. Unset it, or use fit.")
