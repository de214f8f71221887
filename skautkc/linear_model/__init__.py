"""Linear and kernel classifiers. None of them imports torch."""

from skautkc.linear_model._mirror_descent import MirrorDescentClassifier

__all__ = ["MirrorDescentClassifier"]
