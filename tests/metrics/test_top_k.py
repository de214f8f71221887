from itertools import combinations, permutations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics as sklearn_metrics
from sklearn.exceptions import UndefinedMetricWarning

from skautkc.metrics import (
    autkc_score,
    smallest_k_for_accuracy,
    top_k_accuracy_score,
    top_k_curve,
    true_label_rank,
)

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")

TIES = ["pessimistic", "expected", "optimistic"]
options = st.fixed_dictionaries(
    {"ties": st.sampled_from(TIES), "average": st.sampled_from(["micro", "macro"])}
)


@st.composite
def problems(draw):
    """Labels, scores full of ties, and whole weights that are not all zero."""
    n_rows, n_classes = draw(st.integers(1, 10)), draw(st.integers(2, 5))

    def integers(shape, high):
        return draw(arrays(np.int64, shape, elements=st.integers(0, high), fill=st.nothing()))

    weights = integers(n_rows, 3)
    weights[0] += 1
    return integers(n_rows, n_classes - 1), integers((n_rows, n_classes), 3) - 1.0, weights


def curve_of(y, scores, **options):
    return top_k_curve(y, scores, labels=range(scores.shape[1]), **options)


def curve_by_sorting(y, scores, weights, ties, average):
    """The definition: go through every order of the classes that the scores allow."""
    cutoffs = np.arange(1, scores.shape[1] + 1)
    hits = []
    for label, row in zip(y, scores.tolist(), strict=True):
        wanted = sorted(row, reverse=True)
        orders = [o for o in permutations(range(len(row))) if [row[j] for j in o] == wanted]
        ranks = [order.index(label) + 1 for order in orders]
        ranks = {"pessimistic": [max(ranks)], "optimistic": [min(ranks)], "expected": ranks}[ties]
        hits.append(np.mean([rank <= cutoffs for rank in ranks], axis=0))
    parts = [y == label for label in set(y[weights > 0])] if average == "macro" else [y >= 0]
    return np.mean([np.average(np.array(hits)[p], 0, weights[p]) for p in parts], axis=0)


def autkc_at_rank(rank, k, k_min=1, n_classes=7):
    return autkc_score(
        [rank - 1], [-np.arange(n_classes)], k=k, k_min=k_min, labels=range(n_classes)
    )


@given(problems(), options)
def test_every_metric_follows_the_definition(problem, options):
    y, scores, weights = problem
    expected = curve_by_sorting(y, scores, weights, **options)
    options = {**options, "sample_weight": weights, "labels": range(len(expected))}
    assert_allclose(top_k_curve(y, scores, **options), expected, atol=1e-12)
    assert autkc_score(y, scores, k=None, **options) == pytest.approx(expected.mean())
    for k in range(1, len(expected) + 1):
        assert top_k_accuracy_score(y, scores, k=k, **options) == pytest.approx(expected[k - 1])
        for k_min in range(1, k + 1):
            partial = autkc_score(y, scores, k=k, k_min=k_min, **options)
            assert partial == pytest.approx(expected[k_min - 1 : k].mean())


@given(problems(), options)
def test_curve_never_falls_and_ends_at_one(problem, options):
    y, scores, weights = problem
    curve = curve_of(y, scores, sample_weight=weights / 7, **options)
    assert (np.diff(curve) >= 0).all()
    assert curve[-1] == 1


@given(problems(), options, st.integers(0, 99))
def test_order_of_rows_and_names_and_order_of_classes_do_not_matter(problem, options, seed):
    y, scores, _ = problem
    rng = np.random.default_rng(seed)
    rows, columns = rng.permutation(len(y)), rng.permutation(scores.shape[1])
    names = rng.permutation(list("abcde"))
    shuffled = top_k_curve(
        names[y][rows], scores[rows][:, columns], labels=names[columns], **options
    )
    assert_allclose(shuffled, curve_of(y, scores, **options), atol=1e-12)


