"""The authors' ResNet-18, rearranged so that a CPU trains it on very small images sooner."""

from itertools import product

import timm
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torch.nn import functional as F


class FewerProducts(nn.Module):
    """A padded 3 x 3 convolution of a small map, as a batch of matrix products.

    Along one side, it is `gather @ ((taps @ kernel) * (spread @ pixels))`. The functions below
    give those three matrices, with fewer rows than the plain sum has terms.
    """

    def __init__(self, layer: nn.Conv2d, spread: Tensor, taps: Tensor, gather: Tensor) -> None:
        super().__init__()
        weight = layer.weight.detach()
        self.weight = nn.Parameter(weight.permute(2, 3, 1, 0).flatten(0, 1).contiguous())
        self.register_buffer("spread", spread.to(weight))
        self.register_buffer("taps", torch.kron(taps, taps).to(weight))
        self.register_buffer("gather", gather.to(weight))

    def forward(self, maps: Tensor) -> Tensor:
        inputs = _along_both_sides(self.spread, maps.permute(2, 3, 0, 1))
        weights = torch.tensordot(self.taps, self.weight, dims=1)
        products = torch.bmm(inputs.flatten(0, 1), weights).unflatten(0, inputs.shape[:2])
        outputs = _along_both_sides(self.gather, products).permute(2, 3, 0, 1)
        return outputs.contiguous(memory_format=torch.channels_last)


def _along_both_sides(matrix: Tensor, maps: Tensor) -> Tensor:
    rows = (matrix @ maps.flatten(1)).unflatten(1, (maps.shape[1], -1))
    return torch.bmm(matrix.expand(len(rows), -1, -1), rows).unflatten(2, maps.shape[2:])


def winograd(side: int) -> tuple[Tensor, Tensor, Tensor]:
    """F(4, 3) of Lavin and Gray (2016), which GPUs have: six products for each four pixels."""
    points = torch.tensor([0, 1, -1, 2, -0.5], dtype=torch.float64)

    def evaluate(n_coefficients: int) -> Tensor:
        at_infinity = torch.eye(n_coefficients)[-1:]
        return torch.cat([torch.vander(points, n_coefficients, increasing=True), at_infinity])

    tile, padded = torch.linalg.inv(evaluate(6)).T, torch.eye(side + 2).double()[:, 1:-1]
    spread = torch.cat([tile @ padded[start : start + 6] for start in range(0, side, 4)])
    n_tiles = side // 4
    return spread, evaluate(3).repeat(n_tiles, 1), torch.block_diag(*[evaluate(4).T] * n_tiles)


def karatsuba() -> tuple[Tensor, Tensor, Tensor]:
    """Three products for two pixels, whose outputs share the middle tap."""
    spread = torch.tensor([[1, 1], [0, 1], [1, 0]])
    taps = torch.tensor([[0, 1, 0], [0, -1, 1], [1, -1, 0]])
    return spread, taps, torch.tensor([[1, 1, 0], [1, 0, 1]])


def halving_four_pixels() -> tuple[Tensor, Tensor, Tensor]:
    """A stride of 2, without the term that meets only padding."""
    pixels, taps, outputs = [0, 1, 1, 2, 3], [1, 2, 0, 1, 2], [0, 0, 1, 1, 1]
    return torch.eye(4)[pixels], torch.eye(3)[taps], torch.eye(2)[:, outputs]


class ToOnePixel(nn.Module):
    """A padded 3 x 3 convolution with one output, without the taps that meet only padding."""

    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        used = slice(1, 1 + layer.stride[0])
        taps = layer.weight.detach()[:, :, used, used]
        self.weight = nn.Parameter(taps.permute(0, 2, 3, 1).flatten(1).contiguous())

    def forward(self, maps: Tensor) -> Tensor:
        return F.linear(maps.permute(0, 2, 3, 1).flatten(1), self.weight)[:, :, None, None]


class Shortcut(nn.Module):
    """A 1 x 1 convolution with a stride of 2, whose own gradient is slow on a CPU."""

    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        self.weight = nn.Parameter(layer.weight.detach().flatten(1).clone())

    def forward(self, maps: Tensor) -> Tensor:
        return F.linear(maps.permute(0, 2, 3, 1)[:, ::2, ::2], self.weight).permute(0, 3, 1, 2)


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
    stages = {network.layer1: winograd(8), network.layer2: winograd(4), network.layer3: karatsuba()}
    for stage, matrices in stages.items():
        for block, name in product(stage, ["conv1", "conv2"]):
            if getattr(block, name).stride == (1, 1):
                setattr(block, name, FewerProducts(getattr(block, name), *matrices))
    network.layer3[0].conv1 = FewerProducts(network.layer3[0].conv1, *halving_four_pixels())
    for block in network.layer4:
        block.conv1, block.conv2 = ToOnePixel(block.conv1), ToOnePixel(block.conv2)
    for stage in (network.layer2, network.layer3, network.layer4):
        stage[0].downsample[0] = Shortcut(stage[0].downsample[0])
    # The two commute, and pooling first leaves the ReLU a quarter of the values.
    network.act1, network.maxpool = network.maxpool, network.act1
    return network
