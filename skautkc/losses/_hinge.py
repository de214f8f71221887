"""The top-k hinges: plain, and made smooth by a temperature or by noise."""

import math
from collections.abc import Hashable, Mapping

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional as F

from skautkc._validation import as_array, check_choice, check_count, check_number, values_by_label
from skautkc.losses._base import (
    Reduction,
    TopKLoss,
    best_classes,
    best_rivals,
    leads,
    rival_leads,
    with_finite_masks,
)

_FLOAT32_LOG_RANGE = 60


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
    variant : {1, 2, 3, 4, 5}, default=3
    k, reduction, ignore_index
        As in :class:`AUTKCLoss`.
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


class SmoothTopKHingeLoss(TopKLoss):
    """``T softplus(margin / T + log E_k - log E_{k-1})``, from Berrada et al. (2018).

    ``E_i`` is the i-th elementary symmetric polynomial of ``exp(a_j / (k T))``, over the leads
    ``a_j`` of all rivals. It takes k passes over the scores.

    At the defaults, the true class must lead by far more than k before the loss lets go, so the
    scores grow and the order within the top k is lost. Use ``margin=0.2, temperature=0.1``, or
    add cross-entropy with `MixedLoss`.

    Parameters
    ----------
    temperature : float, default=1.0
        T. As it falls, the loss tends to ``max(0, margin + a_k / k)``.
    margin : float, default=1.0
    k, reduction, ignore_index
        As in :class:`AUTKCLoss`.
    """

    __module__ = "skautkc.losses"

    def __init__(
        self,
        k: int = 5,
        *,
        temperature: float = 1.0,
        margin: float = 1.0,
        reduction: Reduction = "mean",
        ignore_index: int | None = None,
    ) -> None:
        super().__init__(k, reduction=reduction, ignore_index=ignore_index)
        self.temperature = check_number(temperature, "temperature", above=0)
        self.margin = check_number(margin, "margin", at_least=0)

    def _row_losses(self, scores: Tensor, true: Tensor) -> Tensor:
        k, scores = self._cutoff(scores), with_finite_masks(scores)
        log_terms = (scores - scores.gather(1, true)) / (k * self.temperature)
        # The sums below span up to "n_classes choose k", which can be past float32's range.
        if k * math.log(scores.shape[1]) > _FLOAT32_LOG_RANGE:
            log_terms = log_terms.double()
        columns = best_rivals(scores, true, k)
        strongest = log_terms.gather(1, columns)
        rest = log_terms.scatter(1, torch.cat([true, columns], 1), -math.inf)
        log_terms = torch.cat([strongest, rest], 1)

        # Pass i turns running sums of E_i into those of E_{i+1}. With the strongest rivals first,
        # no term of the pass exceeds its first, so that shift keeps plain cumsum stable; it is
        # many times faster than logcumsumexp.
        shifts = strongest.detach()
        sums = (log_terms - shifts[:, :1]).exp().cumsum(1)
        for i in range(1, k):
            terms = (log_terms[:, i:] - shifts[:, i, None]).exp()
            sums = (terms * (sums[:, :-1] / sums[:, -1:])).cumsum(1)
        log_ratio = (sums[:, -1].log() + shifts[:, -1]).to(scores.dtype)
        return self.temperature * F.softplus(self.margin / self.temperature + log_ratio)


class NoisedTopKHingeLoss(TopKLoss):
    """``max(0, margin_y + N - s_y)``, from Garcin et al. (2022).

    ``N`` is the (k+1)-th largest of the scores plus Gaussian noise, averaged over a few draws.

    Parameters
    ----------
    epsilon : float, default=0.2
        The noise's standard deviation. At 0 this is the top-k hinge of variant 5.
    margin : float, array-like of shape (n_classes,) or dict, default=1.0
        For long-tailed data, give each class a margin in proportion to ``count ** -0.25``. A dict
        from label to margin also suits a fold that lacks some labels; a label that it leaves out
        gets 1. In your own loop the labels are the class indices, unless you call `set_classes`.
    n_draws : int, default=5
    generator : torch.Generator, default=None
        The source of the noise, on the scores' device. None is torch's global one. Our
        classifiers supply their own, which follows their `random_state`.
    k, reduction, ignore_index
        As in :class:`AUTKCLoss`.
    """

    __module__ = "skautkc.losses"
    _borrows_generator = True
    margin: Tensor
    margin_by_label: dict[Hashable, float] | None = None

    def __init__(
        self,
        k: int = 5,
        *,
        epsilon: float = 0.2,
        margin: ArrayLike | Mapping[Hashable, float] = 1.0,
        n_draws: int = 5,
        generator: torch.Generator | None = None,
        reduction: Reduction = "mean",
        ignore_index: int | None = None,
    ) -> None:
        super().__init__(k, reduction=reduction, ignore_index=ignore_index)
        self.epsilon = check_number(epsilon, "epsilon", at_least=0)
        self.n_draws = check_count(n_draws, "n_draws")
        self.generator = generator
        if isinstance(margin, Mapping):
            self.margin_by_label = {
                label: check_number(value, f"The margin of {label!r}", at_least=0)
                for label, value in margin.items()
            }
            margin = 1.0
        margins = as_array(margin)
        is_numeric = margins.dtype.kind in "fiu" and margins.ndim <= 1
        if not (is_numeric and np.isfinite(margins).all() and (margins >= 0).all()):
            raise ValueError(f"margin must be a number >= 0, or one per class; got {margin!r}.")
        self.register_buffer("margin", torch.tensor(margins.tolist(), dtype=torch.float32))

    def set_classes(self, classes: ArrayLike) -> None:
        """Say which label each column of the scores has. Our classifiers do so themselves."""
        if self.margin_by_label is not None:
            margins = values_by_label(self.margin_by_label, as_array(classes), "margin")
            self.margin = self.margin.new_tensor(margins.tolist())

    def _row_losses(self, scores: Tensor, true: Tensor) -> Tensor:
        k, (n_rows, n_classes) = self._cutoff(scores), scores.shape
        if self.margin_by_label is not None and not self.margin.ndim:
            self.set_classes(np.arange(n_classes))
        if self.margin.ndim and len(self.margin) != n_classes:
            raise ValueError(
                f"margin has {len(self.margin)} values, but there are {n_classes} classes. If "
                "a fold may lack a label, give a dict from label to margin."
            )
        noise = scores.new_empty(n_rows, self.n_draws, n_classes)
        noise.normal_(std=self.epsilon, generator=self.generator)
        noised = (scores.detach().unsqueeze(1) + noise).flatten(0, 1)
        columns = best_classes(noised, k + 1)[:, k].view(n_rows, self.n_draws)
        noised_leads = leads(scores, true, columns) + noise.gather(2, columns.unsqueeze(2))[..., 0]
        margins = self.margin.to(scores).expand(n_classes)[true[:, 0]]
        return (margins + noised_leads.mean(1)).relu()

    def extra_repr(self) -> str:
        if self.margin_by_label is not None:
            return super().extra_repr()
        return f"{super().extra_repr()}, margin={as_array(self.margin)}"
