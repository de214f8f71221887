import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from skautkc.decision._threshold import ThresholdSearch


def lowest(confidence, is_wrong, target, groups=None, allowance=0.05):
    promise = confidence[:, None], ~is_wrong[:, None]
    return ThresholdSearch([promise], groups, allowance).lowest_threshold(target)


@pytest.mark.parametrize("group_size", [1, 5])
def test_trying_many_thresholds_does_not_spend_the_confidence(group_size):
    """Every threshold misses the target by a hair, so each is a chance to pass by luck."""
    rng, passed = np.random.default_rng(0), []
    units = np.arange(400).repeat(group_size)
    for _ in range(150 // group_size):
        confidence, is_wrong = rng.uniform(0.5, 1, 400)[units], (rng.random(400) < 0.101)[units]
        passed.append(
            lowest(confidence, is_wrong, 0.9, units if group_size > 1 else None, 0.2) <= 1
        )
    assert 0 < np.mean(passed) < 0.2


def test_early_errors_do_not_end_the_search():
    confidence, is_wrong = np.linspace(1, 0.5, 2000), ~np.isin(range(2000), range(5, 1500))
    assert np.mean(confidence >= lowest(confidence, is_wrong, 0.98)) == pytest.approx(0.755, 0.01)


@pytest.mark.parametrize("n_rows", [220, 360, 3000])
def test_enough_rows_without_an_error_are_accepted_whatever_follows(n_rows):
    n_right, confidence = 200 if n_rows < 1000 else 300, np.linspace(1, 0.5, n_rows)
    threshold = lowest(confidence, np.arange(n_rows) >= n_right, 0.98)
    assert np.sum(confidence >= threshold) == pytest.approx(n_right, abs=2)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(seed=st.integers(0, 999), decimals=st.integers(0, 3), target=st.floats(0.5, 0.95))
def test_the_threshold_splits_no_tie_and_passes_the_exact_test(seed, decimals, target):
    rng = np.random.default_rng(seed)
    confidence = rng.beta(3, 0.5, 500).round(decimals)
    is_wrong = rng.random(500) > confidence
    threshold = lowest(confidence, is_wrong, target)
    accepted = confidence >= threshold
    assert threshold >= 0.5
    if accepted.any():
        assert stats.binom.cdf(is_wrong[accepted].sum(), accepted.sum(), 1 - target) <= 0.05
