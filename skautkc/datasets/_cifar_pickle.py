"""Reading CIFAR's pickles without running anything that they name."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np


class _Inert:
    """Stands in for NumPy's arrays and dtypes, and only keeps the state that it is given."""

    state: Any = None

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def pixels(self) -> np.ndarray:
        _, shape, _, is_fortran, raw = self.state
        return np.frombuffer(raw, np.uint8).reshape(shape, order="F" if is_fortran else "C")


class _PlainDataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in {"_reconstruct", "ndarray", "dtype"}:
            return _Inert
        if (module, name) == ("_codecs", "encode"):  # how Python 3 writes bytes in protocol 2
            return lambda text, encoding: text.encode("latin-1")
        raise pickle.UnpicklingError(f"it refers to {module}.{name}, which is not plain data")


def read_cifar_pickle(file: Path) -> dict[str, Any]:
    """The file's dict. Its arrays are uint8, and its strings other than the keys may be bytes."""
    with file.open("rb") as stream:
        try:
            entries = _PlainDataUnpickler(stream, encoding="bytes").load()
            return {
                key.decode() if isinstance(key, bytes) else key: (
                    value.pixels() if isinstance(value, _Inert) else value
                )
                for key, value in entries.items()
            }
        except Exception as error:  # pickle documents no limit to what a damaged file raises
            raise ValueError(str(error)) from error
