import numpy as np

from skautkc._columns import ColumnChoices, Encoder, check_rows

OPTIONS = {"categorical_features": "auto", "text_features": "auto", "text_encoder": None}


def fit(X, rows=None, y=None, texts=(), **options):
    X = check_rows(X)
    choices = ColumnChoices.resolve(X, *(OPTIONS | options).values())
    return Encoder.fit_transform(X, choices, rows, y=y, texts=texts)


def encode(encoder, X):
    return encoder.transform(check_rows(X, allow_empty=True))


def assert_same(a, b):
    np.testing.assert_allclose(a.numbers, b.numbers, rtol=1e-12)
    np.testing.assert_array_equal(a.categories, b.categories)
    np.testing.assert_allclose(a.sparse.toarray(), b.sparse.toarray(), atol=1e-6)
    assert a.category_counts == b.category_counts
