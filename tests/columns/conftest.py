import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def tickets():
    """60 rows with a column of every kind, and gaps in most."""
    rng = np.random.default_rng(0)
    words = ["card", "lost", "refund", "late", "fee", "pin", "blocked", "new", "my", "the"]
    frame = pd.DataFrame(
        {
            "row": np.arange(60),
            "price": rng.normal(size=60),
            "queue": rng.choice(["billing", "cards", "loans"], 60),
            "opened": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(rng.integers(9999, size=60), "h"),
            "body": [" ".join(rng.choice(words, 6)) for _ in range(60)],
            "shop": "north",
            "urgent": rng.random(60) < 0.5,
        }
    )
    frame.loc[[3, 7], ["price", "queue", "opened", "body"]] = None
    return frame
