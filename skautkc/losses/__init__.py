"""Top-k losses as torch modules. Each takes raw scores and class indices, like torch's own."""

import inspect
from collections.abc import Callable

from torch import nn

from skautkc._validation import check_choice, check_count
from skautkc.losses._autkc import AUTKCLoss, MixedLoss, SigmoidAUTKCLoss
from skautkc.losses._entropy import CrossEntropyLoss, TopKEntropyLoss, TruncatedEntropyLoss
from skautkc.losses._hinge import NoisedTopKHingeLoss, SmoothTopKHingeLoss, TopKHingeLoss

__all__ = [
    "LOSS_NAMES",
    "AUTKCLoss",
    "CrossEntropyLoss",
    "MixedLoss",
    "NoisedTopKHingeLoss",
    "SigmoidAUTKCLoss",
    "SmoothTopKHingeLoss",
    "TopKEntropyLoss",
    "TopKHingeLoss",
    "TruncatedEntropyLoss",
    "make_loss",
]

# The class behind each name, and the arguments that the name fixes.
_LOSSES: dict[str, tuple[Callable[..., nn.Module], dict[str, object]]] = {
    "autkc_square": (AUTKCLoss, {"surrogate": "square"}),
    "autkc_exp": (AUTKCLoss, {"surrogate": "exp"}),
    "autkc_logistic": (AUTKCLoss, {"surrogate": "logistic"}),
    "autkc_hinge": (AUTKCLoss, {"surrogate": "hinge"}),
    "autkc_sigmoid": (SigmoidAUTKCLoss, {}),
    "cross_entropy": (CrossEntropyLoss, {}),
    "hinge": (TopKHingeLoss, {"k": 1, "variant": 3}),
    **{f"top_k_hinge_v{n}": (TopKHingeLoss, {"variant": n}) for n in range(1, 6)},
    "truncated_entropy": (TruncatedEntropyLoss, {}),
    "top_k_entropy": (TopKEntropyLoss, {}),
    "smooth_top_k_hinge": (SmoothTopKHingeLoss, {}),
    "noised_top_k_hinge": (NoisedTopKHingeLoss, {}),
}

LOSS_NAMES = tuple(_LOSSES)


def make_loss(name: str, k: int = 5, **options: object) -> nn.Module:
    """Make a loss by its name.

    Parameters
    ----------
    name : str
        One of ``LOSS_NAMES``.
    k : int, default=5
        The cut-off. "cross_entropy" and "hinge" have none, and ignore it.
    **options
        Other arguments of the loss's class, such as `temperature`, `reduction` or `ignore_index`.

    Returns
    -------
    torch.nn.Module

    Examples
    --------
    >>> from skautkc.losses import make_loss
    >>> make_loss("autkc_sigmoid", k=3, temperature=0.5)
    SigmoidAUTKCLoss(reduction='mean', k=3, temperature=0.5)
    """
    loss_class, fixed = _LOSSES[check_choice(name, "The loss's name", LOSS_NAMES)]
    k = check_count(k, "k")
    accepted = inspect.signature(loss_class).parameters
    known = [option for option in accepted if option not in {"k", *fixed}]
    for option in options:
        if option not in known:
            raise ValueError(
                f"The loss {name!r} has no option {option!r}; it has {', '.join(known)}."
            )
    return loss_class(**({"k": k} if "k" in accepted else {}) | fixed | options)
