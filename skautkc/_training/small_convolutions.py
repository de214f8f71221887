"""Works around wrong gradients in torch's bfloat16 convolution on a CPU.

When the input is smaller than the stride, as deep inside a network fed very small images, the
weights' gradient is read from uninitialised memory (seen in torch 2.14).
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional as F


@contextmanager
def guard_small_convolutions(
    module: nn.Module, device: torch.device, precision: torch.dtype
) -> Iterator[None]:
    with ExitStack() as hooks:
        if device.type == "cpu" and precision == torch.bfloat16:
            for layer in module.modules():
                if isinstance(layer, nn.Conv2d) and _can_be_padded(layer):
                    hooks.enter_context(layer.register_forward_pre_hook(_pad_to_stride))
        yield


def _can_be_padded(layer: nn.Conv2d) -> bool:
    """Whether zeros up to the stride's length leave the layer's output the same."""
    return (
        max(layer.stride) > 1
        and layer.padding_mode == "zeros"
        and not isinstance(layer.padding, str)
        and all(0 < 2 * p < k for p, k in zip(layer.padding, layer.kernel_size, strict=True))
    )


def _pad_to_stride(layer: nn.Conv2d, inputs: tuple[Tensor, ...]) -> Tensor | None:
    sides = zip(inputs[0].shape[-2:], layer.stride, strict=True)
    below, right = (max(0, stride - side) for side, stride in sides)
    return F.pad(inputs[0], (0, right, 0, below)) if below or right else None
