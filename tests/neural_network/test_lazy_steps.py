"""Steps that move only the weights of a batch's terms and of a sample of classes."""

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from skorch.callbacks import Callback, GradientNormClipping

from skautkc import AUTKCClassifier
from skautkc.losses import AUTKCLoss
from skautkc.model_selection import BatchedGridSearchCV
from skautkc.neural_network._batches import SparseRows
from skautkc.neural_network._optimizers import _gradient_of_rows, _LazyRows, _Step
from tests.stored.checkpoints import fit_until
from tests.terms import term_rows

X, Y = term_rows(n_rows=240, n_classes=6)


def lazy(**params):
    options = {"hidden_layer_sizes": (8,), "max_epochs": 4, "random_state": 0}
    return AUTKCClassifier(**options | params)


def first_layer(model):
    return model.module_.hidden0.weight.detach().numpy().copy()


@pytest.mark.parametrize("step", [_Step(0.1, -0.01), _Step(0.1, -0.01, 0.9, 1e-3)])
def test_the_kernel_and_torch_take_the_same_steps(step):
    random = np.random.default_rng(0)
    start = torch.tensor(random.normal(size=(30, 4)), dtype=torch.float32)
    kernel, plain = _LazyRows(start.clone(), {}), _LazyRows(start.clone(), {})
    for _ in range(5):
        batch = sparse.random_array((6, 30), density=0.15, format="csr", random_state=random)
        batch.data[::3] = 0  # as dropout leaves them
        parts = (batch.indices.astype(int), batch.indptr[:-1].astype(int), batch.data.astype("f"))
        entries = SparseRows(*map(torch.tensor, parts))
        gradient = torch.tensor(random.normal(size=(6, 4)), dtype=torch.float32)
        kernel.move(entries, gradient, step)
        plain.move_rows(*_gradient_of_rows(entries, gradient), step)
    assert not torch.allclose(kernel.weight, start)
    torch.testing.assert_close(kernel.weight, plain.weight)


@pytest.mark.parametrize(
    ("optimizer", "kept"), [("adamw", 1 - 0.01 * 0.5), ("sgd", 1 - 0.01 * 0.5 / (1 - 0.9))]
)
def test_a_term_that_no_batch_has_only_decays(optimizer, kept):
    model = lazy(optimizer=optimizer, batch_size=32).fit(X, Y)
    assert model.score(X, Y) > 0.9
    model.partial_fit(X, Y)  # which would give every term momentum
    before, is_absent = first_layer(model), X[:8].sum(0) == 0
    model.set_params(lr=0.01, weight_decay=0.5, batch_size=4).partial_fit(X[:8], Y[:8])
    after = first_layer(model)
    np.testing.assert_allclose(after[is_absent], kept**2 * before[is_absent], rtol=1e-5)
    assert not np.allclose(after[~is_absent], kept**2 * before[~is_absent])


def test_callbacks_see_and_change_the_whole_gradient_of_the_same_steps():
    shapes = set()

    class Look(Callback):
        def on_grad_computed(self, net, **kwargs):
            shapes.add(net.module_.hidden0.weight.grad.shape)

    plain, watched = lazy().fit(X, Y), lazy(callbacks=[Look()]).fit(X, Y)
    assert shapes == {(X.shape[1], 8)}
    np.testing.assert_allclose(first_layer(watched), first_layer(plain), atol=1e-3)
    clipped = lazy(callbacks=[GradientNormClipping(1e-9)]).fit(X, Y)
    assert abs(first_layer(clipped)).max() < abs(first_layer(plain)).max() / 100


def test_a_users_optimizer_moves_every_weight_itself():
    moved = []

    class Own(torch.optim.AdamW):
        def step(self, closure):
            super().step(closure)
            moved.append(self.state[self.param_groups[0]["params"][0]]["exp_avg"].shape)

    lazy(optimizer=Own, max_epochs=1).fit(X, Y)
    assert set(moved) == {(X.shape[1], 8)}


def test_a_checkpoint_and_the_batched_search_follow_the_same_steps(tmp_path):
    fit_until(2, lazy(), X, Y, tmp_path)
    resumed = lazy(checkpoint_dir=tmp_path).fit(X, Y)
    np.testing.assert_array_equal(first_layer(resumed), first_layer(lazy().fit(X, Y)))
    options = {"scoring": "neg_log_loss", "cv": ShuffleSplit(1, random_state=0), "refit": False}
    stock, batched = (
        search(lazy(), {"lr": [0.01, 0.03], "k": [1, 3]}, **options).fit(X, Y).cv_results_
        for search in (GridSearchCV, BatchedGridSearchCV)
    )
    np.testing.assert_allclose(batched["mean_test_score"], stock["mean_test_score"], rtol=1e-5)


def test_very_many_classes_are_learnt_from_samples_and_can_go_on():
    rows, y = term_rows(n_rows=2100, n_classes=2100)
    with pytest.warns(UserWarning, match="unique classes"):
        model = lazy(hidden_layer_sizes=(32,), max_epochs=8, lr=0.05).fit(rows, y)
    assert model.score(rows, y) > 0.8
    model.set_params(lr="auto").partial_fit(rows[:20], y[:20])
    assert model._stream.moments[2]["mean_square"].shape == (2100,)
    model.add_classes([2100]).partial_fit(rows[:20], y[:20])
    model.set_params(loss=AUTKCLoss(k=3)).partial_fit(rows[:20], y[:20])
    assert model._stream.moments[2]["exp_avg"].shape == (2101, 32)
    assert model.score(rows, y) > 0.8
