"""The user's X, checked once and then read a column at a time.

A column's cells come in one of three forms, whatever their container. Numbers are an integer,
boolean or float array with NaN for a gap. Dates are ``datetime64[us]`` with NaT. Strings are an
object array of `str`, with "" for a gap.
"""

import datetime as dt
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from numbers import Complex, Integral, Real
from typing import cast

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from skautkc._validation import as_array
from skautkc._written import SPELLINGS, Spelling

DATE_TYPE = np.dtype("datetime64[us]")
_NUMBERS = (Real, Decimal, np.bool_)
_DURATIONS = (dt.timedelta, np.timedelta64, dt.time)
_DATES = (dt.date, np.datetime64)
_NOT_IN_NUMPY = (nw.Int128, nw.UInt128)
_BLOCK_CELLS = 2**18
# Up to here, one conversion of the whole frame costs less than one for each column.
_FEW_ROWS = 8


class UnreadableCellError(Exception):
    """A cell that its column cannot hold. The encoder adds the column's name."""

    def __init__(self, row: int, found: str, advice: str, kind: type[Exception] = ValueError):
        self.row, self.found, self.advice, self.kind = row, found, advice, kind

    def in_column(self, name: str | int) -> Exception:
        return self.kind(
            f"Input X contains {self.found}, first in row {self.row}, column {name!r}. "
            + self.advice
        )


def _infinity_error(row: int) -> UnreadableCellError:
    advice = "Replace such values by NaN, which is read as a gap, or by a finite number."
    return UnreadableCellError(row, "infinity", advice)


