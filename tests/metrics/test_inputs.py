import datetime
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from skautkc.metrics import (
    autkc_score,
    compare_autkc,
    top_k_accuracy_score,
    top_k_curve,
    top_k_report,
    true_label_rank,
)

SCORES = np.array([[5, 3, 2], [3, 5, 2], [1, 8, 1], [3, 6, 4]])
Y, RANKS = np.array([0, 0, 2, 1]), [1, 2, 3, 1]
NAMES = np.array(["a", "b", "c"])


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        lambda s: np.repeat(s, 2, axis=1)[:, ::2],
        lambda s: np.broadcast_to(s, s.shape),
        *(lambda s, t=t: s.astype(t) for t in ["f2", "f4", ">f8", "i1", "u1", "u8", object]),
        lambda s: s + 2**60,
        lambda s: pd.DataFrame(s, columns=[7, 0, 9], index=[9, 3, 5, 1]),
        lambda s: pd.DataFrame(s).astype("Float64"),
        lambda s: pl.DataFrame(s, orient="row"),
    ],
)
def test_kinds_of_scores(convert):
    assert_array_equal(true_label_rank(Y, convert(SCORES)), RANKS)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_tensors_that_need_gradients(dtype):
    import torch

    scores = torch.tensor(SCORES, dtype=getattr(torch, dtype), requires_grad=True)
    score = autkc_score(torch.tensor(Y), scores, k=2, sample_weight=torch.ones(4))
    assert score == 2.5 / 4


@pytest.mark.parametrize(
    "y",
    [
        Y.tolist(),
        Y.astype(np.uint16),
        Y.astype(np.uint64),
        Y * 10**15,
        Y.astype(float),
        Y[:, None],
        Y + 1,
        Y - 100,
        NAMES[Y],
        NAMES[Y].tolist(),
        NAMES[Y].astype(object),
        NAMES[Y].astype("T"),
        pd.Series(NAMES[Y], index=[3, 2, 1, 0]),
        pd.Series(NAMES[Y], dtype="category"),
        pd.Series(Y, dtype="Int64"),
        pl.Series(NAMES[Y]),
    ],
)
def test_kinds_of_labels(y):
    assert_array_equal(true_label_rank(y, SCORES), RANKS)


def test_labels_name_the_columns_in_the_order_given():
    assert_array_equal(true_label_rank(NAMES[Y], SCORES, labels=["c", "a", "b"]), [2, 1, 3, 2])


def test_integers_with_a_zero_are_column_indices():
    assert top_k_accuracy_score([0, 1], [[0.5, 0.2, 0.2], [0.3, 0.4, 0.2]], k=1) == 1


@pytest.mark.parametrize("y", [[1, 2], [0, 3], [-1, 0], ["a", "b"], [0, 0.5]])
def test_columns_are_not_guessed(y):
    with pytest.raises(ValueError, match=r"labels=estimator\.classes_, or labels=range\(3\)"):
        true_label_rank(y, SCORES[:2])


def test_label_without_a_column_is_a_miss_at_every_k_with_one_warning():
    y = ["a", "typo", "typo", "b"]
    for metric, expected in [(top_k_curve, [0.5] * 3), (true_label_rank, [1, np.inf, np.inf, 1])]:
        with pytest.warns(UserWarning, match="'typo'") as caught:
            assert_array_equal(metric(y, SCORES, labels=NAMES), expected)
        assert [warning.filename for warning in caught] == [__file__]


def test_two_columns_work_like_any_number():
    scores = [[0.1, 0.9], [0.25, 0.75], [0.2, 0.8]]
    assert top_k_accuracy_score([0, 1, 0], scores, k=1) == pytest.approx(1 / 3)


def test_one_dimensional_scores_are_margins():
    ranks = true_label_rank(["no", "yes", "yes", "no", "yes"], [-2, 0.3, -0.1, 0, 0])
    assert_array_equal(ranks, [1, 1, 2, 2, 2])


def test_infinite_scores_are_ordinary():
    scores = [[0, -np.inf, -np.inf], [-np.inf, -1, -2], [np.inf, 1, 2]]
    assert_array_equal(true_label_rank([1, 2, 0], scores), [3, 2, 1])


