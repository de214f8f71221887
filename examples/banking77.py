"""The same search as the quick start, from the texts of BANKING77 through sparse TF-IDF.

python examples/banking77.py path/to/folder-with-train.csv-and-test.csv
"""

import argparse

from banking77_data import load_banking77
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import GridSearchCV, StratifiedShuffleSplit
from sklearn.pipeline import Pipeline

from skautkc import AUTKCClassifier, make_autkc_scorer, predict_top_k

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder")
texts, y, test_texts, y_test = load_banking77(parser.parse_args().folder)

tfidf = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
search = GridSearchCV(
    Pipeline([("tfidf", tfidf), ("model", AUTKCClassifier(max_epochs=15, random_state=0))]),
    {"model__k": [3, 5], "model__lr": [1e-2, 2e-2], "model__weight_decay": [0.03, 0.1]},
    scoring=make_autkc_scorer(k=5),
    cv=StratifiedShuffleSplit(1, test_size=0.2, random_state=0),
    verbose=2,
).fit(texts, y)
print("Best parameters:", search.best_params_)
print(f"Test AUTKC@5: {search.score(test_texts, y_test):.4f}")

question = "I was charged twice for one coffee"
labels, _ = predict_top_k(search, [question], k=3)
print(f"{question}: {', '.join(labels[0])}")
