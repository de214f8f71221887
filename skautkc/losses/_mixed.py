"""Any loss, with some cross-entropy added."""

import copy

from torch import Tensor, nn

from skautkc._validation import check_number
from skautkc.losses._base import Reduction, RowLoss
from skautkc.losses._entropy import cross_entropy


class MixedLoss(RowLoss):
    """``loss + cross_entropy_weight * cross-entropy``.

    A bounded loss gives a badly ranked row almost no gradient, so a class that drops out of the
    top k does not return. A little cross-entropy brings it back, and replaces the warm-up.

    Parameters
    ----------
    loss : torch.nn.Module
        One of our losses, or any criterion of raw scores and class indices. It is not changed.
    cross_entropy_weight : float
    label_smoothing : float, default=0.0
        That of the added cross-entropy.
    reduction : {"mean", "sum", "none"}, default=None
        None takes that of `loss`, or "mean" if it has none.
    ignore_index : int, default=None
        Rows with this target are skipped in both terms. None takes that of `loss`.

    Examples
    --------
    >>> import torch
    >>> from skautkc.losses import MixedLoss, SigmoidAUTKCLoss
    >>> scores = torch.tensor([[2.0, 1.2, 0.5, 0.1, -0.7, -1.5]])
    >>> MixedLoss(SigmoidAUTKCLoss(k=2), 0.1)(scores, torch.tensor([2]))
    tensor(0.9581)
    """

    __module__ = "skautkc.losses"

    def __init__(
        self,
        loss: nn.Module,
        cross_entropy_weight: float,
        *,
        label_smoothing: float = 0.0,
        reduction: Reduction | None = None,
        ignore_index: int | None = None,
    ) -> None:
        if not isinstance(loss, nn.Module):
            raise ValueError(
                f"loss must be an instance of a torch criterion, got {loss!r}. For a name, pass "
                "make_loss(name, k)."
            )
        if reduction is None:
            reduction = getattr(loss, "reduction", "mean")
        if ignore_index is None:
            ignore_index = getattr(loss, "ignore_index", None)
        super().__init__(reduction=reduction, ignore_index=ignore_index)
        self.loss = loss
        self.cross_entropy_weight = check_number(
            cross_entropy_weight, "cross_entropy_weight", at_least=0
        )
        self.label_smoothing = check_number(label_smoothing, "label_smoothing", at_least=0, below=1)

    def forward(self, scores: Tensor, target: Tensor) -> Tensor:
        """The loss of raw `scores` (n_rows, n_classes) against class indices (n_rows,)."""
        total = super().forward(scores, target)
        return total + self.loss(scores, target).mean() if self._loss_takes_mean() else total

    def _loss_takes_mean(self) -> bool:
        """Whether `loss` averages its own rows: it may weight them, or know no other way."""
        own = (getattr(self.loss, "reduction", "mean"), getattr(self.loss, "ignore_index", None))
        return self.reduction == "mean" and own == ("mean", self.ignore_index)

    def _row_losses(self, scores: Tensor, true: Tensor) -> Tensor:
        added = self.cross_entropy_weight * cross_entropy(scores, true, self.label_smoothing)
        if self._loss_takes_mean():
            return added
        loss = self.loss
        if getattr(loss, "reduction", "none") != "none":
            loss = copy.copy(loss)
            vars(loss)["reduction"] = "none"
        losses = loss(scores, true[:, 0])
        if losses.shape != added.shape:
            raise ValueError(
                "Weights, ignore_index and any reduction but 'mean' need a loss for each row, but "
                f"{type(loss).__name__} returned shape {tuple(losses.shape)}. Make it return shape "
                "(n_rows,), always or when its `reduction` attribute is 'none'."
            )
        return losses + added
