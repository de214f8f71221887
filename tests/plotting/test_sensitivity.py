import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.model_selection import GridSearchCV, HalvingGridSearchCV
from sklearn.neighbors import KNeighborsClassifier

from skautkc.metrics import make_multi_scorer
from skautkc.plotting import SensitivityDisplay

GRID = {"n_neighbors": [10, 1, 3], "p": [1, 2]}


def results(values, scores=None):
    scores = np.linspace(0.9, 0.90001, len(values)) if scores is None else scores
    return {"params": [{"k": value} for value in values], "mean_test_score": scores}


@pytest.mark.parametrize("convert", [dict, pd.DataFrame])
def test_a_box_for_each_value_and_a_point_for_each_candidate(blobs, render, convert):
    search = GridSearchCV(
        KNeighborsClassifier(), GRID, scoring=make_multi_scorer(3, 1), refit="autkc_3", cv=2
    ).fit(*blobs)
    table, ax = convert(search.cv_results_), plt.subplots(layout="constrained")[1]
    display = SensitivityDisplay.from_cv_results(table, "n_neighbors", score_name="autkc_3", ax=ax)
    expected = search.cv_results_["mean_test_autkc_3"].reshape(3, 2)[[1, 2, 0]]
    assert display.ax_ is ax
    assert display.param_values == [1, 3, 10]
    assert_array_equal(display.scores, expected)
    assert_array_equal(display.points_.get_offsets()[:, 1], expected.ravel())
    assert display.best_.get_offsets()[0, 1] == search.best_score_
    assert len(display.boxes_["boxes"]) == 3
    assert render(display.figure_)[:4] == ["1", "3", "10", "n_neighbors"]
    with pytest.raises(ValueError, match="score_name must be one of 'autkc_3', 'top_1'"):
        SensitivityDisplay.from_cv_results(table, "n_neighbors")


@pytest.mark.parametrize("resource", ["n_samples", "leaf_size"])
def test_halving_shows_the_first_round_with_the_star_on_its_winner(blobs, resource):
    search = HalvingGridSearchCV(
        KNeighborsClassifier(), GRID, cv=2, resource=resource, max_resources=200, random_state=0
    ).fit(*blobs)
    table, first = search.cv_results_, search.cv_results_["iter"] == 0
    winner = {name: search.best_params_[name] for name in GRID}
    is_winner = [winner.items() <= candidate.items() for candidate in table["params"]]
    table["mean_test_score"][first & is_winner] = 0.125
    display = SensitivityDisplay.from_cv_results(table, "p")
    assert [len(group) for group in display.scores] == [3, 3]
    x, y = display.best_.get_offsets()[0]
    assert (display.param_values[round(x)], y) == (winner["p"], 0.125)


def test_the_star_is_on_the_first_of_equal_candidates_as_in_the_search():
    display = SensitivityDisplay.from_cv_results(results([9, 1], [0.5, 0.5]), "k")
    assert display.best_.get_offsets()[0, 0] == 1


def test_the_view_holds_the_spread_of_the_folds(render):
    table = results([1, 2], [0.900, 0.904]) | {"std_test_score": [0.02, 0.01]}
    display = SensitivityDisplay.from_cv_results(table, "k")
    assert "± SD of folds" in render(display.figure_)
    assert_allclose(
        np.array(display.spreads_.get_segments())[..., 1], [[0.88, 0.92], [0.894, 0.914]]
    )
    assert np.ptp(display.ax_.get_ylim()) > 0.04


def test_values_of_any_kind(render):
    values = ["auto", 0.25, None, (8, 8), [4], {"a": 1}, 0, [4]]
    display = SensitivityDisplay.from_cv_results(results(values), "k")
    assert display.param_values == [0, 0.25, "auto", None, (8, 8), [4], {"a": 1}]
    assert "(8, 8)" in render(display.figure_)
    assert display.ax_.yaxis.get_offset_text().get_text() == ""


def test_names_stay_text(render, awkward_names):
    display = SensitivityDisplay.from_cv_results(results(awkward_names), "k")
    assert render(display.figure_)[:6] == awkward_names


@pytest.mark.parametrize(
    ("values", "scale"),
    [
        (np.random.default_rng(0).lognormal(-7, 2, size=7), "log"),
        (np.random.default_rng(0).random(100), "linear"),
        ([0, 1e-4, 1e-3, 1e-2, 0.1], "symlog"),
    ],
)
def test_values_of_a_random_search_get_a_numeric_axis(render, values, scale):
    display = SensitivityDisplay.from_cv_results(results(values), "k")
    assert_array_equal(display.points_.get_offsets()[:, 0], sorted(values))
    assert display.ax_.get_xscale() == scale
    assert render(display.figure_).index("k") >= 2


@pytest.mark.parametrize(("letter", "rotation"), [("i", 0), ("W", 45)])
def test_labels_slant_only_if_they_would_not_fit(render, letter, rotation):
    display = SensitivityDisplay.from_cv_results(results([letter * 11 + c for c in "abcd"]), "k")
    assert letter * 11 + "d" in render(display.figure_)
    assert display.ax_.get_xticklabels()[0].get_rotation() == rotation


def test_candidates_that_failed_are_marked_and_those_without_the_parameter_left_out(render):
    table = results([1, 1, 2, 3], [0.5, np.nan, np.nan, 0.9])
    table["params"][3] = {"loss": "cross_entropy"}
    with pytest.warns(UserWarning, match="2 of 3 candidates failed"):
        display = SensitivityDisplay.from_cv_results(table, "k")
    assert [group.tolist() for group in display.scores] == [[0.5], []]
    assert render(display.figure_)[:3] == ["1", "2", "k"]
    assert display.failed_.get_xdata().tolist() == [0, 1]


@pytest.mark.parametrize(
    ("table", "name", "message"),
    [
        (results([1, 2]), "K", "param_name must be one of 'k'"),
        (results([1], [np.nan]), "k", "all failed"),
        (GridSearchCV(KNeighborsClassifier(), GRID), "p", "cv_results_ attribute"),
        ({"params": ["{'k': 1}"], "mean_test_score": [1]}, "k", "a dict for each candidate"),
    ],
)
def test_bad_input(table, name, message):
    with pytest.raises(ValueError, match=message):
        SensitivityDisplay.from_cv_results(table, name)


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        ([1, 1.0, np.int64(1), np.float64(1)], ["1", "1.0"]),
        (["a", np.str_("a")], ["a"]),
        ([float("nan"), 2, float("nan"), 1], ["1", "2", "nan"]),
        ([0.99999, 0.999999], ["0.99999", "0.999999"]),
        ([0.12345671, 0.12345672, 0.5], ["0.12345671", "0.12345672", "0.5"]),
        ([f"loss{i}" for i in range(20)], [f"loss{i}" for i in range(20)]),
        (
            [KNeighborsClassifier(n, weights="distance") for n in (3, 4)],
            [f"KNeighbors…ighbors={n}, weights…" for n in (3, 4)],
        ),
    ],
)
def test_each_distinct_value_has_one_box_with_its_own_label(values, labels):
    display = SensitivityDisplay.from_cv_results(results(values), "k")
    assert [text.get_text() for text in display.ax_.get_xticklabels()] == labels
