"""The values that pass from an estimator's call, through a run, back to the estimator."""

import math
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Generic, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import nn

from skautkc._training.rows import Rows
from skautkc._training.run_state import HistoryRow, RunState
from skautkc._training.tensors import weights_of
from skautkc.neural_network._design import Design, Inputs, Raw, Reader, Spec
from skautkc.neural_network._params import TrainingParams
from skautkc.neural_network._settings import Settings, Suggestion, resolve_settings
from skautkc.neural_network._stream import Stream

_MAX_AUTOMATIC_DECAY = 1.5


@dataclass(frozen=True)
class Examples:
    """The arguments of `fit`, unchecked."""

    X: object
    y: ArrayLike
    sample_weight: ArrayLike | None = None
    X_val: object = None
    y_val: ArrayLike | None = None


@dataclass(frozen=True, kw_only=True)
class Model(Generic[Inputs, Spec]):
    """All that a fitted estimator needs to go on training."""

    reader: Reader[Inputs]
    classes: np.ndarray
    spec: Spec
    module: nn.Module
    history: list[HistoryRow]
    hold_out_seed: int | None
    stream: Stream | None

    def start(self) -> RunState:
        """Its weights alone, for a run with a new optimizer."""
        return RunState(weights_of(self.module))


@dataclass(frozen=True)
class Part(Generic[Inputs]):
    """The training or the validation rows, before they are on a device."""

    inputs: Inputs
    positions: np.ndarray
    codes: np.ndarray
    """As in `Rows`, there is a code and a weight for every row of the inputs."""
    weights: np.ndarray | None = None


@dataclass(frozen=True, kw_only=True)
class Job(Generic[Raw, Inputs, Spec]):
    """One run of training, with its data read and every "auto" settled."""

    design: Design[Raw, Inputs, Spec]
    params: TrainingParams
    reader: Reader[Inputs]
    classes: np.ndarray
    spec: Spec
    suggested: Suggestion
    settings: Settings
    seed: int
    train: Part[Inputs]
    valid: Part[Inputs] | None = None
    hold_out_seed: int | None = None
    earlier_epochs: list[HistoryRow] = field(default_factory=list)
    start: RunState | None = None
    stream: Stream | None = None
    """Set for a call of `partial_fit`."""

    def lasting(self, max_epochs: int) -> Self:
        """The same job, if "auto" meant this many epochs.

        The whole run's decay stays, so data that overfits early is regularised more at each step.
        A user's count of warm-up epochs is left room for the loss that follows it.
        """
        if isinstance(warmup := self.params.cross_entropy_epochs, Integral):
            max_epochs = max(max_epochs, math.ceil(warmup / self.suggested.cross_entropy_epochs))
        decay = self.suggested.weight_decay * self.suggested.max_epochs / max_epochs
        decay = float(f"{min(decay, _MAX_AUTOMATIC_DECAY):.2g}")
        suggested = replace(self.suggested, max_epochs=max_epochs, weight_decay=decay)
        settings = resolve_settings(self.params, suggested, is_warm=self.start is not None)
        return replace(self, suggested=suggested, settings=settings)

    def rows(self, device: torch.device) -> tuple[Rows, Rows | None]:
        """The training and the validation rows, ready to be read on the device."""
        make_source = self.design.source_factory(self.spec, device, reused=self.stream is None)
        train, valid, source = self.train, self.valid, make_source(self.train.inputs)
        rows = Rows(source, train.positions, train.codes, train.weights)
        if valid is None:
            return rows, None
        source = source if valid.inputs is train.inputs else make_source(valid.inputs)
        return rows, Rows(source, valid.positions, valid.codes, valid.weights)

    def contents(self) -> list[object]:
        """What a checkpoint's name must cover of the data."""
        return [
            (self.design.contents_of(part.inputs), part.positions, part.codes, part.weights)
            for part in (self.train, self.valid)
            if part is not None
        ]
