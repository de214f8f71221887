"""The one place in `datasets` that imports pandas."""

from collections import Counter
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from skautkc._optional import needs_extra
from skautkc.datasets._columns import Contents

if TYPE_CHECKING:
    import pandas as pd


def import_pandas() -> ModuleType:
    with needs_extra("tables"):
        import pandas
    return pandas


def to_frame(contents: Contents, path: Path) -> "pd.DataFrame":
    if sparse.issparse(contents.data):
        raise ValueError(
            f"{path} holds sparse data, which a frame would make dense. Omit as_frame."
        )
    names = [name or f"Unnamed: {i}" for i, name in enumerate(contents.feature_names or [])]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ValueError(
            f"{path} has {count} columns named {name!r}, and a frame needs distinct names. Rename "
            "them, or leave some out by passing their positions as drop=."
        )
    frame = import_pandas().DataFrame(contents.data, copy=False)
    frame.columns = names
    return frame


def to_series(labels: np.ndarray) -> "pd.Series":
    return import_pandas().Series(labels)
