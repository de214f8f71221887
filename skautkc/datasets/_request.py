"""What the user asks of a file: which format and columns, and what comes back."""

import bz2
import gzip
import lzma
import unicodedata
import zipfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np

from skautkc._cached import cached
from skautkc._validation import list_labels

if TYPE_CHECKING:
    import pandas as pd
    from scipy.sparse import csr_matrix

Column = str | int

FORMATS = {
    "csv": (),
    "workbook": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    "json": (".json", ".jsonl", ".ndjson"),
    "parquet": (".parquet", ".pq"),
    "npy": (".npy",),
    "npz": (".npz",),
    "svmlight": (".svm", ".svmlight", ".libsvm"),
}
_UNSUPPORTED = (
    ".pkl .pickle .joblib .pt .pth .safetensors .arff .feather .ftr .arrow .ipc .h5 .hdf .hdf5 .db "
    ".sqlite .duckdb .mat .rds .rdata .sav .dta .sas7bdat .orc .avro .zst .7z .rar .tar .tgz"
)


@dataclass(frozen=True)
class Request:
    """The checked arguments of `load_features`, for one file."""

    path: Path
    format: str
    target: Column | None = None
    columns: tuple[Column, ...] | None = None
    drop: tuple[Column, ...] = ()
    text_columns: tuple[Column, ...] = ()
    as_frame: bool = False
    header: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    skip_rows: int | None = None
    skip_footer: int | None = None
    na_values: tuple[str, ...] = ()
    quoting: bool | None = None
    sheet: Column | None = None

    @property
    def names(self) -> set[str]:
        """The columns that are asked for by name, as `fold` spells them."""
        keys = (self.target, *(self.columns or ()), *self.drop, *self.text_columns)
        return {fold(key) for key in keys if isinstance(key, str)}


@dataclass
class Contents:
    """What every reader returns. A label may be blank, or NaN."""

    data: "np.ndarray | csr_matrix | pd.DataFrame"
    target: np.ndarray | None
    feature_names: list[str] | None
    left_out: list[str] = field(default_factory=list)


@dataclass
class Columns:
    """A file's columns, found by position or by name; a name in another letter case will do."""

    path: Path
    width: int
    names: Sequence[str] = ()
    advice: str = ""
    kind: str = "column"

    @cached
    def distinct_names(self) -> list[str]:
        """The names as pandas would complete them: "Unnamed: 0", and "a.1" for a second "a"."""
        names = [name or f"Unnamed: {position}" for position, name in enumerate(self.names)]
        taken, counts = set(names), Counter[str]()
        for position, name in enumerate(names):
            while counts[name] and names[position] in taken:
                names[position] = f"{name}.{counts[name]}"
                counts[name] += names[position] in taken
            counts[name] += 1
            taken.add(names[position])
        return names

    @cached
    def _positions(self) -> dict[str, list[int]]:
        positions = defaultdict(list)
        for position, name in enumerate(self.distinct_names):
            positions[fold(name)].append(position)
        return positions

    def find(self, key: Column) -> int:
        if isinstance(key, int):
            if -self.width <= key < self.width:
                return key % self.width
            raise ValueError(
                f"{self.path} has no {self.kind} {key}: it has {self.width}, numbered from 0."
                f"{self.advice}"
            )
        if not self.names:
            raise ValueError(f"{self.path} has no column names. Give the position of {key!r}.")
        alike = self._positions.get(fold(key), [])
        matches = [position for position in alike if self.names[position] == key] or alike
        if len(matches) != 1:
            names = list_labels(np.array([shorten(name) for name in self.names]), limit=10)
            raise ValueError(
                f"{self.path} has {'more than one' if matches else 'no'} {self.kind} named "
                f"{key!r}. Its {self.kind}s are {names}.{self.advice}"
            )
        return matches[0]

    def choose(self, request: Request) -> tuple[list[int], int | None]:
        """The positions of the features, in order, and of the labels."""
        target = None if request.target is None else self.find(request.target)
        if target is None and request.columns == ():  # a file of labels
            if self.width > 1:
                raise ValueError(
                    f"{self.path} has {self.width} columns. Choose the labels with target=, or put "
                    "quotes around labels that hold a separator."
                )
            return [], 0
        twins = [i for i, name in enumerate(self.names) if name == request.target]
        if len(twins) > 1:
            raise ValueError(
                f"{self.path} has several columns named {request.target!r}. Give one of their "
                f"positions as target=, {twins}."
            )
        if request.columns is None:
            chosen = [position for position in range(self.width) if position != target]
        elif target in (chosen := list(map(self.find, request.columns))):
            raise ValueError(
                f"{self.path}: column {request.target!r} is the target, so it cannot be a feature "
                "too. Take it out of `columns`."
            )
        dropped = set(map(self.find, request.drop))
        features = [position for position in chosen if position not in dropped]
        if not features and request.columns != ():
            raise ValueError(f"{self.path}: no column is left as a feature.{self.advice}")
        return features, target

    def feature_names(self, features: Sequence[int], request: Request) -> list[str]:
        """As `columns` spells them, which a model may expect. Without a header, scikit-learn's."""
        if not self.names:
            return [f"x{position}" for position in range(len(features))]
        asked = {self.find(key): key for key in request.columns or () if isinstance(key, str)}
        return [asked.get(position, self.distinct_names[position]) for position in features]

    def describe(self, position: int) -> str:
        if not self.names:
            return f"column {position} (counting from 0)"
        return f"column {shorten(self.distinct_names[position])!r}"

    def may_be_index(self, position: int) -> bool:
        """Whether a column has no name, or one that pandas gives to an index without a name."""
        name = self.distinct_names[position] if self.names else ""
        return name.startswith((f"Unnamed: {position}", "Unnamed: 0", "__index_level_"))


def find_name(path: Path, names: list[str], key: Column, kind: str) -> str:
    """A workbook's sheet or an archive's array, which is found as a column is."""
    return names[Columns(path, len(names), names, kind=kind).find(key)]


def as_slice(positions: list[int]) -> slice | list[int]:
    """A slice if the positions are adjacent, which NumPy needs no copy for."""
    span = range(positions[0], positions[-1] + 1) if positions else range(0)
    return slice(span.start, span.stop) if positions == list(span) else positions


def shorten(text: str, limit: int = 80) -> str:
    return text if len(text) <= limit else f"{text[:limit]}..."


def fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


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
    return next((name for name, known in FORMATS.items() if suffix.lower() in known), "csv")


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
