import matplotlib.pyplot as plt
import pytest
from sklearn.ensemble import BaggingClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skautkc import AUTKCClassifier
from skautkc.plotting import HistoryDisplay


def history(n_warmup, n_main, validated=True):
    return [
        {
            "epoch": epoch,
            "phase": "warmup" if epoch <= n_warmup else "main",
            "train_loss": 1 / epoch,
            "lr": 0.1 / epoch,
            "valid_autkc": 1 - 0.1 / epoch if validated else None,
        }
        for epoch in range(1, n_warmup + n_main + 1)
    ]


def test_each_phase_has_its_own_scale_and_the_switch_is_marked(render):
    display = HistoryDisplay(history=history(2, 2)).plot()
    drawn = {name: ax.lines[0].get_xydata().tolist() for name, ax in display.axes_.items()}
    assert drawn["warmup_loss"] == [[1, 1], [2, 1 / 2]]
    assert drawn["train_loss"] == [[3, 1 / 3], [4, 1 / 4]]
    assert drawn["valid_autkc"][0] == [1, 0.9]
    assert drawn["lr"][0] == [1, 0.1]
    assert list(display.axes_["lr"].lines[1].get_xdata()) == [2.5, 2.5]
    assert "end of warm-up" in render(display.figure_)


@pytest.mark.parametrize(
    ("rows", "panels", "warmup_end"),
    [
        (history(0, 1, validated=False), {"train_loss", "lr"}, None),
        (history(0, 300), {"train_loss", "valid_autkc", "lr"}, None),
        (history(3, 0, validated=False), {"warmup_loss", "lr"}, None),
    ],
)
def test_only_what_happened_is_drawn(render, rows, panels, warmup_end):
    display = HistoryDisplay(history=rows).plot()
    assert set(display.axes_) == panels
    assert display.warmup_end == warmup_end
    assert ("end of warm-up" in render(display.figure_)) == bool(warmup_end)
    assert (display.axes_["lr"].get_xticks() % 1 == 0).all()


def test_panels_stay_in_the_given_subplot(render):
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.5), layout="constrained")
    display = HistoryDisplay(history=history(5, 15)).plot(right)
    render(figure)
    assert all(ax.bbox.x0 > left.bbox.x1 for ax in display.axes_.values())


def test_history_is_found_inside_a_search_over_a_pipeline(blobs, render):
    model = AUTKCClassifier(max_epochs=4, cross_entropy_epochs=1, early_stopping=True)
    pipeline = make_pipeline(StandardScaler(), model.set_params(hidden_layer_sizes=()))
    search = GridSearchCV(pipeline, {}, cv=2).fit(*blobs)
    display = HistoryDisplay.from_estimator(search)
    rows = search.best_estimator_[-1].history_
    assert display.train_loss.tolist() == [row["train_loss"] for row in rows]
    assert display.warmup_end == 1
    restored = f"restored epoch {search.best_estimator_[-1].best_epoch_}"
    assert {"Validation", restored} <= set(render(display.figure_))


def test_bad_input(blobs):
    with pytest.raises(ValueError, match="GaussianNB has no history_"):
        HistoryDisplay.from_estimator(GaussianNB().fit(*blobs))
    with pytest.raises(ValueError, match="empty"):
        HistoryDisplay(history=[])
    with pytest.raises(ValueError, match="must be a subplot"):
        HistoryDisplay(history=history(1, 1)).plot(plt.figure().add_axes((0, 0, 1, 1)))


def test_one_member_does_not_stand_for_an_ensemble(blobs):
    member = AUTKCClassifier(loss="cross_entropy", hidden_layer_sizes=(), max_epochs=1)
    with pytest.raises(ValueError, match="BaggingClassifier has no history_"):
        HistoryDisplay.from_estimator(BaggingClassifier(member, 2).fit(*blobs))


def test_a_second_history_needs_its_own_subplot():
    display = HistoryDisplay(history=history(1, 2)).plot()
    with pytest.raises(ValueError, match="ax must be empty"):
        display.plot(display.ax_)


@pytest.mark.parametrize("best_epoch", [1, 5, 20])
def test_a_steady_loss_looks_flat_and_the_restored_epoch_is_marked(render, best_epoch):
    rows = [row | {"train_loss": 0.288 + row["epoch"] / 4000} for row in history(5, 15)]
    display = HistoryDisplay(history=rows, best_epoch=best_epoch).plot()
    assert f"restored epoch {best_epoch}" in render(display.figure_)
    assert list(display.axes_["valid_autkc"].lines[-1].get_xdata()) == [best_epoch] * 2
    for name in ("warmup_loss", "train_loss"):
        low, high = display.axes_[name].get_ylim()
        assert low == 0
        assert 0.293 < high < 0.35
