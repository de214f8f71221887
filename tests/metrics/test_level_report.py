import numpy as np
import pytest

from skautkc import Codebook, autkc_score
from skautkc.metrics import level_report

BOOK = Codebook(["1", "11", "111", "112", "12", "2", "21", "22", "3"], parents="prefix")
LABELS = ["11", "111", "112", "12", "21", "3"]
RNG = np.random.default_rng(0)
PROBA, Y = RNG.dirichlet(np.ones(6), 200), RNG.choice(LABELS, 200)


def test_each_level_scores_the_summed_probabilities(monkeypatch):
    monkeypatch.setattr("skautkc.metrics._report._BLOCK_CELLS", 100)
    report = level_report(Y, PROBA, codebook=BOOK, labels=LABELS, k=2, output_dict=True)
    assert list(report) == [1, 2, 3]
    for level, found in report.items():
        codes = sorted({label[:level] for label in LABELS})
        sums = PROBA @ [[label[:level] == code for code in codes] for label in LABELS]
        y = [label[:level] for label in Y]
        top_1, area = (autkc_score(y, sums, k=k, labels=codes) for k in (1, 2))
        expected = {"top_1": top_1, "autkc_2": area, "codes": len(codes), "support": 200}
        assert found == pytest.approx(expected)


def test_a_code_without_a_column_can_be_right_at_a_broader_level():
    report = level_report(["22"], np.eye(6)[[4]], codebook=BOOK, labels=LABELS, output_dict=True)
    assert [found["autkc_5"] for found in report.values()] == [1, 0, 0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y_proba": np.log(PROBA)}, "probabilities"),
        ({"y_true": ["9"] * 200}, "y_true has labels that the codebook lacks: '9'"),
        ({"labels": [*LABELS[1:], "9"]}, "labels has labels that the codebook lacks"),
        ({"codebook": None}, "needs a codebook"),
        ({"k": 0}, "k must be"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(ValueError, match=message):
        level_report(
            **{"y_true": Y, "y_proba": PROBA, "codebook": BOOK, "labels": LABELS} | changes
        )
