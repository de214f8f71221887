import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from skautkc import AUTKCClassifier, predict_top_k
from skautkc.decision import explain_ranking

CAUSES = {"by size": "size", "by colour": "colour", "by word": "note: Urgent"}


@pytest.fixture(scope="module")
def planted():
    """Each label but one has one cause: a number, a category or a word."""
    rng = np.random.default_rng(0)
    y = np.array([*CAUSES, "other"] * 50)
    notes = [" ".join(rng.choice(["please", "call", "today", "thanks"], 3)) for _ in y]
    columns = {
        "noise": rng.integers(5, size=200),
        "size": rng.normal(size=200) + 6 * (y == "by size"),
        "colour": np.where(y == "by colour", "red", rng.choice(["blue", "grey"], 200)).tolist(),
        "note": [
            f"Urgent, {note}" if label == "by word" else note
            for note, label in zip(notes, y, strict=True)
        ],
    }
    return columns, y


@pytest.fixture(scope="module")
def text_model():
    texts = ["my card is lost", "my card is late", "my refund is late", "किताब 猫"]
    model = make_pipeline(CountVectorizer(token_pattern=r"[^\s!?,]+"), MultinomialNB())
    return model.fit(texts, ["lost", "delivery", "refund", "other"])


def first_reasons(explanations):
    return {label: next(iter(parts)) for row in explanations for label, parts in row.items()}


def as_objects(columns):
    return pd.DataFrame(columns).to_numpy(object)


@pytest.mark.parametrize(
    "convert", [lambda c: pd.DataFrame(c, index=np.arange(200)[::-1]), pl.DataFrame, as_objects]
)
def test_planted_causes_come_first_in_the_users_names(planted, convert):
    X, y = convert(planted[0]), planted[1]
    encoder = make_column_transformer(
        (StandardScaler(), [0, 1]), (OneHotEncoder(), [2]), (CountVectorizer(), 3)
    )
    model = make_pipeline(encoder, LogisticRegression()).fit(X, y)
    options = {"text_features": ["note"], "feature_names": list(planted[0])}
    assert first_reasons(explain_ranking(model, X[:3], k=1, background=X, **options)) == CAUSES


def as_records(columns):
    return pd.DataFrame(columns).to_dict("records")


def test_the_background_may_be_an_iterator(planted):
    X = as_records(planted[0])
    model = make_pipeline(DictVectorizer(), LogisticRegression()).fit(X, planted[1])
    expected = explain_ranking(model, X[:2], k=1, background=X)
    assert explain_ranking(model, X[:2], k=1, background=iter(X)) == expected


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, as_objects, as_records])
def test_our_classifier_needs_neither_a_background_nor_its_text_columns(planted, convert):
    columns, y = planted
    X = convert(columns)
    note = 3 if convert is as_objects else "note"
    model = AUTKCClassifier(hidden_layer_sizes=(), max_epochs=20, lr=0.1, random_state=0)
    model.set_params(text_features=[note]).fit(X, y)
    assert first_reasons(explain_ranking(model, X[:3], k=1, feature_names=list(columns))) == CAUSES


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, as_objects])
def test_a_column_goes_missing_where_the_model_takes_gaps(planted, convert):
    columns, y = planted
    X = convert({name: columns[name] for name in ("noise", "size")})
    model = DecisionTreeClassifier(max_depth=1).fit(X, y == "by size")
    reasons = explain_ranking(model, X[:1], k=1, feature_names=["noise", "size"])
    assert reasons == [{True: {"size": pytest.approx(1, abs=0.05)}}]


def test_effects_of_a_linear_model_are_its_terms():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 4))
    model = LogisticRegression().fit(X, X[:, 0] > X[:, 1])
    for given, typical in [(X, X.mean(axis=0)), (sparse.coo_matrix(X), 0)]:
        for row, reasons in zip(X, explain_ranking(model, given, k=2), strict=True):
            # The two classes' scores are the margin and its negative.
            terms = 2 * model.coef_[0] * (row - typical)
            for label, signed in {True: terms, False: -terms}.items():
                expected = {column: term for column, term in enumerate(signed) if term > 1e-4}
                assert reasons[label] == pytest.approx(expected)


