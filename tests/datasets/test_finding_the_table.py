"""What surrounds a table is left out, and a sample never is."""

import csv
import warnings

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from skautkc.datasets import load_features

pytestmark = pytest.mark.filterwarnings("error")

HEADER = "day,item,price,count,team\n"
ROWS = [
    "2024-07-16,Red lamp,16.5,5,sales\n",
    "2024-04-21,Oak table,394.25,3,repairs\n",
    "2024-02-07,Steel shelf,41.75,6,sales\n",
    "2024-03-09,Blue chair,28.5,2,repairs\n",
]
BODY = "".join(ROWS)
SURROUNDED = {
    "title": ("Bericht,,,,\n,,,,\n" + HEADER + BODY, "1"),
    "short title": ("team\n" + HEADER + BODY, "1"),
    "metadata": ("Exported,2021-01-21\nRows,4\n\n" + HEADER + BODY, "1, 2"),
    "sep line": ("sep=;\n" + (HEADER + BODY).replace(",", ";"), "1"),
    "two-row header": ("Details,,Values,Values,\n" + HEADER + BODY, "1"),
    "units": (HEADER + ",,EUR,-,\n" + BODY, "2"),
    "survey": (
        HEADER + "When,What,Cost,Number,Who\n" + ",".join(['{"id":7}'] * 5) + "\n" + BODY,
        "2, 3",
    ),
    "total": (HEADER + BODY + "合計,,481,16,\n", "6"),
    "total named among the labels": (HEADER + BODY + ",,481,16,Summe\n", "6"),
    "total on top": (HEADER + ",All,481,16,\n" + BODY, "2"),
    "footer": (HEADER + BODY + "Exported by SAP,,,,\n", "6"),
    "short footers": (HEADER + BODY + "\nPrinted,today\nPage 1\n", "7, 8"),
    "header again": (HEADER + "".join(ROWS[:2]) + "\ufeff" + HEADER + "".join(ROWS[2:]), "4"),
}


@pytest.mark.parametrize("target", ["team", -1, None])
@pytest.mark.parametrize(("content", "lines"), SURROUNDED.values(), ids=SURROUNDED)
def test_one_warning_lists_what_is_left_out(write, content, lines, target):
    clean = load_features(write(HEADER + BODY), target=target, as_frame=True)
    with pytest.warns(UserWarning, match=rf"left out .*\(line {lines}\)") as caught:
        loaded = load_features(write(content), target=target, as_frame=True)
    assert len(caught) == 1
    assert_frame_equal(loaded.data, clean.data)
    np.testing.assert_array_equal(loaded.target, clean.target)


def test_a_title_above_nothing_but_text(write):
    with pytest.warns(UserWarning, match="line 1"):
        frame = load_features(write("Survey\n\ntext,kind\nhello,a\nbye,b\n"), as_frame=True).data
    assert frame.to_dict("list") == {"text": ["hello", "bye"], "kind": ["a", "b"]}


def test_a_label_that_is_passed_as_the_target_is_no_header(write):
    with pytest.raises(ValueError, match="no column named 'b'"):
        load_features(write("text,kind\nhello,a\nbye,b\nhi,a\n"), target="b", as_frame=True)


ANIMALS = "cat,4,6\ndog,5,2\ncat,1,5\n"


@pytest.mark.parametrize(
    ("content", "argument"),
    [
        (ANIMALS + "Source: x,,\n", "skip_footer"),
        ("cat,40\ndog,50\ncat,10\nTotal,100\n", "skip_footer"),
        ("Animals,,\n" + ANIMALS, "skip_rows"),
    ],
)
def test_doubt_is_an_error_that_names_both_ways_out(write, content, argument):
    file, arguments = write(content), {"target": 0, "header": False}
    with pytest.raises(ValueError, match=f"{argument}=1.*{argument}=0"):
        load_features(file, **arguments)
    assert len(load_features(file, **arguments, **{argument: 1}).data) == 3
    assert len(load_features(file, **arguments, **{argument: 0}).data) == 4


@pytest.mark.parametrize(
    "content",
    [
        ANIMALS + "Total,3,7\n",
        ANIMALS + "dog,,\n",
        ANIMALS + "dog,10,13\n",
        "a,1\nb,2\nc,3\n",
        "a,1,0,0\nb,0,1,0\nc,0,0,1\nd,1,0,0\n",
        "".join(f"c{row},{'' if row % 2 else row},\n" for row in range(20)),
    ],
)
def test_ordinary_rows_at_the_ends_load_without_a_word(write, content):
    assert len(load_features(write(content), target=0, header=False).data) == content.count("\n")


@pytest.mark.parametrize(
    ("content", "target"),
    [
        ("age,job\n34,nurse\n55,cook\n21,clerk\n90+,\n", None),
        ("age,income\n90+,refused\n34,200\n55,300\n21,100\n", None),
        ("age,income\nrefused,refused\n34,200\n55,300\n21,100\n", None),
        ("size,colour\nm,\n10,red\n12,blue\n14,red\n", None),
        ("a,b,c,y\nchair,50,1,a\ntable,100,1,a\nlamp,150,1,b\nsofa,300,3,c\n", "y"),
        ("id,answer\nR38,nurse\nR39,cook\nR40,\n", None),
        ("id,a,b,c,d\nR1,,,,\nR2,1,2,3,4\nR3,5,6,7,8\nR4,,,,\n", None),
    ],
)
def test_odd_samples_are_kept(write, content, target):
    with warnings.catch_warnings(action="ignore"):  # of words among numbers
        loaded = load_features(write(content), target=target, as_frame=True)
    assert len(loaded.data) == content.count("\n") - 1


