"""A backbone with its normalisation."""

from typing import Self

import torch
from torch import Tensor, nn


class ImageEncoder(nn.Module):
    """A backbone that takes pixels from 0 to 255, of shape (N, 3, H, W), and gives features."""

    __module__ = "skautkc.feature_extraction"
    mean: Tensor
    std: Tensor
    output_scale = 1.0

    def __init__(self, backbone: nn.Module, mean: list[float], std: list[float]) -> None:
        super().__init__()
        self.backbone = backbone
        self.frozen = False
        self.register_buffer("mean", 255 * torch.tensor(mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(std).view(-1, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        features = self.backbone((images.float() - self.mean) / self.std)
        return features if self.output_scale == 1 else self.output_scale * features.float()

    def freeze(self) -> Self:
        self.frozen = True
        return self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        # BatchNorm's statistics would drift in training mode, even without gradients.
        return super().train(mode and not self.frozen)
