"""Made-up rows like TF-IDF, with enough columns for lazy steps."""

import numpy as np
from scipy import sparse


def term_rows(n_rows, n_classes, n_terms=1200):
    """Each row has 8 terms of its class and 8 of any, and a length of about 1."""
    random, y = np.random.default_rng(0), np.arange(n_rows) % n_classes
    own = random.integers(n_terms, size=(n_classes, 8))[y]
    columns = np.hstack([own, random.integers(n_terms, size=(n_rows, 8))]).ravel()
    entries = (np.full(len(columns), 0.25, np.float32), (np.arange(n_rows).repeat(16), columns))
    return sparse.csr_array(entries, shape=(n_rows, n_terms)), y
