import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline, make_union

from skautkc import AUTKCClassifier, AutoAcceptClassifier, Codebook, predict_top_k
from skautkc.persistence import load_model, save_model

# The depth is uneven, "11" is both a class and a parent, and "22" is no class.
CODES = ["1", "11", "111", "112", "12", "2", "21", "22", "3"]
BOOK = Codebook(CODES, descriptions=[f"Title {code}" for code in CODES], parents="prefix")
CLASSES = np.array(["11", "111", "112", "12", "21", "3"])


class Echo(ClassifierMixin, BaseEstimator):
    """Its scores are its input."""

    def __init__(self, codebook=None):
        self.codebook = codebook

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def decision_function(self, X):
        return np.asarray(X)

    def predict(self, X):
        return self.classes_[np.asarray(X).argmax(axis=1)]


def draw(n_rows, seed, spread=5):
    rng = np.random.default_rng(seed)
    logits = spread * rng.normal(size=(n_rows, 6))
    return logits, CLASSES[(logits + rng.gumbel(size=logits.shape)).argmax(axis=1)]


X, Y = draw(2000, 0)
X_NEW, Y_NEW = draw(400, 1)
MODEL = AutoAcceptClassifier(Echo(BOOK), target_accuracy=0.93).fit(X, Y)


def rows_like(*chances):
    return MODEL.temperature_ * (np.log(np.add(chances, 1e-6)) + 6)


def test_a_column_of_gaps_keeps_its_type():
    sure, unsure = rows_like([0, 1, 0, 0, 0, 0]), rows_like([1 / 6] * 6)
    sure, unsure = MODEL.decide(sure), MODEL.decide(unsure)
    assert (sure["reason"].isna().all(), unsure["answer"].isna().all()) == (True, True)
    assert sure.dtypes.equals(unsure.dtypes)


def test_the_answer_is_the_deepest_code_whose_sum_reaches_the_threshold():
    table, proba = MODEL.decide(X_NEW, k=2), MODEL.predict_proba(X_NEW)
    sums = proba @ [[label.startswith(code) for code in CODES] for label in CLASSES]
    assert set(table["level"].dropna()) == {1, 2, 3}
    for row, own in zip(table.itertuples(), sums, strict=True):
        reached = [code for code, p in zip(CODES, own, strict=True) if p >= MODEL.threshold_]
        if pd.isna(row.answer):
            assert pd.isna([row.level, row.probability, row.title]).all()
            assert not reached or row.reason == "unfamiliar"
        else:
            assert (row.answer, row.level) == (reached[-1], len(reached[-1]))
            assert row.probability == pytest.approx(own[CODES.index(row.answer)])
            assert (row.title, pd.isna(row.reason)) == (f"Title {row.answer}", True)
    labels, chances = predict_top_k(MODEL, X_NEW, 2, response_method="predict_proba")
    assert_array_equal(table[["label_1", "label_2"]], labels)
    assert_array_equal(table[["title_1", "title_2"]], BOOK.titles(labels))
    assert_allclose(table[["probability_1", "probability_2"]], chances)
    accepted = MODEL.accept(X_NEW)
    assert_array_equal(table["answer"][accepted], labels[accepted, 0])
    assert MODEL.answered_share_ == pytest.approx(table["answer"].notna().mean(), abs=0.05)
    assert MODEL.answered_share_ > MODEL.accepted_share_ + 0.1


@pytest.mark.parametrize("y", [Y, Y.astype(int)])
def test_without_a_codebook_the_answers_are_those_of_accept(y):
    X_sorted = X[:, np.argsort(CLASSES.astype(y.dtype))]
    model = AutoAcceptClassifier(Echo(), target_accuracy=0.93).fit(X_sorted, y)
    table, accepted = model.decide(X_NEW, k=1), model.accept(X_NEW)
    assert list(table) == ["answer", "level", "probability", "reason", "label_1", "probability_1"]
    assert_array_equal(table["answer"].notna(), accepted)
    assert table["answer"].dropna().tolist() == model.predict(X_NEW)[accepted].tolist()
    assert table["level"].dropna().eq(1).all()


