"""Run with `scripts/test -m gpu`, which simulates two GPUs where there is none."""

import os
import pickle
import subprocess
import sys
import warnings
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

from skautkc import (
    AUTKCClassifier,
    AUTKCImageClassifier,
    BackboneFeatures,
    Codebook,
    make_autkc_scorer,
)
from skautkc._devices import resolve_precision
from skautkc.losses import LOSS_NAMES
from skautkc.model_selection import BatchedGridSearchCV, gpu_workers
from skautkc.neural_network._batches import ResidentSource
from skautkc.neural_network._trainer import Net
from skautkc.persistence import load_model, save_model
from tests.networks import tiny_backbone
from tests.terms import term_rows
from tests.tickets import tickets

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
    model = small(loss=loss, k=2, precision=precision, early_stopping=True, lr=0.05)
    model.set_params(max_epochs=2, cross_entropy_epochs=1, batch_size=54).fit(*blobs)
    assert SCORER(model, *blobs) > 0.8


@pytest.mark.real_gpu("the compiler writes CUDA kernels")
def test_compile(blobs):
    assert SCORER(small(compile=True).fit(*blobs), *blobs) > 0.8


def test_partial_fit_and_checkpoints(blobs, tmp_path):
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


@pytest.mark.real_gpu("the simulation does not reach worker processes")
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


@contextmanager
def waits():
    """Yields a function that counts the waits for the GPU so far."""
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            yield lambda: sum("synchronizing" in str(warning.message) for warning in caught)
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize(
    ("container", "params"),
    [
        (np.asarray, {"class_weight": {0: 2}, "hidden_layer_sizes": "auto"}),
        (np.asarray, {"optimizer": "sgd", "precision": "float16"}),
        (np.asarray, {"loss": "noised_top_k_hinge", "precision": "float16"}),
        (sparse.csr_array, {"precision": "bfloat16"}),
    ],
)
def test_a_step_never_waits_for_the_gpu_and_an_epoch_once(blobs, monkeypatch, container, params):
    counts, step = [], Net._step
    with waits() as count:
        monkeypatch.setattr(Net, "_step", lambda *args: counts.append(count()) or step(*args))
        small(max_epochs=3, batch_size=60, **params).fit(container(blobs[0]), blobs[1])
    assert np.diff(counts).tolist() == [0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0]


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_a_lazy_step_with_a_tree_and_sampled_classes_never_waits(monkeypatch, precision):
    codes = [f"{at:04}" for at in range(2100)]
    book = Codebook([*codes, *{code[:2] for code in codes}], parents="prefix")
    X, y = term_rows(n_rows=120, n_classes=4)
    counts, step, y = [], Net._step, np.array(codes)[500 * y]
    with waits() as count:
        monkeypatch.setattr(Net, "_step", lambda *args: counts.append(count()) or step(*args))
        model = small(max_epochs=3, batch_size=30, lr=0.1, precision=precision, codebook=book)
        model.fit(X, y)
    assert np.diff(counts).tolist() == [0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0]
    assert model.score(X, y) > 0.8


def test_an_image_step_never_waits_for_the_gpu():
    def count_waits(batch_size):
        model = AUTKCImageClassifier(tiny_backbone(), image_size=8, max_epochs=1)
        with waits() as count:
            model.set_params(batch_size=batch_size).fit(
                np.zeros((16, 8, 8, 3), np.uint8), [0, 1] * 8
            )
            return count()

    assert count_waits(16) == count_waits(4) > 0


