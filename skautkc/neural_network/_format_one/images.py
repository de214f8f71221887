"""What "auto" meant for images."""

import math
from dataclasses import dataclass

import numpy as np

from skautkc._validation import check_count, is_auto
from skautkc._vision.description import Description, look_up
from skautkc._vision.images import typical_side
from skautkc.neural_network._image_design import ImageDesign, ImageSpec
from skautkc.neural_network._settings import Suggestion


@dataclass(frozen=True, kw_only=True)
class FormatOneImageDesign(ImageDesign):
    def describe_backbone(self, images: np.ndarray, previous: ImageSpec | None) -> Description:
        facts = look_up(self.backbone, follow_renames=False)
        if not is_auto(self.image_size):
            return facts.describe(check_count(self.image_size, "image_size"))
        if previous is not None:
            return facts.describe(previous.image_size)
        size = facts.preprocessing.input_size[-1]
        if not facts.preprocessing.fixed_input_size:
            size = min(size, max(96, 32 * math.ceil(typical_side(images) / 32)))
        return facts.describe(size)

    def choose_head_scale(self, backbone: Description, previous: ImageSpec | None) -> float:
        return 1.0 if previous is None else previous.head_scale

    def suggest(self, spec: ImageSpec, n_rows: int, optimizer: str | None) -> Suggestion:
        batch_size = min(128, max(16, 2 ** math.ceil(math.log2(n_rows / 64))))
        if optimizer == "sgd":
            lr, weight_decay = 0.03, 5e-4
        else:
            lr, weight_decay = (1e-2 if spec.frozen else 2e-3 * math.sqrt(batch_size / 128)), 0.05
        return Suggestion(
            batch_size=batch_size,
            max_epochs=min(20, max(5, round(2000 / math.ceil(n_rows / batch_size)))),
            lr=lr,
            weight_decay=weight_decay,
            label_smoothing=0.1,
            cross_entropy_epochs=0.7,
        )
