import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from skautkc import AUTKCClassifier
from skautkc.losses import AUTKCLoss, MixedLoss, SigmoidAUTKCLoss, make_loss

SCORES = torch.randn(12, 7, generator=torch.Generator().manual_seed(0))
TARGET = torch.arange(12) % 7


class OnlyRows(nn.Module):
    def forward(self, scores, target):
        return F.multi_margin_loss(scores, target, reduction="none")


class OnlyMean(nn.Module):
    def forward(self, scores, target):
        return F.multi_margin_loss(scores, target)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize(
    "make",
    [
        AUTKCLoss,
        nn.MultiMarginLoss,
        lambda reduction: nn.CrossEntropyLoss(torch.arange(7.0), reduction=reduction),
    ],
)
def test_is_the_sum_wherever_the_reduction_was_set(make, reduction):
    added = 0.3 * F.cross_entropy(SCORES, TARGET, reduction=reduction)
    expected = make(reduction=reduction)(SCORES, TARGET) + added
    loss = make(reduction="mean")
    set_later = MixedLoss(loss, 0.3)
    set_later.reduction = reduction
    for mixed in (
        MixedLoss(make(reduction=reduction), 0.3),
        MixedLoss(loss, 0.3, reduction=reduction),
        set_later,
    ):
        assert_close(mixed(SCORES, TARGET), expected)
    assert loss.reduction == "mean"


def test_criteria_without_a_reduction():
    rows = OnlyRows()(SCORES, TARGET) + F.cross_entropy(SCORES, TARGET, reduction="none")
    assert_close(MixedLoss(OnlyRows(), 1, reduction="none")(SCORES, TARGET), rows)
    assert_close(MixedLoss(OnlyRows(), 1)(SCORES, TARGET), rows.mean())
    assert_close(MixedLoss(OnlyMean(), 1)(SCORES, TARGET), rows.mean())
    with pytest.raises(ValueError, match="a loss for each row"):
        MixedLoss(OnlyMean(), 1, reduction="none")(SCORES, TARGET)


@pytest.mark.parametrize("surrogate", ["square", "exp", "logistic", "hinge"])
@pytest.mark.parametrize("rivals_only", [False, True])
@pytest.mark.parametrize("n_masked", [0, 100])
def test_a_shared_softmax_gives_the_gradient_of_the_sum(surrogate, rivals_only, n_masked):
    scores = F.pad(3 * SCORES, (0, n_masked), value=-torch.inf).requires_grad_()
    loss = AUTKCLoss(7, surrogate=surrogate, rivals_only=rivals_only)
    mixed = MixedLoss(loss, 0.3, label_smoothing=0.2)(scores, TARGET)
    apart = loss(scores, TARGET) + 0.3 * F.cross_entropy(scores[:, :7], TARGET, label_smoothing=0.2)
    assert_close(mixed, apart)
    assert_close(*(torch.autograd.grad(value, scores) for value in (mixed, apart)))


@pytest.mark.parametrize(
    "mixed",
    [
        MixedLoss(AUTKCLoss(ignore_index=-100), 0.3),
        MixedLoss(AUTKCLoss(), 0.3, ignore_index=-100),
        MixedLoss(nn.CrossEntropyLoss(), 0.3),
        MixedLoss(OnlyRows(), 0.3, ignore_index=-100),
    ],
)
def test_both_terms_skip_ignored_rows(mixed):
    target = torch.cat([TARGET[:8], torch.full((4,), -100)])
    assert_close(mixed(SCORES, target), mixed(SCORES[:8], target[:8]))


def test_a_badly_ranked_row_keeps_its_pull():
    def pull(criterion):
        scores = torch.tensor([[20.0, 19, 18, 0]], requires_grad=True)
        criterion(scores, torch.tensor([3])).backward()
        return -scores.grad[0, 3]

    assert pull(SigmoidAUTKCLoss(2)) < 1e-6
    assert pull(MixedLoss(SigmoidAUTKCLoss(2), 0.1)) == pytest.approx(0.1, rel=1e-4)


def test_both_cures_keep_the_smooth_hinge_from_inflating_the_scores():
    X, y = np.tile(np.eye(20), (2, 1)), np.arange(40) % 20

    def spread(**params):
        fixed = {"hidden_layer_sizes": (), "max_epochs": 40, "lr": 0.3, "lr_schedule": "constant"}
        model = AUTKCClassifier(loss="smooth_top_k_hinge", label_smoothing=0.1, random_state=0)
        model.set_params(**fixed, **params)
        return model.fit(X, y).decision_function(X).std()

    gentler = spread(cross_entropy_weight=0, loss_params={"margin": 0.2, "temperature": 0.1})
    assert max(spread(), gentler) < 0.7 * spread(cross_entropy_weight=0)


def test_a_generator_lent_later_reaches_the_loss():
    mixed = MixedLoss(make_loss("noised_top_k_hinge", 2), 0.1, reduction="none")
    values = []
    for _ in range(2):
        mixed.loss.generator = torch.Generator().manual_seed(0)
        values.append(mixed(SCORES, TARGET))
    assert torch.equal(*values)


def test_pickles_under_a_public_name():
    mixed = MixedLoss(AUTKCLoss(), 0.1)
    data = pickle.dumps(mixed)
    assert b"skautkc.losses._" not in data
    assert pickle.loads(data)(SCORES, TARGET) == mixed(SCORES, TARGET)


def test_bad_arguments():
    with pytest.raises(ValueError, match="make_loss"):
        MixedLoss("autkc_exp", 0.1)
    with pytest.raises(ValueError, match="cross_entropy_weight"):
        MixedLoss(AUTKCLoss(), -1)