@given(problems(), options, st.sampled_from([np.exp, np.arctan, lambda s: 1e-200 * s**3]))
def test_increasing_map_of_scores_changes_nothing(problem, options, increasing):
    y, scores, _ = problem
    assert_array_equal(curve_of(y, increasing(scores), **options), curve_of(y, scores, **options))


@given(problems(), options)
def test_whole_weights_equal_repeated_rows(problem, options):
    y, scores, weights = problem
    repeated = curve_of(y.repeat(weights), scores.repeat(weights, axis=0), **options)
    assert_allclose(curve_of(y, scores, sample_weight=weights, **options), repeated, atol=1e-12)


@given(problems())
def test_tie_rules_are_ordered(problem):
    y, scores, _ = problem
    curves = [curve_of(y, scores, ties=ties) for ties in TIES]
    assert (np.diff(curves, axis=0) >= -1e-12).all()


@pytest.mark.parametrize("ties", TIES)
def test_without_ties_it_agrees_with_scikit_learn(ties):
    rng = np.random.default_rng(0)
    y, scores, weights = np.arange(60) % 6, rng.normal(size=(60, 6)), rng.random(60)
    accuracy = sklearn_metrics.accuracy_score(y, scores.argmax(axis=1))
    assert autkc_score(y, scores, k=1, ties=ties) == pytest.approx(accuracy)
    for k, normalize in product([1, 2, 5], [True, False]):
        shared = {"k": k, "normalize": normalize, "sample_weight": weights}
        expected = sklearn_metrics.top_k_accuracy_score(y, scores, **shared)
        assert top_k_accuracy_score(y, scores, ties=ties, **shared) == pytest.approx(expected)


def test_credit_falls_evenly_with_rank():
    assert_allclose([autkc_at_rank(rank, k=3) for rank in range(1, 6)], [1, 2 / 3, 1 / 3, 0, 0])


@pytest.mark.parametrize(("k", "larger_k"), list(combinations(range(1, 7), 2)))
def test_autkc_agrees_with_top_k_and_separates_more(k, larger_k):
    """Theorem 1 of Wang et al."""
    top_k = np.array([autkc_at_rank(rank, k, k_min=k) for rank in range(1, 8)])
    autkc = np.array([autkc_at_rank(rank, larger_k) for rank in range(1, 8)])
    top_k_prefers, autkc_prefers = top_k[:, None] > top_k, autkc[:, None] > autkc
    assert autkc_prefers[top_k_prefers].all()
    assert autkc_prefers[top_k[:, None] == top_k].any()


@pytest.mark.parametrize("k", [1, 2, 3, 4])
def test_best_rankings_start_with_the_likeliest_classes_in_order(k):
    """Theorem 3 of Wang et al. Weights on one row per class give the expected value."""
    probabilities = np.random.default_rng(k).dirichlet(np.ones(5))
    likeliest = tuple(np.argsort(-probabilities)[:k])
    expected = {
        order: autkc_score(range(5), [-np.argsort(order)] * 5, k=k, sample_weight=probabilities)
        for order in permutations(range(5))
    }
    best = {order for order, value in expected.items() if value > max(expected.values()) - 1e-12}
    assert best == {order for order in expected if order[:k] == likeliest}


@pytest.mark.parametrize(
    ("ties", "expected"),
    [
        ("pessimistic", [0.92339352, 0.96683484, 0.98543548]),
        ("optimistic", [0.92339352, 0.96720659, 0.99018853]),
    ],
)
def test_reference_values_on_20_newsgroups(real_data, ties, expected):
    y, scores = (np.load(real_data / "20news-scores" / f"{n}.npy") for n in ("labels", "scores"))
    assert_allclose(
        [autkc_score(y, scores, k=k, ties=ties) for k in (1, 5, 20)], expected, atol=5e-9
    )
    tied = true_label_rank(y, scores) != true_label_rank(y, scores, ties="optimistic")
    assert tied.sum() == 61


