import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skautkc.metrics import predict_top_k, true_label_rank
from skautkc.plotting import RankingDisplay

LABELS = ["cat", "dog", "fox", "owl"]
SCORES = np.array([[0.1, 0.2, 0.3, 0.4], [0.6, 0.25, 0.1, 0.05], [0.1, 0.7, 0.15, 0.05]])
IMAGES = np.random.default_rng(0).integers(256, size=(3, 6, 8, 3), dtype=np.uint8)


def texts_of(ax):
    return [text.get_text() for text in ax.texts]


def test_true_label_is_marked_wherever_it_ranks(render):
    display = RankingDisplay.from_predictions(["fox", "owl", "eel"], SCORES, labels=LABELS, k=2)
    assert display.true_ranks.tolist() == [2, 4, np.inf]
    assert list(map(texts_of, display.axes_)) == [
        ["owl", "0.400", "fox ✓", "0.300"],
        ["cat", "0.600", "dog", "0.250", "owl ✓", "rank 4"],
        ["dog", "0.700", "fox", "0.150", "eel ✓", "unknown"],
    ]
    other, true = display.axes_[0].patches
    assert_allclose([other.get_width(), true.get_width()], [0.4, 0.3])
    assert other.get_facecolor() != true.get_facecolor()
    assert render(display.figure_)[16:] == ["Predicted probabilities"]


def test_without_true_labels_nothing_is_marked():
    display = RankingDisplay.from_predictions(None, SCORES[:1], target_names=LABELS, k=9)
    assert texts_of(display.axes_[0])[::2] == LABELS[::-1]


def test_raw_scores_get_bars_in_their_order():
    display = RankingDisplay.from_predictions([0], [[-3, 2e9, -np.inf, 1e9]])
    lengths = [bar.get_width() for bar in display.axes_[0].patches]
    assert 1 == lengths[0] > lengths[1] > lengths[2] > lengths[3] == 0


def test_texts_are_their_own_titles(render):
    X, y = pd.Series(["red\napple", "green $pear$", "red plum"], index=[7, 8, 9]), ["a", "b", "c"]
    model = make_pipeline(CountVectorizer(), LogisticRegression()).fit(X, y)
    display = RankingDisplay.from_estimator(model, X, y, k=2, response_method="predict_proba")
    labels, scores = predict_top_k(model, X, 2, response_method="predict_proba")
    assert_array_equal(display.top_labels, labels)
    assert_array_equal(display.top_scores, scores)
    assert {"red apple", "green $pear$"} <= set(render(display.figure_))


def test_arrays_of_images_are_shown(render):
    flatten = FunctionTransformer(lambda X: X.reshape(len(X), -1) / 255)
    model = make_pipeline(flatten, LogisticRegression()).fit(IMAGES, [0, 1, 2])
    display = RankingDisplay.from_estimator(model, IMAGES, [0, 1, 2], target_names=LABELS[:3])
    assert_array_equal([ax.images[0].get_array() for ax in display.image_axes_], IMAGES)
    assert {"cat ✓", "dog ✓", "fox ✓"} <= set(render(display.figure_))


def test_paths_of_images_are_opened(tmp_path):
    paths = np.array([str(tmp_path / f"{i}.PNG") for i in range(3)])
    for path, image in zip(paths, IMAGES, strict=True):
        Image.fromarray(image).save(path)
    model = make_pipeline(CountVectorizer(analyzer="char"), LogisticRegression())
    display = RankingDisplay.from_estimator(model.fit(paths, [0, 1, 2]), paths)
    assert_array_equal([ax.images[0].get_array() for ax in display.image_axes_], IMAGES)
    assert display.titles is None


@pytest.mark.parametrize("shape", [(3, 6, 8), (3, 6, 8, 1)])
def test_grey_images_keep_their_brightness(shape):
    display = RankingDisplay.from_predictions(None, SCORES, images=np.full(shape, 51, np.uint8))
    image = display.image_axes_[0].images[0]
    assert_allclose(image.to_rgba(image.get_array())[0, 0], [0.2, 0.2, 0.2, 1], atol=0.01)


def test_names_stay_text(render, awkward_names):
    display = RankingDisplay.from_predictions(None, [-np.arange(6)], labels=awkward_names, k=6)
    assert render(display.figure_)[:12:2] == awkward_names


@pytest.mark.parametrize(("n_rows", "size"), [(1, None), (7, None), (4, (5, 7)), (4, (14, 2))])
def test_long_names_overlap_nothing(render, n_rows, size):
    names = ["W" * 300 + end for end in "abcd"]
    ax = None if size is None else plt.subplots(figsize=size)[1]
    display = RankingDisplay.from_predictions(
        [0] * n_rows,
        SCORES[[0] * n_rows],
        target_names=names,
        titles=["word " * 99] * n_rows,
        k=2,
        ax=ax,
    )
    assert {text[-1] for text in render(display.figure_) if text.startswith("W")} == {*"dc✓"}
    assert min(text.get_fontsize() for text in display.axes_[0].texts) > 5


