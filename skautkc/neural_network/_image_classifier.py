"""The neural classifier for images, and what "auto" means for them."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY
from pathlib import Path

import numpy as np
from sklearn.utils import Tags
from torch import nn

from skautkc._validation import check_count, check_flag, check_number, is_auto
from skautkc._vision import backbones
from skautkc._vision.backbones import Description, is_transformer, look_up
from skautkc._vision.images import check_images, typical_side
from skautkc.neural_network._architecture import Architecture, Values
from skautkc.neural_network._base import NeuralClassifier
from skautkc.neural_network._batches import Rows
from skautkc.neural_network._modules import image_module
from skautkc.neural_network._optimizers import optimizer_name
from skautkc.neural_network._parameters import with_parameters

_GENTLE_ADAMW_LR, _GENTLE_SGD_LR, _HEAD_LR = 1e-5, 1e-6, 1e-3


@with_parameters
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
    augment : bool, "shift", "flip" or callable, default="shift"
        While training, "shift" moves images by up to an eighth. "flip" mirrors half of them, which
        suits photographs but not text or symbols, and True does both.
        A callable, such as a torchvision v2 transform, maps uint8 tensors of shape
        (N, 3, H, W) to the same. It runs on the device, on each eighth of a batch.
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

    backbone: str | nn.Module = "resnet18.a1_in1k"
    _: KW_ONLY
    pretrained: bool | str | Path = True
    image_size: int | str = "auto"
    augment: bool | str | Callable | None = "shift"
    freeze_backbone: bool = False
    head_scale: float | str = "auto"
    n_jobs: int | None = None
    precision: str = "auto"

    def _check(self, X: object) -> np.ndarray:
        return check_images(X)

    def _choose_architecture(self, rows: Rows, n_planned: int, seed: int) -> Architecture:
        previous = self._network.architecture if self.__sklearn_is_fitted__() else None
        if previous is None:
            backbones.check_backbone(self.backbone, self.pretrained)
        description = self._describe_backbone(rows.inputs, previous.backbone if previous else None)
        # The network trains on the framing that it predicts on, so no border need be cut.
        description["framing"]["crop_pct"] = 1.0
        if not is_auto(self.head_scale):
            head_scale = check_number(self.head_scale, "head_scale", above=0)
        else:
            head_scale = previous.head_scale if previous else self._suggest_head_scale(description)
        module, description["module"] = description["module"], None
        return Architecture(
            n_classes=len(self.classes_),
            seed=previous.seed if previous else seed,
            module=module,
            backbone=description,
            freezes_backbone=check_flag(self.freeze_backbone, "freeze_backbone"),
            head_scale=head_scale,
        )

    def _describe_backbone(self, images: np.ndarray, previous: Description | None) -> Description:
        # A model that goes on training keeps its preprocessing, even if timm renames it.
        follows = previous is None or previous["timm_name"] != self.backbone
        facts = look_up(self.backbone, follow_renames=follows)
        if not is_auto(self.image_size):
            size = check_count(self.image_size, "image_size")
        elif previous is not None:
            size = previous["framing"]["size"]
        else:
            size = facts.natural_size(images)
            if not facts.fixed_input_size:
                # Small images gain from being enlarged: convolutions shrink them 32 times.
                size = min(size, max(96, 32 * math.ceil(typical_side(images) / 32)))
        if previous is None or size != previous["framing"]["size"]:
            facts.check_size(size)
        return facts.describe(size)

    def _is_delicate(self, backbone: Description) -> bool:
        """A pretrained transformer forgets what it knows at a ResNet's learning rate."""
        is_fine_tuned = self.pretrained is not False and not self.freeze_backbone
        return is_fine_tuned and is_transformer(backbone)

    def _suggest_head_scale(self, backbone: Description) -> float:
        """At the rate that a pretrained transformer bears, a new head hardly learns.

        Its noisy gradients spoil the features meanwhile. Larger inputs speed the head up, with one
        rate for all weights: in proportion under AdamW, and by their square under SGD.
        """
        optimizer = optimizer_name(self.optimizer)
        if optimizer is None or not self._is_delicate(backbone):
            return 1.0
        lr = None if is_auto(self.lr) else check_number(self.lr, "lr", above=0)
        if optimizer == "sgd":
            return math.sqrt(max(1.0, _HEAD_LR / (lr or _GENTLE_SGD_LR)))
        return max(1.0, _HEAD_LR / (lr or _GENTLE_ADAMW_LR))

    def _suggest(self, architecture: Architecture, n_rows: int) -> Values:
        is_delicate = self._is_delicate(architecture.description)
        batch_size = min(128, max(16, 2 ** math.ceil(math.log2(n_rows / 64))))
        if optimizer_name(self.optimizer) == "sgd":
            lr, weight_decay = (_GENTLE_SGD_LR if is_delicate else 0.03), 5e-4
        elif architecture.freezes_backbone:
            lr, weight_decay = 1e-2, 0.05
        elif is_delicate:
            lr, weight_decay = _GENTLE_ADAMW_LR * math.sqrt(batch_size / 16), 0.05
        else:
            lr, weight_decay = 2e-3 * math.sqrt(batch_size / 128), 0.05
        return {
            "batch_size": batch_size,
            "max_epochs": min(20, max(5, round(2000 / math.ceil(n_rows / batch_size)))),
            "lr": lr,
            "weight_decay": weight_decay,
            "label_smoothing": 0.1,
            "cross_entropy_epochs": 0.7,
        }

    def _first_module(self, architecture: Architecture, rows: Rows) -> nn.Module:
        return image_module(architecture, self.backbone, self.pretrained)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.one_d_array = tags.input_tags.string = True
        return tags
