"""Random changes to whole batches of uint8 images (N, 3, H, W), on their device."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

Augment = Callable[[Tensor, torch.Generator], Tensor]

# torchvision draws one set of random values in each call, so a batch takes several calls.
_CALLS_PER_BATCH = 8


def make_augment(augment: object) -> Augment | None:
    if callable(augment):
        return partial(_apply_transform, augment)
    if augment is None or isinstance(augment, bool | np.bool_):
        return partial(_flip_and_shift, reach=1 / 8) if augment else None
    if isinstance(augment, str) and augment in ("flip", "shift"):
        return partial(
            _flip_and_shift, reach=0 if augment == "flip" else 1 / 8, flip=augment == "flip"
        )
    raise ValueError(
        "augment must be 'shift', 'flip', True for both, False or a torchvision transform, "
        f"got {augment!r}."
    )


def _flip_and_shift(
    images: Tensor, generator: torch.Generator, *, reach: float, flip: bool = True
) -> Tensor:
    """Flip half of the images, and crop each from its own mirrored surroundings, in one gather."""
    n_images, size, device = len(images), images.shape[-1], images.device
    limit = int(reach * size)
    draw = partial(torch.randint, generator=generator, device=device)
    shifted = torch.arange(size, device=device) + draw(-limit, limit + 1, (2, n_images, 1))
    rows, columns = (size - 1) - ((size - 1) - shifted.abs()).abs()
    if flip:
        columns = torch.where(draw(2, (n_images, 1)).bool(), columns.flip(1), columns)
    each = torch.arange(n_images, device=device)[:, None, None]
    return images.permute(0, 2, 3, 1)[each, rows[:, :, None], columns[:, None]].permute(0, 3, 1, 2)


def _apply_transform(transform: Callable, images: Tensor, generator: torch.Generator) -> Tensor:
    parts = [transform(part) for part in images.chunk(_CALLS_PER_BATCH)]
    if getattr(parts[0], "dtype", None) != torch.uint8:
        raise ValueError(
            "augment must return uint8 tensors, like those it is given. Leave out ToDtype and "
            "Normalize: the model normalises images itself."
        )
    return torch.cat(parts).contiguous(memory_format=torch.channels_last)
