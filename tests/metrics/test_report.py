import json

import numpy as np
import pytest
from scipy import stats

from skautkc.metrics import autkc_score, top_k_accuracy_score, top_k_report


@pytest.mark.parametrize(
    ("ties", "tie_share"), [("pessimistic", 1), ("expected", 0.5), ("optimistic", 0)]
)
def test_numbers_agree_with_the_metrics(ties, tie_share, monkeypatch):
    monkeypatch.setattr("skautkc.metrics._report._BLOCK_CELLS", 30)
    rng = np.random.default_rng(0)
    labels = np.array(list("gfedcba"))
    columns, scores, weights = (
        rng.integers(6, size=90),
        rng.integers(5, size=(90, 7)),
        rng.random(90),
    )
    y = labels[columns]

    def metrics(rows=slice(None), **options):
        options |= {"labels": labels, "ties": ties, "sample_weight": weights[rows]}
        return {
            "top_2": top_k_accuracy_score(y[rows], scores[rows], k=2, **options),
            "autkc_3": autkc_score(y[rows], scores[rows], k=3, **options),
            "support": weights[rows].sum(),
        }

    options = {"labels": labels, "ties": ties, "sample_weight": weights, "limit": 2}
    report = top_k_report(y, scores, k=3, top_k=2, output_dict=True, **options)
    assert json.loads(json.dumps(report)) == report
    assert report["micro"] == pytest.approx(metrics())
    assert report["macro"] == pytest.approx(metrics(average="macro"))
    assert list(report["classes"]) == sorted(set(y), key=lambda c: metrics(y == c)["autkc_3"])
    for label, entry in report["classes"].items():
        rows, rivals = y == label, entry.pop("outranked_by")
        assert entry == pytest.approx(metrics(rows))
        own = scores[rows][:, labels == label]
        wins = (scores[rows] > own) + tie_share * (scores[rows] == own)
        shares = dict(zip(labels, np.average(wins, 0, weights[rows]), strict=True))
        beaten = (scores[rows] >= own).sum(axis=1) > 1
        ranks = (weights[rows] * beaten) @ stats.rankdata(-scores[rows], axis=1)
        keys = {c: (-round(shares[c], 9), rank) for c, rank in zip(labels, ranks, strict=True)}
        best = sorted(labels[labels != label], key=keys.get)[:2]
        assert list(rivals) == best
        assert rivals == pytest.approx({rival: shares[rival] for rival in best})


def test_a_thousand_classes_print_as_the_worst_few():
    scores = np.eye(1000)
    scores[700, 3] = 2
    lines = top_k_report(np.arange(1000), scores).splitlines()
    assert len(lines) == 25
    assert lines[1].split() == ["700", "0.000", "1.000", "0.800", "1", "3", "(100%)"]
    assert lines[21].startswith("... and 980 more")
    assert len(top_k_report(np.arange(1000), scores, limit=None).splitlines()) == 1004


def test_any_names_keep_the_columns_in_line():
    names = ["猫", "cafe\N{COMBINING ACUTE ACCENT}", "a\nb\x1b"]
    text = top_k_report([0, 1, 2], np.eye(3), k=2, top_k=(), target_names=names, digits=1)
    assert text.splitlines()[:4] == [
        "class      AUTKC@2  support",
        "猫             1.0        1",
        f"{names[1]}           1.0        1",
        r"a\nb\x1b       1.0        1",
    ]


def test_class_may_be_called_like_an_average():
    report = top_k_report(["macro", "micro"], [[2, 1]] * 2, k=None, top_k=1, output_dict=True)
    assert report["classes"]["macro"]["top_1"] == 1
    assert report["macro"] == {"top_1": 0.5, "autkc_all": 0.75, "support": 2}


def test_label_without_a_column_comes_first_and_weightless_class_not_at_all():
    options = {"labels": ["a", "b"], "sample_weight": [1.5, 0, 1], "k": 1, "top_k": ()}
    with pytest.warns(UserWarning, match="'typo'") as caught:
        text = top_k_report(["a", "b", "typo"], [[2, 1]] * 3, **options)
    assert [warning.filename for warning in caught] == [__file__]
    rows = [line.split() for line in text.splitlines()[1:4]]
    assert rows[0][:4] == ["typo", "0.000", "1.000", "unseen:"]
    assert rows[1:] == [["a", "1.000", "1.500"], []]
    with pytest.warns(UserWarning, match="'typo'"):
        report = top_k_report(["a", "b", "typo"], [[2, 1]] * 3, output_dict=True, **options)
    assert [entry.get("unseen") for entry in report["classes"].values()] == [True, None]


@pytest.mark.parametrize(
    "options",
    [{"limit": 0}, {"n_rivals": -1}, {"top_k": [0]}, {"target_names": ["a"]}, {"sort": "x"}],
)
def test_bad_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        top_k_report(np.arange(6), np.eye(6), **options)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("k", "keys"),
    [(3, ["top_1", "top_3", "autkc_3"]), (1, ["top_1", "autkc_1"]), (None, ["top_1", "autkc_all"])],
)
def test_the_default_cutoffs_follow_k(k, keys):
    report = top_k_report(range(4), np.eye(4), k=k, output_dict=True)
    assert list(report["micro"]) == [*keys, "support"]


def test_rivals_that_always_win_are_listed_by_their_rank():
    labels = ["alligator", "brant", "crow", "goose"]
    scores = [[2, 1, 3, 9], [2, 0, 5, 4], [1, 0, 2, 3]]
    report = top_k_report(["brant"] * 3, scores, k=1, labels=labels, output_dict=True)
    assert list(report["classes"]["brant"]["outranked_by"]) == ["goose", "crow"]


def test_larger_classes_win_ties_and_cost_finds_the_greatest_loss():
    y = np.repeat([0, 1, 2, 3], [1, 3, 20, 6])
    scores = np.eye(4)[[3] * 10 + [2] * 14 + [3] * 6]
    assert list(top_k_report(y, scores, k=1, output_dict=True)["classes"]) == [1, 0, 2, 3]
    classes = top_k_report(y, scores, k=1, sort="cost", output_dict=True)["classes"]
    assert list(classes) == [2, 1, 0, 3]
    assert [entry["cost"] for entry in classes.values()] == pytest.approx([0.6, 0.3, 0.1, 0])
    lines = top_k_report(y, scores, k=1, sort="cost").splitlines()
    assert lines[0].split()[3] == "cost"
    assert lines[1].split()[:5] == ["2", "0.700", "0.700", "0.600", "20"]


@pytest.mark.parametrize("width", [60, 80, 200])
@pytest.mark.parametrize("stem", ["long name ", "long name " * 3, "long name " * 30, "猫" * 99])
def test_lines_fit_the_width_and_keep_every_rival(stem, width):
    names = [stem + end for end in "abc"]
    text = top_k_report([0, 1, 2], 1 - np.eye(3), k=2, target_names=names, width=width)
    assert max(len(line) + line.count("猫") for line in text.splitlines()) <= width
    assert [text.count(f"{end} (100%)") for end in "abc"] == [2, 2, 2]


def test_dates_are_named_whatever_their_unit():
    days = np.array(["2024-01-01", "2024-01-02"], "M8[D]")
    y = days.astype("M8[ns]")
    assert "2024-01-02  " in top_k_report(y, np.eye(2), k=1, labels=days)
    assert "2024-01-02T00" in top_k_report(y, np.eye(2), k=1)
