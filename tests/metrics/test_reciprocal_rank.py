import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skautkc.metrics import reciprocal_rank_score, top_k_curve


@pytest.mark.filterwarnings("ignore:y_true has labels with no column")
@given(
    seed=st.integers(0, 999),
    k=st.sampled_from([None, 1, 3, 99]),
    average=st.sampled_from(["micro", "macro"]),
    ties=st.sampled_from(["pessimistic", "optimistic", "expected"]),
)
def test_it_weights_the_steps_of_the_top_k_curve(seed, k, average, ties):
    rng = np.random.default_rng(seed)
    y, scores = rng.choice(list("abcdefz"), 30), rng.integers(4, size=(30, 6))
    options = {"labels": list("fedcba"), "sample_weight": rng.random(30)}
    options |= {"average": average, "ties": ties}
    steps = np.diff(top_k_curve(y, scores, **options), prepend=0) / np.arange(1, 7)
    assert reciprocal_rank_score(y, scores, k=k, **options) == pytest.approx(steps[:k].sum())


def test_an_untied_row_earns_exactly_one_over_its_rank():
    assert reciprocal_rank_score([6], [-np.arange(9)], labels=range(9)) == 1 / 7


def test_bad_k():
    with pytest.raises(ValueError, match="k must be"):
        reciprocal_rank_score([0, 1], np.eye(2), k=0)
