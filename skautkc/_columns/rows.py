"""The user's X, checked once and then read a column at a time.

A column's cells come in one of three forms, whatever their container. Numbers are an integer,
boolean or float array with NaN for a gap. Dates are ``datetime64[us]`` with NaT. Strings are an
object array of `str`, with "" for a gap.
"""

import datetime as dt
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from numbers import Complex, Integral, Real
from typing import TypeVar, cast

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from skautkc._blocks import row_slices
from skautkc._cached import cached
from skautkc._validation import as_array
from skautkc._written import SPELLINGS, Spelling, spell

_Matrix = TypeVar("_Matrix", bound=np.ndarray | sparse.csr_array)

DATE_TYPE = np.dtype("datetime64[us]")
_NUMBERS = (Real, Decimal, np.bool_)
_DURATIONS = (dt.timedelta, np.timedelta64, dt.time)
_DATES = (dt.date, np.datetime64)
_NOT_IN_NUMPY = (nw.Int128, nw.UInt128)
# Up to here, one conversion of the whole frame costs less than one for each column.
_FEW_ROWS = 8


@dataclass(frozen=True)
class RawRows:
    """A frame, a 2-D array or a canonical CSR array."""

    data: nw.DataFrame | np.ndarray | sparse.csr_array
    names: np.ndarray | None = None
    estimator_name: str = ""
    is_list_of_texts: bool = False
    is_records: bool = False

    def __len__(self) -> int:
        return self.data.shape[0]

    @property
    def n_columns(self) -> int:
        return self.data.shape[1]

    @property
    def is_sparse(self) -> bool:
        return sparse.issparse(self.data)

    @property
    def is_numeric_matrix(self) -> bool:
        return not isinstance(self.data, nw.DataFrame) and self.data.dtype.kind in "fiub"

    @property
    def holds_only_numbers(self) -> bool:
        kinds = (column.cells().dtype.kind for column in self.columns())
        return self.is_numeric_matrix or all(kind in "fiub" for kind in kinds)

    def columns(self) -> Iterator["Column"]:
        return (Column(self, position) for position in range(self.n_columns))

    @cached
    def by_column(self) -> list[nw.Series] | np.ndarray:
        if not isinstance(self.data, nw.DataFrame):
            return (self.data if isinstance(self.data, np.ndarray) else self.data.toarray()).T
        if len(self) > _FEW_ROWS:
            return [self.data.get_column(name) for name in self.data.columns]
        if self.data.implementation.is_pandas():
            return self.data.to_native().to_numpy(dtype=object).T
        flat = (cell for row in self.data.rows() for cell in row)
        return np.fromiter(flat, dtype=object).reshape(self.data.shape).T

    @cached
    def dtypes(self) -> Sequence[nw.dtypes.DType | None]:
        """The types that a frame declares."""
        data = self.data
        return data.schema.dtypes() if isinstance(data, nw.DataFrame) else [None] * self.n_columns

    @cached
    def spellings(self) -> dict[int, Spelling]:
        """For the columns that `load_features` made numbers of, if that changed their cells."""
        native = self.data.to_native() if isinstance(self.data, nw.DataFrame) else None
        noted = json.loads(getattr(native, "attrs", {}).get(SPELLINGS, "{}"))
        return {
            at: Spelling(*noted[name])
            for at, name in enumerate(_listed(self.names) if noted else ())
            if name in noted and (dtype := self.dtypes[at])
            if dtype.is_numeric() or dtype.is_boolean()
        }

    def numeric_matrix(self) -> np.ndarray | sparse.csr_array | None:
        """All the cells at once, if their types say that they are numbers."""
        if not isinstance(self.data, nw.DataFrame):
            return self.data if self.is_numeric_matrix else None
        dtypes = set(self.data.schema.dtypes())
        if not all(t.is_float() or (t.is_integer() and t not in _NOT_IN_NUMPY) for t in dtypes):
            return None
        if self.data.implementation.is_pandas():
            matrix = self.data.to_native().to_numpy(dtype=np.float64, na_value=np.nan)
        else:
            matrix = self.data.to_numpy().astype(np.float64, copy=False)
        return np.ascontiguousarray(checked_values(matrix, self.names))

    def with_columns_of_training(self, n_columns: int, names: np.ndarray | None) -> "RawRows":
        """Give scikit-learn's errors and warnings unless these rows have those columns."""
        if n_columns == self.n_columns and _listed(names) == _listed(self.names):
            return self
        if not (len(self) or self.n_columns):
            return replace(self, data=np.empty((0, n_columns)), names=names)
        if self.is_records and names is not None:
            # A record may list its fields in any order, and leave out those that are empty.
            places = {name: at for at, name in enumerate(names)}
            if unknown := [name for name in _listed(self.names) if name not in places]:
                raise ValueError(f"X has the field {unknown[0]!r}, which was unseen at fit time.")
            data = np.full((len(self), n_columns), None)
            data[:, [places[name] for name in _listed(self.names)]] = self.data
            return replace(self, data=data, names=names)
        fitted = type(self.estimator_name, (BaseEstimator,), {})()
        fitted.n_features_in_, fitted.feature_names_in_ = n_columns, names
        X = self.data.to_native() if isinstance(self.data, nw.DataFrame) else self.data
        validate_data(fitted, X, reset=False, skip_check_array=True)
        return self


