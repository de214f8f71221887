"""What a fit needs to know about a kind of input, such as rows of features or images."""

from dataclasses import dataclass
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np
import torch
from torch import nn

from skautkc._training.mixed import MixedRows
from skautkc._training.module_state import ModuleSpec
from skautkc._training.plan import Augment
from skautkc._training.rows import Rows
from skautkc._training.run_state import RunState
from skautkc._training.sources import SourceFactory
from skautkc.neural_network._settings import Suggestion


class NetworkSpec(ModuleSpec, Protocol):
    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self: ...

    def attributes(self) -> dict[str, object]:
        """The fitted attributes that show what its "auto" parameters came to."""

    def with_classes(self, n_classes: int) -> Self: ...

    def probe(self) -> torch.Tensor | MixedRows | None:
        """A batch to try the network on, if its last layer is not ours."""

    def prediction_batch_size(self, batch_size: int) -> int:
        """How many rows to score at once, given how many trained at once."""


Raw = TypeVar("Raw")
Inputs = TypeVar("Inputs")
Inputs_co = TypeVar("Inputs_co", covariant=True)
Spec = TypeVar("Spec", bound=NetworkSpec)


class Reader(Protocol[Inputs_co]):
    """Turns the user's X into a network's inputs, as it learnt to from the training rows."""

    def read(self, X: object) -> Inputs_co: ...

    def attributes(self) -> dict[str, object]:
        """The fitted attributes that describe X."""


@dataclass(frozen=True)
class Sample(Generic[Inputs]):
    """The data that a network is chosen for."""

    inputs: Inputs
    positions: np.ndarray
    """The rows that train."""
    codes: np.ndarray
    weights: np.ndarray | None
    """As in `Rows`, there is a code and a weight for every row of the inputs."""
    n_classes: int
    n_planned: int
    """How many rows to plan for: in a stream, more than there are."""
    seed: int


class Design(Protocol[Raw, Inputs, Spec]):
    """An estimator's parameters of its input and its network, with the rules for "auto"."""

    def check(self, X: object) -> Raw:
        """X in a known container. Nothing is learnt from it yet."""

    def count_rows(self, X: Raw | Inputs) -> int: ...

    def fit_reader(self, X: Raw, positions: np.ndarray) -> tuple[Reader[Inputs], Inputs]:
        """Learn from the given rows, and read all of them."""

    def choose_network(self, sample: Sample[Inputs], previous: Spec | None) -> Spec:
        """`previous` is the network of a model that goes on training."""

    def first_module(self, spec: Spec, train: Rows) -> nn.Module:
        """The network that a new fit starts from."""

    def carry_over(self, state: RunState, spec: Spec) -> RunState:
        """The state of a model that goes on training, fitted to what its network has become."""
        return state

    def suggest(self, spec: Spec, n_rows: int, optimizer: str | None) -> Suggestion: ...

    def unread_columns(self, reader: Reader[Inputs]) -> list[str | int]:
        """Those that the model will never use, whatever later rows hold."""
        return []

    def steady_batch_size(self, spec: Spec) -> int:
        """The fewest rows that a step of a stream can rest on without a lower rate."""
        return 32

    def adamw_eps(self, spec: Spec, lr: float) -> float | None:
        """None is torch's own."""

    def source_factory(self, spec: Spec, device: torch.device, reused: bool) -> SourceFactory:
        """`reused`: each source will be read many times."""

    def make_augment(self) -> Augment | None: ...

    def contents_of(self, inputs: Inputs) -> object:
        """What a checkpoint's name must cover of the inputs."""
