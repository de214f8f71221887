"""One fitted object of each kind that can be stored, beyond those in `basics`."""

import json
import pickle

import numpy as np
from sklearn.metrics import make_scorer
from sklearn.model_selection import GridSearchCV

from skautkc import AUTKCClassifier, AUTKCImageClassifier, MirrorDescentClassifier, autkc_score
from skautkc.metrics import make_autkc_scorer, make_top_k_scorer
from skautkc.persistence import save_model
from tests.networks import UsersNet
from tests.stored.samples import IMAGES, NAMED, SPARSE, X, Y

INPUTS = {"sparse_mlp": SPARSE, "named": NAMED, "timm": IMAGES}
MODULES = {"own_module": UsersNet}
STREAMS = ["stream", "stream_after_warmup", "mirror_l1l2", "mirror_prior"]


def small(**params):
    options = {"hidden_layer_sizes": (3,), "max_epochs": 3, "random_state": 0, "device": "cpu"}
    return AUTKCClassifier(**options | params)


def stream(model, n_calls):
    for _ in range(n_calls):
        model.partial_fit(X, Y, classes=Y, sample_weight=1 + X[:, 0])
    return model


def fit_models():
    timm = AUTKCImageClassifier("test_efficientnet", pretrained=False, image_size=32)
    timm.set_params(max_epochs=1, precision="float32", random_state=0)
    return {
        "sparse_mlp": small().fit(SPARSE, Y),
        "named": small().fit(NAMED, Y),
        "own_module": small(module=UsersNet, hidden_layer_sizes="auto").fit(X, Y),
        "timm": timm.fit(IMAGES, Y),
        "stream": stream(small(), 3),
        "stream_after_warmup": stream(small(optimizer="sgd"), 11),
        "mirror_l1l2": stream(MirrorDescentClassifier(geometry="l1l2", random_state=0), 2),
        "mirror_prior": stream(MirrorDescentClassifier(geometry="prior", random_state=0), 2),
    }


def fit_search():
    plain = make_scorer(autkc_score, response_method="decision_function", k=2, labels=np.unique(Y))
    scoring = {"autkc": make_autkc_scorer(2), "top_1": make_top_k_scorer(1), "plain": plain}
    return GridSearchCV(small(), {"k": [1, 2]}, scoring=scoring, refit="autkc", cv=2).fit(X, Y)


def outputs(name, model):
    """The scores, and for a stream also those after one more call, which needs all its state."""
    found = [model.decision_function(INPUTS.get(name, X)[:3]).tolist()]
    if name in STREAMS:
        found.append(stream(model, 1).decision_function(X[:3]).tolist())
    return found


def search_outputs(search):
    return [scorer(search, X, Y) for scorer in search.scorer_.values()]


def write(folder):
    folder.mkdir()
    models, search = fit_models(), fit_search()
    for name, model in models.items():
        save_model(model, folder / f"{name}.safetensors")
    pickled = {name: model for name, model in models.items() if name != "timm"}  # it is large
    (folder / "models.pickle").write_bytes(pickle.dumps(pickled))
    (folder / "search.pickle").write_bytes(pickle.dumps(search))
    net = small(lr_schedule="constant").fit(X, Y).net_
    (folder / "net.pickle").write_bytes(pickle.dumps(net))
    expected = {name: outputs(name, model) for name, model in models.items()}
    expected |= {"search": search_outputs(search), "net": net.predict_proba(X[:3]).tolist()}
    (folder / "outputs.json").write_text(json.dumps(expected) + "\n")
