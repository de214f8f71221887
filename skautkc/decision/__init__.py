"""From scores to decisions: which answers to accept, which labels to check, and why.

All of it works with any scikit-learn classifier, and none of it imports torch.
"""

from skautkc.decision._audit import AuditReport
from skautkc.decision._auto_accept import AutoAcceptClassifier
from skautkc.decision._explain import explain_ranking
from skautkc.decision._label_issues import LabelIssues, find_label_issues

__all__ = [
    "AuditReport",
    "AutoAcceptClassifier",
    "LabelIssues",
    "explain_ranking",
    "find_label_issues",
]
