import errno
import os
import pickle
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from joblib import Parallel, delayed
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from skorch.callbacks import GradientNormClipping

from skautkc import make_autkc_scorer
from skautkc.losses import AUTKCLoss
from skautkc.persistence import load_model
from tests.networks import UsersNet


def fill_disk(patch, writes_left):
    allowed = iter(range(writes_left))

    def fsync(descriptor):
        if next(allowed, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    patch.setattr(os, "fsync", fsync)


def assert_same_fit(a, b, X):
    np.testing.assert_array_equal(a.decision_function(X), b.decision_function(X))
    assert (a.history_, a.best_epoch_, a.n_iter_) == (b.history_, b.best_epoch_, b.n_iter_)


@pytest.mark.parametrize(
    "params",
    [
        {"loss": "noised_top_k_hinge", "input_dropout": 0.1},
        {"optimizer": "sgd", "lr_schedule": "step"},
        {"early_stopping": True, "n_iter_no_change": 2, "max_epochs": 30, "lr": 0.3},
        {"module": UsersNet, "hidden_layer_sizes": "auto", "checkpoint_tag": "a"},
        {"precision": "float16", "max_epochs": 3},
    ],
)
def test_a_fit_resumes_exactly_from_every_epoch(small, blobs, tmp_path, epochs, params):
    model = small(cross_entropy_epochs=2, **params)
    whole = clone(model).fit(*blobs)
    for n_writes in range(whole.n_iter_):
        folder = tmp_path / str(n_writes)
        with pytest.MonkeyPatch.context() as patch:
            fill_disk(patch, n_writes)
            with pytest.raises(OSError, match="Cannot write the checkpoint: No space left"):
                model.set_params(checkpoint_dir=folder).fit(*blobs)
        assert not list(folder.rglob("*.tmp"))
        epochs.clear()
        assert_same_fit(model.fit(*blobs), whole, blobs[0])
        assert epochs == list(range(n_writes + 1, whole.n_iter_ + 1))


KILLED_WHILE_WRITING = """
import os, pickle, signal, sys

def fsync(descriptor, writes=[]):
    writes.append(descriptor)
    if len(writes) == 3:
        os.ftruncate(descriptor, 500)
        os.kill(os.getpid(), signal.SIGKILL)

model, X, y = pickle.load(sys.stdin.buffer)
os.fsync = fsync
model.fit(X, y)
"""


def test_sigkill_in_the_middle_of_a_shared_warm_up_blocks_nobody(small, blobs, tmp_path, epochs):
    model = small(checkpoint_dir=tmp_path, random_state=None, dropout=0.2)
    job = pickle.dumps((model, *blobs))
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING], input=job)
    assert killed.returncode == -signal.SIGKILL
    model.fit(*blobs)
    assert epochs == [3, 4, 5, 6]
    assert_same_fit(model, small(dropout=0.2).fit(*blobs), blobs[0])


def test_a_search_shares_one_folder_and_a_rerun_trains_nothing(small, blobs, tmp_path, epochs):
    grid = {"loss": [AUTKCLoss(1), AUTKCLoss(2), "hinge"]}
    search = GridSearchCV(small(), grid, scoring=make_autkc_scorer(3), cv=2)
    expected = search.fit(*blobs).cv_results_["mean_test_score"]
    search.set_params(estimator__checkpoint_dir=str(tmp_path)).fit(*blobs)
    assert len(list(tmp_path.glob("*.checkpoint"))) == 3 * 2 + 1
    epochs.clear()
    search.set_params(estimator__verbose=True, estimator__device="cpu").fit(*blobs)
    np.testing.assert_array_equal(search.cv_results_["mean_test_score"], expected)
    assert epochs == []


def test_any_change_gets_its_own_checkpoint(small, blobs, tmp_path):
    X, y = blobs
    model, edited = small(checkpoint_dir=tmp_path, max_epochs=1), X.copy()
    edited[100, 3] += 1e-6
    fits = [
        lambda: model.fit(X, y),
        lambda: model.fit(edited, y),
        lambda: model.fit(sparse.csr_array(X), y),
        lambda: model.fit(sparse.csr_array(edited), y),
        lambda: model.fit(X, y[::-1]),
        lambda: model.fit(X, y, sample_weight=y + 1),
        lambda: model.fit(X, y, X_val=X, y_val=y),
        lambda: model.fit(X, y, X_val=edited, y_val=y),
        lambda: model.set_params(random_state=1).fit(X, y),
        lambda: model.set_params(optimizer__eps=0.1).fit(X, y),
        lambda: model.set_params(checkpoint_tag="new").fit(X, y),
        lambda: model.set_params(warm_start=True).fit(X, y),
        lambda: model.fit(X, y),
    ]
    for count, fit in enumerate(fits, 1):
        fit()
        assert len(list(tmp_path.glob("*.checkpoint"))) == count


