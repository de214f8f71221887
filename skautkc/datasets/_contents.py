"""What every reader of feature files returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Contents:
    data: Any
    target: np.ndarray | None
    feature_names: list[str] | None