@dataclass(frozen=True)
class Column:
    """One column of X."""

    X: RawRows
    position: int

    @property
    def name(self) -> str | int:
        return self.position if self.X.names is None else self.X.names[self.position]

    @property
    def dtype(self) -> nw.dtypes.DType | None:
        return self.X.dtypes[self.position]

    @property
    def spelling(self) -> Spelling | None:
        return self.X.spellings.get(self.position)

    def values(self) -> list[object]:
        """The user's own objects."""
        values = self.X.by_column[self.position]
        return values.to_list() if isinstance(values, nw.Series) else values.tolist()

    def cells(self, as_written: bool = True) -> np.ndarray:
        """Unless they are `as_written`, moments are in UTC and long decimals are rounded."""
        cells = self.X.by_column[self.position]
        if isinstance(cells, nw.Series):
            cells = _from_series(cells, as_written)
        if cells.dtype.kind not in "fiubMm":
            cells = self._from_objects(cells.tolist(), as_written)
        match cells.dtype.kind:
            case "f":
                cells = cells.astype(np.float64, copy=False)
                checked_values(cells[:, None], [self.name])
            case "M":
                return cells.astype(DATE_TYPE)
            case "m":
                return cells / np.timedelta64(1, "s")
        return cells

    def _from_objects(self, values: list[object], as_written: bool) -> np.ndarray:
        """Python objects, in the narrowest form that holds them all."""
        plain = partial(self._plain, as_written)
        if set(map(type, values)) == {str} or any(type(v) is str and v for v in values):
            spelt = [v if type(v) is str else spell(plain(row, v)) for row, v in enumerate(values)]
            return np.array(spelt, dtype=object)
        values = [plain(row, value) for row, value in enumerate(values)]
        types = set(map(type, values))
        if types == {bool}:
            return np.array(values)
        if types <= {dt.datetime, type(None)} and dt.datetime in types:
            return np.array(values, dtype=DATE_TYPE)
        if types <= {bool, int, float, type(None)}:
            largest = max((abs(value) for value in values if isinstance(value, int)), default=0)
            if types == {int} and largest < 2**63:
                return np.array(values, dtype=np.int64)
            if largest <= 2**53:  # longer codes stay exact as strings
                return np.array(values, dtype=np.float64)
        return np.array([spell(value) for value in values], dtype=object)

    def _plain(self, as_written: bool, row: int, value: object) -> str | float | dt.datetime | None:
        if isinstance(value, str):
            return str.__str__(value) or None
        if type(value) is float:  # the commonest gap, which the checks below are slow to find
            return None if value != value else value
        is_missing = value is None or value is getattr(nw.dependencies.get_pandas(), "NA", None)
        if is_missing or (isinstance(value, _NUMBERS + _DATES) and value != value):
            return None
        if isinstance(value, _DURATIONS):  # before numbers: NumPy's durations count as integers
            return _seconds(value)
        if isinstance(value, bool | np.bool_):
            return bool(value)
        if isinstance(value, _NUMBERS):
            if as_written and isinstance(value, Decimal) and 2**53 < abs(value) < 10**300:
                return int(value) if value == int(value) else float(value)
            return int(value) if isinstance(value, Integral) else float(value)
        if isinstance(value, _DATES):
            return naive(value, as_written)
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        if isinstance(value, Complex):
            raise cell_error(repr(value), row, self.name, "Complex data not supported.")
        if isinstance(value, Collection):
            advice = "Each cell of this argument must be a string, a number or a date."
            raise cell_error(f"a {type(value).__name__}", row, self.name, advice, TypeError)
        return str(value)  # a UUID, an interval, a member of an Enum