@pytest.mark.parametrize(
    "params",
    [
        {"module": UsersNet},
        {"module": UsersNet()},
        {"loss": torch.nn.CrossEntropyLoss()},
        {"callbacks": [GradientNormClipping(1)]},
    ],
)
def test_the_users_code_needs_a_tag(own, blobs, tmp_path, params):
    model = own(checkpoint_dir=tmp_path, **params)
    with pytest.raises(ValueError, match=f"code in {next(iter(params))}.*checkpoint_tag"):
        model.fit(*blobs)
    model.set_params(checkpoint_tag="1").fit(*blobs)
    clone(model).fit(*blobs)
    assert len(list(tmp_path.glob("*.checkpoint"))) == 1


def test_an_unwritable_folder_fails_before_training(small, blobs, epochs):
    with pytest.raises(OSError, match="Cannot write to checkpoint_dir"):
        small(checkpoint_dir=Path(__file__) / "below-a-file").fit(*blobs)
    assert epochs == []


def test_a_damaged_checkpoint_is_named(small, blobs, tmp_path):
    small(checkpoint_dir=tmp_path).fit(*blobs)
    [path] = tmp_path.glob("*.checkpoint")
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match=f"{path.name}.*delete that file"):
        small(checkpoint_dir=tmp_path).fit(*blobs)


@pytest.mark.parametrize("params", [{"dropout": 0.2}, {"optimizer": "sgd", "early_stopping": True}])
def test_fits_that_differ_after_the_warm_up_share_it(small, blobs, tmp_path, epochs, params):
    model = small(cross_entropy_epochs=4, **params)
    variants = [
        {},
        {"k": 2},
        {"loss": "hinge"},
        {"cross_entropy_weight": 1},
        {"loss": AUTKCLoss(1)},
    ]
    for i, variant in enumerate(variants):
        alone = clone(model).set_params(**variant).fit(*blobs)
        epochs.clear()
        assert_same_fit(
            clone(alone).set_params(checkpoint_dir=tmp_path).fit(*blobs), alone, blobs[0]
        )
        assert epochs == ([5, 6] if i else [1, 2, 3, 4, 5, 6])
    epochs.clear()
    model.set_params(checkpoint_dir=tmp_path, lr=0.01).fit(*blobs)
    assert len(epochs) == 6


def test_workers_that_want_the_same_warm_up_compute_it_once(small, blobs, tmp_path, epochs):
    models = [small(checkpoint_dir=tmp_path, cross_entropy_epochs=4, k=k) for k in (1, 2, 3)]
    Parallel(n_jobs=3, prefer="threads")(delayed(model.fit)(*blobs) for model in models)
    assert sorted(epochs) == [1, 2, 3, 4, 5, 5, 5, 6, 6, 6]
    assert_same_fit(models[1], small(cross_entropy_epochs=4, k=2).fit(*blobs), blobs[0])


@pytest.mark.parametrize("n_writes", [2, 5])
def test_a_better_auto_does_not_change_a_fit_that_has_begun(
    small, blobs, tmp_path, epochs, monkeypatch, n_writes
):
    model = small(lr="auto", checkpoint_dir=tmp_path)
    with pytest.MonkeyPatch.context() as patch:
        fill_disk(patch, n_writes)
        with pytest.raises(OSError, match="No space left"):
            model.fit(*blobs)
    whole, kind = small(lr="auto").fit(*blobs), type(model)
    suggest = kind._suggest
    monkeypatch.setattr(kind, "_suggest", lambda *args: suggest(*args) | {"lr": 0.5})
    assert small(lr="auto").fit(*blobs).lr_ == 0.5
    epochs.clear()
    assert_same_fit(model.fit(*blobs), whole, blobs[0])
    assert (model.lr_, epochs[0]) == (whole.lr_, n_writes + 1)


def test_a_warm_start_of_format_2_is_found_though_a_column_woke(tmp_path, epochs):
    """The model knew the first 40 rows, and the checkpoint has two of its next four epochs."""
    X, y = np.random.default_rng(0).normal(size=(120, 5)), np.arange(120) % 4
    X[:40, 2] = 1
    shutil.copytree(Path(__file__).parent / "warm_start_of_format_2", tmp_path, dirs_exist_ok=True)
    load_model(tmp_path / "model.safetensors").set_params(checkpoint_dir=tmp_path).fit(X, y)
    assert epochs == [3, 4]
