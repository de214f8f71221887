import runpy
import sys
from pathlib import Path


def test_the_example_lists_every_member(tickets, tmp_path, monkeypatch, capsys):
    tickets[0].assign(queue=tickets[1]).to_csv(tmp_path / "tickets.csv", index=False)
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path / "tickets.csv"), "--target", "queue"])
    model = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "ensemble.py"))["model"]
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    for name, weight in model.weights_.items():
        assert [name, f"{weight:.2f}", f"{model.cv_scores_[name]:.4f}"] in lines
