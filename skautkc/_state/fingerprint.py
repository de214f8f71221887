"""A digest of settings and data that is the same in every process and in every release."""

import functools
import hashlib
import types
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from scipy import sparse

from skautkc._codebook import Codebook
from skautkc._validation import as_array

_BLOCK_BYTES = 2**24


def fingerprint(value: Any) -> str:
    """Pickle would not do: its bytes vary with object identity and between library versions."""
    digest = hashlib.sha256()
    for part in _parts(value, ()):
        data = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        digest.update(len(data).to_bytes(8, "little"))
        digest.update(data)
    return digest.hexdigest()[:32]


def _parts(value: Any, parents: tuple[int, ...]) -> Iterator[str | bytes]:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, torch.Tensor) and not torch.nn.parameter.is_lazy(value):
        value = as_array(value)
    if id(value) in parents:
        yield "cycle"
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield f"{value.dtype.str}{value.shape}"
        rows = np.atleast_1d(value)
        step = max(1, _BLOCK_BYTES // max(1, rows[:1].nbytes))
        for start in range(0, len(rows), step):
            yield rows[start : start + step].tobytes()
    elif isinstance(value, type | types.ModuleType):
        yield f"{getattr(value, '__module__', '')}.{getattr(value, '__qualname__', value.__name__)}"
    elif (contents := _contents(value)) is None:
        yield repr(value)
    else:
        yield f"[{len(contents)}"
        for item in contents:
            yield from _parts(item, (*parents, id(value)))


def _contents(value: Any) -> list[Any] | None:
    """What tells this object from another of its kind, or None if its repr does."""
    if isinstance(value, list | tuple | np.ndarray):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, dict):
        # The order of an OrderedDict means something: it holds a torch module's layers.
        items = list(value.items())
        return sorted(items, key=lambda item: repr(item[0])) if type(value) is dict else items
    if sparse.issparse(value):
        return [value.shape, value.indptr, value.indices, value.data]
    if isinstance(value, Codebook):
        return [value.to_state()]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, types.FunctionType):
        # Lambdas share a name, so two in one grid differ only in their code or closure.
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        defaults = [value.__defaults__, value.__kwdefaults__]
        return [value.__module__, value.__qualname__, value.__code__, defaults, cells]
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if hasattr(value, "__dict__"):
        return [type(value), vars(value)]
    return None