def _listed(names: np.ndarray | None) -> list[str]:
    return [] if names is None else names.tolist()


def check_rows(
    X: object, estimator_name: str = "AUTKCClassifier", *, allow_empty: bool = False
) -> RawRows:
    """Check the container and its shape. A numeric array is neither copied nor converted."""
    if isinstance(X, RawRows):
        return X
    if isinstance(X, list | tuple) and X:
        if all(type(text) is str for text in X):
            return RawRows(np.array(X, dtype=object)[:, None], None, estimator_name, True)
        if all(isinstance(record, Mapping) for record in X) and any(X):
            keys = list(dict.fromkeys(key for record in X for key in record))
            flat = np.fromiter((record.get(key) for record in X for key in keys), dtype=object)
            fields = np.array([str(key) for key in keys], dtype=object)
            return RawRows(flat.reshape(len(X), -1), fields, estimator_name, is_records=True)
    native = nw.from_native(X, pass_through=True, allow_series=True)
    if isinstance(native, nw.LazyFrame):
        raise ValueError("X is a lazy frame. Compute it first, for example with X.collect().")
    names = _feature_names(native.columns) if isinstance(native, nw.DataFrame) else None
    min_rows = int(not allow_empty)
    if sparse.issparse(X) or _is_sparse_frame(X):
        matrix = check_array(X, "csr", ensure_all_finite=False, ensure_min_samples=min_rows)
        return RawRows(checked_values(_canonical(matrix), names), names, estimator_name)
    if isinstance(native, nw.DataFrame) and len(native) >= min_rows and native.columns:
        return RawRows(native, names, estimator_name)
    array = _to_array(native.to_list() if isinstance(native, nw.Series) else X)
    if allow_empty and array.ndim in (1, 2) and not len(array):
        return RawRows(np.empty((0, array.shape[-1])), None, estimator_name)
    is_list_of_texts = array.ndim == 1 and _holds_texts(array)
    if is_list_of_texts:
        array = array[:, None]
    if array.ndim != 2 or not array.size or array.dtype.kind in "cV":
        check_array(array, ensure_all_finite=False, estimator=estimator_name, input_name="X")
        raise ValueError(f"X must be a table, but it has shape {array.shape} and {array.dtype}.")
    return RawRows(checked_values(array, None), None, estimator_name, is_list_of_texts)


def _is_sparse_frame(X: object) -> bool:
    if not nw.dependencies.is_pandas_dataframe(X) or X.empty:
        return False
    sparse_type = nw.dependencies.get_pandas().SparseDtype
    return all(isinstance(dtype, sparse_type) for dtype in X.dtypes)


def _feature_names(columns: list[str]) -> np.ndarray | None:
    is_string = {isinstance(name, str) for name in columns}
    if len(is_string) > 1:
        raise TypeError(
            "Feature names are only supported if all input features have string names. Convert "
            "them with X.columns = X.columns.astype(str)."
        )
    return np.array([str(name) for name in columns], dtype=object) if True in is_string else None


def _to_array(X: object) -> np.ndarray:
    if isinstance(X, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(X), np.nan if X.dtype.kind in "fiub" else None, X.data)  # type: ignore[arg-type]
    if not isinstance(X, list | tuple):
        return as_array(X)
    # NumPy would pad every string to the longest, and turn the numbers beside them into strings.
    if X and np.ndim(X[0]) == 1 and np.asarray(X[0]).dtype.kind in "fiub":
        array = np.asarray(X)
        if array.dtype.kind in "fiub":
            return array
    return np.array(X, dtype=object)


