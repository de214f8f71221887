"""A blend of a network, forests, a text matcher and other models, which needs no tuning."""

from skautkc.ensemble._classifier import AUTKCEnsembleClassifier

__all__ = ["AUTKCEnsembleClassifier"]
