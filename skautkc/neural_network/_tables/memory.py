"""Lets the candidates of a search, which share an encoder, read each test fold only once."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from skautkc._columns import Encoder
from skautkc._training.mixed import Features


class ReadingMemory:
    def __init__(self, folds: Iterable[object]) -> None:
        # Folds and encoders are known by their ids, and kept so that no other object gets one.
        self._folds = {id(X): X for X in folds}
        self._reads: dict[tuple[int, int], tuple[Encoder | None, Features]] = {}

    @contextmanager
    def in_use(self) -> Iterator[None]:
        token = _IN_USE.set(self)
        try:
            yield
        finally:
            _IN_USE.reset(token)

    @staticmethod
    def recall(encoder: Encoder | None, X: object, read: Callable[[object], Features]) -> Features:
        memory, key = _IN_USE.get(), (id(encoder), id(X))
        if memory is None or id(X) not in memory._folds:
            return read(X)
        if key not in memory._reads:
            memory._reads[key] = encoder, read(X)
        return memory._reads[key][1]


_IN_USE: ContextVar[ReadingMemory | None] = ContextVar("memory", default=None)
