import bz2
import csv
import gzip
import io
import lzma
import subprocess
import sys
import tempfile
import warnings
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from skautkc.datasets import _layout, load_features

pytestmark = pytest.mark.filterwarnings("error")

HEADER = "length,mass,kind\n"
BODY = "1.5,20,café\n-2,,NA\n3e2,7.25,007\n4,1,None\n"
CLEAN = HEADER + BODY
X = [[1.5, 20], [-2, np.nan], [300, 7.25], [4, 1]]
LABELS = ["café", "NA", "007", "None"]


def assert_clean(loaded, names=("length", "mass")):
    assert_array_equal(loaded.data, np.array(X), strict=True)
    assert loaded.target.tolist() == LABELS
    assert loaded.target_names.tolist() == sorted(LABELS)
    assert loaded.feature_names == list(names)


def quote_all(text):
    return "".join('"' + line.replace(",", '","') + '"\n' for line in text.splitlines())


SAVED_AS = {
    "clean": lambda text: text,
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "bars": lambda text: text.replace(",", "|"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "mixed line endings": lambda text: text.replace("\n", "\r\n", 2),
    "no last newline": lambda text: text.rstrip(),
    "quotes": quote_all,
    "spaces in an empty cell": lambda text: text.replace(",,", ",   ,"),
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n"),
    "rows of spaces": lambda text: text.replace("\n", "\n  \n", 2),
    "rows of separators": lambda text: text.replace("\n", "\n,,\n", 2) + '"","",""\n',
    "trailing separator": lambda text: text.replace("\n", ",\n"),
    "trailing separators": lambda text: text.replace("\n", ",,,\n"),
    "trailing separator in the first row": lambda text: text.replace("\n", ",\n", 1),
    "trailing separator below it": lambda text: text.replace("\n", ",\n").replace(",\n", "\n", 1),
    "spaces after separators": lambda text: quote_all(text).replace('","', '", "'),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "a mark for the gap": lambda text: text.replace(",,", ",#DIV/0!,"),
    "all at once": lambda text: "\ufeff" + text.replace(",", ";").replace("\n", ";\r\n;;;\r\n"),
}


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_a_file_as_people_save_it_gives_the_clean_result(write, save):
    assert_clean(load_features(write(save(CLEAN)), target="KIND"))
    assert_clean(load_features(write(save(CLEAN)), target=-1))
    assert_clean(load_features(write(save(BODY)), target=-1), names=["x0", "x1"])


@pytest.mark.parametrize("target", ["kind", -1])
@pytest.mark.parametrize(
    ("content", "remedy"),
    [
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (CLEAN.replace(",", " "), {"delimiter": " "}),
        (CLEAN.replace(",,", ",k.A.,"), {"na_values": "k.A."}),
        (CLEAN + "Printed,today,at,noon\n", {"skip_footer": 1}),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_an_error_names_the_argument_that_settles_it(write, content, remedy, target):
    file = write(content)
    with pytest.raises(ValueError, match=f"{next(iter(remedy))}="):
        load_features(file, target=target)
    assert_clean(load_features(file, target=target, **remedy))


def test_decimal_commas_without_a_header_are_not_split_at_the_comma(write):
    data, y = load_features(write("1,5;2,5;cat\n2,5;0,5;dog\n"), target=-1, return_X_y=True)
    assert (data.tolist(), y.tolist()) == ([[1.5, 2.5], [2.5, 0.5]], ["cat", "dog"])


@pytest.mark.parametrize("delimiter", ["::", "§", ", "])
def test_other_delimiters(write, delimiter):
    for text in (CLEAN, quote_all(CLEAN)):
        file = write(text.replace(",", delimiter))
        assert_clean(load_features(file, target=-1, delimiter=delimiter))


def test_commas_in_a_single_column_of_text(write):
    texts = ["Hello", "Yes, please", "No", "Thanks", "Bye"]
    assert (
        load_features(write("\n".join(["text", *texts])), as_frame=True).data["text"].tolist()
        == texts
    )


@pytest.mark.parametrize("as_frame", [False, True])
@pytest.mark.parametrize(
    ("content", "numbers"),
    [
        ("a;b\n1,5;x\n1.200;y\n", [1.5, 1200]),
        ("a;b\n1.200;0,5\n44;1,25\n", [1200, 44]),
        ("a;b\n1.200;0.5\n4.125;1.25\n", [1.2, 4.125]),
        ("a,b\n1.623,1\n44,2\n", [1.623, 44]),
        ("a\tb\n1.623\t1.5\n2.090\t2\n", [1.623, 2.09]),
        ('a,b\n$950,1\n"$1,200",1\n"$12,500",2\n', [950, 1200, 12500]),
        ('a,b\n"1,200",0.5\n950,1.5\n', [1200, 950]),
        ('a,b\n"$1,200.50",1\n-$3,2\n', [1200.5, -3]),
        ("a;b\n12,5 €;1\nn/a;2\n3 €;2\n", [12.5, np.nan, 3]),
    ],
)
def test_each_column_has_one_format(write, content, numbers, as_frame):
    data = load_features(write(content), columns="a", as_frame=as_frame).data
    assert_array_equal(np.ravel(data), numbers)


@pytest.mark.parametrize("as_frame", [False, True])
@pytest.mark.parametrize(
    "content",
    [
        "a;y\n1.623;x\n2.500;z\n",
        "a\ty\n1.623\tx\n",
        "a;rank;y\n1.623;1.;x\n",
        "a,y\n1.623,x\n44,x\n2.090,z\n",
    ],
)
def test_a_doubtful_point_is_an_error_with_both_readings(write, content, as_frame):
    file, arguments = write(content), {"target": "y", "columns": "a", "as_frame": as_frame}
    with pytest.raises(ValueError, match=r"column 'a'.*may be 1\.623 or 1623.*decimal="):
        load_features(file, **arguments)
    assert np.ravel(load_features(file, decimal=".", **arguments).data)[0] == 1.623
    assert np.ravel(load_features(file, decimal=",", **arguments).data)[0] == 1623


def test_a_padded_title_is_not_taken_for_a_header(write):
    file = write("Survey,,\n" + BODY)
    with pytest.raises(ValueError, match="skip_rows="):
        load_features(file, target=-1)
    assert_clean(load_features(file, target=-1, skip_rows=1), names=["x0", "x1"])


@pytest.mark.parametrize("first_row", ["2019,2020,label", "0,1,2", "0,1,y"])
def test_a_header_of_numbers_is_not_taken_for_a_sample(write, first_row):
    file = write(f"{first_row}\n0.5,1.5,cat\n2.5,3.5,dog\n")
    with pytest.raises(ValueError, match="header=True or header=False"):
        load_features(file, target=-1)
    assert len(load_features(file, target=-1, header=True).data) == 2
    assert len(load_features(file, target=-1, header=False).data) == 3


def test_a_first_sample_of_missing_marks_is_not_taken_for_a_header(write):
    assert load_features(write("NA,NA,cat\n1,2,dog\n"), target=-1).target.tolist() == ["cat", "dog"]


def test_an_empty_label_column_does_not_turn_a_feature_into_labels(write):
    file = write("1,2.5,\n3,4.5,\n")
    with pytest.raises(ValueError, match="last column is empty"):
        load_features(file, target=-1)
    assert load_features(file).data.tolist() == [[1, 2.5], [3, 4.5]]
    assert load_features(file, target=1).target.tolist() == ["2.5", "4.5"]


def test_a_last_column_that_is_rarely_filled_is_kept(write):
    data = load_features(write("a,1,\n" * 3000 + "b,1,5\n"), target=0).data
    assert data.shape == (3001, 2)
    assert data[-1, 1] == 5


@pytest.mark.parametrize("cell", ["abc", "3_12", "5%", "0x10", "true", "2024-01-02"])
def test_text_among_numbers_is_an_error_with_its_row_and_column(write, cell):
    file = write("a,b,y\n\n" + "1,2,cat\n" * 3000 + f"1,{cell},cat\n")
    with pytest.raises(ValueError, match=rf"column 'b', line 3003: '{cell}' is not"):
        load_features(file, target="y")


@pytest.mark.parametrize("cell", ["", '""', "  "])
def test_rows_without_a_label_are_left_out_and_counted(write, cell):
    file = write(f"a,y\n1,cat\nto do,{cell}\n3,dog\n4,{cell}\n")
    with pytest.warns(UserWarning, match=r"2 of 4 rows, which have no label \(line 3, 5\)"):
        data, y = load_features(file, target="y", return_X_y=True)
    assert (data.tolist(), y.tolist()) == ([[1], [3]], ["cat", "dog"])
    with pytest.raises(ValueError, match="every label is missing"):
        load_features(write(f"a,y\n1,{cell}\n"), target="y")


@pytest.mark.parametrize("null", ["NA", "NULL", "#N/A", "nan"])
def test_a_null_among_numeric_codes_is_no_class(write, null):
    file = write(f"a,y\n1,010\n2,{null}\n3,2.1\n")
    with pytest.warns(UserWarning, match="1 of 3 rows, which have no label"):
        data, y = load_features(file, target="y", return_X_y=True)
    assert (data.tolist(), y.tolist()) == ([[1], [3]], ["010", "2.1"])
    assert load_features(file, target="y", text_columns="y").target[1] == null


@pytest.mark.parametrize("labels", [["NA", "EU", "None"], ["None", "1", "2"], ["NA", "NA"]])
def test_a_word_that_may_be_a_class_stays_one(write, labels):
    file = write("a,y\n" + "".join(f"0.5,{label}\n" for label in labels))
    assert load_features(file, target="y").target.tolist() == labels


@pytest.mark.parametrize("position", [1, 3000])
@pytest.mark.parametrize("row", ["1,2", "1,2,cat,9", '1,2,"cat'])
def test_a_malformed_row_is_never_skipped_or_padded(write, row, position):
    rows = ["a,b,y"] + ["1,2,cat"] * 3000
    rows.insert(position, row)
    with pytest.raises(ValueError, match=rf"line {position + 1} has"):
        load_features(write("\n".join(rows)), target="y")


@pytest.mark.parametrize("label", ["Cat", "CAT ", "cat.", "\uff43\uff41\uff54"])
def test_a_class_takes_its_commonest_spelling(write, label):
    file = write(f"a,y\n1,{label}\n2,cat\n3,cat\n4, dog\n")
    with pytest.warns(UserWarning, match=f"'{label}' as 'cat'.*text_columns=") as caught:
        assert load_features(file, target="y").target.tolist() == ["cat", "cat", "cat", "dog"]
    assert caught[0].filename == __file__
    assert load_features(file, target="y", text_columns="y").target[0] == label


def test_columns_are_chosen_ordered_and_dropped(write):
    file = write("id,a,b,c,y\nu1,1,2,3,cat\nu2,4,5,6,dog\n")
    chosen = load_features(file, target="y", columns=["C", 1])
    assert (chosen.data.tolist(), chosen.feature_names) == ([[3, 1], [6, 4]], ["C", "a"])
    assert load_features(file, target=-1, drop=[0, "b"]).feature_names == ["a", "c"]


def test_a_file_without_labels_loads_for_prediction(write):
    loaded = load_features(write("a,b\n1,2\n"))
    assert (loaded.data.tolist(), loaded.target, loaded.target_names) == ([[1, 2]], None, None)


@pytest.mark.parametrize(
    ("content", "first_column"),
    [
        ("a,b\n1,2\n,\n3,4\n,\n", [1, np.nan, 3]),
        ("a,b\n1,2\n\n3,4\nnan,nan\n", [1, 3, np.nan]),
        ("a\n\n1\n2\n\n3\n\n", [np.nan, 1, 2, np.nan, 3]),
        ('a\n1\n""\n3\n""\n', [1, np.nan, 3, np.nan]),
        ("a\r\r\n1\r\r\n2\r\r\n3\r\r\n", [1, 2, 3]),
    ],
)
def test_rows_for_prediction_line_up_with_the_file(write, content, first_column):
    assert_array_equal(load_features(write(content)).data[:, 0], first_column)


def test_what_pandas_saves(tmp_path):
    frame = pd.DataFrame({"a": [0.1, np.nan], "flag": [True, False], "y": ["x", "z"]})
    frame.to_csv(tmp_path / "frame.csv")
    with pytest.warns(UserWarning, match="left out a saved row index"):
        assert load_features(tmp_path / "frame.csv", target=-1).feature_names == ["a", "flag"]
    data = load_features(tmp_path / "frame.csv", target="y", drop=0).data
    assert_array_equal(data, [[0.1, 1], [np.nan, 0]])


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("width", [1, 2, 4, 64])
@pytest.mark.parametrize("dtype", [float, int])
@pytest.mark.parametrize("target", [None, "appended", "numbered"])
def test_pandas_numbered_columns_never_pass_for_a_sample(tmp_path, index, width, dtype, target):
    data = np.random.default_rng(0).uniform(0, 9, (30, width)).astype(dtype)
    frame, file = pd.DataFrame(data), tmp_path / "X.csv"
    if target:
        frame["y" if target == "appended" else width] = ["cat", "dog"] * 15
    frame.to_csv(file, index=index)
    arguments = {"target": -1} if target else {}
    with pytest.raises(ValueError, match="header=True"):
        load_features(file, **arguments)
    loaded = load_features(file, header=True, drop=[0] if index else None, **arguments)
    assert_array_equal(loaded.data, data)


@pytest.mark.parametrize(
    ("header", "arguments"),
    [(",0,1,2", {"columns": [3, 2]}), ("0,2,5,6", {}), ("1,2,3,4", {}), (",0,1,2", {"target": 0})],
)
def test_some_of_the_numbered_columns(write, header, arguments):
    with pytest.raises(ValueError, match="header=True"):
        load_features(write(f"{header}\n0,0.5,1.5,2.5\n1,3.5,4.5,5.5\n"), **arguments)


def test_a_first_sample_that_counts_up_by_chance_is_kept(write):
    assert len(load_features(write("0,1,cat\n1,1,dog\n1,0,cat\n"), target=-1).data) == 3


@pytest.mark.parametrize(
    "content", [",,a,y\n0,0,0.5,7\n0,1,1.5,8\n", "Unnamed: 0.1,a,y\n5,0.5,7\n1,1.5,8\n"]
)
def test_a_saved_index_is_left_out_unless_it_is_chosen(write, content):
    with pytest.warns(UserWarning, match="left out a saved row index"):
        assert load_features(write(content), target="y").feature_names == ["a"]
    assert load_features(write(content), target="y", columns=[0, "a"]).data.shape == (2, 2)


def test_a_saved_index_is_no_target(write):
    with pytest.raises(ValueError, match=r"row index.*drop=\[0\] and another target="):
        load_features(write(",y,a\n0,7,0.5\n1,8,1.5\n"), target=0)


@pytest.mark.parametrize("first", [1.5, -1, np.nan])
def test_what_savetxt_saves(tmp_path, first):
    data, file = [[first, 2], [first, 4]], tmp_path / "X.txt"
    np.savetxt(file, data)
    with pytest.raises(ValueError, match="delimiter=' '") as caught:
        load_features(file)
    assert "decimal=" not in str(caught.value)
    assert_array_equal(load_features(file, delimiter=" ").data, data)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["1", "1.0", "2"], "written as floats"),
        (["1.0", "2.0"], r"written as floats, such as '1\.0'"),
        ([f"{1:.18e}", f"{2:.18e}"], "written as floats.*fmt='%d'"),
    ],
)
def test_numbers_as_labels_stay_as_written_with_a_warning(write, labels, message):
    file = write("a,y\n" + "".join(f"0.5,{label}\n" for label in labels))
    with pytest.warns(UserWarning, match=message):
        assert load_features(file, target="y").target.tolist() == labels


