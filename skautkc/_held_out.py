"""Which rows must be held out together, the splits that respect it, and whose rows these are.

A model that trained on a row's copy looks better than it is, so copies stay on one side. But
answers that honestly recur will recur later too, and holding those out together would make the
model look worse than it is. `find_units` tells the two apart, and in doubt it takes rows for
copies. A unit is a set of rows that stay together.
"""

import hashlib
from collections.abc import Iterator, Mapping
from numbers import Integral, Real
from typing import TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse, special
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import check_cv

from skautkc._blocks import row_slices
from skautkc._columns import RawRows, Table
from skautkc._validation import as_array, check_count

# The positions of the training rows and of the held-out rows.
Split = tuple[np.ndarray, np.ndarray]
# Some columns of X: a matrix of numbers, a sparse matrix, or one column of any objects.
_Part: TypeAlias = np.ndarray | sparse.csr_array

# A text that is longer, in bytes or in pairs of n-grams, does not recur by chance.
_LONG_TEXT = 300
_SKETCH_ROWS, _SKETCH_COLUMNS = 4096, 32
_MAX_COUNT = 255
_MAX_SUSPECTS = 30


def find_units(X: object, codes: np.ndarray) -> np.ndarray | None:
    """A number from 0 up for each row, equal among copies, or None if there are none.

    X is a user's X or an encoded `Table`, and `codes` numbers each row's class.
    """
    parts, codes = _parts(X), np.asarray(codes)
    return _joined(_find_copies(parts, codes), _find_copies(_without_identifiers(parts), codes))


def with_groups(copies: np.ndarray | None, groups: np.ndarray | None) -> np.ndarray | None:
    """The units that part neither the copies of `find_units` nor the groups of `check_groups`."""
    joined = _joined(groups, copies)
    if groups is None or joined is None:
        return joined
    # Rows that chain most of the groups together are common rows, and no copies.
    is_chained = np.bincount(joined).max() > max(len(groups) / 2, np.bincount(groups).max())
    return groups if is_chained else joined


def number_rows(X: object, n_rows: int) -> np.ndarray:
    """A number from 0 up for each row, equal for rows that are equal in every column."""
    return _numbered(_hashes(parts)) if (parts := _parts(X)) else np.zeros(n_rows, np.int64)


def check_groups(groups: ArrayLike | None, n_rows: int) -> np.ndarray | None:
    """A user's groups, numbered from 0."""
    if groups is None:
        return None
    groups = as_array(groups)
    if groups.shape != (n_rows,):
        raise ValueError(
            f"groups must have one value for each row, shape ({n_rows},); got {groups.shape}."
        )
    try:
        names, numbers = np.unique(groups, return_inverse=True)
    except TypeError as error:
        raise ValueError("groups has gaps, or mixes strings and numbers.") from error
    if (names != names).any():
        raise ValueError("groups has gaps. Give every row a group.")
    if len(names) < 2:
        raise ValueError("groups must name at least two groups, so that one can be held out.")
    return numbers


def hold_out(
    positions: np.ndarray,
    codes: np.ndarray,
    fraction: float,
    seed: int,
    units: np.ndarray | None = None,
) -> Split:
    """Split `positions` by class, with every class left in training.

    `codes` and `units` are indexed by position. scikit-learn's stratified split refuses a class
    of one row, and more classes than held-out rows. Both are common with many classes.
    """
    shuffled = np.random.default_rng(seed).permutation(positions)
    if units is None:
        units = np.arange(len(codes))
    else:
        shuffled = shuffled[np.argsort(_mix(units[shuffled] + seed), kind="stable")]
    by_class = shuffled[np.argsort(codes[shuffled], kind="stable")]
    needed = units[by_class[np.append(True, np.diff(codes[by_class]) != 0)]]
    in_order = units[by_class[np.sort(np.unique(units[by_class], return_index=True)[1])]]
    spare = in_order[~np.isin(in_order, needed)]
    n_held_out = max(1, round(fraction * len(in_order)))
    if len(in_order) < len(positions) and len(spare):
        n_held_out = min(n_held_out, len(spare))
    if n_held_out > len(spare):
        raise ValueError(
            f"validation_fraction={fraction} would leave a class with no training row. Lower it, "
            "pass X_val and y_val, or set early_stopping=False."
        )
    chosen = spare[((np.arange(n_held_out) + 0.5) * len(spare) / n_held_out).astype(int)]
    is_held_out = np.isin(units[positions], chosen)
    return np.sort(positions[~is_held_out]), np.sort(positions[is_held_out])