@pytest.mark.parametrize("n_classes", [2, 63, 64, 65, 1000, 2049, 70_000])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int8])
def test_every_column_is_counted_at_any_width(n_classes, dtype):
    rng = np.random.default_rng(0)
    scores = rng.integers(-2, 3, size=(9, n_classes)).astype(dtype)
    y = np.linspace(0, n_classes - 1, 9).astype(int)
    own = scores[np.arange(9), y, None]
    assert_array_equal(true_label_rank(y, scores), (scores >= own).sum(axis=1))
    assert_array_equal(true_label_rank(y, scores, ties="optimistic"), (scores > own).sum(1) + 1)


@pytest.mark.parametrize("order", ["C", "F"])
def test_large_scores_are_not_copied(order):
    scores, y = np.zeros((4000, 1000), np.float32, order), np.arange(4000) % 1000
    top_k_curve(y, scores)
    tracemalloc.start()
    top_k_curve(y, scores)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < scores.nbytes / 5


@pytest.mark.parametrize("order", ["C", "F"])
def test_nan_is_found_in_a_late_block(order):
    scores = np.zeros((3000, 100), np.float32, order)
    scores[2900, 7] = np.nan
    with pytest.raises(ValueError, match="NaN, first in row 2900"):
        autkc_score(np.zeros(3000, int), scores)


@pytest.mark.parametrize(
    ("y", "scores", "labels", "message"),
    [
        (Y, SCORES, ["0", "1", "2"], "same type"),
        (Y, SCORES, [0, 1], "one label for each"),
        (Y, SCORES, [0, 1, 1], "duplicates: 1"),
        (Y[:3], SCORES, None, "3 rows but y_score has 4"),
        (np.eye(3)[Y], SCORES, None, "argmax"),
        ([0, 1, 2, np.nan], SCORES, None, "missing labels"),
        (["a", "b", "c", None], SCORES, None, "missing labels"),
        (["a", "b", "a", np.nan], SCORES, None, "missing labels"),
        (["a", "b", "a", 1], SCORES, None, "mixes strings and numbers"),
        (pd.Series(["a", "b", "c", None], dtype="string"), SCORES, None, "missing labels"),
        ([], np.empty((0, 3)), None, "empty"),
        ([0, 1], [0.2, 0.9], None, "two columns"),
        ([0, 1], [[0.2], [0.9]], None, "at least two columns"),
        (Y, Y, None, "not of predict"),
        (Y, NAMES[Y], None, "not of predict"),
        (Y, SCORES[None], None, "n_samples, n_classes"),
        (Y, sparse.csr_array(SCORES), None, "toarray"),
        ([0, 1], [[1, 2], [1]], None, "a number for every row"),
        ([0, 1], [[1, 2], [1, None]], None, "NaN"),
    ],
)
def test_bad_input(y, scores, labels, message):
    with pytest.raises(ValueError, match=message):
        autkc_score(y, scores, k=1, labels=labels)


