"""Reads BANKING77 (Casanueva et al. 2020, CC BY 4.0): customers' questions in 77 intents."""

from pathlib import Path

import numpy as np

from skautkc.datasets import load_features


def load_banking77(folder: str | Path) -> tuple[list[str], np.ndarray, list[str], np.ndarray]:
    """Training texts and labels, then test texts and labels, from train.csv and test.csv."""
    return (*_read(Path(folder, "train.csv")), *_read(Path(folder, "test.csv")))


def _read(path: Path) -> tuple[list[str], np.ndarray]:
    X, y = load_features(path, target="category", as_frame=True, return_X_y=True)
    return X["text"].tolist(), y.to_numpy(str)
