"""Plain state as one safetensors file: arrays as tensors, and the rest as JSON in its header."""

import json
import math
import os
import shutil
import uuid
import zlib
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from scipy import sparse

from skautkc._codebook import Codebook
from skautkc._state.estimator import FORMAT_VERSION, check_format_version

Record = dict[str, float | str | None]


class UnstorableError(ValueError):
    """A value that only pickle could store."""


def write_archive(path: Path, kind: str, state: dict[str, Any]) -> None:
    """Replace `path` in one step: a reader, or a crash, finds the old file or the whole new one."""
    arrays: dict[str, np.ndarray] = {}
    tree = {name: _encode(value, name, arrays) for name, value in state.items()}
    text = json.dumps(tree)
    header = {
        "skautkc": kind,
        "format_version": str(FORMAT_VERSION),
        "state": text,
        "crc32": _checksum(text, arrays),
    }
    content = safetensors.numpy.save(arrays, header)
    unfinished = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with unfinished.open("xb") as file:
            with suppress(FileNotFoundError):  # a private file stays private
                shutil.copymode(path, unfinished)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    except OSError as error:
        raise OSError(
            error.errno, f"Cannot write the {kind}: {error.strerror}", str(path)
        ) from error
    finally:
        if unfinished.exists():
            unfinished.unlink()


def read_archive(path: Path, kind: str) -> dict[str, Any]:
    """The state that was written, with its "format_version"."""
    problem = f"{path} is not a skautkc {kind} file, or is truncated or damaged"
    with path.open("rb"):  # for Python's own errors about a missing file or a folder
        pass
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            header = file.metadata() or {}
            if header.get("skautkc") != kind or not header["format_version"].isdecimal():
                raise ValueError(f"{problem}.")
            check_format_version(int(header["format_version"]))
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if header["crc32"] != _checksum(header["state"], arrays):
            raise ValueError(f"{problem} (its checksum is wrong).")
    except (safetensors.SafetensorError, KeyError) as error:
        raise ValueError(f"{problem} ({error}).") from error
    try:
        state = {name: _decode(node, arrays) for name, node in json.loads(header["state"]).items()}
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ValueError(f"{problem} ({error!r}).") from error
    return state | {"format_version": int(header["format_version"])}


def _checksum(text: str, arrays: dict[str, np.ndarray]) -> str:
    crc = zlib.crc32(text.encode())
    for name in sorted(arrays):
        crc = zlib.crc32(arrays[name].ravel().view(np.uint8).data, crc)
    return str(crc)


def _encode(value: Any, where: str, arrays: dict[str, np.ndarray]) -> Any:
    """JSON for `value`. What JSON lacks is an object whose one key names the type."""

    def items(values: Any) -> list[Any]:
        return [_encode(item, f"{where}[{i}]", arrays) for i, item in enumerate(values)]

    if isinstance(value, np.generic):
        return {"scalar": _encode(np.asarray(value), where, arrays)}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list):
        return items(value)
    if isinstance(value, tuple):
        return {"tuple": items(value)}
    if isinstance(value, dict):
        pairs = [(k, _encode(v, f"{where}.{k}", arrays)) for k, v in value.items()]
        return {"dict": [[_encode(k, where, arrays), v] for k, v in pairs]}
    if isinstance(value, Codebook):
        return {"codebook": _encode(value.to_state(), where, arrays)}
    if isinstance(value, Path):
        return {"path": str(value)}
    if sparse.issparse(value) and value.format == "csr":
        return {"csr": items([value.data, value.indices, value.indptr, list(value.shape)])}
    if isinstance(value, np.ndarray) and value.dtype.kind == "O":
        return {"objects": [list(value.shape), items(value.ravel())]}
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiubUSMm":
        name = f"{len(arrays)}:{where}"
        if value.dtype.kind in "fiub":
            arrays[name] = np.asarray(value, value.dtype.newbyteorder("<"), order="C")
            return {"array": name}
        # safetensors holds numbers only, so text and dates go in as their bytes.
        arrays[name] = value.ravel().view(np.uint8)
        return {"bytes": [name, value.dtype.str, list(value.shape)]}
    raise UnstorableError(f"{where} is a {type(value).__name__}, which only pickle can store.")


def _decode(node: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(node, list):
        return [_decode(item, arrays) for item in node]
    if not isinstance(node, dict):
        return node
    [(kind, content)] = node.items()
    content = _decode(content, arrays)
    match kind:
        case "scalar":
            return content[()]
        case "float":
            return float(content)
        case "tuple":
            return tuple(content)
        case "dict":
            return dict(content)
        case "codebook":
            return Codebook.from_state(content)
        case "path":
            return Path(content)
        case "csr":
            matrix = sparse.csr_array(tuple(content[:3]), shape=tuple(content[3]))
            matrix.check_format()
            return matrix
        case "objects":
            return np.fromiter(content[1], dtype=object).reshape(content[0])
        case "array":
            return arrays[content]
        case "bytes":
            return arrays[content[0]].view(content[1]).reshape(content[2])
    raise ValueError(f"unknown type {kind!r}")


def pack_records(records: list[Record]) -> list[dict[str, np.ndarray | None]]:
    """Runs of like records as arrays, because a long list would overflow a file's header."""
    runs = groupby(records, lambda row: (*row, *map(type, row.values())))
    return [
        {
            name: None if first is None else np.array([row[name] for row in run])
            for name, first in run[0].items()
        }
        for run in (list(run) for _, run in runs)
    ]


def unpack_records(runs: list[dict[str, np.ndarray | None]]) -> list[Record]:
    records: list[Record] = []
    for run in runs:
        n_records = max(len(values) for values in run.values() if values is not None)
        columns = [[None] * n_records if v is None else v.tolist() for v in run.values()]
        records += (dict(zip(run, row, strict=True)) for row in zip(*columns, strict=True))
    return records
