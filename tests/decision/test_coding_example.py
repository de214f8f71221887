import runpy
import subprocess
import sys
from functools import partial
from pathlib import Path

import openpyxl

import skautkc

EXAMPLES = Path(__file__).parents[2] / "examples"
SCRIPT = str(EXAMPLES / "coding.py")
WITHOUT_TORCH = f"""
import runpy, sys
runpy.run_path({SCRIPT!r})
assert not {{"torch", "numba"}} & set(sys.modules)
"""


def test_a_workbook_goes_through_one_saved_file_to_a_spreadsheet(tmp_path, monkeypatch):
    quick = partial(skautkc.AUTKCClassifier, hidden_layer_sizes=(), max_epochs=4, lr=0.1)
    monkeypatch.setattr(skautkc, "AUTKCClassifier", quick)
    model, sheet = tmp_path / "coder.safetensors", tmp_path / "decisions.xlsx"
    train = ["", "train", EXAMPLES / "answers.xlsx", EXAMPLES / "codes.csv", model]
    monkeypatch.setattr(sys, "argv", train)
    runpy.run_path(SCRIPT)
    decide = ["decide", EXAMPLES / "new_answers.csv", model, sheet]
    subprocess.run([sys.executable, "-c", WITHOUT_TORCH, *decide], check=True)

    header, *lines = openpyxl.load_workbook(sheet).active.rows
    assert all(cell.data_type != "f" for line in lines for cell in line)
    rows = [{name.value: c.value for name, c in zip(header, line, strict=True)} for line in lines]
    by_text = {row["text"]: row for row in rows}
    assert [row["id"] for row in rows] == [f"R{number}" for number in range(2001, 2013)]
    assert by_text["Baker, own business"]["title"] == "Baker"
    assert by_text["nurse"]["answer"] == "11"
    assert by_text["=plumber"]["label_1"] == "322"
    assert by_text[None]["reason"] == "empty or unknown text"
