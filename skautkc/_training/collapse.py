"""Notices a run that diverges, or that ends far worse than it has been."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from skautkc._warn import warn_user

# The loss changes with the phase, so epochs are compared by the AUTKC of their last few rows.
_ROWS = 128
_K = 5
_FAR_WORSE = 0.2


def check_loss(loss: float, epoch: int, lr: float) -> None:
    if not math.isfinite(loss):
        raise _divergence_error(epoch, f"the loss was {loss}", lr)


def check_weights(module: nn.Module, epoch: int, lr: float) -> None:
    """The last step has no loss after it that would show its damage."""
    if not all(parameter.isfinite().all() for parameter in module.parameters()):
        raise _divergence_error(epoch, "the weights became NaN or infinite", lr)


def _divergence_error(epoch: int, symptom: str, lr: float) -> ValueError:
    return ValueError(
        f"Training diverged: in epoch {epoch}, {symptom}. Lower lr (now {lr:g}) or weight_decay, "
        "or bring the features to a common scale."
    )


def true_ranks(scores: Tensor, true: Tensor) -> Tensor:
    """From 1. A tie counts against the true class."""
    return scores.shape[-1] - (scores < scores.gather(-1, true[..., None])).sum(-1)


class CollapseWatch:
    """It keeps its numbers on the device until the end, so it adds no wait to an epoch."""

    def __init__(self) -> None:
        self._credits: list[Tensor] = []

    @staticmethod
    def n_watched_batches(batch_size: int) -> int:
        return -(-_ROWS // batch_size) + 1  # the last one may be short

    def note_epoch(self, batches: Sequence[tuple[Tensor, Tensor]]) -> None:
        """`batches` has the scores and the classes of the epoch's last steps."""
        scores, codes = (torch.cat(parts) for parts in zip(*batches, strict=True))
        if len(codes) >= _ROWS:
            k = min(_K, scores.shape[1] - 1)
            self._credits.append(((k + 1 - true_ranks(scores, codes)).clamp(min=0) / k).mean())

    def warn(self, lr: float) -> None:
        credits = torch.stack(self._credits).tolist() if len(self._credits) > 1 else [0.0]
        if credits[-1] < max(credits) - _FAR_WORSE:
            warn_user(
                f"Training ended far worse than it had been: AUTKC on the training rows fell from "
                f"{max(credits):.2f} to {credits[-1]:.2f}. Lower lr (now {lr:g})."
            )
