import numpy as np
import pandas as pd
import pytest

from benchmarks import loss_study
from benchmarks.loss_study import BASELINE, CHOSEN, Result, gain_table, mean_gain


def test_the_interval_covers_the_true_gain_whether_rows_or_seeds_are_noisy():
    rng = np.random.default_rng(0)
    for rows, seeds in [(1, 0), (0, 1)]:
        shape = (100, 2)  # draws and sets
        gains = rows * rng.normal(size=(*shape, 1, 50)) + seeds * rng.normal(size=(*shape, 3, 1))
        covered = [abs(gain) < half_width for gain, half_width in map(mean_gain, gains)]
        assert 0.9 <= np.mean(covered) < 1


def test_the_best_loss_is_chosen_without_the_test_rows():
    def result(validation, test):
        return Result(validation, 0.1, 0.0, np.full((3, 4), test))

    results = {BASELINE: result(0.9, 0.5), "lucky": result(0.6, 0.75), "best": result(0.7, 0.25)}
    assert gain_table({"set": results}).loc["mean", CHOSEN] == "-25.00 ± 0.00"


def test_a_study_learns_despite_wrong_labels_and_resumes(blobs, epochs, monkeypatch, tmp_path):
    monkeypatch.setattr(loss_study, "MAX_EPOCHS", 2)
    monkeypatch.setattr(loss_study, "FEW_ROWS", 0)
    table = pd.DataFrame(blobs[0]).rename(columns=str).assign(label=blobs[1].astype(str))
    tables, setting = {"blobs": (table, table)}, loss_study.Setting((), (0.3,), (0.01,), 0.3)
    first = loss_study.run(tables, setting, tmp_path)
    assert float(first.loc["mean", BASELINE]) > 85
    epochs.clear()
    assert loss_study.run(tables, setting, tmp_path).equals(first)
    assert not epochs


def test_the_share_of_wrong_labels():
    y = np.arange(10_000) % 100
    assert np.mean(loss_study.with_wrong_labels(y, 0.3, 0) != y) == pytest.approx(0.3, abs=0.02)
