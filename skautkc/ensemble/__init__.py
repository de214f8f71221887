"""A blend of networks, forests, a kernel model and a linear model, which needs no tuning."""

from skautkc.ensemble._classifier import AUTKCEnsembleClassifier

__all__ = ["AUTKCEnsembleClassifier"]
