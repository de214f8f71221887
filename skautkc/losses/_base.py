"""What all losses share: the input checks, the cut-off and the reduction."""

from typing import Literal, get_args

import torch
from torch import Tensor, nn

from skautkc._validation import check_choice, check_count

Reduction = Literal["mean", "sum", "none"]


class RowLoss(nn.Module):
    """A loss that has one value for each row."""

    def __init__(self, *, reduction: Reduction = "mean") -> None:
        super().__init__()
        self.reduction = check_choice(reduction, "reduction", get_args(Reduction))

    def forward(self, scores: Tensor, target: Tensor) -> Tensor:
        """The loss of raw `scores` (n_rows, n_classes) against class indices (n_rows,)."""
        if scores.ndim != 2 or scores.shape[1] < 2 or target.shape != scores.shape[:1]:
            raise ValueError(
                "Expected scores of shape (n_rows, n_classes), with at least two classes, and a "
                f"target of shape (n_rows,); got {tuple(scores.shape)} and {tuple(target.shape)}."
            )
        if target.is_floating_point():
            raise ValueError(f"The target must hold integer class indices, not {target.dtype}.")
        # Half precision is too coarse for differences of probabilities.
        if scores.dtype != torch.float64:
            scores = scores.float()
        losses = self._row_losses(scores, target.long().unsqueeze(1))
        if self.reduction == "none":
            return losses
        return losses.mean() if self.reduction == "mean" else losses.sum()

    def _row_losses(self, scores: Tensor, true: Tensor) -> Tensor:
        """One loss per row. `true` is a column of class indices, ready for `gather`."""
        raise NotImplementedError

    def extra_repr(self) -> str:
        hidden = ("_", "training", "generator")
        return ", ".join(f"{n}={v!r}" for n, v in vars(self).items() if not n.startswith(hidden))


class TopKLoss(RowLoss):
    """A row loss with a cut-off k."""

    def __init__(self, k: int = 5, *, reduction: Reduction = "mean") -> None:
        super().__init__(reduction=reduction)
        self.k = check_count(k, "k")

    def _cutoff(self, scores: Tensor) -> int:
        # Every label is in the top C, so a larger k would leave nothing to learn.
        return min(self.k, scores.shape[1] - 1)
