from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from skautkc.ensemble._classifier import BUILT_IN


@pytest.fixture(scope="module", autouse=True)
def small_members():
    """The built-in members, with few trees and short training."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("forest", "extra_trees"):
            patch.setitem(BUILT_IN, name, replace(BUILT_IN[name], n_trees=12))
        patch.setitem(BUILT_IN, "network", replace(BUILT_IN["network"], params={"max_epochs": 2}))
        yield


@pytest.fixture(scope="module")
def tickets():
    """A frame of every kind of column with gaps, and labels of which one has a single row."""
    rng = np.random.default_rng(0)
    topics = np.array(["card", "refund", "loan", "fraud", "fees", "login"])
    codes = np.arange(120) % 6
    fillers = rng.choice(["please", "help", "my", "the", "today", "again", "with"], (120, 4))
    X = pd.DataFrame(
        {
            "amount": codes + rng.normal(size=120),
            "channel": rng.choice(["mail", "phone", "chat"], 120),
            "opened": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(rng.integers(999, size=120), "D"),
            "body": [
                " ".join([topic, *rest]) for topic, rest in zip(topics[codes], fillers, strict=True)
            ],
        }
    )
    X.loc[[3, 10]] = None
    return X, np.append(topics[codes[:-1]], "complaint")
