"""The same search as the quick start, on Letter (Slate 1991, UCI, CC BY 4.0).

python examples/letter.py path/to/letter-recognition.data
"""

import argparse

from sklearn.model_selection import GridSearchCV, StratifiedShuffleSplit

from skautkc import AUTKCClassifier, make_autkc_scorer
from skautkc.datasets import load_features

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file")
X, y = load_features(parser.parse_args().file, target=0, return_X_y=True)

search = GridSearchCV(
    AUTKCClassifier(max_epochs=20, random_state=0),
    {"k": [3, 5], "lr": [3e-3, 1e-2], "weight_decay": [0.01, 0.1]},
    scoring=make_autkc_scorer(k=5),
    cv=StratifiedShuffleSplit(1, test_size=0.2, random_state=0),
    verbose=2,
).fit(X[:-4000], y[:-4000])
print("Best parameters:", search.best_params_)
print(f"Test AUTKC@5: {search.score(X[-4000:], y[-4000:]):.4f}")
