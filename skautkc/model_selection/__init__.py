"""Faster searches: candidates that train together, and workers that share out the GPUs."""

from skautkc.model_selection._batched import BatchedGridSearchCV
from skautkc.model_selection._gpu_workers import gpu_workers

__all__ = ["BatchedGridSearchCV", "gpu_workers"]
