"""What a file's name says about its format and its compression."""

import bz2
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

_SUFFIXES = {
    "csv": (),
    "workbook": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    "json": (".json", ".jsonl", ".ndjson"),
    "parquet": (".parquet", ".pq"),
    "npy": (".npy",),
    "npz": (".npz",),
    "svmlight": (".svm", ".svmlight", ".libsvm"),
}
FORMATS = tuple(_SUFFIXES)
_UNSUPPORTED = (
    ".pkl .pickle .joblib .pt .pth .safetensors .arff .feather .ftr .arrow .ipc .h5 .hdf .hdf5 .db "
    ".sqlite .duckdb .mat .rds .rdata .sav .dta .sas7bdat .orc .avro .zst .7z .rar .tar .tgz"
)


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


_DECOMPRESSORS: dict[str, Callable] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _open_zip_member,
}


def format_of(path: Path) -> str:
    suffix = (path.with_suffix("") if path.suffix.lower() in _DECOMPRESSORS else path).suffix
    if suffix.lower() in _UNSUPPORTED.split():
        raise ValueError(
            f"{path}: {suffix} files are not read. Save the data in one of these formats: "
            f"{', '.join(FORMATS)}."
        )
    return next((name for name, known in _SUFFIXES.items() if suffix.lower() in known), "csv")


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
