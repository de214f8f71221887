"""The user's X, checked once and then read a column at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from skautkc._columns import cells
from skautkc._validation import as_array

_BLOCK_CELLS = 2**18
# Up to here, one conversion of the whole frame costs less than one for each column.
_FEW_ROWS = 8


@dataclass(frozen=True)
class RawRows:
    """A frame, a 2-D array or a canonical CSR array, with at least one row and one column."""

    data: nw.DataFrame | np.ndarray | sparse.csr_array
    names: np.ndarray | None
    estimator_name: str
    is_list_of_texts: bool = False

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

    def column(self, position: int) -> np.ndarray:
        """One column, in a form that `cells` describes."""
        column = self._columns[position]
        if isinstance(column, nw.Series):
            return cells.from_series(column)
        return cells.from_array(column)

    @cached_property
    def _columns(self) -> list[nw.Series] | np.ndarray:
        if not isinstance(self.data, nw.DataFrame):
            return (self.data.toarray() if self.is_sparse else self.data).T  # type: ignore[union-attr]
        if len(self) > _FEW_ROWS:
            return [self.data.get_column(name) for name in self.data.columns]
        if self.data.implementation.is_pandas():
            return self.data.to_native().to_numpy(dtype=object).T
        flat = (cell for row in self.data.rows() for cell in row)
        return np.fromiter(flat, dtype=object).reshape(self.data.shape).T

    @cached_property
    def _dtypes(self) -> list[nw.dtypes.DType]:
        return self.data.schema.dtypes() if isinstance(self.data, nw.DataFrame) else []

    def is_declared_category(self, position: int) -> bool:
        return bool(self._dtypes) and self._dtypes[position] in (nw.Categorical, nw.Enum)

    def numeric_matrix(self) -> np.ndarray | sparse.csr_array | None:
        """All the cells at once, if their types say that they are numbers."""
        if not isinstance(self.data, nw.DataFrame):
            return self.data if self.is_numeric_matrix else None
        if not all(dtype.is_float() or dtype.is_integer() for dtype in self._dtypes):
            return None
        if self.data.implementation.is_pandas():
            matrix = self.data.to_native().to_numpy(dtype=np.float64, na_value=np.nan)
        else:
            matrix = self.data.to_numpy().astype(np.float64, copy=False)
        check_values(matrix, self.names)
        return np.ascontiguousarray(matrix)

    def check_same_columns(self, n_columns: int, names: np.ndarray | None) -> None:
        """Give scikit-learn's errors and warnings unless these are the columns of training."""
        if n_columns == self.n_columns and np.array_equal(names, self.names):  # type: ignore[arg-type]
            return
        fitted = type(self.estimator_name, (BaseEstimator,), {})()
        fitted.n_features_in_, fitted.feature_names_in_ = n_columns, names
        X = self.data.to_native() if isinstance(self.data, nw.DataFrame) else self.data
        validate_data(fitted, X, reset=False, skip_check_array=True)


def check_rows(X: object, estimator_name: str = "AUTKCClassifier") -> RawRows:
    """Check the container and its shape. A numeric array is neither copied nor converted."""
    if isinstance(X, RawRows):
        return X
    native = nw.from_native(X, pass_through=True, allow_series=True)
    if isinstance(native, nw.LazyFrame):
        raise ValueError("X is a lazy frame. Compute it first, for example with X.collect().")
    names = _feature_names(native.columns) if isinstance(native, nw.DataFrame) else None
    if isinstance(native, nw.DataFrame) and 0 not in native.shape and not _is_sparse_frame(X):
        return RawRows(native, names, estimator_name)
    if sparse.issparse(X) or _is_sparse_frame(X):
        matrix = _canonical(check_array(X, accept_sparse="csr", ensure_all_finite=False))
        check_values(matrix, names)
        return RawRows(matrix, names, estimator_name)
    array = _to_array(native.to_list() if isinstance(native, nw.Series) else X)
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
        column = cells.from_array(array)
    except cells.UnreadableCellError:
        return False
    return len(column) > 0 and (column.dtype == object or bool(cells.is_gap(column).all()))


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
            error = cells.infinity_error(row)
        else:
            row, column = np.searchsorted(matrix.indptr, row, "right") - 1, matrix.indices[row]
            advice = (
                "Sparse features cannot have gaps. Replace such values, for example with "
                "sklearn.impute.SimpleImputer in a Pipeline."
            )
            error = cells.UnreadableCellError(row, found, advice)
        raise error.in_column(int(column) if names is None else names[column])
