"""What all losses share: input checks, ignored rows, the reduction, and each row's best classes."""

from contextlib import suppress
from numbers import Integral
from typing import Literal, get_args

import numpy as np
import torch
from torch import Tensor, nn

from skautkc._validation import check_choice, check_count

Reduction = Literal["mean", "sum", "none"]

# Low enough to have no weight beside any real score, with room left to add and scale it.
_MASKED_SCORE = -1e30


class RowLoss(nn.Module):
    """A loss that has one value for each row."""

    # An instance has its own only when it is on, because checkpoints are named after `vars()`.
    ignore_index: int | None = None

    def __init__(self, *, reduction: Reduction = "mean", ignore_index: int | None = None) -> None:
        super().__init__()
        self.reduction = check_choice(reduction, "reduction", get_args(Reduction))
        if ignore_index is not None:
            if isinstance(ignore_index, bool) or not isinstance(ignore_index, Integral):
                raise ValueError(f"ignore_index must be None or an integer, got {ignore_index!r}.")
            self.ignore_index = int(ignore_index)

    def forward(self, scores: Tensor, target: Tensor) -> Tensor:
        """The loss of raw `scores` (n_rows, n_classes) against class indices (n_rows,).

        A score of ``-inf`` masks a class, which must not be the true one. A row whose target is
        `ignore_index` has no loss and no gradient, whatever its scores, and the mean is over the
        other rows, or 0 if there are none.
        """
        _check_batch(scores, target)
        # Half precision is too coarse for differences of probabilities.
        if scores.dtype != torch.float64:
            scores = scores.float()
        true = target.long().unsqueeze(1)
        ignored = None if self.ignore_index is None else true == self.ignore_index
        if ignored is not None:  # Selecting the other rows would make a GPU wait.
            scores, true = scores.masked_fill(ignored, 0), true.masked_fill(ignored, 0)
        try:
            losses = self._row_losses(scores, true)
        except (RuntimeError, IndexError):
            # torch checks the indices anyway, so a good batch pays nothing for a better message.
            if true.is_cpu:
                _check_indices(true, scores.shape[1])
            raise
        if ignored is not None:
            losses = losses.masked_fill(ignored[:, 0], 0)
        if self.reduction != "mean":
            return losses if self.reduction == "none" else losses.sum()
        return losses.mean() if ignored is None else losses.sum() / (~ignored).sum().clamp(min=1)

    def _row_losses(self, scores: Tensor, true: Tensor) -> Tensor:
        """One loss per row. `true` is a column of class indices, ready for `gather`."""
        raise NotImplementedError

    def extra_repr(self) -> str:
        hidden = ("_", "training", "generator")
        return ", ".join(f"{n}={v!r}" for n, v in vars(self).items() if not n.startswith(hidden))


class TopKLoss(RowLoss):
    """A row loss with a cut-off k."""

    def __init__(
        self, k: int = 5, *, reduction: Reduction = "mean", ignore_index: int | None = None
    ) -> None:
        super().__init__(reduction=reduction, ignore_index=ignore_index)
        self.k = check_count(k, "k")

    def _cutoff(self, scores: Tensor) -> int:
        # Every label is in the top C, so a larger k would leave nothing to learn.
        return min(self.k, scores.shape[1] - 1)


def _check_batch(scores: Tensor, target: Tensor) -> None:
    if scores.ndim == 2 and target.shape == scores.shape:
        raise ValueError(
            "The target has the shape of the scores, but these losses take one class index for "
            "each row, not soft or one-hot targets. Pass target.argmax(1); for mixup, add the "
            "weighted losses of the two labels."
        )
    if scores.ndim != 2 or scores.shape[1] < 2 or target.shape != scores.shape[:1]:
        raise ValueError(
            "Expected scores of shape (n_rows, n_classes), with at least two classes, and a "
            f"target of shape (n_rows,); got {tuple(scores.shape)} and {tuple(target.shape)}."
        )
    if target.is_floating_point():
        raise ValueError(
            f"The target must hold integer class indices, not {target.dtype}. Pass target.long()."
        )


def _check_indices(true: Tensor, n_classes: int) -> None:
    outside = true[(true < 0) | (true >= n_classes)]
    if len(outside):
        index = int(outside[0])
        raise ValueError(
            f"The target holds {index}, but class indices run from 0 to {n_classes - 1}. To skip "
            f"such rows, make the loss with ignore_index={index}; otherwise number the classes "
            "from 0."
        )


def with_finite_masks(scores: Tensor) -> Tensor:
    """The scores, fit for formulas that would subtract one masked class from another."""
    return scores.clamp(min=_MASKED_SCORE)


def can_read(values: Tensor) -> bool:
    """Whether Python can look at the values without making a GPU wait or breaking a graph.

    Under `vmap` this is true as well, and looking raises a RuntimeError.
    """
    return values.is_cpu and not (torch.compiler.is_compiling() or torch.jit.is_tracing())


def best_classes(scores: Tensor, k: int) -> Tensor:
    """The columns of each row's k largest scores, best first."""
    scores = scores.detach()
    # On rows of middling width, k passes of NumPy's vectorised argmax beat torch's heap by far.
    if can_read(scores) and 8 * k <= scores.shape[1] <= 12_000 // k:
        with suppress(RuntimeError):
            return torch.from_numpy(_best_by_argmax(scores.numpy(), k))
    return scores.topk(k).indices


def _best_by_argmax(scores: np.ndarray, k: int) -> np.ndarray:
    # A class masked with -inf must still beat those that are already taken.
    left = np.maximum(scores, np.finfo(scores.dtype).min, order="C")
    rows, columns = np.arange(len(scores)), np.empty((len(scores), k), np.int64)
    for place in range(k):
        columns[:, place] = best = left.argmax(axis=1)
        left[rows, best] = -np.inf
    return columns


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
