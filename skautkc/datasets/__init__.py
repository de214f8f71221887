"""Loaders for feature files, folders of images and public image sets."""

from skautkc.datasets._features import load_features
from skautkc.datasets._image_folder import load_image_folder
from skautkc.datasets._public_sets import (
    fetch_cifar10,
    fetch_cifar100,
    fetch_places365,
    fetch_tiny_imagenet,
)

__all__ = [
    "fetch_cifar10",
    "fetch_cifar100",
    "fetch_places365",
    "fetch_tiny_imagenet",
    "load_features",
    "load_image_folder",
]