def make_folds(
    cv: object,
    X: object,
    y: np.ndarray,
    *,
    seed: int,
    units: np.ndarray | None = None,
    groups: ArrayLike | None = None,
) -> list[Split]:
    """The splits of a user's `cv`, none of which trains on a unit that it holds out.

    `units` is from `find_units` or `with_groups`. Only a splitter reads X and `groups`.
    """
    if isinstance(cv, Integral):
        return dealt_folds(y, check_count(cv, "cv", minimum=2), seed, units)
    if cv is None:
        raise ValueError("cv must be a number of folds, a splitter or a list of splits; got None.")
    folds, rows, numbers = [], np.arange(len(y)), check_groups(groups, len(y))
    for split in check_cv(cv).split(X, y, None if groups is None else as_array(groups)):
        try:
            train, test = (rows[np.asarray(side)] if len(side) else rows[:0] for side in split)
        except IndexError as error:
            raise ValueError(f"cv has a split that does not fit X: {error}.") from error
        for name, own in (("rows", rows), ("groups", numbers)):
            if own is not None and np.isin(own[test], own[train]).any():
                raise ValueError(
                    f"cv trains on {name} that it also holds out, so the scores would look too "
                    "good. Pass a number of folds."
                )
        if units is not None:  # a splitter knows nothing of copies
            train = train[~np.isin(units[train], units[test])]
        if len(train) and len(test):
            folds.append((train, np.unique(test)))
    if not folds:
        raise ValueError(
            "cv has no split with both held-out rows and training rows that are not their copies. "
            "Pass a number of folds."
        )
    return folds


def dealt_folds(
    y: np.ndarray, n_folds: int, seed: int, units: np.ndarray | None = None
) -> list[Split]:
    """Each class's units are dealt to the folds in turn. StratifiedKFold objects to few rows."""
    _, firsts, units = np.unique(
        np.arange(len(y)) if units is None else units, return_index=True, return_inverse=True
    )
    if len(firsts) < 2:
        raise ValueError("All the rows are copies of one row, or one group: none can be held out.")
    shuffled = np.random.default_rng(seed).permutation(len(firsts))
    # Units of like size are dealt together, so that the folds are of like size too.
    sizes = np.log2(np.bincount(units)).astype(int)
    order = shuffled[np.lexsort((_numbered(y[firsts[shuffled]]), -sizes[shuffled]))]
    folds = (np.argsort(order) % n_folds)[units]
    return [(np.flatnonzero(folds != n), np.flatnonzero(folds == n)) for n in np.unique(folds)]


def sketch_rows(X: object, earlier: np.ndarray | None = None) -> np.ndarray:
    """A fingerprint of X, and of the rows in an `earlier` one, of at most 32 kB.

    It has the least hashes of the rows, each with the number of such rows in its last byte.
    """
    hashes = _short_hashes(X)
    if earlier is not None and len(earlier) == _SKETCH_ROWS and (hashes > earlier[-1] >> 8).all():
        return earlier
    counts = np.ones(len(hashes), np.int64)
    if earlier is not None:
        hashes, counts = np.append(hashes, earlier >> 8), np.append(counts, earlier & _MAX_COUNT)
    distinct, numbers = np.unique(hashes, return_inverse=True)
    totals = np.bincount(numbers, counts).clip(max=_MAX_COUNT).astype(np.int64)
    return (distinct << 8 | totals)[:_SKETCH_ROWS].copy()


