"""Scores from any classifier or matrix, the label of each column, and the true label's rank."""
