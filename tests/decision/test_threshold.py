import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from skautkc.decision._threshold import NOTHING, ThresholdSearch


@pytest.mark.parametrize("group_size", [1, 5])
def test_trying_many_thresholds_does_not_spend_the_confidence(group_size):
    """Every threshold misses the target by a hair, so each is a chance to pass by luck."""
    rng, passed = np.random.default_rng(0), []
    units = np.arange(400).repeat(group_size)
    for _ in range(300 // group_size):
        confidence, is_wrong = rng.random(400)[units], (rng.random(400) < 0.101)[units]
        search = ThresholdSearch(confidence, is_wrong, units if group_size > 1 else None, 0.8)
        passed.append(search.lowest_threshold(0.9) is not NOTHING)
    assert 0 < np.mean(passed) < 0.2


def test_early_errors_do_not_end_the_search():
    is_wrong = (np.arange(2000) < 5) | (np.arange(2000) >= 1500)
    found = ThresholdSearch(np.linspace(1, 0, 2000), is_wrong, None, 0.95).lowest_threshold(0.98)
    assert found.share == pytest.approx(0.755, abs=0.006)


@pytest.mark.parametrize("n_rows", [220, 360, 3000])
def test_enough_rows_without_an_error_are_accepted_whatever_follows(n_rows):
    n_right = 200 if n_rows < 1000 else 300
    is_wrong = np.arange(n_rows) >= n_right
    found = ThresholdSearch(np.linspace(1, 0, n_rows), is_wrong, None, 0.95).lowest_threshold(0.98)
    assert found.share * n_rows == pytest.approx(n_right, abs=2)


@given(seed=st.integers(0, 999), decimals=st.integers(0, 3), target=st.floats(0.5, 0.95))
def test_the_threshold_splits_no_tie_and_passes_the_exact_test(seed, decimals, target):
    rng = np.random.default_rng(seed)
    confidence = rng.beta(3, 0.5, 500).round(decimals)
    is_wrong = rng.random(500) > confidence
    found = ThresholdSearch(confidence, is_wrong, None, 0.95).lowest_threshold(target)
    accepted = confidence >= found.value
    assert accepted.mean() == found.share
    if accepted.any():
        assert 1 - is_wrong[accepted].mean() == pytest.approx(found.accuracy)
        assert stats.binom.cdf(is_wrong[accepted].sum(), accepted.sum(), 1 - target) <= 0.05
