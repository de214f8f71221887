"""Cross-entropy and its two top-k relatives."""

import math
from contextlib import suppress

import torch
from torch import Tensor
from torch.nn import functional as F

from skautkc._validation import check_number
from skautkc.losses._base import (
    Reduction,
    RowLoss,
    TopKLoss,
    best_rivals,
    can_read,
    with_finite_masks,
)


def smoothed_entropy(log_p: Tensor, log_p_true: Tensor, label_smoothing: float) -> Tensor:
    """Each row's cross-entropy, from all its log-probabilities and that of its true class."""
    if not label_smoothing:
        return -log_p_true
    return -log_p_true.lerp(_unmasked_mean(log_p), label_smoothing)


def _unmasked_mean(log_p: Tensor) -> Tensor:
    # The gradient of a sum takes no memory, unlike that of a mean.
    n_classes = log_p.shape[1]
    if can_read(log_p):  # Looking for masks is cheaper than allowing for them.
        sums = log_p.sum(1)
        with suppress(RuntimeError):
            if math.isfinite(sums.detach().sum()):
                return sums / n_classes
    masked = log_p.isneginf()
    return log_p.masked_fill(masked, 0).sum(1) / (n_classes - masked.sum(1))


def cross_entropy(scores: Tensor, true: Tensor, label_smoothing: float) -> Tensor:
    """One loss per row. `true` is a column of class indices."""
    log_p = scores.log_softmax(1)
    return smoothed_entropy(log_p, log_p.gather(1, true)[:, 0], label_smoothing)


class CrossEntropyLoss(RowLoss):
    """``-log(softmax(scores)[y])``. Unlike torch's, it skips the index -100 only if asked to.

    Parameters
    ----------
    label_smoothing : float, default=0.0
        The share of the target that is spread evenly over the classes that are not masked.
    reduction, ignore_index
        As in :class:`AUTKCLoss`.
    """

    __module__ = "skautkc.losses"

    def __init__(
        self,
        *,
        label_smoothing: float = 0.0,
        reduction: Reduction = "mean",
        ignore_index: int | None = None,
    ) -> None:
        super().__init__(reduction=reduction, ignore_index=ignore_index)
        self.label_smoothing = check_number(label_smoothing, "label_smoothing", at_least=0, below=1)

    def _row_losses(self, scores: Tensor, true: Tensor) -> Tensor:
        return cross_entropy(scores, true, self.label_smoothing)


class TruncatedEntropyLoss(TopKLoss):
    """Cross-entropy without the k - 1 best rivals: ``log(1 + sum(exp(a_j) for j >= k))``.

    ``a_j`` is the lead of the j-th best rival over the true class. From Lapin, Hein and Schiele
    (2016); not convex.

    Parameters
    ----------
    k, reduction, ignore_index
        As in :class:`AUTKCLoss`.
    """

    __module__ = "skautkc.losses"

    def _row_losses(self, scores: Tensor, true: Tensor) -> Tensor:
        dropped = best_rivals(scores, true, self._cutoff(scores) - 1)
        return -scores.scatter(1, dropped, -math.inf).log_softmax(1).gather(1, true)[:, 0]


class TopKEntropyLoss(TopKLoss):
    """The convex top-k entropy of Lapin, Hein and Schiele (2016).

    It is the maximum of ``<a, x> - sum(x_j log x_j) - (1 - t) log(1 - t)`` over weights ``x >= 0``
    of the rivals, with ``t = sum(x) <= 1`` and every ``x_j <= t / k``, where ``a`` holds the
    rivals' leads over the true class. Without the cap on ``x_j``, that is cross-entropy.

    Parameters
    ----------
    k, reduction, ignore_index
        As in :class:`AUTKCLoss`.
    """

    __module__ = "skautkc.losses"

    def _row_losses(self, scores: Tensor, true: Tensor) -> Tensor:
        k, scores = self._cutoff(scores), with_finite_masks(scores)
        lead = scores - scores.gather(1, true)
        columns = best_rivals(scores, true, k - 1)
        strongest = lead.gather(1, columns)
        rest = lead.scatter(1, torch.cat([true, columns], 1), -math.inf).logsumexp(1, keepdim=True)

        # Column u describes the candidate in which the u strongest rivals sit at the cap.
        n_free = torch.arange(k, 0, -1, dtype=scores.dtype, device=scores.device)
        free_mass = torch.cat([rest, strongest.flip(1)], 1).logcumsumexp(1).flip(1)
        capped_sum = F.pad((strongest + math.log(k)).cumsum(1), (1, 0))
        candidates = (capped_sum + n_free * (free_mass - (n_free / k).log())) / k
        # The maximum is the first candidate whose strongest free rival stays under the cap.
        over_cap = strongest > (free_mass - n_free.log())[:, :-1]
        n_capped = over_cap.cumprod(1).sum(1, keepdim=True)
        return F.softplus(candidates.gather(1, n_capped)[:, 0])