def test_scoring_imports_neither_torch_nor_matplotlib():
    program = """
import sys
from sklearn.naive_bayes import GaussianNB
import skautkc, skautkc.plotting
X, y = [[0], [1], [2], [3]], [0, 0, 1, 1]
model = GaussianNB().fit(X, y)
skautkc.predict_top_k(model, X, 1)
import skautkc.decision
assert "numba" not in sys.modules
skautkc.make_autkc_scorer(1)(model, X, y)
skautkc.metrics.autkc_interval(y, model.predict_proba(X), k=1)
print(sorted({"torch", "matplotlib"} & set(sys.modules)))
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout == "[]\n", result.stderr


@pytest.mark.parametrize("names", [["c", "a", "b"], [2, 0, 1]])
@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.filterwarnings("error")
def test_named_columns_are_read_by_name(library, names):
    frame = library.DataFrame(dict(zip(map(str, names), SCORES.T, strict=True)))
    y, in_sorted_order = np.array(names)[Y], SCORES[:, np.argsort(names)]
    assert_array_equal(true_label_rank(y, frame), RANKS)
    assert_array_equal(true_label_rank(y, frame, labels=sorted(names)), RANKS)
    assert_array_equal(true_label_rank(y[:2], frame[:2]), RANKS[:2])
    assert top_k_report(y, frame, k=2) == top_k_report(y, SCORES, k=2, labels=names)
    assert compare_autkc(y, in_sorted_order, frame, k=2).estimate == 0


def test_named_columns_may_lack_a_true_label_and_have_another():
    frame = pd.DataFrame(np.eye(4), columns=[1, 2, 3, 4])
    with pytest.warns(UserWarning, match="no column in y_score: 0"):
        assert top_k_accuracy_score([1, 2, 3, 0], frame, k=1) == 0.75
    with pytest.raises(ValueError, match="none is named after 0"):
        autkc_score([1, 2, 3, 0], frame, k=1, labels=range(4))


@pytest.mark.parametrize(("n_classes", "n_rows", "lead"), [(5, 20, 9), (26, 3000, 1.5)])
@pytest.mark.parametrize("prefix", [0, 100])
def test_columns_that_line_up_with_other_labels_are_refused(n_classes, n_rows, lead, prefix):
    """Training lacked the first class, and the test rows lack the last, so the counts agree."""
    y = np.arange(n_rows) % n_classes
    scores = lead * np.eye(n_classes)[y] + np.random.default_rng(0).normal(size=(n_rows, n_classes))
    scores, y = scores[y < n_classes - 1, 1:], y[y < n_classes - 1] + prefix
    with pytest.raises(ValueError, match=r"line up with other labels.*labels="):
        autkc_score(y, scores, k=1)
    with pytest.warns(UserWarning, match="no column"):
        assert autkc_score(y, scores, k=1, labels=np.arange(1, n_classes) + prefix) > 0.3


@pytest.mark.parametrize(("n_classes", "n_rows"), [(2, 10), (4, 16), (30, 150), (300, 600)])
def test_a_model_that_is_merely_bad_is_scored(n_classes, n_rows):
    rng, y = np.random.default_rng(0), np.arange(n_rows) % n_classes
    scores = [rng.random((n_rows, n_classes)) + rng.random(n_classes) * (i % 2) for i in range(40)]
    assert np.mean([autkc_score(y, some, k=1) for some in scores]) < 1.5 / n_classes


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("columns", [[2, 0, 1], None])
def test_columns_that_agree_with_labels_or_have_no_names_pass_quietly(columns):
    labels, frame = np.array([2, 0, 1]), pd.DataFrame(SCORES, columns=columns)
    assert_array_equal(true_label_rank(labels[Y], frame, labels=labels), RANKS)


def test_a_rival_of_the_wrong_shape_is_described_as_it_was_given():
    with pytest.raises(ValueError, match=r"score_b has shape \(4,\)"):
        compare_autkc(Y, SCORES, SCORES.argmax(axis=1) + 1, k=2)


NUMERALS = [str(number) for number in range(12)]
LEVELS = ["low", "mid", "high"]
NOT_IN_TEXT_ORDER = [
    NUMERALS * 2,
    [f"class {numeral}" for numeral in NUMERALS] * 2,
    ["-2", "-1", "0.25", "0.5", "200", "1e3"] * 4,
    pd.Series(pd.Categorical(LEVELS * 8, categories=LEVELS)),
    pl.Series(LEVELS * 8, dtype=pl.Enum(LEVELS)),
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("y", NOT_IN_TEXT_ORDER)
def test_text_order_is_refused_if_the_scores_plainly_fit_another(y):
    labels = list(dict.fromkeys(y))
    natural = np.eye(len(labels))[np.arange(24) % len(labels)]
    for metric in (autkc_score, top_k_report):
        with pytest.raises(ValueError, match=r"text\) order.*labels="):
            metric(y, natural, k=1)
        with pytest.warns(UserWarning, match=r"text\) order.*labels=") as caught:
            metric(y, 0 * natural, k=1)
        assert [warning.filename for warning in caught] == [__file__]
    assert autkc_score(y, natural, k=1, labels=labels) == 1
    assert autkc_score(y, natural[:, np.argsort(labels)], k=1) == 1


DAYS = np.array(["2024-01-01", "2024-01-02", "2024-01-03"], "M8[D]")
KINDS_OF_DATES = [
    DAYS,
    DAYS.astype("M8[ns]"),
    DAYS.tolist(),
    pd.Series(DAYS),
    pd.Series(DAYS).astype(object),
    pl.Series(DAYS),
]


def test_dates_match_whatever_their_unit_or_container():
    for y in KINDS_OF_DATES:
        for labels in KINDS_OF_DATES[:3]:
            assert_array_equal(true_label_rank(y, SCORES[:3], labels=labels), [1, 1, 3])
    spans = [datetime.timedelta(days=day) for day in range(3)]
    assert true_label_rank(spans, np.eye(3), labels=np.array(spans, "m8[ns]")).max() == 1
    with pytest.raises(ValueError, match="same type"):
        true_label_rank(DAYS.astype("M8[ns]").astype(int), np.eye(3), labels=DAYS.astype("M8[ns]"))
