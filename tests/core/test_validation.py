"""Checks that every estimator shares."""

import numpy as np
import pytest

from skautkc import AUTKCClassifier, MirrorDescentClassifier

every_stream = pytest.mark.parametrize("kind", [AUTKCClassifier, MirrorDescentClassifier])


@every_stream
@pytest.mark.parametrize(
    ("first", "later", "message"),
    [
        (["1", "2"], [1, 2], "numbers.*classes are strings"),
        ([1, 2], ["1", "2"], "strings.*classes are numbers"),
    ],
)
def test_labels_of_another_type_are_not_taken_for_new_classes(kind, first, later, message):
    model = kind().partial_fit(np.eye(2), first, classes=first)
    with pytest.raises(ValueError, match=f"in y are {message}"):
        model.partial_fit(np.eye(2), later)
    with pytest.raises(ValueError, match=f"in classes are {message}"):
        model.partial_fit(np.eye(2), later, classes=later)


@every_stream
@pytest.mark.parametrize(("n_heavy", "left"), [(1, "one row"), (5, "5 rows")])
def test_weights_that_leave_few_rows_warn(blobs, kind, n_heavy, left):
    weights = np.r_[np.ones(240 - n_heavy), np.full(n_heavy, 1e6)]
    with pytest.warns(UserWarning, match=f"about {left} of 240.*row {240 - n_heavy}"):
        kind(max_epochs=1).fit(*blobs, sample_weight=weights)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("n_rows", [6, 240, 24_000])
@pytest.mark.parametrize(
    "weights_of",
    [
        lambda n: 1 / np.arange(1, n + 1),
        lambda n: np.random.default_rng(0).lognormal(size=n),
        lambda n: np.arange(n) < 6,
    ],
    ids=["Zipf's counts", "survey", "mask"],
)
def test_ordinary_weights_do_not_warn(n_rows, weights_of):
    y = np.arange(n_rows) % 2
    model = MirrorDescentClassifier(max_epochs=1).fit(y[:, None], y, weights_of(n_rows))
    assert model.predict([[0], [1]]).shape == (2,)