def test_a_stock_search_over_k_lr_and_weight_decay(blobs):
    grid = {"k": [1, 3], "lr": [1e-5, 0.05], "weight_decay": [0.01, 0.1]}
    model = small(max_epochs=2, batch_size=40, dropout=0, input_dropout=0)
    search = GridSearchCV(model, grid, scoring=SCORER, cv=2, error_score="raise")
    on_cpu = clone(search).set_params(estimator__device="cpu").fit(*blobs)
    assert search.fit(*blobs).best_estimator_.module_.head.weight.is_cuda
    assert search.best_params_["lr"] == 0.05
    scores = [fitted.cv_results_["mean_test_score"] for fitted in (search, on_cpu)]
    np.testing.assert_allclose(*scores, atol=0.02)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_frame_trains_and_predicts_on_the_gpu(precision):
    X, y = tickets(120)
    model = small(max_epochs=4, lr=0.05, precision=precision).fit(X, y).partial_fit(X, y)
    assert model.module_.hidden0.dense_weight.is_cuda
    scores = model.add_classes(["other"]).decision_function(X)
    assert model.score(X, y) > 0.6
    np.testing.assert_allclose(model.set_params(device="cpu").decision_function(X), scores, 0, 0.1)


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_a_batched_search_never_waits_inside_an_epoch(monkeypatch, optimizer):
    X, y = tickets(120)
    model = small(max_epochs=2, batch_size=20, dropout=0, input_dropout=0, optimizer=optimizer)
    grid, split = {"k": [1, 3], "lr": [1e-3, 0.05]}, [(np.arange(80), np.arange(80, 120))]
    search = BatchedGridSearchCV(model, grid, scoring=SCORER, cv=split, refit=False)
    on_cpu = clone(search).set_params(estimator__device="cpu").fit(X, y)
    counts, step = [], Net._step
    with waits() as count:
        monkeypatch.setattr(Net, "_step", lambda *args: counts.append(count()) or step(*args))
        search.fit(X, y)
    assert len(counts) == 8  # two epochs of four steps, for all candidates
    assert not np.diff(np.reshape(counts, (2, 4))).any()
    scores = [fitted.cv_results_["mean_test_score"] for fitted in (search, on_cpu)]
    np.testing.assert_allclose(*scores, atol=0.03)


def test_finished_candidates_keep_no_stack_alive(blobs, monkeypatch):
    spare, adopt = [], AUTKCClassifier._adopt

    def note(model, network, settings, end):
        moments = [one for kept in end.optimizer["state"].values() for one in kept.values()]
        for one in [*end.weights.values(), *moments]:
            spare.append(one.untyped_storage().nbytes() - one.nbytes)
        adopt(model, network, settings, end)

    monkeypatch.setattr(AUTKCClassifier, "_adopt", note)
    grid = {"lr": [0.01, 0.02, 0.03]}
    BatchedGridSearchCV(small(max_epochs=1), grid, cv=2, refit=False).fit(*blobs)
    assert set(spare) == {0}


def test_a_batch_is_cut_to_fit_the_free_memory(blobs, epochs):
    search = BatchedGridSearchCV(small(max_epochs=1), {"lr": [0.01, 0.02, 0.03]}, cv=2, refit=False)
    with mock.patch("skautkc.neural_network._stacking.free_gpu_bytes", return_value=1000):
        search.fit(*blobs)
    assert epochs == [1] * 6


def test_a_fit_inside_a_device_context_gives_the_same_model(blobs):
    expected = small(max_epochs=2).fit(*blobs).decision_function(blobs[0])
    with torch.device("cuda"), torch.autocast("cuda"):
        scores = small(max_epochs=2).fit(*blobs).decision_function(blobs[0])
    np.testing.assert_allclose(scores, expected, atol=1e-5)


def test_data_that_does_not_fit_after_all_is_streamed(blobs):
    with mock.patch.object(
        ResidentSource, "__init__", side_effect=torch.OutOfMemoryError
    ) as upload:
        assert SCORER(small(max_epochs=2).fit(*blobs), *blobs) > 0.8
    assert upload.called


def test_every_method_takes_tensors_on_the_gpu(blobs):
    X, y = (torch.tensor(part).cuda() for part in blobs)
    model = small().partial_fit(X, y, classes=torch.arange(6).cuda(), sample_weight=1 + y)
    assert model.score(X, y, 1 + y) == model.score(*blobs, 1 + blobs[1]) > 0.3


def test_auto_precision_asks_the_chosen_gpu(monkeypatch):
    last, asked = torch.cuda.device_count() - 1, []
    monkeypatch.setattr(
        torch.cuda, "is_bf16_supported", lambda **_: asked.append(torch.cuda.current_device())
    )
    assert resolve_precision("auto", torch.device("cuda", last)) == torch.float32
    assert asked == [last]


def test_the_net_follows_the_model_back_from_the_cpu(blobs):
    model = small(max_epochs=1).fit(*blobs)
    expected = model.set_params(device="cpu").predict_proba(blobs[0])
    net = model.set_params(device="auto").net_
    np.testing.assert_allclose(net.predict_proba(blobs[0]), expected, atol=1e-4)


@pytest.mark.real_gpu("the simulation has no memory limit")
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


def test_a_loss_that_is_on_the_gpu_pickles_on_the_cpu(blobs):
    loss = torch.nn.CrossEntropyLoss(weight=torch.ones(6).cuda())
    model = small(loss=loss, max_epochs=1).fit(*blobs)
    assert pickle.loads(pickle.dumps(model)).loss.weight.is_cpu
    assert loss.weight.is_cuda