@dataclass(frozen=True)
class RawRows:
    """A frame, a 2-D array or a canonical CSR array."""

    data: nw.DataFrame | np.ndarray | sparse.csr_array
    names: np.ndarray | None
    estimator_name: str
    is_list_of_texts: bool = False
    is_records: bool = False
    _cache: dict[str, Sequence] = field(default_factory=dict, init=False, repr=False, compare=False)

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

    def name(self, position: int) -> str | int:
        return position if self.names is None else self.names[position]

    def column(self, position: int, *, as_written: bool = True) -> np.ndarray:
        """Unless they are `as_written`, moments are in UTC and long decimals are rounded."""
        column = self._column(position)
        if isinstance(column, nw.Series):
            return _from_series(column, as_written)
        return _from_array(column, as_written)

    def values(self, position: int) -> list[object]:
        """One column as the user's own objects."""
        column = self._column(position)
        return column.to_list() if isinstance(column, nw.Series) else column.tolist()

    def _column(self, position: int) -> nw.Series | np.ndarray:
        if "columns" not in self._cache:
            self._cache["columns"] = cast(Sequence, self._split())
        return self._cache["columns"][position]

    def _split(self) -> list[nw.Series] | np.ndarray:
        if not isinstance(self.data, nw.DataFrame):
            return (self.data.toarray() if self.is_sparse else self.data).T  # type: ignore[union-attr]
        if len(self) > _FEW_ROWS:
            return [self.data.get_column(name) for name in self.data.columns]
        if self.data.implementation.is_pandas():
            return self.data.to_native().to_numpy(dtype=object).T
        flat = (cell for row in self.data.rows() for cell in row)
        return np.fromiter(flat, dtype=object).reshape(self.data.shape).T

    def dtype(self, position: int) -> nw.dtypes.DType | None:
        """The type that a frame declares."""
        if not isinstance(self.data, nw.DataFrame):
            return None
        if "dtypes" not in self._cache:
            self._cache["dtypes"] = self.data.schema.dtypes()
        return self._cache["dtypes"][position]

    @cached_property
    def spellings(self) -> dict[int, Spelling]:
        """For the columns that `load_features` made numbers of, if that changed their cells."""
        native = self.data.to_native() if isinstance(self.data, nw.DataFrame) else None
        noted = json.loads(getattr(native, "attrs", {}).get(SPELLINGS, "{}"))
        return {
            at: Spelling(*noted[name])
            for at, name in enumerate(_listed(self.names) if noted else ())
            if name in noted and (dtype := self.dtype(at))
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
        check_values(matrix, self.names)
        return np.ascontiguousarray(matrix)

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
    is_sparse, min_rows = sparse.issparse(X) or _is_sparse_frame(X), int(not allow_empty)
    if is_sparse:
        matrix = _canonical(
            check_array(X, "csr", ensure_all_finite=False, ensure_min_samples=min_rows)
        )
        check_values(matrix, names)
        return RawRows(matrix, names, estimator_name)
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
    check_values(array, None)
    return RawRows(array, None, estimator_name, is_list_of_texts)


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
        column = _from_array(array, True)
    except UnreadableCellError:
        return False
    return len(column) > 0 and (column.dtype == object or bool(is_gap(column).all()))


def _canonical(matrix: sparse.csr_array) -> sparse.csr_array:
    matrix = sparse.csr_array(matrix)
    if not matrix.has_canonical_format:
        # Sums of small integers could overflow.
        matrix = matrix.astype(np.result_type(matrix.dtype, np.float32), copy=True)
        matrix.sum_duplicates()
    return matrix


def row_blocks(n_rows: int, n_columns: int) -> Iterator[slice]:
    """Slices that are small enough for a pass over a memmap to take little memory."""
    step = max(1, _BLOCK_CELLS // max(1, n_columns))
    return (slice(start, start + step) for start in range(0, n_rows, step))


def check_values(matrix: np.ndarray | sparse.csr_array, names: np.ndarray | None) -> None:
    """Refuse infinity, and NaN in a sparse matrix, which has no way to mark a gap."""
    if matrix.dtype.kind != "f":
        return
    is_dense = isinstance(matrix, np.ndarray)
    values = matrix if is_dense else np.asarray(matrix.data)[:, None]
    for block in row_blocks(*values.shape):
        is_bad = np.isinf(values[block]) if is_dense else ~np.isfinite(values[block])
        if not is_bad.any():
            continue
        row, column = np.argwhere(is_bad)[0] + (block.start, 0)
        found = "NaN" if np.isnan(values[row, column]) else "infinity"
        if isinstance(matrix, np.ndarray):
            error = _infinity_error(row)
        else:
            row, column = np.searchsorted(matrix.indptr, row, "right") - 1, matrix.indices[row]
            advice = (
                "Sparse features cannot have gaps. Replace such values, for example with "
                "sklearn.impute.SimpleImputer in a Pipeline."
            )
            error = UnreadableCellError(row, found, advice)
        raise error.in_column(int(column) if names is None else names[column])


def _from_series(series: nw.Series, as_written: bool) -> np.ndarray:
    dtype = series.dtype
    if isinstance(dtype, nw.Datetime) and dtype.time_zone is not None:
        series = series if as_written else series.dt.convert_time_zone("UTC")
        series = series.dt.replace_time_zone(None)
    is_whole = (dtype.is_integer() and dtype not in _NOT_IN_NUMPY) or dtype == nw.Boolean
    if (
        dtype.is_float()
        or dtype in (nw.Datetime, nw.Duration)
        or (is_whole and not series.null_count())
    ):
        return _from_array(series.to_numpy(), as_written)
    return _from_objects(series.to_list(), as_written)


def _from_array(values: np.ndarray, as_written: bool) -> np.ndarray:
    match values.dtype.kind:
        case "i" | "u" | "b":
            return values
        case "f":
            return finite(values.astype(np.float64, copy=False))
        case "M":
            return values.astype(DATE_TYPE)
        case "m":
            return values / np.timedelta64(1, "s")
    return _from_objects(values.tolist(), as_written)


def _from_objects(values: list[object], as_written: bool) -> np.ndarray:
    """Python objects, in the narrowest form that holds them all."""
    if set(map(type, values)) == {str} or any(type(value) is str and value for value in values):
        spelt = [
            v if type(v) is str else spell(_plain(v, row, as_written))
            for row, v in enumerate(values)
        ]
        return np.array(spelt, dtype=object)
    values = [_plain(value, row, as_written) for row, value in enumerate(values)]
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
            return finite(np.array(values, dtype=np.float64))
    return np.array([spell(value) for value in values], dtype=object)


def _plain(
    value: object, row: int, as_written: bool
) -> str | bool | int | float | dt.datetime | None:
    if isinstance(value, str):
        return str.__str__(value) or None
    if type(value) is float:  # the commonest gap, which the checks below are slow to find
        return None if value != value else value
    if value is None or _is_gap(value):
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
        raise UnreadableCellError(row, repr(value), "Complex data not supported.")
    if isinstance(value, Collection):
        advice = "Each cell of this argument must be a string, a number or a date."
        raise UnreadableCellError(row, f"a {type(value).__name__}", advice, TypeError)
    return str(value)  # a UUID, an interval, a member of an Enum


def _is_gap(value: object) -> bool:
    if isinstance(value, (*_NUMBERS, *_DATES)):
        return bool(value != value)
    pandas = nw.dependencies.get_pandas()
    return pandas is not None and value is pandas.NA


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


def finite(numbers: np.ndarray) -> np.ndarray:
    is_infinite = np.isinf(numbers)
    if is_infinite.any():
        raise _infinity_error(int(is_infinite.argmax()))
    return numbers


def spell(value: object) -> str:
    """One spelling for 3, 3.0 and "3", which are one category."""
    if value is None or value != value:
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def is_gap(cells: np.ndarray) -> np.ndarray:
    return cells == "" if cells.dtype == object else np.isnan(cells)


def as_strings(cells: np.ndarray) -> list[str]:
    if cells.dtype == object:
        return cells.tolist()
    distinct, places = np.unique(cells, return_inverse=True)
    return np.array([spell(cell) for cell in distinct.tolist()], dtype=object)[places].tolist()
