"""What estimators store, and how it reaches the disk."""

from skautkc._state.estimator import FORMAT_VERSION, VersionedState, rollback_on_error

__all__ = ["FORMAT_VERSION", "VersionedState", "rollback_on_error"]