def _holds_texts(array: np.ndarray) -> bool:
    try:
        cells = Column(RawRows(array[:, None]), 0).cells()
    except (TypeError, ValueError):
        return False
    return len(cells) > 0 and (cells.dtype == object or bool(is_gap(cells).all()))


def _canonical(matrix: sparse.csr_array) -> sparse.csr_array:
    matrix = sparse.csr_array(matrix)
    if not matrix.has_canonical_format:
        # Sums of small integers could overflow.
        matrix = matrix.astype(np.result_type(matrix.dtype, np.float32), copy=True)
        matrix.sum_duplicates()
    return matrix


def checked_values(matrix: _Matrix, names: np.ndarray | list[str | int] | None) -> _Matrix:
    """Refuse infinity, and NaN in a sparse matrix, which has no way to mark a gap."""
    if matrix.dtype.kind != "f":
        return matrix
    if isinstance(matrix, np.ndarray):
        advice = "Replace such values by NaN, which is read as a gap, or by a finite number."
        for block in row_slices(*matrix.shape):
            if (is_infinite := np.isinf(matrix[block])).any():
                row, at = np.argwhere(is_infinite)[0] + (block.start, 0)
                raise cell_error("infinity", row, int(at) if names is None else names[at], advice)
    elif not (is_finite := np.isfinite(matrix.data)).all():
        entry = is_finite.argmin()
        row, at = np.searchsorted(matrix.indptr, entry, "right") - 1, int(matrix.indices[entry])
        found = "NaN" if np.isnan(matrix.data[entry]) else "infinity"
        advice = (
            "Sparse features cannot have gaps. Replace such values, for example with "
            "sklearn.impute.SimpleImputer in a Pipeline."
        )
        raise cell_error(found, row, at if names is None else names[at], advice)
    return matrix


def cell_error(
    found: str, row: int, name: str | int, advice: str, kind: type[Exception] = ValueError
) -> Exception:
    return kind(f"Input X contains {found}, first in row {row}, column {name!r}. {advice}")


def _from_series(series: nw.Series, as_written: bool) -> np.ndarray:
    dtype = series.dtype
    if isinstance(dtype, nw.Datetime) and dtype.time_zone is not None:
        series = series if as_written else series.dt.convert_time_zone("UTC")
        series = series.dt.replace_time_zone(None)
    is_whole = (dtype.is_integer() and dtype not in _NOT_IN_NUMPY) or dtype == nw.Boolean
    is_typed = dtype.is_float() or dtype in (nw.Datetime, nw.Duration)
    if is_typed or (is_whole and not series.null_count()):
        return series.to_numpy()
    return np.fromiter(series.to_list(), dtype=object)


def _seconds(value: dt.timedelta | np.timedelta64 | dt.time) -> float:
    if isinstance(value, dt.time):
        return 3600 * value.hour + 60 * value.minute + value.second + value.microsecond / 1e6
    if isinstance(value, dt.timedelta):
        return value.total_seconds()
    return float(value / np.timedelta64(1, "s"))


def naive(value: dt.date | np.datetime64, is_local: bool) -> dt.datetime:
    """The moment without its zone: by its own clock, or else by UTC's."""
    if isinstance(value, np.datetime64):
        return cast(dt.datetime, value.astype(DATE_TYPE).item())
    if not isinstance(value, dt.datetime):
        return dt.datetime.combine(value, dt.time())
    # Programs write the year 1 or 9999 for "never", and UTC could lie outside the calendar.
    stays = is_local or value.tzinfo is None or value.year in (dt.MINYEAR, dt.MAXYEAR)
    moment = value if stays else value.astimezone(dt.UTC)
    return dt.datetime.combine(moment.date(), moment.time())


def is_gap(cells: np.ndarray) -> np.ndarray:
    return cells == "" if cells.dtype == object else np.isnan(cells)


def as_strings(cells: np.ndarray) -> list[str]:
    if cells.dtype == object:
        return cells.tolist()
    distinct, places = np.unique(cells, return_inverse=True)
    return np.array([spell(cell) for cell in distinct.tolist()], dtype=object)[places].tolist()
