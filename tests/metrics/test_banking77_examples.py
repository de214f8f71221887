import csv
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Load an example, set to read made-up questions whose words hint at one of 12 intents."""
    rng = np.random.default_rng(0)
    for name, n_rows in {"train.csv": 1200, "test.csv": 600}.items():
        intents = np.arange(n_rows) % 12
        words = rng.normal(3 * intents[:, None], 3, size=(n_rows, 4)).round().astype(int) % 36
        texts = [" ".join(f"word{word}" for word in row) for row in words]
        with (tmp_path / name).open("w", newline="") as file:
            rows = zip(texts, (f"intent_{intent}" for intent in intents), strict=True)
            csv.writer(file).writerows([("text", "category"), *rows])
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["example", str(tmp_path)])
    plt.switch_backend("agg")
    yield lambda name: runpy.run_path(str(EXAMPLES / name))
    plt.close("all")


def test_verdict_goes_from_the_files_to_the_plots(load, capsys, tmp_path):
    example = load("banking77_verdict.py")
    del example["WEIGHT_DECAYS"][1:], example["LOSSES"][2:], example["SEEDS"][2:]
    example["main"]()
    printed = capsys.readouterr().out
    assert all(text in printed for text in [*example["LOSSES"], "Verdict: ", "macro avg"])
    plots = {path.stem for path in (tmp_path / "banking77-plots").glob("*.png")}
    assert plots == {"top-k-curve", "losses", "history", "rankings"}


@pytest.mark.parametrize(
    ("signs", "verdict"),
    [([1, 1, 1], "is better"), ([-1, -1, -1], "is worse"), ([1, 0, 1], "no reliable difference")],
)
def test_verdict_needs_every_seed_to_agree(load, capsys, signs, verdict):
    y = np.arange(60) % 6
    runs = [{"new": sign * np.eye(6)[y], "cross_entropy": -sign * np.eye(6)[y]} for sign in signs]
    load("banking77_verdict.py")["print_verdict"](y, runs, np.arange(6))
    assert verdict in capsys.readouterr().out


@pytest.mark.filterwarnings("error::UserWarning")
def test_label_sets_have_the_size_and_coverage_asked_for(load, capsys):
    load("banking77_label_sets.py")["main"]()
    rows = {line[:22].strip(): line[22:].split() for line in capsys.readouterr().out.splitlines()}
    for size in (2, 3, 5):
        assert float(rows[f"threshold, {size} labels"][0]) == pytest.approx(size, rel=0.1)
    assert float(rows["conformal, 95%"][-2]) == pytest.approx(0.95, abs=0.04)
