"""Metrics and scorers for how high the true label ranks. None of them imports torch."""

from skautkc.metrics._intervals import AUTKCComparison, AUTKCInterval, autkc_interval, compare_autkc
from skautkc.metrics._predict import predict_top_k
from skautkc.metrics._report import level_report, top_k_report
from skautkc.metrics._scorers import (
    AUTKCScorer,
    make_autkc_scorer,
    make_multi_scorer,
    make_top_k_scorer,
)
from skautkc.metrics._top_k import (
    autkc_score,
    reciprocal_rank_score,
    smallest_k_for_accuracy,
    top_k_accuracy_score,
    top_k_curve,
    true_label_rank,
)

__all__ = [
    "AUTKCComparison",
    "AUTKCInterval",
    "AUTKCScorer",
    "autkc_interval",
    "autkc_score",
    "compare_autkc",
    "level_report",
    "make_autkc_scorer",
    "make_multi_scorer",
    "make_top_k_scorer",
    "predict_top_k",
    "reciprocal_rank_score",
    "smallest_k_for_accuracy",
    "top_k_accuracy_score",
    "top_k_curve",
    "top_k_report",
    "true_label_rank",
]
