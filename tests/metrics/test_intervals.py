import dataclasses
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from skautkc.metrics import autkc_interval, autkc_score, compare_autkc

N_CLASSES = 8
LABELS = range(N_CLASSES)


def scores_with(ranks, y=0):
    """Scores under which each row's label `y` has the given rank."""
    shifts = np.asarray(ranks) - 1 - y
    return -((np.arange(N_CLASSES) + shifts[:, None]) % N_CLASSES)


def interval_of(ranks, y=None, **options):
    y = np.zeros(len(ranks), int) if y is None else y
    return autkc_interval(y, scores_with(ranks, y), labels=LABELS, **options)


def comparison_of(ranks_a, ranks_b, y=None, **options):
    y = np.zeros(len(ranks_a), int) if y is None else y
    a, b = scores_with(ranks_a, y), scores_with(ranks_b, y)
    return compare_autkc(y, a, b, labels=LABELS, **options)


def ends(result):
    return np.array([result.low, result.high])


def credit(ranks):
    return (6 - np.asarray(ranks)).clip(min=0) / 5


@st.composite
def samples(draw):
    """Two models' ranks, and any mix of the options."""
    n_rows = draw(st.integers(2, 30))
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    ranks = rng.geometric(draw(st.sampled_from([0.01, 0.5, 0.95, 1])), (2, n_rows)).clip(max=8)
    weights = rng.lognormal(sigma=3, size=n_rows) * (np.arange(n_rows) % 4 < 3)
    return ranks, {
        "y": rng.integers(N_CLASSES, size=n_rows),
        "average": draw(st.sampled_from(["micro", "macro"])),
        "sample_weight": draw(st.sampled_from([None, weights])),
        "groups": draw(st.sampled_from([None, np.arange(n_rows) % 2, np.arange(n_rows) % 7])),
    }


@given(samples())
def test_interval_holds_the_score_and_widens_with_confidence(sample):
    (ranks, _), options = sample
    narrow, wide = (interval_of(ranks, confidence_level=c, **options) for c in (0.8, 0.99))
    y = options["y"]
    shared = {name: options[name] for name in ("average", "sample_weight")}
    assert narrow.estimate == autkc_score(y, scores_with(ranks, y), labels=LABELS, **shared)
    assert 0 <= wide.low <= narrow.low <= narrow.estimate <= narrow.high <= wide.high <= 1
    assert narrow.low < narrow.high


@given(samples(), st.sampled_from([0.5, 0.95]))
def test_comparison_is_antisymmetric_and_its_pvalue_matches_its_interval(sample, level):
    (a, b), options = sample
    forward = comparison_of(a, b, confidence_level=level, **options)
    backward = comparison_of(b, a, confidence_level=level, **options)
    difference = interval_of(a, **options).estimate - interval_of(b, **options).estimate
    assert forward.estimate == pytest.approx(difference, abs=1e-12)
    assert_allclose(ends(forward), -ends(backward)[::-1])
    assert forward.pvalue == pytest.approx(backward.pvalue)
    assert (forward.pvalue < 1 - level) == (not forward.low <= 0 <= forward.high)


def test_top_k_accuracy_gets_jeffreys_interval():
    result = interval_of([1] * 190 + [8] * 10, k=3, k_min=3)
    assert_allclose(ends(result), stats.beta(190.5, 10.5).interval(0.95), atol=5e-4)


def test_large_samples_get_the_paired_t_test():
    a, b = np.random.default_rng(0).geometric(0.5, (2, 5000)).clip(max=8)
    result, expected = comparison_of(a, b), stats.ttest_rel(credit(a), credit(b))
    assert_allclose(ends(result), expected.confidence_interval(), rtol=1e-3)
    assert result.pvalue == pytest.approx(expected.pvalue, rel=1e-3)


@pytest.mark.parametrize("n_rows", [20, 200, 2000])
def test_every_row_right_or_wrong_leaves_doubt(n_rows):
    right, wrong = interval_of([1] * n_rows), interval_of([8] * n_rows)
    assert right.estimate == right.high == 1
    assert 1 - 3.7 / n_rows < right.low < 1 - 2.3 / n_rows
    assert_allclose(ends(wrong), 1 - ends(right)[::-1])


def test_models_that_never_differ_leave_doubt():
    result = comparison_of([1, 2] * 100, [1, 2] * 100)
    assert (result.estimate, result.pvalue) == (0, 1)
    assert 1 / 200 < result.high == -result.low < 4 / 200


def test_a_few_wins_are_not_significant():
    assert comparison_of([1] * 200, [1] * 196 + [8] * 4).pvalue > 0.05
    assert comparison_of([1] * 200, [1] * 192 + [8] * 8).pvalue < 0.05


def test_pairing_finds_what_separate_intervals_miss():
    a = np.tile([1, 2, 4, 8], 50)
    b = a + (np.arange(200) % 8 == 0)
    assert interval_of(a).low < interval_of(b).estimate
    assert comparison_of(a, b).pvalue < 1e-4


