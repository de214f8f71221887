import numpy as np
import pytest
from scipy.special import softmax

from skautkc.ensemble._blend import Blend


@pytest.fixture(scope="module")
def truth():
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(3000, 10)).astype(np.float32)
    return logits, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


def fit(scores, codes):
    return Blend.fit(scores, codes, np.ones(len(codes)), 0)


@pytest.mark.parametrize("factor", [0.3, 1.0, 1.5])
def test_a_member_that_is_too_sure_or_too_shy_is_calibrated(truth, factor):
    logits, codes = truth
    scores = {"only": softmax(factor * logits, axis=1)}
    proba = np.exp(fit(scores, codes).log_proba(scores))
    assert np.abs(proba - softmax(logits, axis=1)).max(axis=1).mean() < 0.04
    assert np.array_equal(proba.argmax(axis=1), logits.argmax(axis=1))


def test_a_member_that_knows_nothing_gets_next_to_no_weight(truth):
    logits, codes = truth
    scores = {"good": softmax(logits, axis=1), "noise": softmax(logits[::-1], axis=1)}
    assert fit(scores, codes).weights["noise"] < 0.03


def test_a_head_start_decides_between_equals_but_does_not_save_a_bad_member(truth):
    logits, codes = truth
    good, noise = softmax(logits, axis=1), softmax(logits[::-1], axis=1)
    for own, least, most in ((good, 0.8, 1), (noise, 0, 0.1)):
        blend = Blend.fit({"other": good, "ours": own}, codes, np.ones(3000), 0, ranker="ours")
        assert least < blend.weights["ours"] < most


def test_many_classes_are_calibrated_from_a_few_ranks():
    rng = np.random.default_rng(0)
    logits = 2.5 * rng.normal(size=(1500, 400)).astype(np.float32)
    codes = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    scores = {"only": softmax(0.6 * logits, axis=1)}
    proba = np.exp(fit(scores, codes).log_proba(scores))
    assert np.abs(proba - softmax(logits, axis=1)).max(axis=1).mean() < 0.04


def test_a_member_cannot_veto_a_class_that_it_never_saw(truth):
    logits, codes = truth
    blind = np.column_stack([softmax(logits[:, :9], axis=1), np.full(3000, np.nan, np.float32)])
    vague = softmax(logits * (np.arange(10) == 9) + 0.5 * logits * (np.arange(10) < 9), axis=1)
    scores = {"blind": blind, "informed": vague}
    blend = Blend.fit(scores, codes, np.ones(3000), 0, informed=("informed",))
    assert blend.weights["blind"] > 0.5
    assert np.mean(blend.log_proba(scores).argmax(axis=1)[logits[:, 9] > 5] == 9) > 0.9


def test_members_that_know_different_rows_both_count(truth):
    logits, codes = truth
    knows = (np.arange(3000) % 2 == 0)[:, None]
    scores = {"even": softmax(logits * knows, axis=1), "odd": softmax(logits * ~knows, axis=1)}
    blend = fit(scores, codes)
    assert blend.weights == pytest.approx({"even": 0.5, "odd": 0.5}, abs=0.06)
    assert np.array_equal(blend.log_proba(scores).argmax(axis=1), logits.argmax(axis=1))