def test_the_frame_is_of_the_kind_of_x_and_may_be_empty():
    columns = dict(zip("abcdef", X_NEW[:40].T, strict=True))
    frame = pd.DataFrame(columns, index=[f"row {i // 2}" for i in range(40)])
    expected = MODEL.decide(frame)
    assert expected.index.equals(frame.index)
    for other in (pl.DataFrame(columns), pa.table(columns)):
        table = MODEL.decide(other)
        assert type(table) is type(other)
        assert MODEL.decide(other[:0]).schema == table.schema
        pd.testing.assert_frame_equal(table.to_pandas(), expected.reset_index(drop=True), False)
    for empty in ([], X[:0], frame[:0]):
        assert MODEL.decide(empty).shape == (0, expected.shape[1])
        assert MODEL.accept(empty).shape == (0,)
        assert MODEL.audit(empty).n_rows == 0


def test_each_refusal_names_its_rule():
    model = AutoAcceptClassifier(Echo(), target_accuracy=0.3).fit(X, Y)
    rows = [[9, 9, 9, -9, -9, -9], [3, 0, 0, 0, 0, 0], [-41, -59, -59, -59, -59, -59]]
    reasons = ["more likely wrong than right", "unfamiliar", "unfamiliar"]
    assert model.decide(rows)["reason"].tolist() == reasons
    assert not model.accept(rows).any()
    assert MODEL.decide(rows_like([0, 0, 0, 0, 0.52, 0.48]))["reason"][0] == "below the threshold"


def test_retired_codes_are_never_given():
    rows = rows_like([0, 1, 0, 0, 0, 0], [0, 0.5, 0.5, 0, 0, 0], [0, 0, 0, 0, 0, 1])
    assert MODEL.decide(rows)["answer"].tolist() == ["111", "11", "3"]
    allowed = ["112", "12", "3", "22", "not in the codebook"]
    table = MODEL.decide(rows, allowed=allowed)
    assert table["reason"].fillna("").tolist() == ["not allowed", "not allowed", ""]
    assert table.filter(like="label_").notna().sum(axis=1).tolist() == [3, 3, 3]
    assert set(table.filter(like="label_").stack().dropna()) == {"112", "12", "3"}
    assert MODEL.accept(rows, allowed=allowed).tolist() == [False, False, True]
    assert MODEL.accept(rows, allowed=np.eye(6, dtype=bool)[[1, 1, 1]]).tolist() == [1, 0, 0]
    assert MODEL.decide(rows, allowed=["111", "112"])["answer"][1] == "11"
    assert MODEL.decide(rows, allowed=["111", "112", "1"])["answer"][1] == "1"
    with pytest.raises(ValueError, match="no label that the estimator knows"):
        MODEL.accept(rows, allowed=["22"])


