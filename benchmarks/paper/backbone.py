"""The authors' ResNet-18, rearranged so that a CPU trains it on very small images sooner."""

from itertools import product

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


class WinogradConvolution(nn.Module):
    """A padded 3 x 3 convolution in tiles of 4 x 4 pixels, with a quarter of the products.

    This is F(4 x 4, 3 x 3) of Lavin and Gray (2016). GPUs' libraries have it, and torch's CPU
    kernels do not. Tiles and taps are taken as polynomials, and multiplied at six points.
    """

    def __init__(self, layer: nn.Conv2d, side: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(
            layer.weight.detach().permute(2, 3, 1, 0).flatten(0, 1).contiguous()
        )
        tile, tiles = torch.linalg.inv(_at_six_points(6)).T, torch.eye(side + 2).double()
        spread = torch.cat([tile @ tiles[start : start + 6, 1:-1] for start in range(0, side, 4)])
        taps = _at_six_points(3).repeat(side // 4, 1)
        gather = torch.block_diag(*[_at_six_points(4).T] * (side // 4))
        self.register_buffer("spread", spread.to(layer.weight))
        self.register_buffer("taps", torch.kron(taps, taps).to(layer.weight))
        self.register_buffer("gather", gather.to(layer.weight))

    def forward(self, maps: Tensor) -> Tensor:
        inputs = _along_both_sides(self.spread, maps.permute(2, 3, 0, 1))
        weights = torch.tensordot(self.taps, self.weight, dims=1)
        products = torch.bmm(inputs.flatten(0, 1), weights).unflatten(0, inputs.shape[:2])
        outputs = _along_both_sides(self.gather, products).permute(2, 3, 0, 1)
        return outputs.contiguous(memory_format=torch.channels_last)


def _at_six_points(n_coefficients: int) -> Tensor:
    """The matrix that evaluates a polynomial. The sixth point is infinity."""
    points = torch.tensor([0, 1, -1, 2, -0.5], dtype=torch.float64)
    return torch.cat([torch.vander(points, n_coefficients, True), torch.eye(n_coefficients)[-1:]])


def _along_both_sides(matrix: Tensor, maps: Tensor) -> Tensor:
    rows = (matrix @ maps.flatten(1)).unflatten(1, (maps.shape[1], -1))
    return torch.bmm(matrix.expand(len(rows), -1, -1), rows).unflatten(2, maps.shape[2:])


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
    for layer, side in [(network.layer1, 8), (network.layer2, 4)]:
        for block, name in product(layer, ["conv1", "conv2"]):
            if getattr(block, name).stride == (1, 1):
                setattr(block, name, WinogradConvolution(getattr(block, name), side))
    for layer in (network.layer2, network.layer3, network.layer4):
        layer[0].downsample[0] = Shortcut(layer[0].downsample[0])
    # The two commute, and pooling first leaves the ReLU a quarter of the values.
    network.act1, network.maxpool = network.maxpool, network.act1
    return network
