"""The neural classifier for images."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from sklearn.utils import Tags
from torch import nn

from skautkc._training.net import NamedCallback
from skautkc.neural_network._base import NeuralClassifier
from skautkc.neural_network._docs import with_shared_docs
from skautkc.neural_network._format_one.images import FormatOneImageDesign
from skautkc.neural_network._image_design import ImageDesign, ImageReader, ImageSpec
from skautkc.neural_network._params import ClassWeight, Options, RandomState


@with_shared_docs
class AUTKCImageClassifier(NeuralClassifier):
    """Fine-tunes an image backbone to rank the true label high.

    X is a list of paths, which are decoded batch by batch, or a uint8 array of shape (n_images,
    height, width, channels). Each image is resized and cropped to its central square.
    `score` is accuracy, so give searches ``scoring=make_autkc_scorer(k)``.

    Parameters
    ----------
    backbone : str or torch.nn.Module, default="resnet18.a1_in1k"
        A timm name with its weight tag, or a module from (N, 3, H, W) to (N, d). A module is
        copied. Unless it comes from timm, it gets ImageNet's normalisation. We add the head.
    pretrained : bool or path, default=True
        For a timm name: download its weights, start from random ones, or read them from a file.
    image_size : int or "auto", default="auto"
        The side of the square that the network sees. "auto" is the images' own size, but at
        least 96 and at most the size that the backbone was trained at. A transformer gets that
        size, and needs a multiple of its patch size. DINOv2 gets the images' own size, rounded
        up to whole patches of 14 pixels, from 140 to its own 518.
    augment : bool, "flip" or callable, default=True
        While training, True flips images left to right and shifts them by up to an eighth;
        "flip" only flips. A callable, such as a torchvision v2 transform, maps uint8 tensors of
        shape (N, 3, H, W) to the same. It runs on the device, on each eighth of a batch.
    freeze_backbone : bool, default=False
        Train only the head. Without augmentation, `BackboneFeatures` does that much faster.
    head_scale : float or "auto", default="auto"
        Multiplies the features that the head gets, so that it learns faster than the backbone.
        "auto" is 1, except when a pretrained timm transformer is fine-tuned with "adamw" or
        "sgd". Then the head learns as it would at an `lr` of about 0.001, if yours is lower.
    n_jobs : int, default=None
        Threads that decode images while the network runs. None is one, and -1 is one per core.
    SHARED_PARAMETERS

    Attributes
    ----------
    SHARED_ATTRIBUTES
    image_size_ : int
        `module_` takes pixels from 0 to 255, of shape (N, 3, size, size).
    head_scale_ : float

    Examples
    --------
    >>> import numpy as np
    >>> from skautkc import AUTKCImageClassifier
    >>> images = np.random.default_rng(0).integers(256, size=(6, 40, 60, 3), dtype=np.uint8)
    >>> model = AUTKCImageClassifier(pretrained=False, image_size=32, max_epochs=1)
    >>> model.fit(images, list("abcabc")).predict_proba(images).shape
    (6, 3)
    """

    __module__ = "skautkc.neural_network"
    _predicts_best_score = True
    _size_settings = "batch_size or image_size"

    def __init__(
        self,
        backbone: str | nn.Module = "resnet18.a1_in1k",
        *,
        pretrained: bool | str | Path = True,
        image_size: int | str = "auto",
        augment: bool | str | Callable | None = True,
        freeze_backbone: bool = False,
        head_scale: float | str = "auto",
        n_jobs: int | None = None,
        loss: str | nn.Module = "autkc_square",
        k: int | str = "auto",
        loss_params: Options | None = None,
        cross_entropy_epochs: float | str = "auto",
        cross_entropy_weight: float | str = "auto",
        label_smoothing: float | str = "auto",
        max_epochs: int | str = "auto",
        batch_size: int | str = "auto",
        optimizer: str | type[torch.optim.Optimizer] = "adamw",
        lr: float | str = "auto",
        weight_decay: float | str = "auto",
        optimizer_params: Options | None = None,
        lr_schedule: str = "cosine",
        lr_schedule_params: Options | None = None,
        class_weight: ClassWeight = None,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        validation_k: int | None = 5,
        warm_start: bool = False,
        callbacks: Sequence[NamedCallback] | None = None,
        device: str | torch.device = "auto",
        precision: str = "auto",
        compile: bool = False,
        checkpoint_dir: str | Path | None = None,
        checkpoint_tag: str | None = None,
        random_state: RandomState = None,
        verbose: bool = False,
    ) -> None:
        self.backbone = backbone
        self.pretrained = pretrained
        self.image_size = image_size
        self.augment = augment
        self.freeze_backbone = freeze_backbone
        self.head_scale = head_scale
        self.n_jobs = n_jobs
        self.loss = loss
        self.k = k
        self.loss_params = loss_params
        self.cross_entropy_epochs = cross_entropy_epochs
        self.cross_entropy_weight = cross_entropy_weight
        self.label_smoothing = label_smoothing
        self.max_epochs = max_epochs
        self.batch_size = batch_size
        self.optimizer = optimizer
        self.lr = lr
        self.weight_decay = weight_decay
        self.optimizer_params = optimizer_params
        self.lr_schedule = lr_schedule
        self.lr_schedule_params = lr_schedule_params
        self.class_weight = class_weight
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.validation_k = validation_k
        self.warm_start = warm_start
        self.callbacks = callbacks
        self.device = device
        self.precision = precision
        self.compile = compile
        self.checkpoint_dir = checkpoint_dir
        self.checkpoint_tag = checkpoint_tag
        self.random_state = random_state
        self.verbose = verbose

    def _design(self) -> ImageDesign:
        return ImageDesign(
            backbone=self.backbone,
            pretrained=self.pretrained,
            image_size=self.image_size,
            augment=self.augment,
            freeze_backbone=self.freeze_backbone,
            n_jobs=self.n_jobs,
            head_scale=self.head_scale,
            optimizer=self.optimizer,
            lr=self.lr,
        )

    def _format_one_design(self) -> ImageDesign:
        return FormatOneImageDesign(**vars(self._design()))

    def _reader(self) -> ImageReader:
        return ImageReader()

    def _read_architecture(self, state: dict[str, Any]) -> ImageSpec:
        return ImageSpec.from_state(state)

    def _import_attributes(self, attributes: dict[str, Any]) -> dict[str, Any]:
        if "_weights" in attributes:
            attributes.setdefault("head_scale_", 1.0)  # format 1 had none
        return super()._import_attributes(attributes)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.one_d_array = tags.input_tags.string = True
        return tags
