"""Run with: scripts/test -m gpu"""

import os
import pickle
import subprocess
import sys
import warnings
from unittest import mock

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

from skautkc import AUTKCClassifier, AUTKCImageClassifier, BackboneFeatures, make_autkc_scorer
from skautkc._training.sources import ResidentSource
from skautkc.losses import LOSS_NAMES
from skautkc.model_selection import gpu_workers
from skautkc.persistence import load_model, save_model
from tests.networks import tiny_backbone

pytestmark = pytest.mark.gpu
SCORER = make_autkc_scorer(k=3)


def small(**params):
    options = {"hidden_layer_sizes": (16,), "max_epochs": 6, "lr": 0.03, "random_state": 0}
    return AUTKCClassifier(**options | params)


def test_auto_takes_the_gpu_and_set_params_moves_the_model(blobs):
    model = small().fit(*blobs)
    assert model.module_.head.weight.is_cuda
    on_gpu = model.predict_proba(blobs[0])
    on_cpu = model.set_params(device="cpu").predict_proba(blobs[0])
    assert model.module_.head.weight.is_cpu
    np.testing.assert_allclose(on_cpu, on_gpu, atol=1e-4)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("resident", [True, False])
def test_cpu_and_gpu_train_the_same_model(blobs, container, resident, monkeypatch):
    monkeypatch.setattr(ResidentSource, "fits", lambda *_: resident)
    X, y = container(blobs[0]), blobs[1]
    # The two devices draw different random numbers, so dropout is off.
    model = small(dropout=0, input_dropout=0, class_weight={0: 2}, max_epochs=3)
    cpu, gpu = (clone(model).set_params(device=d).fit(X, y) for d in ("cpu", "cuda"))
    np.testing.assert_allclose(cpu.predict_proba(X), gpu.predict_proba(X), atol=5e-3)


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("loss", LOSS_NAMES)
def test_every_loss(blobs, loss, precision):
    model = small(loss=loss, k=2, precision=precision, early_stopping=True).fit(*blobs)
    assert SCORER(model, *blobs) > 0.8


def test_compile_partial_fit_and_checkpoints(blobs, tmp_path):
    assert SCORER(small(compile=True).fit(*blobs), *blobs) > 0.8
    stream = small()
    for _ in range(3):
        stream.partial_fit(*blobs, classes=range(6))
    assert SCORER(stream, *blobs) > 0.8
    first, again = (small(checkpoint_dir=tmp_path).fit(*blobs) for _ in range(2))
    np.testing.assert_array_equal(first.predict_proba(blobs[0]), again.predict_proba(blobs[0]))


def test_images():
    y = np.arange(48) % 3
    images = np.tile(200 * np.eye(3, dtype=np.uint8)[y][:, None, None], (1, 16, 16, 1))
    model = AUTKCImageClassifier(tiny_backbone(), image_size=16, lr=0.05, random_state=0)
    assert model.fit(images, y).score(images, y) > 0.9
    extractor = BackboneFeatures(tiny_backbone(), image_size=16, precision="float32").fit()
    on_gpu = extractor.transform(images)
    on_cpu = extractor.set_params(device="cpu").transform(images)
    np.testing.assert_allclose(on_cpu, on_gpu, atol=1e-2)


def test_a_search_on_gpu_workers(blobs):
    search = GridSearchCV(small(device="cuda"), {"k": [1, 3]}, scoring=SCORER, cv=2)
    serial = clone(search).fit(*blobs).cv_results_["mean_test_score"]
    with gpu_workers(workers_per_device=2):
        search.fit(*blobs)
    np.testing.assert_allclose(search.cv_results_["mean_test_score"], serial, atol=0.02)


def test_memory_does_not_grow_from_one_candidate_to_the_next(blobs):
    allocated = []

    def scoring(model, X, y):
        allocated.append(torch.cuda.memory_allocated())
        return SCORER(model, X, y)

    GridSearchCV(small(), {"k": [1, 2, 3, 4]}, scoring=scoring, cv=2, refit=False).fit(*blobs)
    assert max(allocated[1:]) == allocated[1]


def test_smaller_batches_do_not_wait_for_the_gpu_more_often(blobs):
    def count_waits(batch_size):
        torch.cuda.set_sync_debug_mode("warn")
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                small(batch_size=batch_size).fit(*blobs)
        finally:
            torch.cuda.set_sync_debug_mode("default")
        return sum("synchronizing" in str(warning.message) for warning in caught)

    assert count_waits(120) >= count_waits(8) > 0


def test_running_out_of_memory():
    X = np.zeros((2**20, 1), np.float32)
    model = small(hidden_layer_sizes=(2**18,), batch_size=len(X))
    with pytest.raises(torch.OutOfMemoryError, match="Lower batch_size"):
        model.fit(X, np.arange(len(X)) % 2)


def test_a_model_from_a_gpu_predicts_without_one(blobs, tmp_path):
    model = small(device="cuda").fit(*blobs)
    job = pickle.dumps((model, blobs[0], model.predict_proba(blobs[0])))
    check = (
        "import pickle, sys; model, X, p = pickle.load(sys.stdin.buffer);"
        "assert abs(model.predict_proba(X) - p).max() < 1e-4"
    )
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    assert subprocess.run([sys.executable, "-c", check], input=job, env=hidden).returncode == 0
    save_model(model, tmp_path / "model")
    assert load_model(tmp_path / "model", device="cpu").score(*blobs) > 0.8


@pytest.mark.parametrize(("optimizer", "precision"), [("adamw", "auto"), ("sgd", "float16")])
def test_a_timm_model_resumes(tmp_path, optimizer, precision):
    images, y = (
        np.random.default_rng(0).integers(256, size=(32, 32, 32, 3), dtype=np.uint8),
        [0, 1] * 16,
    )
    model = AUTKCImageClassifier("test_resnet", pretrained=False, image_size=32, max_epochs=3)
    model.set_params(optimizer=optimizer, precision=precision, checkpoint_dir=tmp_path)
    with (
        mock.patch.object(os, "fsync", side_effect=[None, OSError]),
        pytest.raises(OSError, match="Cannot write"),
    ):
        model.fit(images, y)
    model.fit(images, y).set_params(checkpoint_dir=None).partial_fit(images, y).partial_fit(
        images, y
    )
    assert len(model.history_) == 5


def test_a_module_that_is_on_the_gpu_pickles_on_the_cpu(blobs):
    model = AUTKCClassifier(module=torch.nn.Linear(8, 6).cuda(), max_epochs=1).fit(*blobs)
    assert pickle.loads(pickle.dumps(model)).module.weight.is_cpu
