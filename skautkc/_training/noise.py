"""Random numbers from a fit's private generator, in a form that `torch.compile` can trace.

The compiler cannot trace a generator, and would cut the graph at every dropout.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

_GENERATOR: ContextVar[torch.Generator | None] = ContextVar("generator", default=None)


@contextmanager
def drawing_from(generator: torch.Generator) -> Iterator[None]:
    """Outside such a block, `uniform_like` draws from torch's global generator."""
    token = _GENERATOR.set(generator)
    try:
        yield
    finally:
        _GENERATOR.reset(token)


def uniform_like(values: Tensor) -> Tensor:
    """Float32 numbers from 0 to 1, of the same shape."""
    return _traced_draw(values.detach()) if torch.compiler.is_compiling() else _draw(values)


def _draw(values: Tensor) -> Tensor:
    generator = _GENERATOR.get()
    return torch.rand(values.shape, generator=generator, device=values.device, dtype=torch.float32)


_traced_draw = torch.library.custom_op("skautkc::uniform_like", _draw, mutates_args=())
_traced_draw.register_fake(lambda values: values.new_empty(values.shape, dtype=torch.float32))
