"""A frame with every kind of column, whose label needs a text, a category and a number."""

import numpy as np
import pandas as pd

_FILLERS = ["please", "help", "today", "again", "wrong", "where", "is", "my", "the", "urgent"]


def tickets(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    topic = rng.choice(["parcel", "invoice"], n_rows)
    channel = rng.choice(["mail", "phone"], n_rows)
    is_large = rng.random(n_rows) < 0.5
    amount = np.where(is_large, 900.0, 100.0) + rng.normal(0, 50, n_rows)
    amount[::40] = np.nan
    X = pd.DataFrame(
        {
            "id": [f"T-{seed}{row:05}" for row in range(n_rows)],
            "text": [" ".join([*rng.choice(_FILLERS, 4), word]) for word in topic],
            "channel": channel,
            "amount": amount,
            "opened": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(rng.integers(99, size=n_rows), "D"),
            "version": 3,
        }
    )
    size = np.where(is_large, "large", "small")
    return X, pd.Series(["/".join(parts) for parts in zip(topic, channel, size, strict=True)])
