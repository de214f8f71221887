"""Which square of an image the network sees."""

import math
from dataclasses import dataclass
from typing import NamedTuple, TypedDict


class FramingState(TypedDict):
    size: int
    crop_pct: float
    crop_mode: str
    interpolation: str


class Span(NamedTuple):
    """What is kept along one side of an image, and how many pixels it becomes."""

    start: float
    stop: float
    n_pixels: int


@dataclass(frozen=True)
class Framing:
    """`crop_pct`, `crop_mode` and `interpolation` mean what they do in timm: above 1, a border."""

    size: int
    crop_pct: float
    crop_mode: str
    interpolation: str

    def spans(self, width: int, height: int) -> tuple[Span, Span]:
        """What resizing and a centre crop would keep, across and down."""
        shorter = max(1, math.floor(self.size / self.crop_pct))

        def span(length: int) -> Span:
            squash = self.crop_mode == "squash"
            resized = shorter if squash else shorter * length // min(width, height)
            kept = min(self.size, resized)
            start = round((resized - kept) / 2)
            return Span(start * length / resized, (start + kept) * length / resized, kept)

        return span(width), span(height)
