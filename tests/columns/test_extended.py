import numpy as np
import pandas as pd
from scipy import sparse

from skautkc._columns import Encoder, check_rows
from tests.columns.encoding import assert_same, encode, fit


def sparse_part(encoder, X):
    table = encode(encoder, X)
    return sparse.hstack([table.one_hot(), table.sparse]).toarray()


def test_old_columns_keep_their_meaning_beside_the_new(tickets):
    tickets = tickets.assign(desk=tickets.queue, note=tickets.body)
    encoder = fit(tickets)[0]
    new = tickets[:6].assign(queue="fraud", desk="fraud", body="zebra quokka", note="yak")
    wider, places = encoder.extended(check_rows(new))
    assert len(places) == sparse_part(encoder, new).shape[1] < sparse_part(wider, new).shape[1]
    np.testing.assert_array_equal(
        sparse_part(wider, tickets)[:, places], sparse_part(encoder, tickets)
    )
    assert not encode(encoder, new).categories.any()
    assert encode(wider, new).categories.all()
    assert (encoder.known_shares(new) == 0).all()
    assert not (wider.known_shares(new) == 0).any()
    assert_same(encode(Encoder.from_state(wider.to_state()), new), encode(wider, new))


def test_only_the_given_rows_and_texts_are_learnt_from(tickets):
    encoder = fit(tickets)[0]
    assert encoder.extended(check_rows(tickets))[0] is encoder
    new = tickets[:3].assign(body=["zebra", "quokka", "yak"])
    wider = encoder.extended(check_rows(new), np.arange(1), texts=["yak"])[0]
    assert (wider.known_shares(new) == 0).tolist() == [False, True, False]


def test_a_stream_of_single_rows_comes_to_tell_every_value_apart():
    X = pd.DataFrame(
        {
            "body": ["refund", "lost card", "má", "mà"],
            "colour": ["red", "blue", "C++", "C#"],
            "late_text": [None, "a", "b", "c"],
            "late_number": [None, 1.0, 2.0, 3.0],
            "day": pd.date_range("2024-01-01", periods=4),
        }
    )
    encoder, first = fit(X[:1])
    assert fit(np.ones((1, 1)))[0].kinds == {0: "number"}
    for row in range(1, 4):
        encoder = encoder.extended(check_rows(X[row : row + 1]))[0]
    assert encode(encoder, X).numbers.shape[1] == first.numbers.shape[1]
    for name in X:
        varied = X.iloc[[0] * 4].assign(**{name: X[name].to_numpy()})
        rows = np.hstack([encode(encoder, varied).numbers, sparse_part(encoder, varied)])
        assert len(np.unique(np.nan_to_num(rows), axis=0)) == 4, name


def test_a_constant_column_is_read_once_it_varies(tickets):
    encoder = fit(tickets)[0]
    assert encoder.extended(check_rows(tickets[:1]))[0].kinds["shop"] == "ignored"
    assert encoder.extended(check_rows(tickets.assign(shop="east")))[0].kinds["shop"] == "category"
    later = tickets.assign(shop=["north", "south"] * 30)
    wider, places = encoder.extended(check_rows(later))
    assert (wider.kinds["shop"], sparse_part(wider, later).shape[1]) == (
        "category",
        len(places) + 2,
    )
    np.testing.assert_array_equal(sparse_part(wider, later)[:, places], sparse_part(encoder, later))
