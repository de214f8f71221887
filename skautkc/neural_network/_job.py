"""The values that pass from an estimator's call, through a run, back to the estimator."""

from dataclasses import dataclass, field
from typing import Generic

import numpy as np
from numpy.typing import ArrayLike
from torch import nn

from skautkc._training.rows import Rows
from skautkc._training.run_state import HistoryRow, RunState
from skautkc._training.tensors import weights_of
from skautkc.neural_network._design import Design, Inputs, Raw, Reader, Spec
from skautkc.neural_network._params import TrainingParams
from skautkc.neural_network._settings import Settings
from skautkc.neural_network._stream import Stream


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


@dataclass(frozen=True, kw_only=True)
class Job(Generic[Raw, Inputs, Spec]):
    """One run of training, with its data read and every "auto" settled."""

    design: Design[Raw, Inputs, Spec]
    params: TrainingParams
    reader: Reader[Inputs]
    classes: np.ndarray
    spec: Spec
    settings: Settings
    seed: int
    train: Rows
    valid: Rows | None = None
    hold_out_seed: int | None = None
    earlier_epochs: list[HistoryRow] = field(default_factory=list)
    start: RunState | None = None
    stream: Stream | None = None
    """Set for a call of `partial_fit`."""
