"""Device placement, checked without a GPU.

A tensor on torch's meta device refuses to meet a CPU tensor, and has no value to wait for.
"""

import dataclasses
import gc
import pickle
import weakref

import numpy as np
import pytest
import torch
from scipy import sparse
from skorch.callbacks import Callback

from skautkc import AUTKCClassifier, AUTKCImageClassifier
from skautkc._training.net import Net
from skautkc._training.rows import Rows
from skautkc._training.sources import ResidentSource
from tests.networks import tiny_backbone

META = torch.device("meta")
ROWS = np.random.default_rng(0).normal(size=(40, 8))
IMAGES = np.zeros((40, 8, 8, 3), np.uint8)
CODES = np.arange(40) % 4


@pytest.mark.parametrize(
    ("model", "X", "resident"),
    [
        (AUTKCClassifier(), ROWS, False),
        (AUTKCClassifier(loss="noised_top_k_hinge", optimizer="sgd"), ROWS, True),
        (AUTKCClassifier(input_dropout=0.5), sparse.csr_array(ROWS), False),
        (AUTKCImageClassifier(tiny_backbone(), image_size=8, precision="float32"), IMAGES, False),
    ],
)
def test_an_epoch_stays_on_the_device_and_waits_only_at_its_end(monkeypatch, model, X, resident):
    model.set_params(max_epochs=1, batch_size=10, device="cpu", optimizer__fused=False).fit(
        X, CODES
    )
    monkeypatch.setattr(ResidentSource, "fits", lambda *_: resident)
    # The meta device has neither mixed precision nor a scaler for it.
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)
    make_source = model._design().source_factory(model._architecture, META, reused=True)
    net = Net(model.module_, dataclasses.replace(model.net_.plan, device=META), make_source, [])
    steps = []
    net.initialize().after_step = lambda: steps.append(1)
    net.history.new_epoch()
    rows = Rows(make_source(X), np.arange(40), CODES, np.ones(40))
    with pytest.raises(NotImplementedError, match="Cannot copy out of meta"):
        net._train_epoch(rows, net.module_, np.random.default_rng(0), torch.Generator())
    assert len(steps) == 4
    assert all(parameter.grad.device == META for parameter in net.module_.parameters())


def test_resident_data_trains_the_model_that_streamed_data_does(monkeypatch):
    model = AUTKCClassifier(max_epochs=2, early_stopping=True, random_state=0, device="cpu")
    streamed = model.fit(ROWS, CODES).decision_function(ROWS)
    monkeypatch.setattr(ResidentSource, "fits", lambda *_: True)
    np.testing.assert_array_equal(model.fit(ROWS, CODES).decision_function(ROWS), streamed)


def test_data_and_weights_are_freed_without_the_garbage_collector():
    held = []

    class Watch(Callback):
        def on_epoch_end(self, net, dataset_train, **kwargs):
            held.extend(map(weakref.ref, [dataset_train.source, net.module_.head.weight]))

    AUTKCClassifier(max_epochs=1).fit(ROWS, CODES)  # torch's first optimizer imports, in a cycle
    gc.disable()
    try:
        model = AUTKCClassifier(max_epochs=1, callbacks=[Watch()]).fit(ROWS, CODES)
        assert [reference() is None for reference in held] == [True, False]
        assert not model.net_.optimizer_.state
        del model
        assert held[1]() is None
    finally:
        gc.enable()


def test_running_out_of_memory_says_what_to_lower():
    class Greedy(Callback):
        def on_epoch_begin(self, net, **kwargs):
            raise torch.OutOfMemoryError("CUDA out of memory")

    with pytest.raises(torch.OutOfMemoryError, match="Lower batch_size or hidden_layer_sizes"):
        AUTKCClassifier(callbacks=[Greedy()]).fit(ROWS, CODES)


def test_a_pickle_from_a_missing_gpu_still_predicts():
    model = AUTKCClassifier(max_epochs=1, device="cpu").fit(ROWS, CODES)
    expected = model.predict_proba(ROWS)
    with pytest.raises(ValueError, match="not available"):
        model.set_params(device="cuda:99").predict(ROWS)
    with pytest.warns(UserWarning, match="'cuda:99' is not available here"):
        loaded = pickle.loads(pickle.dumps(model))
    np.testing.assert_allclose(loaded.predict_proba(ROWS), expected, atol=1e-5)
