import re
import shutil
from pathlib import Path

import pytest

from skautkc.neural_network import _defaults as defaults

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    p
    for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(p.read_text("utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_snippets_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    suggest = defaults.suggest_training  # the README's search would take half a minute
    monkeypatch.setattr(defaults, "suggest_training", lambda *a: suggest(*a) | {"max_epochs": 2})
    network = defaults.suggest_network
    monkeypatch.setattr(
        defaults, "suggest_network", lambda *a: network(*a[:2], (32,) if a[2] is None else a[2])
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    namespace = {"__name__": "snippets"}
    for block in BLOCK.findall(page.read_text("utf-8")):
        exec(compile(block, str(page), "exec"), namespace)