def test_codes_that_look_like_numbers_get_no_warning(write):
    labels = [
        "250.0",
        "250.1",
        "250.10",
        "a",
        "A",
        "07",
        "7",
        str(2**60),
        str(2**60 + 1),
        "1e" + "9" * 30,
    ]
    file = write("a,y\n" + "".join(f"0.5,{label}\n" for label in labels))
    assert load_features(file, target="y").target.tolist() == labels


def test_na_values_may_be_numbers_and_leave_labels_alone(write):
    loaded = load_features(write("a,y\n-999,-999\n1,2\n"), target="y", na_values=[-999])
    assert_array_equal(loaded.data, [[np.nan], [1]])
    assert loaded.target.tolist() == ["-999", "2"]


def zipped(content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("data/table.csv", content)
        archive.writestr("__MACOSX/data/._table.csv", "")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [("gz", gzip.compress), ("BZ2", bz2.compress), ("xz", lzma.compress), ("zip", zipped)],
)
def test_compressed_files(write, suffix, compress):
    content, name = compress(CLEAN.encode()), f"table.csv.{suffix}"
    assert_clean(load_features(write(content, name), target="kind"))
    with pytest.raises(ValueError, match="cut short or damaged"):
        load_features(write(content[:-12], name), target="kind")


def test_names_are_never_patterns_or_sql(write):
    write("a,y\n9,other\n", "year=2020/a1.csv")
    name = "x'); DROP TABLE t; --"
    file = write(f'a,"{name}"\n1,cat\n', "year=2020/a[1].csv")
    loaded = load_features(file, target=name)
    assert (loaded.data.tolist(), loaded.target.tolist()) == ([[1]], ["cat"])


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        ("", {}, "no rows"),
        (HEADER, {"target": "kind"}, "no rows"),
        (CLEAN, {"target": "sort"}, "no column named 'sort'.*'length', 'mass', 'kind'"),
        (CLEAN, {"target": 3}, "no column 3"),
        (CLEAN, {"target": True}, "name or position"),
        (CLEAN, {"target": "kind", "columns": [0, 2]}, "cannot be a feature too"),
        (CLEAN, {"target": "kind", "drop": [0, 1]}, "no column is left"),
        (CLEAN, {"mmap": True}, "only to npy"),
        (CLEAN, {"encoding": "klingon"}, "encoding must"),
        (CLEAN, {}, "'café' is not a number.*target="),
        ("y,a,y\n1,2,3\n", {"target": "y"}, r"several columns.*\[0, 2\]"),
        ("1 1:0.5 2:1\n2 2:1\n", {}, "format='svmlight'"),
        (
            "% Iris\n\n@RELATION iris\n@attribute a real\n@data\n1,a\n",
            {"target": -1},
            "an ARFF file",
        ),
        (CLEAN, {"decimal": ",", "thousands": ","}, "thousands must"),
        (CLEAN, {"delimiter": '"'}, "delimiter must"),
        (CLEAN, {"text_columns": "kind"}, "with as_frame=True"),
        (CLEAN, {"sheet": 0}, "only to workbook"),
    ],
)
def test_bad_input(write, content, arguments, message):
    with pytest.raises(ValueError, match=message):
        load_features(write(content), **arguments)


