"""Finds the numbers whose fine detail says something about the class.

A network learns smooth functions of a number easily, and sharp ones, such as of a timetable's
minutes, hardly at all. Sines and cosines of the number give it the detail, but let it overfit
where there is none. So a column gets waves only at the widths at which narrower bins predict a
left-out row's class better than wider ones.
"""

import numpy as np

_BINS_PER_UNIT = 2.0 ** np.arange(-1, 8)
_COARSEST_WAVE = 8.0  # a network learns coarser detail by itself, and better
_FREQUENCIES_PER_WIDTH = (1.0, 1.5)
_MIN_GAIN = 0.002
_MIN_STANDARD_ERRORS = 3.0
_MAX_WAVES = 256


def choose_waves(
    scaled: np.ndarray, is_gap: np.ndarray, codes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The column and the frequency of each wave."""
    found = [
        (gain, column, bins_per_unit * factor)
        for column in range(scaled.shape[1])
        for bins_per_unit, gain in _gains(
            scaled[~is_gap[:, column], column], codes[~is_gap[:, column]]
        )
        for factor in _FREQUENCIES_PER_WIDTH
    ]
    best = sorted(sorted(found, reverse=True)[:_MAX_WAVES], key=lambda wave: wave[1:])
    columns, frequencies = ([wave[i] for wave in best] for i in (1, 2))
    return np.array(columns, dtype=np.int64), np.array(frequencies, dtype=np.float32)


def _gains(values: np.ndarray, codes: np.ndarray) -> list[tuple[float, float]]:
    """The widths that clearly raise the leave-one-out log-likelihood, and by how much a row."""
    if len(values) < 2:
        return []
    n_classes, n_bins, gains = codes.max() + 1, 1, []
    chances = (np.bincount(codes)[codes] - 0.5) / len(codes)
    for bins_per_unit in _BINS_PER_UNIT:
        bins = np.floor(values * bins_per_unit).astype(np.int64)
        bins -= bins.min()
        sizes = np.bincount(bins)
        if np.count_nonzero(sizes) == n_bins:
            continue
        n_bins, cells = int(np.count_nonzero(sizes)), bins * n_classes + codes
        others, others_alike = sizes[bins] - 1, np.bincount(cells)[cells] - 1
        # A bin's shares are drawn towards those of the wider bins, as strongly as predicts best.
        smoothed = (
            (others_alike + prior * chances) / (others + prior)
            for prior in (n_classes / 2, 2 * n_classes, 8 * n_classes)
        )
        finer = max(smoothed, key=lambda chances: np.log(chances).sum())
        by_row = np.log(finer / chances)
        gain, error = by_row.mean(), by_row.std() / np.sqrt(len(by_row))
        if gain > 0:
            chances = finer
        if bins_per_unit >= _COARSEST_WAVE and gain > max(_MIN_GAIN, _MIN_STANDARD_ERRORS * error):
            gains.append((float(bins_per_unit), float(gain)))
    return gains