def test_subtotals_between_the_samples_are_pointed_out(write):
    rows = [*ROWS[:2], ",,410.75,8,All sales\n", *ROWS[2:], ",,70.25,8,All repairs\n", ROWS[0]]
    with pytest.warns(UserWarning, match="lines 4 and 7 each sum the rows above"):
        loaded = load_features(write(HEADER + "".join(rows)), target="team", as_frame=True)
    assert len(loaded.data) == 7


@pytest.mark.parametrize("asked", [{"target": "tema"}, {"target": "team", "drop": "idd"}])
def test_a_misspelt_name_under_a_title_is_the_one_that_the_error_names(write, asked):
    with pytest.raises(ValueError, match=r"no column named '(tema|idd)'. Its columns are .*'team'"):
        load_features(write("Export of December\n" + HEADER + BODY), as_frame=True, **asked)


def test_the_total_of_one_long_column_is_left_out_of_a_file_without_labels(write):
    values = [round(3.17 * n + 0.5, 2) for n in range(30)]
    rows = "".join(f"item {n},north,{value}\n" for n, value in enumerate(values))
    with pytest.warns(UserWarning, match="line 32"):
        loaded = load_features(
            write(f"what,where,cost\n{rows}Total,,{sum(values):.2f}\n"), as_frame=True
        )
    assert loaded.data["cost"].tolist() == values


def test_a_control_character_among_numbers_is_found_in_its_line(write):
    with pytest.raises(ValueError, match=r"line 3: .* is not a number"):
        load_features(write("a,b\n1,5\n1\x1f2,6\n3,7\n"))


def test_small_numbers_that_add_up_by_chance_are_no_subtotals(write):
    assert len(load_features(write("n\n1\n2\n3\n4\n5\n9\n2\n")).data) == 7


def test_a_header_that_only_repeats_has_no_rows(write):
    with pytest.raises(ValueError, match="no rows of data"):
        load_features(write(HEADER * 2), target="team")


def test_a_second_header_is_no_sample(write):
    with pytest.raises(ValueError, match=r"line 2 could be a sample.*skip_rows=0"):
        load_features(write(HEADER + "When,What,Cost,Number,Who\n" + BODY), target="team")


@st.composite
def tables_with_an_odd_end(draw):
    """Samples, of which the first or last has gaps, stray words or sums, and any class or none."""
    kinds = draw(st.lists(st.sampled_from(["text", "round", "price"]), min_size=1, max_size=5))
    random = np.random.default_rng(draw(st.integers(0, 99)))
    make = {
        "text": lambda: f"item {random.integers(1000)}",
        "round": lambda: 50 * int(random.integers(5)),
        "price": lambda: int(random.integers(9999)) / 4,
    }
    rows = [
        [*(make[kind]() for kind in kinds), "ab"[row % 2]] for row in range(draw(st.integers(3, 9)))
    ]
    words = st.sampled_from(["n/a", "90+", "refused", "see note", "Total", "m"])
    columns = list(zip(kinds, zip(*rows, strict=True), strict=False))
    odd = {
        "one cell": [draw(words | st.just(make[kinds[0]]())), *[""] * (len(kinds) - 1)],
        "words": [draw(words) for _ in kinds],
        "sums": [make[kind]() if kind == "text" else sum(cells) for kind, cells in columns],
        "any": [draw(words | st.sampled_from(["", 0, 1e9, make[kind]()])) for kind in kinds],
    }
    oddity = draw(st.sampled_from(list(odd)))
    # Sums with no label are a total, as far as anyone can tell.
    label = draw(st.sampled_from(["a", "rare", "Total"] + [""] * 3 * (oddity != "sums")))
    rows.insert(draw(st.sampled_from([0, len(rows)])), [*odd[oddity], label])
    return rows


@settings(max_examples=120)
@given(
    tables_with_an_odd_end(), st.sampled_from(["named", "by position", "no target", "no header"])
)
def test_an_odd_sample_is_never_dropped(tmp_path_factory, rows, way):
    assume(any(cell != "" for cell in rows[0]) and any(cell != "" for cell in rows[-1]))
    file = tmp_path_factory.getbasetemp() / "odd.csv"
    header = [*(f"x{position}" for position in range(len(rows[0]) - 1)), "y"]
    with file.open("w", newline="") as stream:
        csv.writer(stream).writerows(rows if way == "no header" else [header, *rows])
    target = {"named": "y", "no target": None}.get(way, -1)
    arguments = {
        "target": target if rows[0][-1] and rows[-1][-1] else None,
        "header": False if way == "no header" else None,
    }
    try:
        with warnings.catch_warnings(action="ignore"):  # of words among numbers
            loaded = load_features(file, as_frame=True, **arguments)
    except ValueError as error:
        assert "skip_" in str(error)  # noqa: PT017
    else:
        labels = loaded.data.iloc[:, -1].fillna("") if loaded.target is None else loaded.target
        assert labels.tolist() == [row[-1] for row in rows]


def test_the_shared_exports(real_data):
    folder = real_data.parent / "files"
    clean = load_features(folder / "orders-clean.csv", target="team", as_frame=True)
    names = "title-rows metadata-rows sep-line two-row-header units-row total-row footer "
    names += "footer-short header-repeated saved-index space-after-separator decimal-comma "
    names += "thousands-commas thousands-points thousands-spaces units-in-cells label-value-case"
    for name in ["orders.xlsx", *(f"orders-{name}.csv" for name in names.split())]:
        with warnings.catch_warnings(action="ignore"):
            loaded = load_features(folder / name, target="team", as_frame=True)
        assert_frame_equal(loaded.data, clean.data)
        assert loaded.target.equals(clean.target)