@pytest.mark.parametrize("convert", [list, iter, np.array, pd.Series, pl.Series])
def test_a_word_is_left_out_wherever_it_occurs(text_model, convert):
    texts = ["Refund, my REFUND!", "", "किताब?", "猫"]
    refund, empty, book, cat = explain_ranking(text_model, convert(texts), k=1, n_reasons=1)
    whole, without = text_model.predict_proba([texts[0], "my"])[:, -1]
    assert refund == {"refund": {"Refund": pytest.approx(whole - without)}}
    assert list(empty.values()) == [{}]
    assert (list(book["other"]), list(cat["other"])) == (["किताब"], ["猫"])


def test_labels_are_those_of_predict_top_k_whatever_the_batch(text_model, monkeypatch):
    texts = ["my card is lost", "", "is my refund late", "card"]
    whole = explain_ranking(text_model, texts, k=9)
    assert [list(row) for row in whole] == predict_top_k(text_model, texts, 9)[0].tolist()
    monkeypatch.setattr("skautkc.decision._explain._BATCH_ROWS", 3)
    assert explain_ranking(text_model, texts, k=9) == whole


def test_no_rows_give_no_explanations(text_model):
    assert explain_ranking(text_model, []) == []


def test_few_rows_need_a_background(blobs):
    X, y = blobs
    model = LogisticRegression().fit(X, y)
    with pytest.raises(ValueError, match="background="):
        explain_ranking(model, X[:1])
    with pytest.warns(UserWarning, match="only the 3 rows"):
        explain_ranking(model, X[:3])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "k must be"),
        ({"n_reasons": 0}, "n_reasons must be"),
        ({"background": np.ones((5, 2))}, "the 8 columns"),
        ({"background": np.ones((0, 8))}, "no rows"),
        ({"feature_names": ["a"] * 8}, "8 distinct names"),
        ({"text_features": ["note"]}, "'note', which is not a column"),
    ],
)
def test_bad_options(blobs, options, message):
    with pytest.raises(ValueError, match=message):
        explain_ranking(LogisticRegression().fit(*blobs), blobs[0], **options)


def test_a_whole_book_is_refused(text_model):
    with pytest.raises(ValueError, match="Row 1 has a text of 2001 distinct words"):
        explain_ranking(text_model, ["card", " ".join(map(str, range(2001)))])
    with pytest.raises(ValueError, match="Row 0 has a text of 100,005 characters"):
        explain_ranking(text_model, ["card " * 20_001])


@pytest.mark.parametrize("in_frame", [False, True])
def test_a_long_text_gets_the_same_reasons_for_work_in_proportion(in_frame, monkeypatch):
    rng = np.random.default_rng(0)
    words = [f"w{number}" for number in range(600)]
    n_read = []
    counter = CountVectorizer(analyzer=lambda text: n_read.append(len(text)) or text.split())
    reader = make_column_transformer((counter, "note")) if in_frame else counter

    def as_input(texts):
        return pd.DataFrame({"note": texts}) if in_frame else texts

    texts = [" ".join(rng.choice(words, 200)) for _ in range(12)]
    model = make_pipeline(reader, LogisticRegression()).fit(as_input(texts), [0, 1] * 6)

    def explain(n_words):
        n_read.clear()
        X = as_input([" ".join(words[:n_words])])
        return explain_ranking(model, X, k=2, text_features=["note"])[0], sum(n_read)

    (_, short_work), (reasons, long_work) = explain(100), explain(600)
    assert long_work < 6 * short_work
    monkeypatch.setattr("skautkc.decision._explain._FEW_WORDS", 600)
    for label, expected in explain(600)[0].items():
        assert reasons[label] == pytest.approx(expected)
