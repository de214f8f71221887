"""The compiled steps of mirror descent, for dense rows, sparse rows and kernels.

All compiled code is in this file, because numba's cache misses changes to a callee in another.
"""

from typing import NamedTuple

import numba
import numpy as np

# As a scale falls its vector grows, and the sum of the iterates loses that many digits.
_SMALLEST_SCALE = 1e-4
_NEWTON_TOLERANCE = 1e-13
_MAX_NEWTON_PASSES = 100


class State(NamedTuple):
    """A run so far. Each array has a row or an entry for each class.

    Class i has a dual row ``z_i = scales[i] * vectors[i]`` and weights ``gains[i] * vectors[i]``,
    so a projection changes scalars only. The sum of its iterates is
    ``gain_sums[i] * vectors[i] - offsets[i]``, so averaging costs no more than updating.
    """

    vectors: np.ndarray
    offsets: np.ndarray
    squared_norms: np.ndarray  # Of the dual rows.
    scales: np.ndarray
    gains: np.ndarray
    gain_sums: np.ndarray
    shares: np.ndarray  # l1/l2 only: the part of the radius that each class uses.
    radii: np.ndarray  # This and the rest are the geometry's.
    is_shared: bool
    q: float
    k: int


@numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def dense_steps(X: np.ndarray, labels: np.ndarray, rates: np.ndarray, state: State) -> None:
    """Take a step on each row of X. The state's matrices are in C order."""
    vectors, offsets, k = state.vectors, state.offsets, state.k
    n_classes, n_columns = vectors.shape
    inner, movers, moves = np.empty(n_classes), np.empty(k + 1, np.intp), np.empty(k + 1)
    for t in range(len(labels)):
        for i in range(n_classes):
            total = 0.0
            for j in range(n_columns):
                total += vectors[i, j] * X[t, j]
            inner[i] = total
        n_movers = _find_movers(inner, labels[t], movers, moves, state)
        if n_movers == 0:
            continue
        squared_length = 0.0
        for j in range(n_columns):
            squared_length += X[t, j] * X[t, j]
        must_fold = _step(inner, squared_length, rates[t], n_movers, movers, moves, state)
        must_fold |= state.is_shared and _shrink_rows(n_movers, movers, state)
        for m in range(n_movers):
            i, move = movers[m], moves[m]
            offset = move * state.gain_sums[i]
            for j in range(n_columns):
                vectors[i, j] += move * X[t, j]
                offsets[i, j] += offset * X[t, j]
        if must_fold:
            for i in range(n_classes):
                if state.scales[i] < _SMALLEST_SCALE:
                    _fold(i, vectors[i], offsets[i], state)


@numba.njit(cache=True, nogil=True, fastmath={"contract"})
def sparse_steps(
    X: tuple[np.ndarray, np.ndarray, np.ndarray],
    labels: np.ndarray,
    rates: np.ndarray,
    state: State,
    filled: np.ndarray,
    n_filled: np.ndarray,
) -> None:
    """Take a step on each row of a CSR matrix. The state's matrices are in Fortran order.

    The l1/l2 projection wipes rare classes every few steps, which must not cost a sweep over
    all columns. So ``filled[i, :n_filled[i]]`` lists those in use, until they are too many.
    """
    values, columns, starts = X
    vectors, offsets, k = state.vectors, state.offsets, state.k
    n_classes, capacity = filled.shape
    inner, movers, moves = np.empty(n_classes), np.empty(k + 1, np.intp), np.empty(k + 1)
    for t in range(len(labels)):
        inner[:] = 0.0
        squared_length = 0.0
        for entry in range(starts[t], starts[t + 1]):
            j, value = columns[entry], values[entry]
            squared_length += value * value
            for i in range(n_classes):
                inner[i] += value * vectors[i, j]
        n_movers = _find_movers(inner, labels[t], movers, moves, state)
        if n_movers == 0:
            continue
        must_fold = _step(inner, squared_length, rates[t], n_movers, movers, moves, state)
        must_fold |= state.is_shared and _shrink_rows(n_movers, movers, state)
        for m in range(n_movers):
            i, move = movers[m], moves[m]
            offset = move * state.gain_sums[i]
            for entry in range(starts[t], starts[t + 1]):
                j = columns[entry]
                if n_filled[i] < capacity and vectors[i, j] == 0.0:
                    filled[i, n_filled[i]] = j
                    n_filled[i] += 1
                vectors[i, j] += move * values[entry]
                offsets[i, j] += offset * values[entry]
        if must_fold:
            for i in range(n_classes):
                if state.scales[i] < _SMALLEST_SCALE:
                    wiped = state.scales[i] == 0.0
                    if n_filled[i] < capacity:
                        _fold_at(i, filled[i, : n_filled[i]], state)
                    else:
                        _fold(i, vectors[i], offsets[i], state)
                    if wiped:
                        n_filled[i] = 0


