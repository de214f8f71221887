import pickle
import sys

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import BaggingClassifier, StackingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from skautkc.metrics import autkc_interval, autkc_score, compare_autkc, top_k_curve
from skautkc.plotting import TopKCurveDisplay

RNG = np.random.default_rng(0)
Y = np.arange(300) % 12
A, B = (RNG.normal(size=(300, 12)) + lead * np.eye(12)[Y] for lead in (3, 2))
OPTIONS = {"sample_weight": RNG.random(300), "average": "macro", "ties": "expected"}
BAND = {"confidence_level": 0.9, "groups": np.arange(300) // 3}


def test_curve_and_band_are_those_of_the_metrics(render):
    scores = A.round()
    display = TopKCurveDisplay.from_predictions(Y, scores, k=4, **OPTIONS, **BAND)
    assert_array_equal(display.line_.get_xdata(), [1, 2, 3, 4])
    assert_array_equal(display.line_.get_ydata(), top_k_curve(Y, scores, k=4, **OPTIONS))
    for k in display.cutoffs:
        interval = autkc_interval(Y, scores, k=k, k_min=k, **OPTIONS, **BAND)
        assert (display.low[k - 1], display.high[k - 1]) == (interval.low, interval.high)
    assert set(display.band_.get_paths()[0].vertices[:, 1]) == {*display.low, *display.high}
    assert f"macro AUTKC@4 = {autkc_score(Y, scores, k=4, **OPTIONS):.4f}" in render(
        display.figure_
    )


def test_gain_over_a_baseline_is_the_paired_comparison(render):
    display = TopKCurveDisplay.from_predictions(Y, A, baseline=B, k=4, **OPTIONS, **BAND)
    for i, k in enumerate(display.cutoffs):
        gain = compare_autkc(Y, A, B, k=k, k_min=k, **OPTIONS, **BAND)
        shown = display.curve[i], display.low[i], display.high[i]
        assert_allclose(shown, (gain.estimate, gain.low, gain.high))
    assert {"Gain in top-k accuracy", "over the baseline"} <= set(render(display.figure_))
    assert display.ax_.get_ylim()[0] < 0


def test_estimators_need_not_know_the_same_classes(blobs, render):
    X, y = blobs
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, y)
    tree = DecisionTreeClassifier(random_state=0).fit(X[y > 0], y[y > 0])
    with pytest.warns(UserWarning, match="the baseline was not trained on: 0"):
        display = TopKCurveDisplay.from_estimator(model, X, y, baseline=tree, k=None)
    tree_curve = [5 / 6] * 6
    assert_allclose(display.curve, top_k_curve(y, model.decision_function(X)) - tree_curve)
    name, baseline = render(display.figure_)[-2:]
    assert name.startswith("LogisticRegression (AUTKC@6 ")
    assert baseline == "over DecisionTreeClassifier"


def test_models_share_axes_in_their_own_colours_and_names(render, awkward_names):
    ax = plt.subplots(layout="constrained")[1]
    displays = [TopKCurveDisplay.from_predictions(Y, A, name=n, ax=ax) for n in awkward_names]
    assert all(display.ax_ is ax for display in displays)
    assert len({display.line_.get_color() for display in displays}) == 6
    assert len({display.line_.get_marker() for display in displays}) == 6
    legend = [text.split(" (AUTKC")[0] for text in render(ax.figure) if "(AUTKC" in text]
    assert legend == awkward_names


def test_view_holds_every_curve_but_not_the_foot_of_the_area():
    good = TopKCurveDisplay.from_predictions(Y, A)
    assert 0.8 < good.ax_.get_ylim()[0] < good.curve[0]
    worse = TopKCurveDisplay.from_predictions(Y, B, ax=good.ax_, color="red")
    assert 0.5 < good.ax_.get_ylim()[0] < worse.curve[0]
    assert worse.area_.get_facecolor()[0, :3].tolist() == [1, 0, 0]


@pytest.mark.parametrize("k", [1, 2, 3, 12, 100])
def test_k_axis_has_whole_numbers(k, render):
    display = TopKCurveDisplay.from_predictions(Y, A, k=k)
    assert len(display.curve) == min(k, 12)
    texts = render(display.figure_)
    assert all(text.isdigit() for text in texts[: texts.index("k")])
    assert texts.index("k") > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "k must be"),
        ({"ax": np.empty(2, object)}, "one matplotlib Axes"),
        ({"confidence_level": 95}, "confidence_level"),
        ({"groups": Y}, "also pass confidence_level"),
        ({"baseline": B[:, :5]}, "baseline has shape"),
    ],
)
def test_bad_input_leaves_no_figure(options, message):
    with pytest.raises(ValueError, match=message):
        TopKCurveDisplay.from_predictions(Y, A, **options)
    assert not plt.get_fignums()


def test_missing_matplotlib_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match="'plot' extra"):
        TopKCurveDisplay(curve=[0.5, 1]).plot()


@pytest.mark.parametrize(
    "model",
    [
        BaggingClassifier(n_estimators=2),
        StackingClassifier([("tree", DecisionTreeClassifier())], cv=2),
    ],
)
def test_an_ensemble_goes_by_its_own_name(blobs, model):
    frozen = FrozenEstimator(make_pipeline(StandardScaler(), model).fit(*blobs))
    assert TopKCurveDisplay.from_estimator(frozen, *blobs).name == type(model).__name__


@pytest.mark.parametrize(("first", "second"), [(None, B), (B, None)])
def test_a_gain_and_a_curve_cannot_share_axes(first, second):
    ax = TopKCurveDisplay.from_predictions(Y, A, baseline=first).ax_
    with pytest.raises(ValueError, match="Pass another ax"):
        TopKCurveDisplay.from_predictions(Y, A, baseline=second, ax=ax)


def test_the_band_of_a_single_point_is_visible(render):
    display = TopKCurveDisplay.from_predictions(Y, A, k=1, confidence_level=0.95)
    x, y = display.band_.get_paths()[0].vertices.T
    assert x.min() < 1 < x.max()
    assert set(y) == {*display.low, *display.high}
    assert render(display.figure_)[:2] == ["1", "k"]


def test_the_legend_covers_no_gain(render):
    ax = plt.subplots(layout="constrained")[1]
    for peak in (0.2, 0.3):
        TopKCurveDisplay(curve=[0.1, peak, peak], is_gain=True, name="long name " * 9).plot(ax)
    render(ax.figure)
    highest = ax.transData.transform((2, 0.3))[1]
    assert ax.bbox.y0 + ax.bbox.height / 2 < highest < ax.get_legend().get_window_extent().y0


def test_a_display_that_was_pickled_before_its_later_options_still_plots(render):
    display = TopKCurveDisplay(curve=[0.1, 0.2], is_gain=True)
    del display.baseline_name, display.average
    assert "over the baseline" in render(pickle.loads(pickle.dumps(display)).plot().figure_)
