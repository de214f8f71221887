import importlib
import inspect
import subprocess
import sys

import pytest

import skautkc

MODULES = [name for name in dir(skautkc) if inspect.ismodule(getattr(skautkc, name))]


@pytest.mark.parametrize("name", MODULES)
def test_public_classes_pickle_under_a_public_name(name):
    module = importlib.import_module(f"skautkc.{name}")
    assert module.__all__
    for value in map(vars(module).get, module.__all__):
        assert not inspect.isclass(value) or value.__module__ == module.__name__


WITHOUT_EXTRAS = """
import sys

extras = ["PIL", "timm", "torchvision", "python_calamine", "matplotlib"]
sys.modules.update(dict.fromkeys(extras))

import skautkc.datasets, skautkc.decision, skautkc.linear_model, skautkc.metrics
import skautkc.persistence, skautkc.plotting
skautkc.MirrorDescentClassifier().fit([[0], [1]], [0, 1])
assert "torch" not in sys.modules

from skautkc import *
assert AUTKCClassifier(max_epochs=1).fit([[0], [1]], [0, 1]).n_iter_ == 1
try:
    BackboneFeatures().fit()
except ImportError as error:
    print(error)
"""


def test_the_core_needs_no_extra_and_scoring_no_torch():
    run = subprocess.run([sys.executable, "-c", WITHOUT_EXTRAS], capture_output=True, text=True)
    assert "'vision' extra" in run.stdout, run.stderr
