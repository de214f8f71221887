"""Surrogates of the area under the top-k curve."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from skautkc._validation import check_choice, check_flag, check_number
from skautkc.losses._base import Reduction, TopKLoss
from skautkc.losses._selection import best_classes, best_rivals, leads, rival_leads

Surrogate = Literal["square", "exp", "logistic", "hinge"]

# Each takes the other class's lead, which is -t in the paper's l(t).
_SURROGATES: dict[str, Callable[[Tensor], Tensor]] = {
    "square": lambda lead: (1 + lead).square(),
    "exp": torch.exp,
    "logistic": F.softplus,
    "hinge": lambda lead: (1 + lead).relu(),
}


class AUTKCLoss(TopKLoss):
    """The AUTKC losses of Wang et al. (2023): ``sum(l(p_y - p_[j]) for j in 1..k+1) / k``.

    ``p`` is the softmax of the scores and ``p_[j]`` its j-th largest entry. The hinge uses the raw
    scores instead. The softmax makes gradients vanish for rows that are badly wrong, so train with
    cross-entropy first, or keep some with `MixedLoss`.

    Parameters
    ----------
    k : int, default=5
        The cut-off. With C classes, at most C - 1 is used.
    surrogate : {"square", "exp", "logistic", "hinge"}, default="square"
        ``l(t)``: ``(1 - t)**2``, ``exp(-t)``, ``log(1 + exp(-t))`` or ``max(0, 1 - t)``.
    rivals_only : bool, default=False
        Leave the true class out of the k + 1 largest, as the authors' code does. The paper's
        formula keeps it.
    reduction : {"mean", "sum", "none"}, default="mean"
    ignore_index : int, default=None
        Rows with this target are skipped.

    Examples
    --------
    >>> import torch
    >>> from skautkc.losses import AUTKCLoss
    >>> scores = torch.tensor([[2.0, 1.2, 0.5, 0.1, -0.7, -1.5]])
    >>> AUTKCLoss(k=2, surrogate="hinge")(scores, torch.tensor([2]))
    tensor(2.6000)
    """

    __module__ = "skautkc.losses"

    def __init__(
        self,
        k: int = 5,
        *,
        surrogate: Surrogate = "square",
        rivals_only: bool = False,
        reduction: Reduction = "mean",
        ignore_index: int | None = None,
    ) -> None:
        super().__init__(k, reduction=reduction, ignore_index=ignore_index)
        self.surrogate = check_choice(surrogate, "surrogate", _SURROGATES)
        self.rivals_only = check_flag(rivals_only, "rivals_only")

    def _row_losses(self, scores: Tensor, true: Tensor) -> Tensor:
        k = self._cutoff(scores)
        # Selected on raw scores, which do not underflow into ties.
        if self.rivals_only:
            columns = best_rivals(scores, true, min(k + 1, scores.shape[1] - 1))
        else:
            columns = best_classes(scores, k + 1)
        values = scores if self.surrogate == "hinge" else scores.softmax(1)
        return _SURROGATES[self.surrogate](leads(values, true, columns)).sum(1) / k


class SigmoidAUTKCLoss(TopKLoss):
    """``mean(sigmoid(a_j / temperature) for j in 1..k)``, a smooth 1 - AUTKC@k.

    ``a_j`` is the lead of the j-th best rival over the true class. A row's loss is at most 1, so a
    wrong label has a bounded effect.

    Parameters
    ----------
    k : int, default=5
        The cut-off. With C classes, at most C - 1 is used.
    temperature : float, default=1.0
        As it falls, the loss tends to 1 - AUTKC@k.
    reduction : {"mean", "sum", "none"}, default="mean"
    ignore_index : int, default=None
        Rows with this target are skipped.
    """

    __module__ = "skautkc.losses"

    def __init__(
        self,
        k: int = 5,
        *,
        temperature: float = 1.0,
        reduction: Reduction = "mean",
        ignore_index: int | None = None,
    ) -> None:
        super().__init__(k, reduction=reduction, ignore_index=ignore_index)
        self.temperature = check_number(temperature, "temperature", above=0)

    def _row_losses(self, scores: Tensor, true: Tensor) -> Tensor:
        lead = rival_leads(scores, true, self._cutoff(scores))
        return (lead / self.temperature).sigmoid().mean(1)
