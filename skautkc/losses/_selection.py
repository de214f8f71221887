"""Picks the best classes of each row, without sorting it."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

# From this many entries per selected one, torch's CPU topk switches to a much faster algorithm.
_FAST_WIDTH_PER_K = 64
# Low enough to have no weight beside any real score, with room left to add and scale it.
_MASKED_SCORE = -1e30


def with_finite_masks(scores: Tensor) -> Tensor:
    """The scores, fit for formulas that would subtract one masked class from another."""
    return scores.clamp(min=_MASKED_SCORE)


def best_classes(scores: Tensor, k: int) -> Tensor:
    """The columns of each row's k largest scores, best first."""
    scores = scores.detach()
    n_classes, fast_width = scores.shape[1], _FAST_WIDTH_PER_K * k
    if not (scores.is_cpu and fast_width // 3 <= n_classes < fast_width):
        return scores.topk(k).indices
    padded = F.pad(scores, (0, fast_width - n_classes), value=-math.inf)
    # A class masked with -inf must still beat the padding.
    padded[:, :n_classes].clamp_(min=torch.finfo(scores.dtype).min)
    return padded.topk(k).indices


def best_rivals(scores: Tensor, true: Tensor, k: int) -> Tensor:
    """The columns of each row's k best classes other than the true one, best first."""
    columns = best_classes(scores, k + 1)
    from_true_on = (columns[:, :-1] == true).cumsum(1) > 0
    return torch.where(from_true_on, columns[:, 1:], columns[:, :-1])


def leads(scores: Tensor, true: Tensor, columns: Tensor) -> Tensor:
    """By how much the given columns outscore the true class."""
    # One gather, because the gradient of each is as large as the scores.
    picked = scores.gather(1, torch.cat([true, columns], 1))
    return picked[:, 1:] - picked[:, :1]


def rival_leads(scores: Tensor, true: Tensor, k: int) -> Tensor:
    """By how much the k best rivals outscore the true class: a_1, ..., a_k."""
    return leads(scores, true, best_rivals(scores, true, k))
