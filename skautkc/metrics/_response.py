"""Moved to `skautkc._ranking`."""

from skautkc._ranking.estimators import *  # noqa: F403
