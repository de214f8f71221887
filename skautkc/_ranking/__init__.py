"""Scores from any classifier or matrix, the label of each column, and the true label's rank."""

# ruff: noqa: F401
from skautkc._ranking.estimators import (
    Inputs,
    ResponseMethod,
    by_position,
    choose_method,
    class_scores,
    count_rows,
    final_estimator,
    fitted_classes,
    has_raw_scores,
    last_step,
    nan_scores_error,
    predicted_columns,
    predicts_best_score,
    refuse_nan,
    row_blocks,
    snapshot,
    take_rows,
    usable_method,
)
from skautkc._ranking.labels import (
    TrueLabels,
    are_probabilities,
    check_scores,
    distinct_values,
    in_order_of,
    match_labels,
    name_columns,
    name_true_labels,
    printable,
    warn_of_labels_without_column,
)
from skautkc._ranking.ranks import (
    Average,
    Ranks,
    Ties,
    check_confidence_level,
    check_cutoffs,
    check_options,
    check_same_length,
    rank_range,
    rank_rival,
    rank_scores,
    rank_true_labels,
    rank_with_estimator,
    read_scores,
    warn_if_k_covers_all_classes,
)
from skautkc._ranking.short_lists import Allowed, AllowedLabels, best_columns, scored_blocks
