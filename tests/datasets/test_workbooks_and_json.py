import datetime as dt
import gzip
import json

import numpy as np
import pandas as pd
import pytest
import xlsxwriter
from pandas.testing import assert_frame_equal

from skautkc.datasets import load_features

pytestmark = pytest.mark.filterwarnings("error")

NAMES = ["day", "zip", "mass", "count", "paid", "code"]
ROWS = [
    [dt.date(2024, 1, 31), "01067", 1.623, 5, True, 7],
    [dt.date(2024, 2, 1), "10115", None, 44, False, "0101"],
]
FRAME = pd.DataFrame(
    {
        "day": ["2024-01-31", "2024-02-01"],
        "zip": ["01067", "10115"],
        "mass": [1.623, np.nan],
        "count": [5, 44],
        "paid": [True, False],
    }
)


def assert_clean(file, **arguments):
    X, y = load_features(file, target="code", as_frame=True, return_X_y=True, **arguments)
    assert_frame_equal(X, FRAME)
    assert y.tolist() == ["7", "0101"]


@pytest.fixture
def workbook(tmp_path):
    def workbook(corner=(0, 0), merge=None, **sheets):
        with xlsxwriter.Workbook(tmp_path / "a.xlsx", {"default_date_format": "d/m/yy"}) as book:
            for name, rows in sheets.items():
                sheet = book.add_worksheet(name)
                if merge:
                    sheet.merge_range(merge, "")
                for number, row in enumerate(rows, corner[0]):
                    sheet.write_row(number, corner[1], row)
        return tmp_path / "a.xlsx"

    return workbook


def test_a_workbook_reads_as_its_csv_export_would(workbook):
    assert_clean(workbook(Empty=[], Orders=[NAMES, *ROWS]))
    file = workbook(corner=(2, 1), Orders=[["Report"], [], NAMES, *ROWS, ["Printed today"]])
    with pytest.warns(UserWarning, match=r"line 3, 8"):
        assert_clean(file)
    assert_clean(file, skip_rows=4, skip_footer=1)


def test_several_filled_sheets_need_a_choice(workbook):
    file = workbook(Notes=[["Read me"]], Orders=[NAMES, *ROWS])
    with pytest.raises(ValueError, match=r"\['Notes', 'Orders'\].*sheet="):
        load_features(file)
    with pytest.raises(ValueError, match="no sheet named 'Sales'"):
        load_features(file, sheet="Sales")
    assert_clean(file, sheet="orders")
    assert_clean(file, sheet=1)
    with pytest.raises(ValueError, match="no rows"):
        load_features(workbook(Empty=[]))


def test_a_merged_label_holds_for_all_its_rows(workbook):
    file = workbook(merge="B2:B3", Data=[["a", "y"], [1, "oak"], [2], [3, "ash"]])
    assert load_features(file, target="y").target.tolist() == ["oak", "oak", "ash"]


def test_json_records(write):
    records = [json.dumps(dict(zip(NAMES, row, strict=True)), default=str) for row in ROWS]
    assert_clean(write("\ufeff" + "\r\n\r\n".join(records), "a.jsonl"))
    assert_clean(write(gzip.compress("\n".join(records).encode()), "a.ndjson.gz"))
    assert_clean(write(f"[\n{','.join(records)}\n]", "a.json"))
    assert_clean(write("\n".join(records), "a.txt"), format="json")


def test_records_may_be_nested_or_lack_keys(write):
    file = write('{"y": 1.10, "user": {"age": 3}}\n{"tags": ["a", "b"], "y": 1.1}\n', "a.jsonl")
    X, y = load_features(file, target="y", as_frame=True, return_X_y=True)
    assert_frame_equal(X, pd.DataFrame({"user.age": [3, np.nan], "tags": [np.nan, "a, b"]}))
    assert y.tolist() == ["1.10", "1.1"]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ('{"a": 1}\n{"a": \n', "a.jsonl", "line 2 is not JSON"),
        ('{"rows": [{"a": 1}]}', "a.json", "list of records"),
        ('{"a": {"0": 1, "1": 2}}', "a.json", "orient='records'"),
        ('[{"a": 1}, 2]', "a.json", "record 2"),
        ("[]", "a.json", "no rows"),
    ],
)
def test_bad_json(write, content, name, message):
    with pytest.raises(ValueError, match=message):
        load_features(write(content, name))
