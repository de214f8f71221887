"""What a file's name says about its format and its compression."""

import bz2
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

FORMATS = ("csv", "parquet", "npy", "npz", "svmlight")
_FORMAT_OF_SUFFIX = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".npy": "npy",
    ".npz": "npz",
    ".svm": "svmlight",
    ".svmlight": "svmlight",
    ".libsvm": "svmlight",
}
_UNSUPPORTED_SUFFIXES = {
    **dict.fromkeys([".pkl", ".pickle", ".joblib", ".pt", ".pth"], "a pickle, which can run code"),
    **dict.fromkeys([".xls", ".xlsx", ".ods"], "a spreadsheet"),
    **dict.fromkeys([".feather", ".ftr", ".arrow", ".ipc"], "an Arrow (Feather) file"),
    **dict.fromkeys([".h5", ".hdf", ".hdf5"], "an HDF5 file"),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], "a JSON file"),
    **dict.fromkeys([".db", ".sqlite", ".duckdb"], "a database"),
    **dict.fromkeys(
        [".mat", ".rds", ".rdata", ".sav", ".dta", ".sas7bdat", ".orc", ".avro", ".safetensors"],
        "in a binary format that is not supported",
    ),
    **dict.fromkeys([".zst", ".7z", ".rar", ".tar", ".tgz"], "an archive that must be unpacked"),
}


def _open_zip_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/")]
        names = [name for name in names if not name.startswith("__MACOSX/")]
        if len(names) != 1:
            raise ValueError(f"{path} holds {len(names)} files. Unpack the one to load.")
        try:
            return archive.open(names[0])
        except RuntimeError as error:  # a password, or a method that Python lacks
            raise ValueError(f"Could not read {path}: {error}. Unpack it first.") from error


_DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _open_zip_member,
}


def format_of(path: Path) -> str:
    inner = path.with_suffix("") if path.suffix.lower() in _DECOMPRESSORS else path
    suffix = inner.suffix.lower()
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise ValueError(
            f"{path} is {_UNSUPPORTED_SUFFIXES[suffix]}. Save the data in one of these formats: "
            f"{', '.join(FORMATS)}."
        )
    return _FORMAT_OF_SUFFIX.get(suffix, "csv")


@contextmanager
def open_decompressed(path: Path) -> Iterator[IO[bytes]]:
    decompress = _DECOMPRESSORS.get(path.suffix.lower())
    try:
        with decompress(path) if decompress else path.open("rb") as stream:
            yield stream
    except (EOFError, OSError, lzma.LZMAError, zipfile.BadZipFile, zlib.error) as error:
        if isinstance(error, OSError) and error.errno:  # the system's, not gzip's or bz2's
            raise
        raise ValueError(f"{path} is cut short or damaged: {error}.") from error
