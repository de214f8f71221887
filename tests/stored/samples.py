"""The data of the stored files. Plain arithmetic, so that it is the same under every NumPy."""

import numpy as np
import pandas as pd
from scipy import sparse


def table(n_rows, n_features):
    return (np.arange(n_rows * n_features).reshape(n_rows, n_features) ** 2 % 17) / 4


def labels(rows):
    return np.array(list("abcd"))[rows[:, :4].argmax(1)]


X = table(24, 4)
Y = labels(X)
SPARSE = sparse.csr_array(X)
NAMED = pd.DataFrame(X, columns=list("wxyz")).assign(code=pd.Categorical(np.arange(24) % 3 * 10))
IMAGES = (np.arange(24 * 48).reshape(24, 4, 4, 3) ** 2 % 251).astype(np.uint8)
