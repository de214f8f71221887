"""Reads BANKING77 (Casanueva et al. 2020, CC BY 4.0): customers' questions in 77 intents."""

import csv
from pathlib import Path

import numpy as np


def load_banking77(folder: str | Path) -> tuple[list[str], np.ndarray, list[str], np.ndarray]:
    """Training texts and labels, then test texts and labels, from train.csv and test.csv."""
    return (*_read(Path(folder, "train.csv")), *_read(Path(folder, "test.csv")))


def _read(path: Path) -> tuple[list[str], np.ndarray]:
    with path.open(newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    return [row["text"] for row in rows], np.array([row["category"] for row in rows])