def test_a_path_that_is_no_file(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.csv"):
        load_features(tmp_path / "absent.csv")
    with pytest.raises(IsADirectoryError, match="load_image_folder"):
        load_features(tmp_path)


@given(
    rows=st.lists(
        st.tuples(
            st.floats(),
            st.floats(),
            st.text("aB0é#'\\\",;|\t ", min_size=1, max_size=6).filter(str.strip),
        ),
        min_size=1,
        max_size=6,
    ),
    delimiter=st.sampled_from(",;\t|"),
)
def test_what_the_csv_module_writes_is_read_back_exactly(tmp_path_factory, rows, delimiter):
    file = tmp_path_factory.mktemp("table") / "table.csv"
    with file.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream, delimiter=delimiter).writerows([("a", "b", "y"), *rows])
    data, y = load_features(
        file, target="y", text_columns="y", skip_footer=0, skip_rows=0, return_X_y=True
    )
    assert_array_equal(data, [row[:2] for row in rows])
    assert y.tolist() == [row[2] for row in rows]


@pytest.mark.usefixtures("tiny_blocks")
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    labels=st.lists(st.text('a0,"\n\r é', min_size=1, max_size=4).filter(str.strip), min_size=1),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    ending=st.sampled_from(["\r\n", "\r\n\r\n"]),
)
def test_rows_are_the_same_wherever_the_blocks_end(tmp_path_factory, labels, quoting, ending):
    file = tmp_path_factory.mktemp("table") / "table.csv"
    with file.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream, quoting=quoting, lineterminator=ending)
        writer.writerows([("y", "a"), *zip(labels, range(len(labels)), strict=True)])
    data, y = load_features(file, target="y", text_columns="y", quoting=True, return_X_y=True)
    assert (data[:, 0].tolist(), y.tolist()) == (list(range(len(labels))), labels)


