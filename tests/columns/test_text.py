import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer

from skautkc._columns import Encoder, Table, text
from tests.columns.encoding import assert_same, encode, fit


def test_the_values_are_scikit_learns_tf_idf_in_blocks_of_any_size(tickets, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK_CHARACTERS", 100)
    texts = tickets.body.dropna().tolist() * 2
    ngrams = text.CHARACTER_NGRAMS[0], text.CHARACTER_NGRAMS[-1]
    halves = [{"ngram_range": (1, 2)}, {"analyzer": "char_wb", "ngram_range": ngrams}]
    parts = [TfidfVectorizer(sublinear_tf=True, **half).fit_transform(texts) for half in halves]
    expected = sum((part @ part.T).toarray() for part in parts) / 2
    found = fit(texts)[1].sparse
    np.testing.assert_allclose((found @ found.T).toarray(), expected, atol=1e-5)
    assert found.has_canonical_format


@pytest.mark.parametrize(
    "texts",
    [
        ["我的卡丢了", "退款在哪里", "卡丢了怎么办"],
        ["मेरा कार्ड खो गया", "पैसे वापस चाहिए", "कार्ड नहीं मिला"],
        ["บัตรหาย", "ขอคืนเงิน", "ทำบัตรหายครับ"],
        ["ＣＡＲＤ", "refund", "cards"],  # noqa: RUF001
        ["so 😡", "so 😀", "😡!"],
    ],
)
def test_texts_that_share_a_word_are_close_in_any_script(texts):
    encoder, table = fit(texts[:2] * 2)
    similarities = (table.sparse[:2] @ encode(encoder, texts[2:]).sparse.T).toarray().ravel()
    assert similarities[0] > similarities[1] + 0.1


@given(st.lists(st.text(st.characters() | st.sampled_from("abá \t\0\ud800")), min_size=1))
def test_any_strings_encode_alike_in_training_later_and_after_storing(texts):
    X = np.array([texts * 2] * 2, dtype=object).T
    encoder, table = fit(X, text_features=[0], categorical_features=[1])
    assert_same(encode(Encoder.from_state(encoder.to_state()), X), table)
    np.testing.assert_array_equal(
        encode(encoder, X[:1]).sparse.toarray(), table.sparse[[0]].toarray()
    )
    assert table.categories.all()


@pytest.mark.parametrize(
    ("trained", "typed"),
    [
        ("f\u0131r\u0131nc\u0131", "FIRINCI"),
        ("işçi", "İŞÇİ"),
        ("thợ điện", "tho dien"),
        ("ηλεκτρολόγος", "ΗΛΕΚΤΡΟΛΟΓΟΣ"),
        ("مکانیک ۱۲", "مكانيك 12"),
        ("Zürich", " ZU\u0308RICH\u00a0"),
        ("baker's  aide", "baker\u2019s ai\u00adde"),
    ],
)
def test_a_value_means_the_same_however_it_is_typed(trained, typed):
    for one, other in [(trained, typed), (typed, trained)]:
        X = np.array([[one] * 2, ["other"] * 2] * 3, dtype=object)
        encoder, table = fit(X, text_features=[0], categorical_features=[1])
        assert_same(encode(encoder, [[other] * 2]), table.take([0]))


def test_words_that_differ_only_by_an_accent_stay_apart():
    table = fit(np.array([["ma", "má", "mà"] * 2] * 2).T, text_features=[0])[1]
    assert np.linalg.matrix_rank(table.sparse.toarray()) == 3
    assert table.categories.ravel().tolist() == [1, 3, 2] * 2


def test_the_vocabulary_is_capped_at_the_commonest_terms(monkeypatch, tickets):
    monkeypatch.setattr(text, "MAX_TERMS", (10, 5))
    encoder, table = fit(tickets.body)
    assert table.sparse.shape[1] == 15
    assert set(text.hash_words(tickets.body[0].split())) < set(encoder.readers[0].terms)


def test_the_state_holds_no_cell_in_clear():
    frame = pd.DataFrame(
        {
            "body": ["card 4111111111111111 password hunter2", "my refund is very late"] * 15,
            "town": ["zanzibar", "oslo"] * 15,
            "age": [*map(str, range(29)), "ask marjorie"],
        }
    )
    with pytest.warns(UserWarning, match="gaps"):
        stored = pickle.dumps(fit(frame)[0].to_state())
    for secret in ("4111111111111111", "hunter2", "zanzibar", "marjorie"):
        assert not any(secret.encode(form) in stored for form in ("utf-8", "utf-32-le"))


def test_a_huge_cell_is_refused():
    texts = ["a card", "word " * 200_001]
    for call in (fit, lambda X: encode(fit(["a"])[0], X)):
        with pytest.raises(ValueError, match=r"1,000,005 characters, first in row 1.*1,000,000"):
            call(texts)


def test_more_texts_are_learnt_from_and_read_as_the_first_text_column(tickets):
    tickets["note"] = tickets.body[::-1].to_numpy()
    titles = ["zebra keeper", "card"]
    encoder, table = fit(tickets, texts=titles)
    as_rows = encode(encoder, pd.DataFrame(dict.fromkeys(tickets) | {"body": titles}))
    assert_same(encoder.transform(tickets, texts=titles), table)
    assert_same(table, Table.concatenate([encode(encoder, tickets), as_rows]))
    assert np.diff(as_rows.sparse.indptr).all()
    assert len(fit(tickets[["price", "queue"]], texts=titles)[1]) == 60


def test_rows_whose_texts_are_all_empty_or_unknown_are_found(tickets):
    tickets["note"] = tickets.body
    later = tickets[:4].assign(body=["card", "", "zzz", None], note=[None, "fee", "猫", " "])
    assert (fit(tickets)[0].known_shares(later) == 0).tolist() == [False, False, True, True]
    assert not (fit(tickets[["queue"]])[0].known_shares(later[["queue"]]) == 0).any()
