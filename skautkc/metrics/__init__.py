"""Metrics and scorers for how high the true label ranks. None of them imports torch."""

from skautkc.metrics._predict import predict_top_k
from skautkc.metrics._scorers import (
    AUTKCScorer,
    make_autkc_scorer,
    make_multi_scorer,
    make_top_k_scorer,
)
from skautkc.metrics._top_k import autkc_score, top_k_accuracy_score, top_k_curve, true_label_rank

__all__ = [
    "AUTKCScorer",
    "autkc_score",
    "make_autkc_scorer",
    "make_multi_scorer",
    "make_top_k_scorer",
    "predict_top_k",
    "top_k_accuracy_score",
    "top_k_curve",
    "true_label_rank",
]