@pytest.mark.parametrize(
    "label", ["a\n;\nb", "a\n,\nb", "a\n \nb", "a\r\nb", "a\n\ufeffb", "a\nb;c\n"]
)
def test_quoted_cells_are_never_altered(write, label):
    assert load_features(
        write(f'a,y\n1,"{label}"\n'), target="y", text_columns="y"
    ).target.tolist() == [label]


def test_quotes_that_join_whole_rows_are_an_error(write):
    file = write('a\ty\n1\t"big\n2\tcat\n3\t12"\n4\tdog\n')
    with pytest.raises(ValueError, match=r"lines 2 to 4.*quoting=False"):
        load_features(file, target="y")
    assert len(load_features(file, target="y", quoting=True).data) == 2
    labels = load_features(file, target="y", quoting=False).target
    assert labels.tolist() == ['"big', "cat", '12"', "dog"]


def test_two_lines_are_joined_only_where_quotes_are_in_use(write):
    letter = 'text,y\n"Hello, Ann\nThanks",a\nfine,b\n'
    with pytest.raises(ValueError, match="lines 2 to 3"):
        load_features(write(letter), target="y", as_frame=True)
    assert len(load_features(write(letter + '"yes, do",a\n'), target="y", as_frame=True).data) == 3


def test_stray_quotes_are_kept_or_refused_but_never_dropped(write):
    assert load_features(write('a,y\n1,5" nail\n'), target="y").target.tolist() == ['5" nail']
    with pytest.raises(ValueError, match=r"line 2 has a quoted cell.*quoting=False"):
        load_features(write('a,y\n1,"big" cat\n'), target="y")