def has_seen(sketch: np.ndarray, X: object) -> bool:
    """Whether X has clearly more of the sketched rows than new rows would.

    Common rows prove nothing, so this weighs the rarest of them against the rows never seen.
    """
    known, counts = sketch >> 8, sketch & _MAX_COUNT
    n_with = np.bincount(counts, minlength=_MAX_COUNT + 1)
    rare = int(np.argmax(n_with >= 0.1 * len(sketch)))
    if rare in (0, _MAX_COUNT) or (rare > 4 and n_with[rare] < 200):
        return False
    hashes = np.unique(_short_hashes(X))
    if len(sketch) == _SKETCH_ROWS:
        hashes = hashes[hashes <= known[-1]]
    n_rare, n_new = np.isin(hashes, known[counts == rare]).sum(), (~np.isin(hashes, known)).sum()
    # Good and Turing's odds, and a margin, since a few shared rows do little harm.
    odds = (rare + 1) * n_with[rare + 1] / n_with[rare] + 1 / 4
    return bool(n_rare and special.bdtrc(n_rare - 1, n_rare + n_new, odds / (1 + odds)) < 1e-4)


def _joined(first: np.ndarray | None, second: np.ndarray | None) -> np.ndarray | None:
    """The smallest units that part neither's."""
    if first is None or second is None:
        return second if first is None else first
    size = first.max() + second.max() + 2
    links = sparse.coo_array((np.ones(len(first)), (first, first.max() + 1 + second)), (size, size))
    return _numbered(connected_components(links, directed=False)[1][first])


def _find_copies(parts: list[_Part], codes: np.ndarray) -> np.ndarray | None:
    if not parts:
        return None
    _, firsts, kinds, counts = np.unique(_hashes(parts), True, True, True)
    n_rows = len(codes)
    if len(counts) == n_rows:
        return None
    # A kind is a set of equal rows. Copies are equal in their labels too.
    pairs, pair_counts = np.unique(_numbered(codes) * len(counts) + kinds, return_counts=True)
    repeated = np.flatnonzero(counts > 1)
    surprise, text_surprise, is_long = _detail(parts, firsts, counts, repeated)
    # How many rows of each kind there would be by chance, if the columns were independent.
    log_expected = np.log(n_rows) - surprise - text_surprise
    is_free = (log_expected > np.log(5)) & (counts[repeated] >= 5)
    if not _has_spike(pair_counts):
        has_few_kinds = np.quantile(counts, 0.01) > 1 and np.median(counts) >= 20
        disagrees = np.bincount(pairs % len(counts))[repeated] > 1
        is_free |= log_expected > np.log(counts[repeated] / 10)
        if has_few_kinds or disagrees.mean() > 0.25 or _has_favourites(counts, codes[firsts]):
            is_free |= ~is_long & (surprise < 2 * np.log(n_rows))
        is_free |= has_few_kinds and len(counts) <= 50
    if is_free.all():
        return None
    is_copy = np.isin(kinds, repeated[~is_free])
    return _numbered(np.where(is_copy, firsts[kinds], np.arange(n_rows)))


def _has_spike(counts: np.ndarray) -> bool:
    """Whether more kinds occur exactly k times, for some k, than any kind of chance allows.

    If f(k) kinds occur k times among independent rows, then k! f(k) is log-convex.
    """
    found = np.bincount(counts, minlength=counts.max() + 2)[1:] + 1.0
    fewer, exact, more, k = found[:-2], found[1:-1], found[2:], np.arange(2, len(found))
    excess = np.log(exact**2 * k / (fewer * more * (k + 1)))
    return bool(((exact > 20) & (excess > 3 * np.sqrt(1 / fewer + 4 / exact + 1 / more))).any())


def _has_favourites(counts: np.ndarray, classes: np.ndarray) -> bool:
    """Whether some kinds are far more common than others, as Zipf's law has it.

    A join's counts vary no more than geometric ones. Oversampling's can, but not within a class.
    """
    if counts.var() <= 1.5 * counts.mean() * (counts.mean() - 1):
        return False
    classes = _numbered(classes)
    classes = _numbered(np.where(np.bincount(classes)[classes] > 1, classes, -1))
    n_kinds = np.bincount(classes)
    means = np.bincount(classes, counts) / n_kinds
    spread = np.bincount(classes, (counts - means[classes]) ** 2) / means
    is_uneven = spread > np.minimum(1.5 * (means - 1), 3) * n_kinds + 2
    return bool(np.average(is_uneven[classes], weights=counts - 1) > 1 / 3)


