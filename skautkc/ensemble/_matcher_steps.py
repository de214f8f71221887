"""The matcher's training loop. Only training imports this, so prediction needs no Numba."""

import numba
import numpy as np

# A code that is this far behind the best has no chance worth an exponential, or a step.
_FAR_BEHIND = 9.0
_LEAST_GRADIENT = 0.003


@numba.njit(cache=True, nogil=True, fastmath=True)
def descend(
    rows: tuple[np.ndarray, np.ndarray, np.ndarray],
    weights: tuple[np.ndarray, np.ndarray, np.ndarray],
    squares: np.ndarray,
    parents: np.ndarray,
    n_classes: int,
    codes: np.ndarray,
    row_weights: np.ndarray,
    order: np.ndarray,
    rate: float,
) -> None:
    """Take an Adagrad step on the cross-entropy of each row in `order`, in place.

    `rows` and `weights` are the three arrays of CSR matrices: rows by terms, and terms by codes.
    The codes are the classes and then the inner codes, each before its parent. The last one is
    the root. A value of 0 is skipped. `squares` sums each weight's squared gradients.
    """
    values, terms, row_starts = rows
    strengths, owners, starts = weights
    n_codes = len(parents)
    scores, slopes = np.zeros(n_codes, np.float32), np.zeros(n_codes, np.float32)
    for row in order:
        scores[:] = 0
        for entry in range(row_starts[row], row_starts[row + 1]):
            term, value = terms[entry], values[entry]
            for at in range(starts[term], starts[term + (value != 0)]):
                scores[owners[at]] += value * strengths[at]
        for code in range(n_codes - 2, -1, -1):
            scores[code] += scores[parents[code]]
        best, total = scores[0], 0.0
        for code in range(n_classes):
            best = max(best, scores[code])
        slopes[:] = 0
        for code in range(n_classes):
            if scores[code] > best - _FAR_BEHIND:
                slopes[code] = np.exp(scores[code] - best)
                total += slopes[code]
        slopes[codes[row]] -= total
        for code in range(n_codes - 1):
            if slopes[code]:
                slopes[parents[code]] += slopes[code]
        least, factor = np.float32(_LEAST_GRADIENT * total), np.float32(row_weights[row] / total)
        if -slopes[codes[row]] < least:
            continue
        for entry in range(row_starts[row], row_starts[row + 1]):
            term, value = terms[entry], values[entry] * factor
            for at in range(starts[term], starts[term + (value != 0)]):
                if abs(slopes[owners[at]]) > least:
                    gradient = value * slopes[owners[at]]
                    squares[at] += gradient * gradient
                    strengths[at] -= rate * gradient / np.sqrt(squares[at])