@pytest.mark.parametrize("mark", [-999, -999.0, "-999", "-9.99e2"])
@pytest.mark.parametrize("decimal", ".,")
def test_a_missing_mark_matches_however_the_number_is_written(write, mark, decimal):
    content = "a;b\n-999.0;1\n-999;-999.00\n2;-999.5\n".replace(".", decimal)
    data = load_features(write(content), na_values=mark, decimal=decimal).data
    assert_array_equal(data, [[np.nan, 1], [np.nan, np.nan], [2, -999.5]])


def test_the_advice_on_a_comma_in_a_number_names_both_readings(write):
    file = write('a,y\n"1,200",cat\n950,dog\n')
    with pytest.raises(ValueError, match=r"may be 1200 or 1\.2\. Pass decimal="):
        load_features(file, target="y")
    assert load_features(file, target="y", thousands=",").data.tolist() == [[1200], [950]]
    assert load_features(file, target="y", decimal=",").data.tolist() == [[1.2], [950]]


def test_thousands_come_in_groups_of_three(write):
    arguments = {"decimal": ",", "thousands": ".", "target": "y"}
    assert load_features(write("a;y\n1.200,5;cat\n"), **arguments).data.tolist() == [[1200.5]]
    with pytest.raises(ValueError, match=r"'1\.25' is not a number"):
        load_features(write("a;y\n1.25;cat\n"), **arguments)


