"""From a file's cells to features and labels."""

import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd

from skautkc._validation import list_labels
from skautkc._warn import warn_user
from skautkc._written import MEASURE, SPELLINGS, NumberFormat, Spelling
from skautkc.datasets._labels import (
    LABEL_HEADINGS,
    describe_unlabelled,
    find_unlabelled,
    text_array,
)
from skautkc.datasets._layout import (
    LAYOUT_ADVICE,
    Body,
    Head,
    find_blank_samples,
    find_margins,
    find_subtotals,
)
from skautkc.datasets._notation import Reading
from skautkc.datasets._request import Contents, Request, as_slice, fold, shorten


def read_table(request: Request) -> Contents:
    head = Head(request)
    columns = head.columns
    features, target = columns.choose(request)
    _check_alignment(head)
    as_written = {columns.find(key) for key in (*request.text_columns, target) if key is not None}
    body = Body(head, as_written)

    labels = None if target is None else text_array(*body.texts[target])
    is_unlabelled = np.zeros(len(body.lines), bool) if labels is None else find_unlabelled(labels)
    readings = {}
    for position in sorted(set(body.texts).intersection(features) - as_written):
        distinct, codes = body.texts[position]
        deciding = np.flatnonzero(np.bincount(codes[~is_unlabelled]))
        readings[position] = body.notation.read(distinct, deciding)
        body.numbers[:, position] = readings[position].numbers[codes]

    keep, margins = body.n_filled > 0, find_margins(body, is_unlabelled, target)
    keep[margins] = False
    if (ragged := np.flatnonzero(keep & (body.n_cells != head.width))).size:
        raise ValueError(
            f"{request.path}, line {body.lines[ragged[0]]} has {body.n_cells[ragged[0]]} cells, "
            f"but the table has {head.width}. Every row needs the same number, and quotes around "
            f"any cell that holds the separator.{LAYOUT_ADVICE}"
        )
    left_out = []
    if lines := sorted([*head.left_out, *body.repeats, *body.lines[margins]]):
        listed = list_labels(np.array(lines))
        left_out.append(f"what is no sample, such as a title, total or footer (line {listed})")
    if labels is None or not features:
        keep |= find_blank_samples(body, keep)
    elif (keep & is_unlabelled).any():
        left_out.append(describe_unlabelled(is_unlabelled[keep], body.lines[keep], request, "line"))
        keep &= ~is_unlabelled
    body.keep_rows(keep)
    if subtotals := body.lines[find_subtotals(body.numbers)].tolist():
        warn_user(
            f"{request.path}: lines {subtotals[0]} and {subtotals[1]} each sum the rows above "
            "them, but are loaded as samples. If the file has subtotals, remove them all."
        )

    if target is not None:
        labels = text_array(*body.texts[target])
        is_count = columns.may_be_index(target) and "".join(labels).isdecimal()
        if is_count and len(set(labels)) == len(labels):
            raise ValueError(
                f"{request.path}: column {target} is a saved row index, not labels. Pass "
                f"drop=[{target}] and another target=."
            )
    if request.columns is None and head.names:
        features = _without_unnamed(features, body, left_out)
    readings = {i: _settled(i, reading, body) for i, reading in readings.items()}
    for mark in request.na_values:  # one that was passed as a float has a point in any file
        if (number := NumberFormat("," if "," in mark else ".").read(mark)) is not None:
            body.numbers[body.numbers == number] = np.nan
    names = columns.feature_names(features, request)
    data = _frame(body, features, names, readings) if request.as_frame else _take(body, features)
    return Contents(data, labels, names, left_out)


def read_labels(request: Request, n_rows: int) -> Contents:
    """A file of labels. A heading and a label are both text, so the count must tell them apart."""
    is_known = request.header is not None or bool(request.names)
    contents = read_table(request if is_known else replace(request, header=False))
    labels = np.asarray(contents.target)
    filled = labels[~find_unlabelled(labels)]
    first, *others = filled.tolist() or [""]
    read = NumberFormat().read
    if not is_known and first not in others and read(first) is None:
        if fold(first) in LABEL_HEADINGS or (others and None not in map(read, others)):
            return read_labels(replace(request, header=True), n_rows)
        if n_rows in (len(labels) - 1, len(filled) - 1):
            raise ValueError(
                f"{request.path}: {shorten(first)!r} may be a header or the first label, and the "
                "labels could be one row off. Pass it as target= if it is a header, or else "
                "header=False."
            )
    return replace(contents, target=filled if len(filled) == n_rows else labels)