@numba.njit(cache=True, nogil=True, fastmath={"contract"})
def kernel_steps(
    gram: np.ndarray,
    inners: np.ndarray,
    rows: np.ndarray,
    labels: np.ndarray,
    rates: np.ndarray,
    state: State,
    slots: np.ndarray,
    n_slots: int,
) -> tuple[int, np.ndarray, np.ndarray]:
    """Take a step on each of a block of rows.

    `gram` is the block's own kernel matrix, and ``inners[i, t]`` the inner product of vector i
    with row t. `slots` gives each training row's column in the state, or -1 until it needs one.

    Returns the new number of support vectors, and what became of each vector: it was multiplied
    by ``factors[i]``, and then gained ``added[i, t]`` times each row t.
    """
    (n_classes, n_rows), k = inners.shape, state.k
    factors, added = np.ones(n_classes), np.zeros((n_classes, n_rows))
    inner, movers, moves = np.empty(n_classes), np.empty(k + 1, np.intp), np.empty(k + 1)
    for t in range(n_rows):
        for i in range(n_classes):
            inner[i] = inners[i, t]
        n_movers = _find_movers(inner, labels[t], movers, moves, state)
        if n_movers == 0:
            continue
        must_fold = _step(inner, gram[t, t], rates[t], n_movers, movers, moves, state)
        must_fold |= state.is_shared and _shrink_rows(n_movers, movers, state)
        if slots[rows[t]] < 0:
            slots[rows[t]] = n_slots
            n_slots += 1
        for m in range(n_movers):
            i, move = movers[m], moves[m]
            state.vectors[i, slots[rows[t]]] += move
            state.offsets[i, slots[rows[t]]] += move * state.gain_sums[i]
            added[i, t] = move
            for other in range(n_rows):
                inners[i, other] += move * gram[t, other]
        if must_fold:
            for i in range(n_classes):
                if state.scales[i] < _SMALLEST_SCALE:
                    factors[i] *= state.scales[i]
                    for other in range(n_rows):
                        inners[i, other] *= state.scales[i]
                        added[i, other] *= state.scales[i]
                    _fold(i, state.vectors[i, :n_slots], state.offsets[i, :n_slots], state)
    return n_slots, factors, added


@numba.njit(cache=True, nogil=True, fastmath=False)
def _find_movers(
    inner: np.ndarray, label: int, movers: np.ndarray, rival_scores: np.ndarray, state: State
) -> int:
    """Count the iterate into the average, and list the classes whose gradient is not zero.

    Those are the best k rivals inside the margin, the first class winning a tie, then the label.
    """
    gains, k = state.gains, state.k
    for i in range(len(inner)):
        state.gain_sums[i] += gains[i]
    to_beat = gains[label] * inner[label] - 1.0
    n_rivals = 0
    for i in range(len(inner)):
        score = gains[i] * inner[i]
        if score > to_beat and i != label:
            n_rivals = min(n_rivals + 1, k)
            place = n_rivals - 1
            while place > 0 and rival_scores[place - 1] < score:
                movers[place], rival_scores[place] = movers[place - 1], rival_scores[place - 1]
                place -= 1
            movers[place], rival_scores[place] = i, score
            if n_rivals == k:
                to_beat = rival_scores[k - 1]
    movers[n_rivals] = label
    return n_rivals + 1 if n_rivals else 0


