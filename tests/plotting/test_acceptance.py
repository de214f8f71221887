from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

from benchmarks.acceptance_promise import CASES, Population, fit_one
from skautkc import AutoAcceptClassifier
from skautkc.plotting import AcceptanceDisplay

PROBA = [[0.9, 0.1], [0.1, 0.9], [0.3, 0.7], [0.6, 0.4]]


def test_tied_rows_are_accepted_together(render):
    display = AcceptanceDisplay.from_predictions([0, 0, 1, 0], PROBA, threshold=0.7)
    assert_allclose(display.line_.get_xydata(), [[0.5, 0.5], [0.75, 2 / 3], [1, 0.75]])
    assert "accepts 75.0%, of which 66.7% are right" in render(display.figure_)


def test_the_marked_point_is_what_the_model_accepts(blobs, render):
    X, y = blobs[0][:, :3], blobs[1]
    model = AutoAcceptClassifier(LogisticRegression(), target_accuracy=0.8).fit(X, y)
    display, accepted = AcceptanceDisplay.from_estimator(model, X, y), model.accept(X)
    assert 0 < accepted.mean() < 1
    point = accepted.mean(), model.score(X[accepted], y[accepted])
    assert_allclose(display.point_.get_xydata(), [point])
    assert {"LogisticRegression", "target: 80%"} <= set(render(display.figure_))


def test_models_share_axes_and_their_names_stay_text(render, awkward_names):
    options = {"ax": plt.subplots(layout="constrained")[1], "target_accuracy": 0.9}
    displays = [
        AcceptanceDisplay.from_predictions([0, 1, 1, 1], PROBA, name=name, **options)
        for name in awkward_names
    ]
    texts = render(displays[0].figure_)
    assert set(awkward_names) <= set(texts)
    assert texts.count("target: 90%") == 1
    assert len({display.line_.get_color() for display in displays}) == len(displays)


def test_a_threshold_that_no_row_reaches(render):
    display = AcceptanceDisplay.from_predictions([0, 1, 1, 0], PROBA, threshold=np.inf)
    assert display.point_ is None
    assert "accepts nothing" in render(display.figure_)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y_proba": 5 * np.array(PROBA)}, "predict_proba"),
        ({"target_accuracy": 98}, "target_accuracy must be"),
        ({"threshold": np.nan}, "threshold must be"),
    ],
)
def test_bad_input_leaves_no_figure(options, message):
    with pytest.raises(ValueError, match=message):
        AcceptanceDisplay.from_predictions([0, 1, 1, 0], **{"y_proba": PROBA} | options)
    assert not plt.get_fignums()


def test_broader_answers_get_a_curve_whose_point_is_what_decide_gives(render):
    case = replace(CASES["broader"], target=0.8, n_rows=800)
    population, rng = Population(case), np.random.default_rng(0)
    model, (X, y) = fit_one(case, population, rng), population.draw(500, rng)
    display, audit = AcceptanceDisplay.from_estimator(model, X, y), model.audit(X, y)
    assert_allclose(display.broader_point_.get_xydata(), [[audit.answered_share, audit.accuracy]])
    assert display.point_.get_xdata() == model.accept(X).mean() < audit.answered_share
    assert "with broader codes" in render(display.figure_)
