"""Real worker processes, and made-up GPUs."""

import os
import signal
import time
from collections import Counter

import pytest
import torch
from joblib import Parallel, delayed
from joblib.externals.loky.process_executor import TerminatedWorkerError

from skautkc.model_selection import gpu_workers

pytestmark = pytest.mark.filterwarnings("ignore:torch sees no GPU")


@pytest.fixture(autouse=True)
def no_real_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def workers(folder, n_expected, n_jobs=None):
    """Each worker's GPU, by process id. The tasks wait for each other, so that all take part."""
    folder.mkdir()

    def report():
        (folder / str(os.getpid())).touch()
        deadline = time.monotonic() + 120
        while len(list(folder.iterdir())) < n_expected and time.monotonic() < deadline:
            time.sleep(0.02)
        return os.getpid(), os.environ.get("CUDA_VISIBLE_DEVICES")

    return dict(Parallel(n_jobs, batch_size=1)(delayed(report)() for _ in range(4 * n_expected)))


def test_each_worker_gets_a_share_of_a_visible_gpu(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4, 7,GPU-1f2e")
    with gpu_workers([1, "GPU-1f2e"], workers_per_device=2):
        assert Counter(workers(tmp_path / "a", 4).values()) == {"7": 2, "GPU-1f2e": 2}
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "4, 7,GPU-1f2e"


def test_replaced_workers_take_over_the_gpus(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    with gpu_workers():
        first = workers(tmp_path / "first", 2)
        with pytest.raises(TerminatedWorkerError):
            Parallel()([delayed(signal.raise_signal)(signal.SIGKILL)])
        second = workers(tmp_path / "second", 2)
    assert sorted(first.values()) == sorted(second.values()) == ["3", "5"]
    assert not first.keys() & second.keys()


def test_extra_workers_wait_and_later_ones_are_ordinary(tmp_path):
    with gpu_workers([2, 6]):
        assert sorted(workers(tmp_path / "inside", 2, n_jobs=3).values()) == ["2", "6"]
    assert list(workers(tmp_path / "after", 2, n_jobs=2).values()) == [None, None]


def test_made_up_gpus_warn():
    with pytest.warns(UserWarning, match="no GPU with the id 2"), gpu_workers([2]):
        pass


@pytest.mark.parametrize(
    ("visible", "arguments", "message"),
    [
        (None, {}, "found no GPU"),
        ("", {}, "found no GPU"),
        ("-1", {}, "found no GPU"),
        ("4,5", {"devices": [4]}, "allows only the 2 GPUs"),
        ("4,5", {"devices": ["0"]}, "allows only the 2 GPUs"),
        (None, {"devices": [0, 0]}, "workers_per_device"),
        (None, {"devices": 2}, "must be a list"),
        (None, {"devices": ["cuda:0"]}, "must be an integer"),
        (None, {"devices": [0], "workers_per_device": 0}, "workers_per_device"),
    ],
)
def test_bad_arguments(monkeypatch, visible, arguments, message):
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    with pytest.raises(ValueError, match=message), gpu_workers(**arguments):
        pass
