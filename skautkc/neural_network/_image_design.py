"""The network for images: a backbone, and our head."""

import hashlib
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from skautkc._training.plan import Augment
from skautkc._training.rows import Rows
from skautkc._training.sources import SourceFactory
from skautkc._validation import check_flag, is_auto
from skautkc._vision import backbones
from skautkc._vision.augmentation import make_augment
from skautkc._vision.encoder import ImageEncoder
from skautkc._vision.images import ImageSource, check_images, typical_side
from skautkc.neural_network._design import Design, Sample
from skautkc.neural_network._image_defaults import suggest_for_images, suggest_image_size
from skautkc.neural_network._layers import Float32Linear
from skautkc.neural_network._settings import Suggestion


class ImageReader:
    """Images are decoded batch by batch, so there is nothing to learn."""

    def read(self, X: object) -> np.ndarray:
        return check_images(X)

    def attributes(self) -> dict[str, object]:
        return {}


@dataclass(frozen=True, kw_only=True)
class ImageSpec:
    backbone: dict[str, Any]
    n_classes: int
    frozen: bool
    seed: int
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
        head = Float32Linear(width, self.n_classes)
        return nn.Sequential(OrderedDict(encoder=encoder, head=head)).float()

    def attributes(self) -> dict[str, object]:
        return {"image_size_": self.image_size}

    def with_classes(self, n_classes: int) -> Self:
        return replace(self, n_classes=n_classes)

    def probe(self) -> None:
        return None

    def prediction_batch_size(self, batch_size: int) -> int:
        return batch_size

    def to_state(self) -> dict[str, object]:
        own = {"n_classes": self.n_classes, "frozen": self.frozen, "seed": self.seed}
        return self.backbone | own

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        backbone = dict(state)
        own = {name: backbone.pop(name) for name in ("n_classes", "frozen", "seed")}
        return cls(backbone=backbone, **own)


@dataclass(frozen=True, kw_only=True)
class ImageDesign(Design[np.ndarray, np.ndarray, ImageSpec]):
    backbone: str | nn.Module
    pretrained: bool | str | Path
    image_size: int | str
    augment: bool | str | Callable | None
    freeze_backbone: bool
    n_jobs: int | None

    def check(self, X: object) -> np.ndarray:
        return check_images(X)

    def count_rows(self, X: np.ndarray) -> int:
        return len(X)

    def fit_reader(self, X: np.ndarray, positions: np.ndarray) -> tuple[ImageReader, np.ndarray]:
        return ImageReader(), X

    def choose_network(self, sample: Sample[np.ndarray], previous: ImageSpec | None) -> ImageSpec:
        backbones.check_backbone(self.backbone, self.pretrained)
        size, auto_limit = self.image_size, None
        if is_auto(size) and previous:
            size = previous.image_size
        elif is_auto(size):
            auto_limit = suggest_image_size(typical_side(sample.inputs))
        description = backbones.describe_backbone(self.backbone, size, auto_limit)
        # The network trains on the framing that it predicts on, so no border need be cut.
        description["framing"]["crop_pct"] = 1.0
        return ImageSpec(
            backbone=description,
            n_classes=sample.n_classes,
            frozen=check_flag(self.freeze_backbone, "freeze_backbone"),
            seed=sample.seed if previous is None else previous.seed,
        )

    def first_module(self, spec: ImageSpec, train: Rows) -> nn.Module:
        return spec.add_head(backbones.build_encoder(spec.backbone, self.backbone, self.pretrained))

    def suggest(self, spec: ImageSpec, n_rows: int, optimizer: str | None) -> Suggestion:
        return suggest_for_images(n_rows, spec.frozen, optimizer)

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
