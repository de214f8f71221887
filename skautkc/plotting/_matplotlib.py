"""The one place that imports matplotlib, and the look that all plots share."""

import textwrap
from collections.abc import Iterable
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, Literal

from skautkc._optional import needs_extra
from skautkc._ranking.labels import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.legend import Legend
    from matplotlib.lines import Line2D

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = ("o", "s", "^", "D", "v", "P")


def pyplot() -> ModuleType:
    with needs_extra("plot"):
        import matplotlib.pyplot
    return matplotlib.pyplot


def axes_or_new(ax: "Axes | None", size: tuple[float, float] = (6.4, 4.2)) -> "Axes":
    if ax is None:
        return pyplot().subplots(figsize=size, layout="constrained")[1]
    return check_axes(ax)


def check_axes(ax: "Axes") -> "Axes":
    if not isinstance(ax, pyplot().Axes):
        raise ValueError(
            f"ax must be one matplotlib Axes, such as axes[0], or None; got {type(ax).__name__}."
        )
    return ax


def tidy(ax: "Axes") -> None:
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(axis="y", color="0.9")
    ax.set_axisbelow(True)
    plain_y_numbers(ax)


def plain_y_numbers(ax: "Axes") -> None:
    """Close scores would otherwise read as small numbers plus an offset in the corner."""
    if ax.get_yscale() == "linear":
        ax.ticklabel_format(axis="y", useOffset=False)


def whole_number_ticks(axis: "Axis") -> None:
    locator = pyplot().MaxNLocator(10, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10])
    axis.set_major_locator(locator)


def lines_of_kind(ax: "Axes", kind: str) -> list["Line2D"]:
    """Earlier displays' lines, whose gid is "kind-number", so that the next takes a new colour."""
    return [line for line in ax.lines if (line.get_gid() or "").rpartition("-")[0] == kind]


def legend(ax: "Axes", place: Literal["lower left", "lower right", "upper right"]) -> "Legend":
    """A legend in fonts that have the characters of users' names."""
    return ax.legend(loc=place, prop={"family": font_families(ax.get_legend_handles_labels()[1])})


def literal(label: object, width: int = 60) -> str:
    """A user's label on one line of limited width, which matplotlib will not read as markup."""
    text = printable(label)
    if len(text) > width:
        # Similar names tend to differ at one end or the other.
        tail = width // 3
        text = f"{text[: width - tail - 1]}…{text[-tail:]}"
    # Dollars start a formula, and a legend drops what starts with an underscore.
    return ("\N{ZERO WIDTH SPACE}" if text.startswith("_") else "") + text.replace("$", r"\$")


def literal_within(label: object, inches: float, font_size: float) -> str:
    """Like `literal`, shortened until it is no wider than `inches`."""
    n_chars = min(len(printable(label)), 200)
    while True:
        text = literal(label, n_chars)
        width = text_inches(text, font_size)
        if width <= inches or n_chars <= 6:
            return text
        n_chars = max(int(n_chars * inches / width), 6)


def wrapped(text: object, inches: float, font_size: float, most_lines: int) -> list[str]:
    """A user's text as lines no wider than `inches`. What does not fit is cut from its end."""
    n_chars = int(inches * 72 / font_size * 2.1)
    words = printable(" ".join(str(text)[: 4 * n_chars * most_lines].split()))
    while True:
        lines = textwrap.wrap(words, n_chars)
        if len(lines) > most_lines:
            lines = [*lines[: most_lines - 1], f"{lines[most_lines - 1]}…"]
        lines = [literal(line, len(line)) for line in lines]
        width = max((text_inches(line, font_size) for line in lines), default=0.0)
        if width <= inches or n_chars <= 6:
            return lines
        n_chars = max(int(n_chars * inches / width), 6)


def text_inches(text: str, font_size: float | str) -> float:
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import TextToPath

    font = FontProperties(family=font_families([text]), size=font_size)
    return TextToPath().get_text_width_height_descent(text, font, ismath=False)[0] / 72


def font_families(texts: Iterable[str]) -> list[str]:
    """The current font families, then installed ones that have the characters they lack."""
    families = tuple(pyplot().rcParams["font.family"])
    characters = sorted({char for text in texts for char in text if not char.isascii()})
    extra = (_family_with(char, families) for char in characters)
    return list(dict.fromkeys([*families, *filter(None, extra)]))


@cache
def _family_with(char: str, current: tuple[str, ...]) -> str | None:
    from matplotlib import font_manager

    def has_char(path: str) -> bool:
        return font_manager.get_font(path).get_char_index(ord(char)) != 0

    if has_char(font_manager.findfont(font_manager.FontProperties(family=list(current)))):
        return None
    for font in sorted(font_manager.fontManager.ttflist, key=lambda font: font.name):
        # "Last Resort" has a placeholder box for every character.
        is_plain = font.style == "normal" and font.weight == 400 and "Last Resort" not in font.name
        if is_plain and has_char(font.fname):
            return font.name
    return None
