"""The authors' ResNet-18, rearranged to skip the work that very small images spend on padding."""

import timm
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torch.nn import functional as F


class DenseConvolution(nn.Module):
    """A padded 3 x 3 convolution of a map of one or two pixels a side, as one matrix product.

    Every output sees the whole of such a map. Taps that only ever meet padding are dropped.
    """

    def __init__(self, layer: nn.Conv2d, side: int, output_side: int) -> None:
        super().__init__()
        self.side, self.output_side = side, output_side
        used = slice(2 - output_side, 1 + side)
        taps = layer.weight.detach()[:, :, used, used]
        self.weight = nn.Parameter(taps.clone(memory_format=torch.channels_last))

    def forward(self, maps: Tensor) -> Tensor:
        taps = self.weight.to(maps.dtype).permute(0, 2, 3, 1)
        windows = [slice(start, start + self.side) for start in reversed(range(self.output_side))]
        matrix = torch.cat([taps[:, rows, columns] for rows in windows for columns in windows])
        outputs = F.linear(maps.permute(0, 2, 3, 1).flatten(1), matrix.flatten(1))
        return outputs.unflatten(1, (self.output_side, self.output_side, -1)).permute(0, 3, 1, 2)


class UndoNormalisation(nn.Module):
    """Gives back pixels from 0 to 1, which the classifier normalises as for ImageNet."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(IMAGENET_DEFAULT_MEAN).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(IMAGENET_DEFAULT_STD).view(-1, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return images * self.std + self.mean


def authors_backbone() -> nn.Module:
    """torchvision's weights, on pixels that are not normalised."""
    return nn.Sequential(UndoNormalisation(), resnet18_for_32_pixels())


def resnet18_for_32_pixels() -> nn.Module:
    """The same function, with the same gradients, as timm's network has at this size."""
    network = timm.create_model("resnet18.tv_in1k", pretrained=True, num_classes=0)
    for block, name, side, output_side in [
        (network.layer3[0], "conv2", 2, 2),
        (network.layer3[1], "conv1", 2, 2),
        (network.layer3[1], "conv2", 2, 2),
        (network.layer4[0], "conv1", 2, 1),
        (network.layer4[0], "conv2", 1, 1),
        (network.layer4[1], "conv1", 1, 1),
        (network.layer4[1], "conv2", 1, 1),
    ]:
        setattr(block, name, DenseConvolution(getattr(block, name), side, output_side))
    # The two commute, and pooling first leaves the ReLU a quarter of the values.
    network.act1, network.maxpool = network.maxpool, network.act1
    return network
