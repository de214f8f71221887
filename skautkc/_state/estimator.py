"""The plain, versioned state that pickles and saved models share."""

import copy
import inspect
import os
import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin

from skautkc._validation import as_array
from skautkc._warn import warn_user

FORMAT_VERSION = 3

# Outside the estimators, which must pickle. A forked child has none of the threads that held them.
_update_locks: "weakref.WeakKeyDictionary[BaseEstimator, threading.RLock]" = (
    weakref.WeakKeyDictionary()
)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_update_locks.clear)


def check_format_version(version: int) -> None:
    """Refuse state that a later release wrote."""
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This was stored in format version {version}, but this release of skautkc reads "
            f"versions up to {FORMAT_VERSION}. Upgrade skautkc to open it."
        )


class VersionedState(BaseEstimator):
    """An estimator that pickles as ``{"format_version", "params", "attributes"}``.

    What our estimators put in ``attributes`` is limited to None, numbers, strings, NumPy arrays,
    SciPy CSR arrays, and lists, tuples and dicts of these, so that no private class and no
    device is needed to read it. Attribute names, private ones too, are part of the format.
    """

    _not_saved: tuple[str, ...] = ()
    """Attributes that reveal single training rows, which `save_model` leaves out."""

    def _upgraded(self, state: dict[str, Any]) -> dict[str, Any]:
        """A stored state of any format, in today's. The work belongs in `_migrations`."""
        return state

    def _export_attributes(self, attributes: dict[str, Any]) -> dict[str, Any]:
        """Replace live objects, such as torch modules, by plain data."""
        return attributes

    def _import_attributes(self, attributes: dict[str, Any]) -> dict[str, Any]:
        """Undo `_export_attributes`."""
        return attributes

    def _snapshot(self) -> Self:
        """The estimator as it is now, whatever other threads go on to do. No array is copied."""
        twin = object.__new__(type(self))
        twin.__dict__ = self.__dict__.copy()
        return twin

    @contextmanager
    def _updating(self) -> Iterator[Self]:
        """Yield a snapshot to change, which takes the estimator's place if the block succeeds.

        Updates from several threads take turns. The block must replace attributes, and not change
        them in place.
        """
        with _update_locks.setdefault(self, threading.RLock()):
            draft = self._snapshot()
            yield draft
            self.__dict__ = draft.__dict__

    def __getstate__(self) -> dict[str, Any]:
        now = self._snapshot()
        params = now.get_params(deep=False)
        attributes = {name: value for name, value in vars(now).items() if name not in params}
        return {
            "format_version": FORMAT_VERSION,
            "params": _off_the_gpu(params),
            "attributes": now._export_attributes(attributes),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format_version(state["format_version"])
        state = self._upgraded(state)
        signature = inspect.signature(type(self)).parameters
        defaults = {name: p.default for name, p in signature.items() if p.default is not p.empty}
        self.__dict__.update(defaults | state["params"])
        self.__dict__.update(self._import_attributes(dict(state["attributes"])))
        if "device" in defaults and state["attributes"] and not _is_available(vars(self)["device"]):
            warn_user(
                f"device={vars(self)['device']!r} is not available here, so the model uses 'auto'."
            )
            self.__dict__["device"] = "auto"


class Classifier(ClassifierMixin, VersionedState):
    """A classifier of ours. Its labels and weights may be tensors on any device."""

    def score(self, X: object, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy of `predict`, whatever `k` is. For AUTKC, use `make_autkc_scorer`."""
        weights = None if sample_weight is None else as_array(sample_weight)
        return super().score(X, as_array(y), weights)


def _is_available(device: object) -> bool:
    if str(device) in ("auto", "cpu"):
        return True
    try:
        from skautkc._devices import resolve_device

        resolve_device(device)  # type: ignore[arg-type]
    except (ImportError, ValueError):
        return False
    return True


def _off_the_gpu(value: object) -> object:
    """A parameter in a form that loads without a GPU."""
    if (torch := sys.modules.get("torch")) is None:
        return value
    if isinstance(value, torch.nn.Module):
        is_on_cpu = all(tensor.is_cpu for tensor in (*value.parameters(), *value.buffers()))
        return value if is_on_cpu else copy.deepcopy(value).cpu()
    if type(value) is dict:
        return {name: _off_the_gpu(item) for name, item in value.items()}
    if isinstance(value, torch.device):
        return str(value)
    return value.cpu() if isinstance(value, torch.Tensor) else value
