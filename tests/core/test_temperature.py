import numpy as np
import pytest

from skautkc._calibration import fit_temperature, fit_top_temperature


def draw(n_rows, n_classes):
    rng = np.random.default_rng(0)
    logits = 3 * rng.normal(size=(n_rows, n_classes))
    return logits, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


@pytest.mark.parametrize("n_classes", [2, 20, 1000])
@pytest.mark.parametrize("temperature", [1e-3, 40])
def test_it_finds_the_temperature_that_made_the_labels(n_classes, temperature):
    logits, columns = draw(2000, n_classes)
    found = fit_temperature(np.array_split((temperature * logits).astype(np.float32), 3), columns)
    assert found == pytest.approx(temperature, rel=0.08)


def test_a_weight_counts_as_repeats():
    logits, columns = draw(600, 5)
    weights = np.where(logits.argmax(axis=1) == columns, 1, 3)
    rows = np.repeat(np.arange(600), weights)
    weighted = fit_temperature([logits], columns, weights)
    assert weighted == pytest.approx(fit_temperature([logits[rows]], columns[rows]), rel=0.01)
    assert weighted > 1.3 * fit_temperature([logits], columns)


def test_rows_without_a_possible_class_are_left_out():
    logits, columns = draw(200, 5)
    expected = fit_temperature([logits[20:]], columns[20:])
    logits[np.arange(10), columns[:10]], columns[10:20] = -np.inf, -1
    assert fit_temperature([logits], columns) == pytest.approx(expected)
    assert fit_temperature([logits[:20]], columns[:20]) == 1


def test_the_top_label_alone_tells_the_temperature():
    logits, columns = draw(2000, 20)
    is_right = logits.argmax(axis=1) == columns
    found = fit_top_temperature(4 * logits, np.ones(20), is_right, np.ones(2000))
    assert found == pytest.approx(4, rel=0.08)
