"""What estimators store, and how it reaches the disk."""

from skautkc._state.estimator import FORMAT_VERSION, VersionedState

__all__ = ["FORMAT_VERSION", "VersionedState"]