@pytest.mark.parametrize("dpi", [85, 100])
def test_a_long_name_leaves_room_for_its_rank_among_200_classes(render, dpi):
    names = [
        f"{i} Machinery and mechanical appliances, for working rubber or plastics"
        for i in range(200)
    ]
    display = RankingDisplay.from_predictions(
        [199], [-np.arange(200.0)], labels=range(200), target_names=names, k=1
    )
    display.figure_.set_dpi(dpi)
    assert "rank 200" in render(display.figure_)


@pytest.mark.parametrize(
    ("scores", "options", "message"),
    [
        (np.zeros((25, 4)), {}, "at most 24"),
        (SCORES, {"k": 31}, "at most 30"),
        (SCORES * np.nan, {}, "NaN"),
        (SCORES, {"titles": ["one"]}, "titles must have one entry"),
        (SCORES, {"images": IMAGES[:2]}, "images must have one entry"),
        (SCORES, {"images": IMAGES / 255}, "uint8"),
        (SCORES, {"images": IMAGES.transpose(0, 3, 1, 2)}, "height, width, channels"),
    ],
)
def test_bad_input_leaves_no_figure(scores, options, message):
    with pytest.raises(ValueError, match=message):
        RankingDisplay.from_predictions(None, scores, **options)
    assert not plt.get_fignums()


@pytest.mark.filterwarnings("error:Glyph")
def test_characters_that_the_font_lacks_come_from_another():
    """Matplotlib's default font has no hiragana; its STIX fonts have this one."""
    display = RankingDisplay.from_predictions(None, [[1, 2]], labels=["a", "の"], titles=["の"])
    display.figure_.canvas.draw()
    assert len(display.axes_[0].texts[0].get_fontfamily()) == 2


def test_tiny_scores_keep_their_digits():
    display = RankingDisplay.from_predictions(None, [[3e-5, 1.25e-5, -1e-5]])
    assert texts_of(display.axes_[0])[1::2] == ["3e-05", "1.25e-05", "-1e-05"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"titles": "abc"}, "put it in a list"),
        ({"images": "cat.jpg"}, "put it in a list"),
        ({"ax": []}, "one matplotlib Axes"),
    ],
)
def test_one_thing_for_many_or_many_for_one_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        RankingDisplay.from_predictions(None, SCORES, **options)


@pytest.mark.parametrize("labels", [None, LABELS])
def test_named_columns_are_read_by_name(labels):
    frame = pd.DataFrame([[0.1, 0.2, 0.7, 0.0]], columns=LABELS[::-1])
    display = RankingDisplay.from_predictions(None, frame, labels=labels, k=1)
    assert display.top_labels.tolist() == [[LABELS[1]]]


def bars_of(ax):
    return [bar.get_width() for bar in ax.patches]


def test_bars_are_probabilities_where_the_estimator_has_them(blobs, render):
    X, y = blobs
    model = LogisticRegression().fit(X, y)
    display = RankingDisplay.from_estimator(model, X[:2], y[:2], k=3)
    assert_allclose(list(map(bars_of, display.axes_)), -np.sort(-model.predict_proba(X[:2]))[:, :3])
    assert_array_equal(display.top_scores, predict_top_k(model, X[:2], 3)[1])
    assert "Predicted probabilities" in render(display.figure_)


def test_raw_bars_depend_on_their_row_alone_and_say_so(render):
    scores = np.array([[0.5, 0.2, 0.1, -4], [90, 3, -20, -30]])
    alone, both = (RankingDisplay.from_predictions(None, s, k=3) for s in (scores[:1], scores))
    assert bars_of(alone.axes_[0]) == bars_of(both.axes_[0])
    assert "Raw scores, not probabilities." in render(alone.figure_)


@pytest.mark.parametrize("ties", ["pessimistic", "expected"])
def test_a_tied_label_has_the_rank_that_the_metrics_give(ties):
    X, y = np.c_[:80], np.arange(80) % 40
    model = KNeighborsClassifier(2).fit(X, y)
    display = RankingDisplay.from_estimator(model, X[[0, 0]], [3, 9], ties=ties)
    ranks = true_label_rank([3, 9], model.predict_proba(X[[0, 0]]), labels=y[:40], ties=ties)
    assert_array_equal(display.true_ranks, ranks)
    assert texts_of(display.axes_[0])[6] == "3 ✓"
    assert [texts_of(ax)[-1] for ax in display.axes_] == [f"rank {ranks[0]:g}"] * 2


def test_one_row_may_have_an_unseen_label():
    display = RankingDisplay.from_predictions(["eel"], SCORES[:1], labels=LABELS)
    assert texts_of(display.axes_[0])[-2:] == ["eel ✓", "unknown"]


def test_a_long_ticket_is_wrapped_whole(render):
    ticket = " ".join(f"${number}" for number in range(70))
    display = RankingDisplay.from_predictions(None, SCORES[:1], titles=[ticket])
    assert ticket in " ".join(render(display.figure_))
    assert display.axes_[0]._left_title.get_window_extent().y1 < display.figure_.bbox.y1
