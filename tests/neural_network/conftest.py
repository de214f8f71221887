from functools import partial

import pytest

from skautkc import AUTKCClassifier


@pytest.fixture
def small():
    """Makes a classifier that fits `blobs` well in a few milliseconds."""
    return partial(
        AUTKCClassifier,
        hidden_layer_sizes=(16,),
        max_epochs=6,
        batch_size=32,
        lr=0.03,
        random_state=0,
    )


@pytest.fixture
def own():
    """The same, for a module of the user's."""
    return partial(AUTKCClassifier, max_epochs=4, batch_size=32, lr=0.03, random_state=0)
