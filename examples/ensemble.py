"""Fit the ensemble to a table, and show each member's weight and held-out score.

python examples/ensemble.py                            (scikit-learn's digits)
python examples/ensemble.py tickets.csv --target queue
"""

import argparse

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from skautkc import AUTKCEnsembleClassifier, make_autkc_scorer
from skautkc.datasets import load_features

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file", nargs="?")
parser.add_argument("--target", help="the name of the column of labels")
parser.add_argument("--n-jobs", type=int)
args = parser.parse_args()

if args.file is None:
    X, y = load_digits(return_X_y=True)
else:
    X, y = load_features(args.file, target=args.target, as_frame=True, return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)

model = AUTKCEnsembleClassifier(k=5, n_jobs=args.n_jobs, random_state=0, verbose=True)
model.fit(X_train, y_train)

print(f"{'Member':<16} {'Weight':>7} {'Held-out AUTKC@5':>17}")
for name, score in model.cv_scores_.items():
    print(f"{name:<16} {model.weights_.get(name, 1):>7.2f} {score:>17.4f}")
for name, note in model.member_notes_.items():
    print(f"{name} was {note}.")
print(f"Test AUTKC@5: {make_autkc_scorer(k=5)(model, X_test, y_test):.4f}")