def _detail(
    parts: list[_Part], firsts: np.ndarray, counts: np.ndarray, kinds: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For these kinds: minus the log-chance of their cells, and of their texts; if one is long."""
    surprise, text_surprise, length = np.zeros((3, len(kinds)))
    shares, rows = counts / counts.sum(), firsts[kinds]
    for part in parts:
        if isinstance(part, np.ndarray):
            for column in _columns(part, firsts):
                own, n_values = _surprise(column, shares)
                surprise += own[kinds]
                if part.ndim == 1 and n_values > 20:
                    sizes = np.array([len(str(c).encode(errors="replace")) for c in part[rows]])
                    # Among many values, a long one could as well have been spelt otherwise.
                    text_surprise += sizes * (np.median(sizes) > 12)
                    length += sizes
                if surprise.min() > 2 * np.log(counts.sum()):
                    break
            continue
        entries = (part != 0)[firsts]
        chances = (shares @ entries).clip(1e-9, 1 - 1e-9)
        text_surprise -= entries[kinds] @ special.logit(chances) + np.log1p(-chances).sum()
        length += np.diff(entries.indptr)[kinds] / 2
        for column in part[:, np.flatnonzero(chances > 0.9)[:8]][firsts].toarray().T:
            text_surprise += _surprise(column, shares)[0][kinds]
    return surprise, text_surprise, length > _LONG_TEXT


def _surprise(column: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, int]:
    """Minus the logarithm of each cell's share of the column, and how many values it has."""
    values = _numbered(_cell_hashes(column))
    return -np.log(np.bincount(values, shares))[values], values.max() + 1


def _columns(part: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    if part.ndim == 1:
        yield part[rows]
        return
    for some in row_slices(part.shape[1], len(rows), 2**22):
        yield from part[rows, some].T


def _parts(X: object) -> list[_Part]:
    """The columns of X. There are none for a container whose rows cannot be read cheaply."""
    if isinstance(X, Table):  # its embeddings follow from its texts
        return [part for part in (X.numbers, X.categories, X.sparse) if part.shape[1]]
    X = nw.from_native(
        X.data if isinstance(X, RawRows) else X, pass_through=True, allow_series=True
    )
    if isinstance(X, nw.DataFrame) and all(dtype.is_numeric() for dtype in X.schema.dtypes()):
        return _parts(X.to_numpy())
    if isinstance(X, nw.DataFrame | nw.Series):
        columns = list(X.iter_columns()) if isinstance(X, nw.DataFrame) else [X]
        return [part for column in columns for part in _parts(column.to_numpy())]
    if sparse.issparse(X):
        return [sparse.csr_array(X)]
    if isinstance(X, list | tuple) and len(X):
        if all(isinstance(record, Mapping) for record in X):
            keys = dict.fromkeys(key for record in X for key in record)
            return [np.fromiter((record.get(key) for record in X), dtype=object) for key in keys]
        if isinstance(X[0], list | tuple) and len(set(map(np.size, X))) == 1:
            return _parts(np.array(X, dtype=object))
        return [np.fromiter(X, dtype=object)]
    if not hasattr(X, "__array__") or not (array := as_array(X)).size:
        return []
    matrix = array.reshape(len(array), -1)
    return [matrix] if array.dtype.kind in "fiub" else list(matrix.astype(object, copy=False).T)


def _without_identifiers(parts: list[_Part]) -> list[_Part]:
    """The other columns, or none without an identifier. An export may give each copy its own."""
    suspects: list[tuple[int, int]] = []
    for number, part in enumerate(parts):
        if not isinstance(part, np.ndarray) or len(part) < 20:
            continue
        head = part[:300]
        if part.ndim == 1:
            is_serial = np.mean([_is_serial(str(cell)) for cell in head]) > 0.5
            suspects += [(number, 0)] if is_serial else []
            continue
        head = np.sort(head.astype(np.float64), axis=0)
        is_whole = ~(head > np.floor(head)).any(axis=0)
        is_varied = (head[1:] > head[:-1]).mean(axis=0) > 0.5
        suspects += [(number, at) for at in np.flatnonzero(is_whole & is_varied)[:_MAX_SUSPECTS]]
    shares = {
        (number, at): _share_distinct(parts[number].reshape(len(parts[number]), -1)[:, at])
        for number, at in suspects[:_MAX_SUSPECTS]
    }
    found = [key for key in sorted(shares, key=shares.__getitem__)[-3:] if shares[key] > 0.8]
    rest: list[_Part] = []
    for number, part in enumerate(parts if found else []):
        if not (cuts := sorted(at for own, at in found if own == number)):
            rest.append(part)
        elif part.ndim == 2:
            edges = zip([-1, *cuts], [*cuts, part.shape[1]], strict=True)
            rest += [part[:, start + 1 : end] for start, end in edges if end > start + 1]
    return rest


def _is_serial(text: str) -> bool:
    return text.isascii() and text.count(" ") < 2 and any(map(str.isdecimal, text))


def _share_distinct(column: np.ndarray) -> float:
    """Of the cells that are not the commonest value, which may be a gap or stand for one."""
    counts = np.unique(_cell_hashes(column), return_counts=True)[1]
    return (len(counts) - 1) / max(len(column) - counts.max(), len(column) / 2)


def _short_hashes(X: object) -> np.ndarray:
    """A few scattered columns of a wide matrix tell its rows apart."""
    parts = _parts(X)
    is_matrix = len(parts) == 1 and isinstance(parts[0], np.ndarray)
    if is_matrix and parts[0][:1].size > _SKETCH_COLUMNS:
        columns = _mix(np.arange(1, _SKETCH_COLUMNS + 1)) % parts[0].shape[1]
        parts = [parts[0][:, np.sort(columns)]]
    return (_hashes(parts) >> 9).astype(np.int64) if parts else np.empty(0, np.int64)


def _hashes(parts: list[_Part]) -> np.ndarray:
    """A hash of each row, the same in every process and whatever container holds the row."""
    n_rows, n_before = parts[0].shape[0], 0
    sums = np.zeros(n_rows, np.uint64)
    for part in parts:
        width = 1 if part.ndim == 1 else part.shape[1]
        for rows in row_slices(n_rows, part.size // max(1, n_rows)):
            block = part[rows]
            if isinstance(block, np.ndarray):
                factors = _mix(n_before + 1 + np.arange(width)) | 1
                sums[rows] += _cell_hashes(block).reshape(-1, width) @ factors
            else:
                factors = _mix(block.indices.astype(np.int64) + n_before + 1) | 1
                totals = np.append(np.uint64(0), np.cumsum(_cell_hashes(block.data) * factors))
                sums[rows] += np.diff(totals[block.indptr])
        n_before += width
    return _mix(sums)


def _cell_hashes(cells: np.ndarray) -> np.ndarray:
    """A zero hashes to 0, so that a sparse row and a dense one agree."""
    if cells.dtype == object:
        return _mix(np.fromiter(map(_bits, cells), np.uint64, len(cells)))
    numbers = np.add(cells, 0.0, dtype=np.float64)  # which also makes -0.0 into 0.0
    numbers[np.isnan(numbers)] = np.nan
    return _mix(numbers.view(np.uint64))


def _bits(cell: object) -> int:
    if isinstance(cell, str):
        data = cell.strip().casefold().encode(errors="surrogatepass")
    elif cell is None or isinstance(cell, Real | np.bool_):
        number = np.nan if cell is None or cell != cell else float(cell) + 0.0
        return int(np.float64(number).view(np.uint64))
    elif hasattr(cell, "__array__"):
        data = as_array(cell).tobytes()
    else:
        data = str(cell).encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest())


def _mix(values: np.ndarray) -> np.ndarray:
    """Scatter the bits of whole numbers, one to one."""
    values = values.astype(np.uint64, copy=False)
    values = (values ^ (values >> 32)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> 29)) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> 32)


def _numbered(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1]
