"""The top-k hinges."""

import torch
from torch import Tensor

from skautkc._validation import check_choice, check_count
from skautkc.losses._base import Reduction, TopKLoss
from skautkc.losses._selection import best_classes, leads, rival_leads


class TopKHingeLoss(TopKLoss):
    """The five top-k hinges, numbered as L1 to L5 in Wang et al. (2023).

    With ``a_j`` the lead of the j-th best rival over the true class, and ``[z]+ = max(z, 0)``:

    1. ``[1 + a_k]+``
    2. ``[mean of the k largest among 0 and every 1 + a_j]+``
    3. ``mean([1 + a_j]+ for j in 1..k)``
    4. ``[mean(1 + a_j for j in 1..k)]+``
    5. ``[1 + s_[k+1] - s_y]+``, where ``s_[k+1]`` is the (k+1)-th largest of all scores

    Variants 2 to 4 are convex. At k = 1, variants 1 to 4 are Crammer and Singer's hinge.

    Parameters
    ----------
    k : int, default=5
        The cut-off. With C classes, at most C - 1 is used.
    variant : {1, 2, 3, 4, 5}, default=3
    reduction : {"mean", "sum", "none"}, default="mean"
    ignore_index : int, default=None
        Rows with this target are skipped.
    """

    __module__ = "skautkc.losses"

    def __init__(
        self,
        k: int = 5,
        *,
        variant: int = 3,
        reduction: Reduction = "mean",
        ignore_index: int | None = None,
    ) -> None:
        super().__init__(k, reduction=reduction, ignore_index=ignore_index)
        self.variant = check_choice(check_count(variant, "variant"), "variant", (1, 2, 3, 4, 5))

    def _row_losses(self, scores: Tensor, true: Tensor) -> Tensor:
        k = self._cutoff(scores)
        if self.variant == 5:
            return (1 + leads(scores, true, best_classes(scores, k + 1)[:, k:])[:, 0]).relu()
        violations = 1 + rival_leads(scores, true, k)
        if self.variant == 1:
            return violations[:, -1].relu()
        if self.variant == 3:
            return violations.relu().mean(1)
        if self.variant == 2:
            # The 0 is among the k largest exactly when it displaces the k-th rival.
            violations = torch.cat([violations[:, :-1], violations[:, -1:].relu()], 1)
        return violations.mean(1).relu()