@pytest.mark.parametrize("label", ["b", '"b"'])
@pytest.mark.parametrize("gap", ["  ", "     "])
def test_columns_that_are_aligned_with_spaces(write, gap, label):
    file = write(f"10.5{gap}2.5 a\n 1.5 20.5 {label}  \n")
    with pytest.raises(ValueError, match=r"aligned with spaces.*\\s\+"):
        load_features(file, target=-1, delimiter=" ")
    data, y = load_features(file, target=-1, delimiter=r"\s+", return_X_y=True)
    assert (data.tolist(), y.tolist()) == ([[10.5, 2.5], [1.5, 20.5]], ["a", "b"])


def test_a_footer_of_any_shape_can_be_skipped(write):
    file = write(CLEAN + '\n"Source: x\nPrinted, with care, in 2024, by y\n\n')
    assert_clean(load_features(file, target="kind", skip_footer=2))


@pytest.mark.parametrize("name", ["table.csv", "table.parquet"])
def test_one_long_label_does_not_widen_the_others(tmp_path, name):
    frame = pd.DataFrame({"a": 0.5, "y": ["x" * 2000, *map(str, range(5000))]})
    frame.to_csv(tmp_path / "table.csv", index=False)
    frame.to_parquet(tmp_path / "table.parquet")
    loaded = load_features(tmp_path / name, target="y")
    assert loaded.target.tolist() == frame["y"].tolist()
    assert loaded.target.nbytes + loaded.target_names.nbytes < 100_000


