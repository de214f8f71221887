"""The per-class report as a table that fits a terminal."""

import unicodedata
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import accumulate

_RIVALS_TITLE, _UNSEEN = "most often outranked by", "unseen: it has no scores"
_OWN_LINE = "    outranked by "
_NARROWEST_NAME = 12


@dataclass(frozen=True)
class ReportRow:
    label: Hashable
    numbers: dict[str, float]
    rivals: Sequence[tuple[Hashable, float]] = ()
    is_unseen: bool = False

    def as_dict(self) -> dict[str, object]:
        unseen = {"unseen": True} if self.is_unseen else {}
        return {**self.numbers, "outranked_by": dict(self.rivals), **unseen}


def format_report(
    classes: list[ReportRow], averages: list[ReportRow], n_hidden: int, digits: int, width: int
) -> str:
    rows = [*classes, *averages]
    title, *lines = _table(rows, digits, width)
    notes = [_note(row) for row in rows]
    notes_title = _RIVALS_TITLE if any(row.rivals for row in rows) else ""
    if _width(title) + 2 + max(map(_width, [notes_title, *notes])) <= width:
        title = f"{title}  {notes_title}".rstrip()
        lines = [f"{line}  {note}".rstrip() for line, note in zip(lines, notes, strict=True)]
    else:
        lines = [
            "\n".join([line, *_note_lines(row, width)])
            for line, row in zip(lines, rows, strict=True)
        ]
    hidden = [f"... and {n_hidden} more, none worse (limit=None lists all)"] if n_hidden else []
    return "\n".join([title, *lines[: len(classes)], *hidden, "", *lines[len(classes) :]])


def _table(rows: list[ReportRow], digits: int, width: int) -> list[str]:
    """The titles, then each row's name and numbers, in lines of equal width."""
    whole = all(row.numbers["support"].is_integer() for row in rows)
    columns = []
    for key in rows[0].numbers:
        places = 0 if key == "support" and whole else digits
        cells = [f"{row.numbers[key]:.{places}f}" if key in row.numbers else "" for row in rows]
        cells.insert(0, key.replace("top_", "top-").replace("autkc_", "AUTKC@"))
        size = max(map(len, cells))
        columns.append([cell.rjust(size) for cell in cells])
    room = width - sum(len(column[0]) + 2 for column in columns)
    names = ["class", *(_shorten(str(row.label), room) for row in rows)]
    size = max(map(_width, names))
    padded = [name + " " * (size - _width(name)) for name in names]
    return ["  ".join(cells) for cells in zip(padded, *columns, strict=True)]


def _note(row: ReportRow) -> str:
    rivals = ", ".join(f"{name} ({_percent(share)})" for name, share in row.rivals)
    return _UNSEEN if row.is_unseen else rivals


def _note_lines(row: ReportRow, width: int) -> list[str]:
    """The note below its row: on one line if it fits, or else on one for each rival."""
    if row.is_unseen:
        return [f"    {_UNSEEN}"]
    if row.rivals and _width(_OWN_LINE + _note(row)) <= width:
        return [_OWN_LINE + _note(row)]
    room = width - len(_OWN_LINE) - len(" (100%)")
    return [
        f"{_OWN_LINE}{_shorten(str(name), room)} ({_percent(share)})" for name, share in row.rivals
    ]


def _percent(share: float) -> str:
    return f"{share:.0%}" if share > 0.005 else "<1%"


def _shorten(text: str, room: int) -> str:
    """Cut from the middle, because similar names tend to differ at one end or the other."""
    room = max(room, _NARROWEST_NAME)
    if _width(text) <= room:
        return text
    tail = room // 3
    return f"{_start(text, room - tail - 3)}...{_start(text[::-1], tail)[::-1]}"


def _start(text: str, room: int) -> str:
    return text[: sum(used <= room for used in accumulate(map(_width, text)))]


def _width(text: str) -> int:
    """Columns in a terminal: two for a Chinese character, none for an accent."""
    spacing = (char for char in text if unicodedata.category(char) not in ("Mn", "Me", "Cf"))
    return sum(2 if unicodedata.east_asian_width(char) in ("W", "F") else 1 for char in spacing)
