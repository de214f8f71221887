"""The network for images: a backbone, and our head."""

import hashlib
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import torch
from torch import nn

from skautkc._training.plan import Augment
from skautkc._training.rows import Rows
from skautkc._training.sources import SourceFactory
from skautkc._validation import check_count, check_flag, check_number, is_auto
from skautkc._vision import backbones
from skautkc._vision.augmentation import make_augment
from skautkc._vision.description import Description, is_transformer, look_up
from skautkc._vision.encoder import ImageEncoder
from skautkc._vision.images import ImageSource, check_images
from skautkc.neural_network._design import Design, Sample
from skautkc.neural_network._image_defaults import (
    suggest_for_images,
    suggest_head_scale,
    suggest_image_size,
)
from skautkc.neural_network._layers import Float32Linear
from skautkc.neural_network._optimizers import optimizer_name
from skautkc.neural_network._settings import Suggestion


class ImageReader:
    """Images are decoded batch by batch, so there is nothing to learn."""

    def read(self, X: object) -> np.ndarray:
        return check_images(X)

    def attributes(self) -> dict[str, object]:
        return {}


@dataclass(frozen=True, kw_only=True)
class ImageSpec:
    backbone: Description
    n_classes: int
    frozen: bool
    seed: int
    head_scale: float = 1.0
    draws_globally = True

    @property
    def image_size(self) -> int:
        return self.backbone["framing"]["size"]

    def build(self) -> nn.Module:
        return self.add_head(backbones.build_encoder(self.backbone))

    def add_head(self, encoder: ImageEncoder) -> nn.Module:
        """The names of the layers are part of the stored format."""
        width = backbones.count_features(encoder, self.image_size)
        if self.frozen:
            encoder.freeze()
        encoder.output_scale = self.head_scale
        head = Float32Linear(width, self.n_classes)
        return nn.Sequential(OrderedDict(encoder=encoder, head=head)).float()

    def attributes(self) -> dict[str, object]:
        return {"image_size_": self.image_size, "head_scale_": self.head_scale}

    def with_classes(self, n_classes: int) -> Self:
        return replace(self, n_classes=n_classes)

    def probe(self) -> None:
        return None

    def prediction_batch_size(self, batch_size: int) -> int:
        return batch_size

    def to_state(self) -> dict[str, object]:
        own = {"n_classes": self.n_classes, "frozen": self.frozen, "seed": self.seed}
        # The name of a checkpoint of format 1 covers every key.
        added = {} if self.head_scale == 1 else {"head_scale": self.head_scale}
        return {**self.backbone, **own, **added}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        backbone = dict(state)
        own = {name: backbone.pop(name) for name in ("n_classes", "frozen", "seed")}
        head_scale = backbone.pop("head_scale", 1.0)
        return cls(backbone=cast(Description, backbone), head_scale=head_scale, **own)


@dataclass(frozen=True, kw_only=True)
class ImageDesign(Design[np.ndarray, np.ndarray, ImageSpec]):
    backbone: str | nn.Module
    pretrained: bool | str | Path
    image_size: int | str
    augment: bool | str | Callable | None
    freeze_backbone: bool
    n_jobs: int | None
    head_scale: float | str
    optimizer: str | type[torch.optim.Optimizer]
    lr: float | str

    def check(self, X: object) -> np.ndarray:
        return check_images(X)

    def count_rows(self, X: np.ndarray) -> int:
        return len(X)

    def fit_reader(self, X: np.ndarray, positions: np.ndarray) -> tuple[ImageReader, np.ndarray]:
        return ImageReader(), X

    def choose_network(self, sample: Sample[np.ndarray], previous: ImageSpec | None) -> ImageSpec:
        backbones.check_backbone(self.backbone, self.pretrained)
        description = self.describe_backbone(sample.inputs, previous)
        # The network trains on the framing that it predicts on, so no border need be cut.
        description["framing"]["crop_pct"] = 1.0
        return ImageSpec(
            backbone=description,
            n_classes=sample.n_classes,
            frozen=check_flag(self.freeze_backbone, "freeze_backbone"),
            seed=sample.seed if previous is None else previous.seed,
            head_scale=self.choose_head_scale(description, previous),
        )

    def choose_head_scale(self, backbone: Description, previous: ImageSpec | None) -> float:
        if not is_auto(self.head_scale):
            return check_number(self.head_scale, "head_scale", above=0)
        if previous is not None:
            return previous.head_scale
        if not self._is_delicate(backbone):
            return 1.0
        lr = None if is_auto(self.lr) else check_number(self.lr, "lr", above=0)
        return suggest_head_scale(optimizer_name(self.optimizer), lr)

    def describe_backbone(self, images: np.ndarray, previous: ImageSpec | None) -> Description:
        # A model that was stored under a deprecated name keeps its preprocessing.
        follows = previous is None or previous.backbone["timm_name"] != self.backbone
        facts = look_up(self.backbone, follow_renames=follows)
        if not is_auto(self.image_size):
            size = check_count(self.image_size, "image_size")
        else:
            size = previous.image_size if previous else suggest_image_size(facts, images)
        if previous is None or size != previous.image_size:
            facts.check_size(size)
        return facts.describe(size)

    def first_module(self, spec: ImageSpec, train: Rows) -> nn.Module:
        return spec.add_head(backbones.build_encoder(spec.backbone, self.backbone, self.pretrained))

    def suggest(self, spec: ImageSpec, n_rows: int, optimizer: str | None) -> Suggestion:
        is_delicate = self._is_delicate(spec.backbone)
        return suggest_for_images(n_rows, optimizer, is_frozen=spec.frozen, is_delicate=is_delicate)

    def adamw_eps(self, spec: ImageSpec, lr: float) -> None:
        return None

    def source_factory(self, spec: ImageSpec, device: torch.device, reused: bool) -> SourceFactory:
        framing = spec.backbone["framing"]
        return partial(ImageSource, framing=framing, device=device, n_jobs=self.n_jobs)

    def make_augment(self) -> Augment | None:
        return make_augment(self.augment)

    def contents_of(self, inputs: np.ndarray) -> np.ndarray | list[str]:
        if inputs.ndim == 4:
            return inputs
        return [hashlib.sha256(Path(path).read_bytes()).hexdigest() for path in inputs]

    def _is_delicate(self, backbone: Description) -> bool:
        """A pretrained transformer forgets what it knows at a ResNet's learning rate."""
        is_fine_tuned = self.pretrained is not False and not self.freeze_backbone
        return is_fine_tuned and is_transformer(backbone)