def _check_alignment(head: Head) -> None:
    """Look for signs that cells stand in other columns than they seem to."""
    rows, request, last = head.samples, head.request, head.width - 1
    has_holes = head.delimiter == " " and any("" in row[: head.width] for row in rows)
    if has_holes and len({len(row) - row.count("") for row in rows}) == 1:
        raise ValueError(
            f"{request.path}: the columns are aligned with spaces, so delimiter=' ' would shift "
            r"values into other columns. Pass delimiter=r'\s+'."
        )
    # Without a header, a last column with no labels in it looks like a trailing separator.
    may_be_shifted = request.target == -1 and not head.names and len(rows[0]) > head.width
    if may_be_shifted and any(re.search(r"\d[.,]0*[1-9]", "".join(row[last:])) for row in rows):
        raise ValueError(
            f"{request.path}: the last column is empty, and column {last} holds fractions. Pass "
            f"target={last} if those are the labels, or no target if the file has none."
        )


def _without_unnamed(features: list[int], body: Body, left_out: list[str]) -> list[int]:
    """Leave out a saved index, which may give away the order of the classes, and empty columns."""
    unnamed, unwanted = filter(body.head.columns.may_be_index, range(body.head.width)), set()
    for count, position in enumerate(unnamed):
        numbers = body.numbers[:, position]
        if count == position and position in features and np.array_equal(numbers, numbers.round()):
            left_out.append(f"a saved row index (column {position})")
            unwanted.add(position)
        elif position not in body.texts and np.isnan(numbers).all():
            unwanted.add(position)
    return [position for position in features if position not in unwanted] or features


def _settled(position: int, reading: Reading, body: Body) -> Reading:
    """Now that only samples are left in a column, a word makes it text, and doubt is an error."""
    text, request = body.texts[position], body.head.request
    where = f"{request.path}, {body.head.columns.describe(position)}"
    if not (words := np.flatnonzero(reading.is_word[text.codes])).size:
        if reading.doubt:
            raise ValueError(f"{where}: {reading.doubt}. Pass decimal='.' or decimal=','.")
        if not request.as_frame and MEASURE.fullmatch(unit := reading.spelling.unit):
            raise ValueError(
                f"{where} has the unit {unit!r}. An array cannot keep it, so a file in another "
                "unit would go unnoticed. Pass as_frame=True."
            )
        return reading
    cell = shorten(text.cells[text.codes[words[0]]])
    fault = f"{where}, line {body.lines[words[0]]}: {cell!r} is not a number"
    advice = "Correct it, or pass na_values= if it marks a missing value."
    if not request.as_frame:
        raise ValueError(
            f"{fault}. {advice} If the whole column is text, pass as_frame=True, make it the "
            f"target= or leave it out with drop=.{LAYOUT_ADVICE}"
        )
    if np.isfinite(reading.numbers).sum() > reading.is_word.sum():
        warn_user(
            f"{fault}, so the whole column is loaded as text. {advice} If it is text, name it in "
            "text_columns=."
        )
    return reading._replace(dtype=object)


def _take(body: Body, positions: list[int]) -> np.ndarray:
    """Some columns' numbers. A few are copied, so that the others' memory is freed."""
    is_most = 2 * len(positions) > body.head.width
    return body.numbers[:, as_slice(positions) if is_most else positions]


def _frame(
    body: Body, features: list[int], names: list[str], readings: dict[int, Reading]
) -> pd.DataFrame:
    """Its `attrs` note units and marks, so that a model can tell when a later file has others."""
    floats, integers, others, spellings = [], [], {}, {}
    for position, name in dict(zip(features, names, strict=True)).items():
        numbers = body.numbers[:, position]
        dtype: type = float if body.signs["fraction"][position] else int
        if position in body.texts:
            dtype = readings[position].dtype if position in readings else object
            if dtype in (int, float) or (dtype is bool and np.isnan(numbers).any()):
                spellings[name] = readings[position].spelling
        elif body.signs["respelt"][position]:
            spellings[name] = Spelling(body.notation.plain_mark)
        if dtype is object:
            text, gaps = body.texts[position], {"", *body.head.request.na_values}
            cells = [np.nan if cell.strip() in gaps else cell for cell in text.cells]
            others[position] = pd.Series(np.array(cells, object)[text.codes]).infer_objects()
        elif dtype is bool:
            others[position] = pd.Series(numbers).astype("boolean" if name in spellings else bool)
        elif dtype is int and ((numbers == numbers.round()) & (abs(numbers) < 2**53)).all():
            integers.append(position)
        else:
            floats.append(position)
    parts = [
        pd.DataFrame(_take(body, floats), columns=floats, copy=False),
        pd.DataFrame(_take(body, integers).astype(np.int64), columns=integers, copy=False),
        pd.DataFrame(others),
    ]
    del numbers, body.numbers  # so that the frame's order does not need room for a third copy
    frame = pd.concat([part for part in parts if part.shape[1]], axis=1)[features]
    frame.attrs = {SPELLINGS: json.dumps(spellings)} if spellings else {}  # pandas copies it often
    return frame