@pytest.mark.parametrize("average", ["micro", "macro"])
@pytest.mark.parametrize("p_first", [0.7, 1])
def test_copies_of_a_row_in_its_group_add_no_certainty(average, p_first):
    a, b = np.random.default_rng(0).geometric(p_first, (2, 60)).clip(max=8)
    y, rows = np.arange(60) % 7 % 4, np.tile(np.arange(60), 5)
    grouped = {"y": y[rows], "groups": [f"customer {row}" for row in rows], "average": average}
    once = {"y": y, "average": average}
    assert_allclose(ends(interval_of(a[rows], **grouped)), ends(interval_of(a, **once)))
    assert_allclose(
        ends(comparison_of(a[rows], b[rows], **grouped)), ends(comparison_of(a, b, **once))
    )


def test_only_ratios_of_weights_count_and_zero_drops_a_row():
    ranks, weights = np.tile([1, 1, 2, 8], 10), np.arange(40.0) % 5
    expected = ends(interval_of(ranks[weights > 0], sample_weight=weights[weights > 0]))
    assert_allclose(ends(interval_of(ranks, sample_weight=1e6 * weights)), expected)


@pytest.mark.parametrize("design", ["plain", "weights", "macro", "groups"])
def test_coverage_for_a_good_model(design):
    """The benchmark measures this finely; 300 test sets catch an interval that is plainly wrong."""
    rng = np.random.default_rng(0)
    p_a = np.array([0.9, 0.04, 0.02, 0.01, 0, 0, 0, 0.03])
    p_b = np.array([0.86, 0.06, 0.02, 0.02, 0, 0, 0, 0.04])
    truth_a, truth_b = (p @ credit(range(1, 9)) for p in (p_a, p_b))
    rows = np.arange(200).repeat(3 if design == "groups" else 1)
    covered = []
    for _ in range(300):
        a, b = (rng.choice(8, 200, p=p)[rows] + 1 for p in (p_a, p_b))
        options = {
            "plain": {},
            "weights": {"sample_weight": rng.exponential(size=200)},
            "macro": {"average": "macro", "y": rng.geometric(0.4, 200).clip(max=5)},
            "groups": {"groups": rows},
        }[design]
        one, both = interval_of(a, **options), comparison_of(a, b, **options)
        covered.append([one.low <= truth_a <= one.high, both.low <= truth_a - truth_b <= both.high])
    assert_allclose(np.mean(covered, axis=0), 0.955, atol=0.035)


def test_results_are_frozen_and_pickle_under_public_names():
    for result in (interval_of([1, 2, 3]), comparison_of([1, 2, 3], [2, 2, 2])):
        assert b"skautkc.metrics._" not in pickle.dumps(result)
        assert pickle.loads(pickle.dumps(result)) == result
        with pytest.raises(dataclasses.FrozenInstanceError):
            result.low = 0


def test_comparison_warns_once_of_a_label_without_a_column():
    with pytest.warns(UserWarning, match="no column") as caught:
        result = compare_autkc([0, 9], [[2, 1]] * 2, [[1, 2]] * 2, k=1, labels=[0, 1])
    assert [warning.filename for warning in caught] == [__file__]
    assert result.estimate == 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"confidence_level": 95}, "confidence_level must be"),
        ({"confidence_level": 1}, "confidence_level must be"),
        ({"groups": [1, 2]}, "groups has 2"),
        ({"groups": [1, 2, np.nan]}, "groups has missing"),
        ({"groups": ["a"] * 3}, "at least two groups"),
        ({"sample_weight": [0, 1, 0]}, "at least two rows"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        interval_of([1, 2, 3], **options)


def test_models_must_score_the_same_rows_and_classes():
    with pytest.raises(ValueError, match=r"score_b has shape \(2, 3\)"):
        compare_autkc([0, 1], np.eye(2), np.eye(2, 3), k=1)


@pytest.mark.parametrize("design", ["copies", "independent", "weights"])
def test_a_macro_average_with_uneven_units_keeps_its_level(design):
    """Each class has a group of 20 rows and a group of 1, or two rows weighted 10 and 1."""
    rng = np.random.default_rng(0)
    units = np.arange(100).repeat(1 if design == "weights" else [20, 1] * 50)
    y = units // 2
    options = {"k": 1, "average": "macro"}
    options |= {"sample_weight": [10, 1] * 50} if design == "weights" else {"groups": units}
    draws = np.arange(len(y)) if design == "independent" else units
    own, errors = np.eye(50, dtype=np.float32)[y], []
    for _ in range(150):
        a, b = (own * rng.choice([1, -1], (len(y), 1), p=[0.7, 0.3])[draws] for _ in "ab")
        one = autkc_interval(y, a, confidence_level=0.8, **options)
        errors.append(
            [not one.low <= 0.7 <= one.high, compare_autkc(y, a, b, **options).pvalue < 0.2]
        )
    assert_allclose(np.mean(errors, axis=0), 0.18, atol=0.09)