def test_no_temporary_folder_is_needed(write, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    assert_clean(load_features(write(CLEAN.encode("utf-16")), target="kind", encoding="utf-16"))


def test_loading_does_not_import_torch(write):
    code = (
        "import sys; from skautkc.datasets import load_features;"
        "load_features(sys.argv[1], target='kind'); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, write(CLEAN)], check=True)


@pytest.mark.parametrize(
    ("package", "name"),
    [("pandas", "a.csv"), ("pyarrow", "a.parquet"), ("python_calamine", "a.xlsx")],
)
def test_a_missing_reader_names_its_extra(write, monkeypatch, package, name):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ImportError, match="'tables' extra"):
        load_features(write(CLEAN, name))


LARGE = {
    "plain": lambda text: text,
    "crlf and a blank last line": lambda text: (text + "\n").replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "title": lambda text: "Report\n\n" + text,
    "quotes": quote_all,
    "gap marks": lambda text: text + "NA,#N/A,3,n/a\n",
    "a row of gap marks": lambda text: text + "NA,NA,,\n-1.5,0.25,3,oak\n",
    "blank rows": lambda text: text + "\n,,,\n-1.5,0.25,3,oak\n",
    "a cell of two lines": lambda text: text + '1.5,2.5,3,"a\nb"\n1.5,2.5,3,\n',
    "a code": lambda text: text + "1.5,2.5,007,oak\n",
    "a word": lambda text: text + "1.5,heavy,3,oak\n",
    "header again": lambda text: text + text,
    "header again, above whole numbers": lambda text: (
        text.replace(".", "").replace("-", "").replace(",0", ",") * 2
    ),
    "short row": lambda text: text + "1.5,2.5\n-1.5,0.25,3,oak\n",
    "footer": lambda text: text + "The end\n",
    "a return in a cell, and a footer": lambda text: (
        text + '1.5,2.5,3,"a\rb"\n' + "1.5,2.5,3,oak\n" * 3 + "The end\n"
    ),
    "a word below a blank row": lambda text: text + "\n1.5,heavy,3,oak\n1.5,2.5,3,oak\n",
    "a name of two lines": lambda text: text.replace("a,b,n,y", '"a\nb",1,2,y'),
    "quotes that join rows": lambda text: text.replace("oak", '"oak', 1).replace("ash", 'ash"', 1),
}


@pytest.mark.parametrize("target", ["y", None])
@pytest.mark.parametrize("save", LARGE.values(), ids=LARGE)
def test_the_reader_of_large_files_agrees_with_the_other(write, monkeypatch, request, save, target):
    def outcome():
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                loaded = load_features(file, target=target, as_frame=True)
            except ValueError as error:
                return str(error)
        table = loaded.data.assign(labels=loaded.target)
        return table.to_csv(), table.dtypes.tolist(), [str(warning.message) for warning in caught]

    file = write(save("a,b,n,y\n" + "-1.5,0.0625,3,oak\n2.25,7.5,40,ash\n" * 3))
    expected = outcome()
    request.getfixturevalue("tiny_blocks")
    monkeypatch.setattr(_layout, "_HEAD_ROWS", 5)
    assert outcome() == expected


@pytest.mark.usefixtures("tiny_blocks")
def test_a_large_file_ends_above_a_footer_that_looks_like_samples(write):
    file = write("a,b\n" + "".join(f"{row},0.125\n" for row in range(20)))
    assert load_features(file, skip_footer=3).data[:, 0].tolist() == list(range(17))


def test_letter_recognition(real_data):
    file = real_data / "letter" / "letter-recognition.data"
    letter = load_features(file, target=0)
    assert_array_equal(letter.data, np.loadtxt(file, delimiter=",", usecols=range(1, 17)))
    assert (letter.target[0], len(letter.target_names)) == ("T", 26)
