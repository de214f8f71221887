import hashlib

import numpy as np
import pandas as pd

from skautkc._columns import check_rows
from skautkc._migrations.columns import encoder_of_format_2, upgrade_encoder
from tests.columns.encoding import OPTIONS, encode

X = pd.DataFrame(
    {
        "body": ["thợ điện, má's ma ma", "my card is very late", "我的卡丢了 ¨ 😡"] * 8,
        "town": ["Oslo", "OSLO", "007"] * 8,
        "share": ["5%", "7%"] * 12,
        "size": [*map(str, range(23)), "1,200"],
        "id": [0, *range(23)],
        "at": [f"2023-04-02T09:20:00+0{i % 4}:00" for i in range(24)],
    }
)


def fit(X, first_row=0, **options):
    params = OPTIONS | options | {"module": None}
    return encoder_of_format_2(check_rows(X), params, np.arange(first_row, len(X)))


def test_the_old_rules_give_the_table_that_named_old_checkpoints():
    table = encode(fit(X, first_row=1, text_features=["body"]), X)
    terms = table.sparse
    # The last bit of a logarithm may vary by machine.
    parts = [np.nan_to_num(table.numbers), table.categories, terms.indices, terms.indptr]
    digest = hashlib.sha256(b"".join(part.tobytes() for part in [*parts, terms.data.round(3)]))
    assert digest.hexdigest()[:16] == "b0ebb5b07c0040e5"  # from the release that wrote format 2


def test_an_old_encoder_keeps_its_own_reading_and_still_learns_new_words():
    encoder = fit(X, text_features=["body"])
    later = X[:2].assign(body=["điện", "dien"], town=["Oslo", "oslo"])
    assert (encoder.known_shares(later) == 0).tolist() == [False, True]
    assert encode(encoder, later).categories[:, 0].tolist() == [3, 0]
    assert not (encoder.extended(check_rows(later))[0].known_shares(later) == 0).any()
    state = encoder.to_state()
    assert upgrade_encoder(state) is state


def test_an_old_encoder_reads_any_separator_before_the_time():
    moments = pd.DataFrame({"at": ["2024-01-01_10:00", "2024-01-01_12:00"]})
    table = encode(fit(moments), moments)
    assert table.numbers[:, -1].tolist() == [10, 12]
