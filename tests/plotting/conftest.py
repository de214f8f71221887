from itertools import combinations

import matplotlib.pyplot as plt
import pytest
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.transforms import Bbox


@pytest.fixture(autouse=True)
def no_windows():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.fixture
def render(monkeypatch):
    """Draw a figure and return the texts on it, none of them a formula, cut off or overlapped."""
    drawn = []

    def record(renderer, gc, x, y, text, prop, angle, ismath=False, mtext=None):
        drawn.append((text, ismath, mtext))

    def render(figure):
        figure.canvas.draw()  # settles the layout
        drawn.clear()
        with monkeypatch.context() as patch:
            patch.setattr(RendererAgg, "draw_text", record)
            figure.canvas.draw()
        assert not [text for text, is_formula, _ in drawn if is_formula]
        # Only one-line texts come with their artist. Slanted ones do not fill their boxes.
        artists = {artist for _, _, artist in drawn if artist and artist.get_rotation() % 90 == 0}
        artists |= {ax.yaxis.label for ax in figure.axes if ax.get_ylabel()}
        boxes = [(artist.get_text(), artist.get_window_extent().padded(-1)) for artist in artists]
        assert not [(a, b) for (a, one), (b, two) in combinations(boxes, 2) if one.overlaps(two)]
        whole = Bbox.union([figure.bbox, *(box for _, box in boxes)])
        assert whole.bounds == figure.bbox.bounds
        return [text.replace("\N{ZERO WIDTH SPACE}", "") for text, _, _ in drawn]

    return render


@pytest.fixture
def awkward_names():
    return ["$5 to $9", "_hidden", r"$\nosuch{$", r"a\$b", "кот ω", "50% & #1"]
