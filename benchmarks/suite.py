"""Untuned models on a folder of real tables and texts, beside a linear model.

python -m benchmarks.suite path/to/suite --models linear network ensemble

Each set is a folder with train.csv.gz and test.csv.gz, whose target is in the column "label".
`benchmarks.runner` says how fits are measured and resumed.
"""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, ShuffleSplit, train_test_split
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

from benchmarks.runner import MINILM, fit_ours, run
from skautkc.metrics import make_autkc_scorer


def text_columns(X):
    strings = X.select_dtypes(exclude="number")
    return [name for name in strings if strings[name].nunique() > len(X) / 2]


def encoded_by_hand(X, vectorizer):
    numbers, texts = list(X.select_dtypes("number")), text_columns(X)
    categories = [name for name in X if name not in numbers + texts]
    imputer = SimpleImputer(strategy="median", add_indicator=True)
    return make_column_transformer(
        (make_pipeline(imputer, StandardScaler()), numbers),
        (OneHotEncoder(handle_unknown="ignore"), categories),
        *((vectorizer, name) for name in texts),
    )


def fit_linear(X, y, seed):
    words = TfidfVectorizer(sublinear_tf=True, ngram_range=(1, 2))
    characters = TfidfVectorizer(sublinear_tf=True, analyzer="char_wb", ngram_range=(2, 5))
    if text_columns(X):
        model = LinearSVC(C=0.3, random_state=seed)
    else:
        model = GridSearchCV(
            LogisticRegression(max_iter=300),
            {"C": [0.03, 0.3, 3, 30]},
            scoring=make_autkc_scorer(k=5),
            cv=ShuffleSplit(1, test_size=0.2, random_state=seed),
        )
    return make_pipeline(encoded_by_hand(X, make_union(words, characters)), model).fit(X, y)


def fit_lightgbm(X, y, seed):
    """Stops early on a fifth of the rows, then trains that long on all of them."""
    import lightgbm

    types = {
        name: pd.CategoricalDtype(sorted(X[name].dropna().unique()))
        for name in X.select_dtypes(exclude="number")
    }

    def with_categories(X):
        known = {name: X[name].where(X[name].isin(t.categories)) for name, t in types.items()}
        return X.assign(**known).astype(types)

    # With the default min_child_weight and no penalty, boosting diverges on rare classes.
    options = {"learning_rate": 0.1, "reg_lambda": 1.0, "min_child_weight": 0.1}
    model = lightgbm.LGBMClassifier(n_estimators=500, random_state=seed, verbose=-1, **options)
    X = with_categories(X)
    X_fit, X_stop, y_fit, y_stop = train_test_split(X, y, test_size=0.2, random_state=seed)
    is_known, seen = y_stop.isin(y_fit), np.unique(y_fit)
    model.set_params(n_jobs=1).fit(
        X_fit,
        np.searchsorted(seen, y_fit),
        eval_X=X_stop[is_known],
        eval_y=np.searchsorted(seen, y_stop[is_known]),
        callbacks=[lightgbm.early_stopping(10, verbose=False)],
    )
    model.set_params(n_estimators=model.best_iteration_).fit(X, y)
    return make_pipeline(FunctionTransformer(with_categories), model)


PEERS = {"linear": fit_linear, "lightgbm": fit_lightgbm}
OURS = {
    "network": partial(fit_ours, "AUTKCClassifier"),
    "network-no-hidden": partial(fit_ours, "AUTKCClassifier", hidden_layer_sizes=()),
    "network+minilm": partial(fit_ours, "AUTKCClassifier", text_encoder=MINILM),
    "ensemble": partial(fit_ours, "AUTKCEnsembleClassifier"),
    "ensemble+minilm": partial(fit_ours, "AUTKCEnsembleClassifier", text_encoder=MINILM),
}


def choose_fit(model, folder, X):
    has_text = bool(text_columns(X))
    if (model == "lightgbm" and has_text) or (model.endswith("+minilm") and not has_text):
        return None
    return (PEERS | OURS)[model]


if __name__ == "__main__":
    run(__doc__, choose_fit, PEERS, OURS, default_models=["linear", "network"])