def test_broader_codes_are_given_where_no_leaf_can_be_promised():
    rng = np.random.default_rng(0)
    columns = rng.integers(4, size=600)
    rows = 9 * np.eye(2)[columns // 2].repeat(2, axis=1) + rng.normal(size=(600, 4))
    book = Codebook([1, 10, 11, 2, 20, 21], parents="prefix")
    model = AutoAcceptClassifier(Echo(), codebook=book)
    with pytest.warns(UserWarning, match="only broader codes"):
        model.fit(rows, np.array([10, 11, 20, 21])[columns])
    assert not model.accept(9 * rows).any()
    assert np.mean(model.decide(rows)["answer"].fillna(0) == columns // 2 + 1) > 0.9


def test_labels_must_be_in_the_codebook():
    with pytest.raises(ValueError, match="y has labels that the codebook lacks: '9'"):
        AutoAcceptClassifier(Echo(), codebook=BOOK).fit(X, ["9", *Y[1:]])
    with pytest.raises(ValueError, match=r"must be a skautkc\.Codebook"):
        AutoAcceptClassifier(Echo(), codebook=CODES).fit(X, Y)


TEXTS = [f"{word} number {i}" for i, word in enumerate((["lost card"] * 9 + ["refund"]) * 20)]
TOPICS = np.where(np.arange(200) % 10 < 9, "111", "21")
WORDS = make_pipeline(CountVectorizer(), MultinomialNB())


@pytest.mark.parametrize(
    ("estimator", "convert"),
    [
        (WORDS, list),
        (GridSearchCV(WORDS, {}, cv=2), pd.Series),
        (make_pipeline(make_union(CountVectorizer(), CountVectorizer()), MultinomialNB()), list),
        (
            make_pipeline(make_column_transformer((CountVectorizer(), "text")), MultinomialNB()),
            lambda texts: pd.DataFrame({"text": texts}),
        ),
    ],
)
def test_a_row_without_a_known_word_gets_no_answer(estimator, convert):
    model = AutoAcceptClassifier(estimator, target_accuracy=0.8, cv=2).fit(convert(TEXTS), TOPICS)
    rows = convert(["", "zzz", "lost card"])
    assert model.decide(rows)["reason"].fillna("").tolist() == ["empty or unknown text"] * 2 + [""]
    assert model.accept(rows).tolist() == [False, False, True]


def test_decisions_survive_saving(tmp_path):
    network = AUTKCClassifier(hidden_layer_sizes=(), max_epochs=5, lr=0.3, random_state=0)
    model = AutoAcceptClassifier(FrozenEstimator(network.fit(TEXTS[:100], TOPICS[:100])))
    model.set_params(target_accuracy=0.8, codebook=BOOK).fit(TEXTS[100:], TOPICS[100:])
    save_model(model, tmp_path / "model")
    rows = [" ", *TEXTS[100:110]]
    expected = model.decide(rows)
    assert expected["reason"][0] == "empty or unknown text"
    assert "Title 111" in expected["title"].tolist()
    for twin in (load_model(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        pd.testing.assert_frame_equal(twin.decide(rows), expected)


def test_a_text_of_mostly_unknown_words_is_unfamiliar_however_sure_its_label():
    network = AUTKCClassifier(hidden_layer_sizes=(), max_epochs=5, lr=0.3, random_state=0)
    model = AutoAcceptClassifier(network, target_accuracy=0.8, cv=2).fit(TEXTS, TOPICS)
    rows = ["lost card number 7", "lost card number 7 zebras jog with happy yaks in Spitzbergen"]
    assert model.predict_proba(rows).max(axis=1).min() > 0.9
    assert model.decide(rows)["reason"].fillna("").tolist() == ["", "unfamiliar"]


def test_an_audit_counts_the_answers_that_are_right():
    report, answers = MODEL.audit(X_NEW, Y_NEW), MODEL.decide(X_NEW)["answer"].dropna()
    is_right = [Y_NEW[row].startswith(answer) for row, answer in answers.items()]
    assert (report.answered_share, report.accuracy) == (len(answers) / 400, np.mean(is_right))
    assert report.accuracy - 0.05 < report.low < report.accuracy < report.high
    assert (report.has_shifted, report.refutes_promise) == (False, False)
    assert "does not refute the promise of 93%" in str(report)
    assert MODEL.audit(X_NEW).refutes_promise is None


def test_an_audit_finds_a_shift_and_the_code_that_breaks_the_promise():
    assert MODEL.audit(draw(300, 2, spread=2.5)[0]).has_shifted
    report = MODEL.audit(X_NEW, np.where(Y_NEW == "21", "22", Y_NEW))
    assert (report.has_shifted, report.refutes_promise) == (False, True)
    code, (n_right, n_answers) = next(iter(report.worst_codes.items()))
    assert (code, n_right) == ("21", 0)
    assert f"21: 0 of {n_answers} right" in str(report)


@pytest.mark.parametrize(("n_rows", "n_copies"), [(5, 1), (30, 10), (1000, 1)])
def test_an_audit_does_not_cry_wolf(n_rows, n_copies):
    batches = [[side.repeat(n_copies, axis=0) for side in draw(n_rows, s)] for s in range(2, 42)]
    reports = [MODEL.audit(*batch) for batch in batches]
    assert sum(report.has_shifted or report.refutes_promise for report in reports) <= 2