@numba.njit(cache=True, nogil=True, fastmath=False)
def _step(
    inner: np.ndarray,
    squared_length: float,
    rate: float,
    n_movers: int,
    movers: np.ndarray,
    moves: np.ndarray,
    state: State,
) -> bool:
    """Do the scalars' part of a step, and say if a scale needs folding.

    Fills `moves` with the multiple of the row that the caller must add to each mover's vector.
    The caller also does the l1/l2 projection: a call here would make numba count references.
    """
    squared_norms, scales, radii = state.squared_norms, state.scales, state.radii
    per_rival = rate / state.k
    must_fold = False
    for m in range(n_movers):
        i = movers[m]
        change = per_rival * (n_movers - 1) if m == n_movers - 1 else -per_rival
        moves[m] = change / scales[i]
        growth = change * (2.0 * scales[i] * inner[i] + change * squared_length)
        squared_norms[i] = max(squared_norms[i] + growth, 0.0)
        if not state.is_shared and squared_norms[i] > radii[i] ** 2:
            scales[i] *= radii[i] / np.sqrt(squared_norms[i])
            squared_norms[i] = radii[i] ** 2
            state.gains[i] = scales[i]
            must_fold |= scales[i] < _SMALLEST_SCALE
    return must_fold


@numba.njit(cache=True, nogil=True, fastmath=False)
def _shrink_rows(n_movers: int, movers: np.ndarray, state: State) -> bool:
    """The l1/l2 projection: take the same length off every dual row, if they are too long."""
    for m in range(n_movers):
        _refresh_gain(movers[m], state)
    if not state.shares.sum() > 1.0:
        return False
    cut = _find_cut(state.squared_norms, state.q)
    must_fold = False
    for i in range(len(state.scales)):
        norm = np.sqrt(state.squared_norms[i])
        if norm > 0.0:
            left = max(norm - cut, 0.0)
            state.scales[i] *= left / norm
            state.squared_norms[i] = left * left
            _refresh_gain(i, state)
            must_fold |= state.scales[i] < _SMALLEST_SCALE
    return must_fold


@numba.njit(cache=True, nogil=True, fastmath=False)
def _find_cut(squared_norms: np.ndarray, q: float) -> float:
    """Solve ``sum(max(norms - cut, 0) ** q) = 1``.

    The q-norm is convex and nearly straight in the cut, so Newton's method climbs to the root
    from below in a few passes.
    """
    # No row may stay longer than 1. Starting there also keeps the powers from overflowing.
    cut = max(np.sqrt(squared_norms.max()) - 1.0, 0.0)
    for _ in range(_MAX_NEWTON_PASSES):
        total = slope = 0.0
        for squared_norm in squared_norms:
            left = np.sqrt(squared_norm) - cut
            if left > 0.0:
                power = left ** (q - 1.0)
                slope += power
                total += power * left
        if total <= 1.0 + _NEWTON_TOLERANCE:
            break
        cut += (1.0 - total ** (-1.0 / q)) * total / slope
    return cut


@numba.njit(cache=True, nogil=True, fastmath=False)
def _refresh_gain(i: int, state: State) -> None:
    state.gains[i] = state.scales[i]
    if state.is_shared:
        norm = np.sqrt(state.squared_norms[i])
        power = norm ** (state.q - 1.0)
        state.gains[i] *= state.radii[i] * power
        state.shares[i] = power * norm


@numba.njit(cache=True, nogil=True, fastmath=False)
def refresh_gains(state: State) -> None:
    """Bring the gains and shares in line with the scales and norms."""
    for i in range(len(state.scales)):
        _refresh_gain(i, state)


@numba.njit(cache=True, nogil=True, fastmath=False)
def _fold(i: int, vector: np.ndarray, offset: np.ndarray, state: State) -> None:
    """Move class i's scale into its vector, and the sum of its iterates into its offset."""
    for j in range(len(vector)):
        offset[j] -= state.gain_sums[i] * vector[j]
        vector[j] *= state.scales[i]
    state.scales[i], state.gain_sums[i] = 1.0, 0.0
    _refresh_gain(i, state)


@numba.njit(cache=True, nogil=True, fastmath=False)
def _fold_at(i: int, columns: np.ndarray, state: State) -> None:
    """`_fold` for a vector that is zero outside `columns`. It copies, since they may repeat."""
    vector, offset = np.empty(len(columns)), np.empty(len(columns))
    for place, j in enumerate(columns):
        vector[place], offset[place] = state.vectors[i, j], state.offsets[i, j]
    _fold(i, vector, offset, state)
    for place, j in enumerate(columns):
        state.vectors[i, j], state.offsets[i, j] = vector[place], offset[place]
