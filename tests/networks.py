"""Small modules that stand for a user's own, importable by worker processes."""

import torch
from torch import nn


class UsersNet(nn.Sequential):
    def __init__(self, n_features=8, n_classes=6, width=12):
        super().__init__(
            nn.Linear(n_features, width),
            nn.BatchNorm1d(width),
            nn.Dropout(0.1),
            nn.Linear(width, n_classes),
        )


def tiny_backbone():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, stride=2),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
    )


class RandomFeatures(nn.Module):
    """Draws tensors that are in no state dict."""

    def __init__(self, n_features, n_classes):
        super().__init__()
        self.register_buffer("directions", torch.randn(n_features, 16), persistent=False)
        self.phases = torch.rand(16)
        self.head = nn.Linear(16, n_classes)

    def forward(self, inputs):
        return self.head(torch.cos(inputs @ self.directions + self.phases.to(inputs.device)))
