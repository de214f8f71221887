import gc
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")

REAL_DATA = Path(__file__).parents[2] / "shared" / "data"


SIMULATED = pytest.StashKey[bool]()


def pytest_configure(config):
    config.stash[SIMULATED] = False
    if config.option.markexpr == "gpu":
        import torch

        if torch.version.cuda and not torch.cuda.is_available():
            from tests import simulated_gpu

            simulated_gpu.install()
            config.stash[SIMULATED] = True


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks through all of torch and scikit-learn


def pytest_terminal_summary(terminalreporter, config):
    if config.stash[SIMULATED]:
        terminalreporter.write_line("There is no GPU here, so these tests ran on simulated ones.")


def pytest_runtest_setup(item):
    if not item.get_closest_marker("gpu"):
        return
    import torch

    if not torch.cuda.is_available():
        pytest.skip("needs a GPU; `scripts/test -m gpu` simulates one with torch's CUDA build")
    needs_real = item.get_closest_marker("real_gpu")
    if needs_real and item.config.stash[SIMULATED]:
        pytest.skip(f"needs a real GPU: {needs_real.args[0]}")


@pytest.fixture(autouse=True)
def seeded_torch():
    """Modules that a test creates get the same first weights in every run."""
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(0)


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets, which is no part of the repository."""
    if not REAL_DATA.is_dir():
        pytest.skip("the real data sets are not beside the checkout")
    return REAL_DATA


@pytest.fixture
def blobs():
    """240 rows of 8 features, in six classes that overlap a little."""
    rng = np.random.default_rng(0)
    y = np.arange(240) % 6
    return 1.5 * rng.normal(size=(6, 8))[y] + rng.normal(size=(240, 8)), y


@pytest.fixture
def epochs(monkeypatch):
    """Lists the epochs that are really trained."""
    from skautkc.neural_network._trainer import Net

    trained, train_epoch = [], Net._train_epoch

    def spy(net, *args):
        trained.append(len(net.history))
        train_epoch(net, *args)

    monkeypatch.setattr(Net, "_train_epoch", spy)
    return trained
