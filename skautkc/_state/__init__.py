"""What estimators store, and how it reaches the disk."""

from skautkc._state.estimator import FORMAT_VERSION, Classifier, VersionedState

__all__ = ["FORMAT_VERSION", "Classifier", "VersionedState"]
