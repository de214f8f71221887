"""Which square of an image the network sees."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Framing:
    """The last three fields mean what they do in timm."""

    size: int
    crop_pct: float
    crop_mode: str
    interpolation: str

    def box(self, width: int, height: int) -> tuple[float, float, float, float]:
        """The left, top, right and bottom of what resizing and a centre crop would keep."""
        shorter = max(self.size, math.floor(self.size / self.crop_pct))

        def span(length: int) -> tuple[float, float]:
            squash = self.crop_mode == "squash"
            resized = shorter if squash else shorter * length // min(width, height)
            start = round((resized - self.size) / 2)
            return start * length / resized, (start + self.size) * length / resized

        (left, right), (top, bottom) = span(width), span(height)
        return left, top, right, bottom
