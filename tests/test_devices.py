"""Device handling that needs no GPU."""

import gc
import multiprocessing
import pickle
import weakref

import numpy as np
import pytest
import torch
from skorch.callbacks import Callback

from skautkc import AUTKCClassifier
from skautkc.neural_network._batches import ResidentSource
from tests.networks import UsersNet

ROWS = np.random.default_rng(0).normal(size=(40, 8))
CODES = np.arange(40) % 4


def test_a_device_without_float64_gets_float32(monkeypatch):
    for home in ("skautkc._devices", "skautkc.neural_network._batches"):
        monkeypatch.setattr(f"{home}.has_float64", lambda device: False)
    types = set()

    class Watch(Callback):
        def on_batch_begin(self, net, batch, **kwargs):
            types.update(t.dtype for t in (batch[0], *net.module_.buffers()))

    AUTKCClassifier(max_epochs=1, callbacks=[Watch()], device="cpu").fit(ROWS, CODES)
    assert torch.float32 in types
    assert torch.float64 not in types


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


@pytest.mark.filterwarnings("ignore:.*multi-threaded, use of fork")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork")
@pytest.mark.parametrize("params", [{}, {"module": UsersNet, "module_params": {"width": 512}}])
def test_a_forked_child_answers_after_threads_have_predicted(params):
    model = AUTKCClassifier(max_epochs=1, batch_size=2000, device="cpu", **params).fit(ROWS, CODES)
    rows, n_threads = np.tile(ROWS, (50, 1)), torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        model.predict(rows)
        child = multiprocessing.get_context("fork").Process(target=model.predict, args=[rows])
        child.start()
        child.join(30)
        status = child.exitcode
        child.kill()
    finally:
        torch.set_num_threads(n_threads)
    assert status == 0
