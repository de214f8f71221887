"""A property that is computed once."""

from collections.abc import Callable
from typing import Generic, TypeVar, cast

Value = TypeVar("Value")


class cached(Generic[Value]):
    """Python 3.11's `cached_property` holds a lock, on which a forked process can wait for ever."""

    def __init__(self, compute: Callable[..., Value]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> Value:
        if instance is None:  # as `help` asks
            return cast(Value, self)
        return vars(instance).setdefault(self._compute.__name__, self._compute(instance))
