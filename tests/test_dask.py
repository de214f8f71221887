"""A real cluster of worker processes, on loopback."""

import os
import signal
import threading
import time
from itertools import chain

import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, StratifiedKFold

from skautkc import AUTKCClassifier, make_autkc_scorer
from skautkc.model_selection import BatchedGridSearchCV

# Large enough for joblib to send the folds' indices apart from the tasks, too.
X = np.random.default_rng(0).normal(size=(600, 8))
y = X[:, :6].argmax(1)
FOLDS = list(StratifiedKFold(2).split(X, y))
SHARED = [X, y, *chain(*FOLDS)]
SEARCH = GridSearchCV(
    AUTKCClassifier(hidden_layer_sizes=(8,), max_epochs=5, random_state=0),
    {"k": [1, 2, 3], "lr": [0.001, 0.01]},
    scoring=make_autkc_scorer(3),
    cv=FOLDS,
    refit=False,
)


def scores(**params):
    # A clone would copy the folds, and joblib knows the arrays it has sent by their identity.
    search = clone(SEARCH).set_params(cv=FOLDS, **params)
    return search.fit(X, y).cv_results_["mean_test_score"]


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster) as client:
        client.amm.stop()
        yield client


def test_a_cluster_gets_the_serial_scores_and_each_array_once(client):
    def arrays_received(dask_worker):
        log = dask_worker.state.log
        return [entry[0] for entry in log if entry[1] == "put-in-memory" and "ndarray" in entry[0]]

    with joblib.parallel_config("dask", scatter=SHARED):
        found = scores()
        received = client.run(arrays_received)
    np.testing.assert_allclose(found, scores())
    for keys in received.values():
        assert 0 < len(keys) == len(set(keys)) <= len(SHARED)


def test_a_batched_search_runs_on_a_cluster(client):
    options = SEARCH.get_params(deep=False) | {"verbose": 1}
    with joblib.parallel_config("dask"):
        found = BatchedGridSearchCV(**options).fit(X, y).cv_results_["mean_test_score"]
    np.testing.assert_allclose(found, scores(), atol=0.005)


def test_a_killed_worker_loses_nothing(client, tmp_path):
    victim = min(client.run(os.getpid).values())
    begun_at_kill = []

    def kill_midway():
        deadline = time.monotonic() + 120
        while len(list(tmp_path.glob("*.checkpoint"))) < 4 and time.monotonic() < deadline:
            time.sleep(0.005)
        os.kill(victim, signal.SIGKILL)
        begun_at_kill.append(len(list(tmp_path.glob("*.checkpoint"))))

    killer = threading.Thread(target=kill_midway)
    killer.start()
    with joblib.parallel_config("dask", scatter=SHARED):
        found = scores(estimator__checkpoint_dir=tmp_path)
    killer.join()
    assert 4 <= begun_at_kill[0] < 12
    np.testing.assert_allclose(found, scores())
