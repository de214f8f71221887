import numpy as np
import pytest

from benchmarks.paper.experiment import Outcome, gain_with_interval
from benchmarks.paper.plots import normalised_gains
from benchmarks.paper.protocol import make_protocol

Y = np.zeros(1000, dtype=int)


def outcome(*wrong_rows):
    """A seed for each count, which ranks the true label last in so many rows, and else first."""
    scores = np.tile(-np.arange(8.0), (len(wrong_rows), len(Y), 1))
    for seed, count in enumerate(wrong_rows):
        scores[seed, :count, 0] = -9
    return Outcome({}, 0.0, np.arange(8), scores, [])


def test_a_gain_counts_only_if_the_seeds_agree():
    baseline = outcome(299, 300, 301)
    steady = gain_with_interval(outcome(199, 200, 201), baseline, Y)
    erratic = gain_with_interval(outcome(50, 200, 350), baseline, Y)
    assert steady[0] == erratic[0] == pytest.approx(0.1)
    assert erratic[1] < 0 < steady[1] < 0.1 < steady[2] < erratic[2]


def test_one_seed_has_the_interval_of_the_rows():
    half = 1.96 * np.sqrt(0.1 * 0.9 / len(Y))
    found = gain_with_interval(outcome(200), outcome(300), Y)
    assert found == pytest.approx((0.1, 0.1 - half, 0.1 + half), abs=0.004)


def test_gains_and_losses_have_their_own_scales():
    found = normalised_gains(np.array([[0.0, 0.0], [1, -8], [2, -2]]))
    assert found.tolist() == [[0, 0], [0.5, -1], [1, -0.25]]


@pytest.mark.parametrize("budget", ["full", "reduced"])
@pytest.mark.parametrize("epochs", [2, 5, 30])
def test_a_shorter_run_still_warms_up_and_reaches_its_loss(budget, epochs, tmp_path):
    warmups = make_protocol("cifar100", budget, True, epochs, tmp_path).warmup
    assert 0 < min(warmups) <= max(warmups) < epochs


def test_the_full_budget_is_the_papers(tmp_path):
    protocol = make_protocol("cifar100", "full", False, None, tmp_path)
    assert protocol.warmup == [5, 10, 20, 30, 40]
    assert (protocol.model.max_epochs, protocol.model.lr_schedule_params) == (90, {"step_size": 30})
