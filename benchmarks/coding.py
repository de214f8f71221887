"""Untuned models on real coding tasks with thousands of codes, beside omikuji and LinearSVC.

python -m benchmarks.coding path/to/coding --models omikuji network network+codebook

Each set is a folder with train.csv.gz and test.csv.gz, whose target is in the column "label", and
codebook.csv.gz, with the columns "label", "parent" and "description". Our models get the frame as
it is. The peers get its columns as one text, and the leaves' descriptions as more rows. LinearSVC
takes up to 11 GB. `benchmarks.runner` says how fits are measured and resumed.
"""

import os
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.datasets import dump_svmlight_file
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, Normalizer
from sklearn.svm import LinearSVC

import skautkc
from benchmarks.runner import MINILM, fit_ours, run

NOT_TEXT = ["merchant", "language"]


def read_codes(folder):
    """A row for each code's title, and another for its definition."""
    codes = pd.read_csv(folder / "codebook.csv.gz", dtype=str, keep_default_na=False)
    codes["description"] = codes["description"].str.split(" | ", n=1, regex=False)
    return codes.explode("description")


@contextmanager
def silenced(descriptor):
    """omikuji writes a progress line for every row, from Rust, and has no option against it."""
    original = os.dup(descriptor)
    with Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), descriptor)
    try:
        yield
    finally:
        os.dup2(original, descriptor)
        os.close(original)


class Omikuji(ClassifierMixin, BaseEstimator):
    """omikuji's trees of linear models, at its defaults. It learns only from a file."""

    def fit(self, X, y):
        import omikuji

        self.classes_, codes = np.unique(y, return_inverse=True)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "rows.txt")
            with path.open("wb") as file:
                file.write(f"{X.shape[0]} {X.shape[1]} {len(self.classes_)}\n".encode())
                dump_svmlight_file(X, codes, file)
            with silenced(1), silenced(2):
                self.model_ = omikuji.Model.train_on_data(str(path), n_threads=1)
        return self

    def decision_function(self, X):
        scores = np.full((X.shape[0], len(self.classes_)), -1, dtype=np.float32)
        for row, terms in zip(scores, X, strict=True):
            pairs = zip(terms.indices.tolist(), terms.data.tolist(), strict=True)
            for code, score in self.model_.predict(list(pairs), top_k=5):
                row[code] = score
        return scores

    def predict(self, X):
        return self.classes_[self.decision_function(X).argmax(axis=1)]


def as_one_text(X):
    texts = X.drop(columns=NOT_TEXT, errors="ignore").fillna("")
    return [" ".join(cells) for cells in texts.itertuples(index=False)]


def fit_peer(classifier, X, y, seed, codes):
    leaves = codes[~codes["label"].isin(codes["parent"]) & (codes["description"] != "")]
    X = pd.concat([X, pd.DataFrame({X.columns[0]: leaves["description"]})], ignore_index=True)
    tfidf = partial(TfidfVectorizer, sublinear_tf=True, dtype=np.float32)
    terms = make_union(tfidf(ngram_range=(1, 2)), tfidf(analyzer="char_wb", ngram_range=(3, 5)))
    if (
        X.iloc[:, 0].str.contains("[一-鿿]").mean() > 0.5
    ):  # In Chinese, a character is about a word.
        terms = tfidf(analyzer="char", ngram_range=(1, 2))
    model = make_pipeline(FunctionTransformer(as_one_text), terms, Normalizer(), classifier)
    return model.fit(X, np.concatenate([y, leaves["label"]]))


def fit_with_codebook(estimator_name, X, y, seed, codes, **params):
    parents = [parent or None for parent in codes["parent"]]
    book = skautkc.Codebook(codes["label"], descriptions=codes["description"], parents=parents)
    return fit_ours(estimator_name, X, y, seed, codebook=book, **params)


def fit_without_codebook(estimator_name, X, y, seed, codes):
    return fit_ours(estimator_name, X, y, seed)


PEERS = {
    "omikuji": partial(fit_peer, Omikuji()),
    "linear": partial(fit_peer, LinearSVC(C=0.5, random_state=0)),
}
OURS = {
    "network": partial(fit_without_codebook, "AUTKCClassifier"),
    "network+codebook": partial(fit_with_codebook, "AUTKCClassifier"),
    "network+codebook+minilm": partial(fit_with_codebook, "AUTKCClassifier", text_encoder=MINILM),
    "matcher+codebook": partial(fit_with_codebook, "AUTKCEnsembleClassifier", members=["matcher"]),
    "ensemble": partial(fit_without_codebook, "AUTKCEnsembleClassifier"),
    "ensemble+codebook": partial(fit_with_codebook, "AUTKCEnsembleClassifier"),
}


def choose_fit(model, folder, X):
    return partial((PEERS | OURS)[model], codes=read_codes(folder))


if __name__ == "__main__":
    run(__doc__, choose_fit, PEERS, OURS, default_models=["omikuji", "network+codebook"])
