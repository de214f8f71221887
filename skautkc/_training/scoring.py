"""Runs a trained network over rows, batch by batch."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from skautkc._devices import autocast, fit_to_device
from skautkc._training.rows import batch_sizes
from skautkc._training.sources import Source


@torch.no_grad()
def map_scores(
    module: nn.Module,
    source: Source,
    convert: Callable[[Tensor], Tensor],
    *,
    n_rows: int,
    batch_size: int,
    device: torch.device,
    precision: torch.dtype,
) -> np.ndarray:
    """Convert each batch's scores, so that only the result is ever held whole."""
    fit_to_device(module, device).to(device).eval()
    done, result = 0, np.empty(0)
    for inputs in source.read(np.arange(n_rows), batch_sizes(n_rows, batch_size)):
        with autocast(device, precision):
            scores = module(inputs).float()
        _check_scores(scores, done)
        block = convert(scores).cpu().numpy()
        if done == 0:
            result = np.empty((n_rows, *block.shape[1:]), block.dtype)
        result[done : done + len(block)] = block
        done += len(block)
    return result


def _check_scores(scores: Tensor, first_row: int) -> None:
    # -inf is a way to rule a class out, so only each row's maximum must be finite.
    is_finite = scores.amax(1).isfinite()
    if not is_finite.all():
        row = first_row + int(is_finite.int().argmin())
        raise ValueError(
            f"The network's scores for row {row} are NaN or infinite. The row's values are far "
            "outside those of training, or the fit diverged and needs a lower lr."
        )
