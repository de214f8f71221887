"""Surrogates of the area under the top-k curve, and their mixture with cross-entropy."""

import copy
from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from skautkc._validation import check_choice, check_flag, check_number
from skautkc.losses._base import (
    Reduction,
    RowLoss,
    TopKLoss,
    best_classes,
    best_rivals,
    rival_leads,
)
from skautkc.losses._entropy import cross_entropy, smoothed_entropy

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
        values = scores if self.surrogate == "hinge" else scores.softmax(1)
        return self._losses_of(values.gather(1, self._columns(scores, true)), self._cutoff(scores))

    def _columns(self, scores: Tensor, true: Tensor) -> Tensor:
        """The true class, then the best ones by raw scores, which do not underflow into ties."""
        k = self._cutoff(scores)
        if self.rivals_only:
            best = best_rivals(scores, true, min(k + 1, scores.shape[1] - 1))
        else:
            best = best_classes(scores, k + 1)
        return torch.cat([true, best], 1)

    def _losses_of(self, picked: Tensor, k: int) -> Tensor:
        return _SURROGATES[self.surrogate](picked[:, 1:] - picked[:, :1]).sum(1) / k


class SigmoidAUTKCLoss(TopKLoss):
    """``mean(sigmoid(a_j / temperature) for j in 1..k)``, a smooth 1 - AUTKC@k.

    ``a_j`` is the lead of the j-th best rival over the true class. A row's loss is at most 1, so a
    wrong label has a bounded effect.

    Parameters
    ----------
    temperature : float, default=1.0
        As it falls, the loss tends to 1 - AUTKC@k.
    k, reduction, ignore_index
        As in :class:`AUTKCLoss`.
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
        is_alike = self.reduction == "mean" and own == ("mean", self.ignore_index)
        return is_alike and self._loss_of_softmax() is None

    def _loss_of_softmax(self) -> AUTKCLoss | None:
        """`loss`, if it can share the softmax of the cross-entropy."""
        loss = self.loss
        if type(loss) is not AUTKCLoss or loss.ignore_index not in (None, self.ignore_index):
            return None
        return None if loss.surrogate == "hinge" else loss

    def _row_losses(self, scores: Tensor, true: Tensor) -> Tensor:
        if (autkc := self._loss_of_softmax()) is not None:
            # One softmax and one gather, because the gradient of each is as large as the scores.
            log_p = scores.log_softmax(1)
            picked = log_p.gather(1, autkc._columns(scores, true))
            entropy = smoothed_entropy(log_p, picked[:, 0], self.label_smoothing)
            losses = autkc._losses_of(picked.exp(), autkc._cutoff(scores))
            return losses.add(entropy, alpha=self.cross_entropy_weight)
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