@pytest.mark.parametrize("label", range(5))
def test_constant_model_gets_no_credit_whatever_the_label(label):
    scores = np.ones((1, 5))
    assert_array_equal(curve_of([label], scores), [0, 0, 0, 0, 1])
    assert_array_equal(curve_of([label], scores, ties="optimistic"), [1, 1, 1, 1, 1])
    assert_allclose(curve_of([label], scores, ties="expected"), [0.2, 0.4, 0.6, 0.8, 1])


def test_tie_across_the_cutoff_is_a_miss():
    scores = np.array([[0.1, 0.2, 0.25, 0.25, 0.2]])
    assert_array_equal(curve_of([4], scores), [0, 0, 0, 1, 1])
    ranks = [true_label_rank([4], scores, labels=range(5), ties=ties)[0] for ties in TIES]
    assert ranks == [4, 3.5, 3]


def test_macro_averages_over_the_classes_present():
    scores = np.array([[0.9, 0.1, 0]] * 3)
    assert_array_equal(curve_of([0, 0, 2], scores, k=2, average="macro"), [0.5, 0.5])


def test_k_past_the_classes_is_allowed_with_one_warning():
    y, scores = [0, 2], [[3, 2, 1], [3, 2, 1]]
    for metric, expected in [
        (autkc_score, 0.8),
        (top_k_accuracy_score, 1),
        (top_k_curve, [0.5, 0.5, 1, 1, 1]),
    ]:
        with pytest.warns(UndefinedMetricWarning, match="k=5") as caught:
            assert_allclose(metric(y, scores, k=5), expected)
        assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.filterwarnings("error")
def test_whole_area_does_not_warn():
    assert autkc_score([0, 2], [[3, 2, 1]] * 2, k=None) == pytest.approx(2 / 3)


@pytest.mark.parametrize("k", [np.uint8(255), np.int8(127), 10**15])
def test_cutoff_does_not_overflow(k):
    assert autkc_score([0, 2], [[3, 2, 1]] * 2, k=k) == pytest.approx(1 - 1 / int(k))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "k must be an integer"),
        ({"k": 2.0}, "k must be an integer"),
        ({"k": True}, "k must be an integer"),
        ({"k": 2, "k_min": 3}, "k_min=3"),
        ({"k": None, "k_min": 4}, "k_min=4"),
        ({"average": "weighted"}, "'micro', 'macro'"),
        ({"ties": "random"}, "'pessimistic'"),
        ({"sample_weight": [1]}, "one weight per row"),
        ({"sample_weight": [1, -1]}, "negative"),
        ({"sample_weight": [0, 0]}, "zero"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        autkc_score([0, 2], [[3, 2, 1]] * 2, **options)


def test_macro_cannot_count_rows():
    with pytest.raises(ValueError, match="average='micro'"):
        top_k_accuracy_score([0, 2], [[3, 2, 1]] * 2, normalize=False, average="macro")


@given(problems(), options, st.floats(0.01, 1))
def test_smallest_k_is_the_first_to_reach_the_accuracy(problem, options, accuracy):
    y, scores, weights = problem
    options = {**options, "sample_weight": weights, "labels": range(scores.shape[1])}
    k = smallest_k_for_accuracy(y, scores, accuracy, **options)
    curve = top_k_curve(y, scores, **options)
    assert curve[k - 1] >= accuracy - 1e-9
    assert (curve[: k - 1] < accuracy).all()


@pytest.mark.parametrize("n_right", range(1, 10))
def test_smallest_k_is_not_fooled_by_rounding(n_right):
    y, scores = [0] * n_right + [2] * (10 - n_right), [[3, 2, 1]] * 10
    assert smallest_k_for_accuracy(y, scores, n_right / 10, sample_weight=[0.1] * 10) == 1


def test_smallest_k_refuses_what_cannot_be_reached():
    with pytest.raises(ValueError, match="at most 1"):
        smallest_k_for_accuracy([0, 1], [[2, 1]] * 2, 95)
    with pytest.warns(UserWarning, match="no column"), pytest.raises(ValueError, match="most is 0"):
        smallest_k_for_accuracy([0, 7], [[2, 1]] * 2, 0.9, labels=[0, 1])
