import errno
import os
import pickle
import re

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import torch
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from skorch.callbacks import EpochTimer

from skautkc import AUTKCClassifier, AUTKCImageClassifier, BackboneFeatures, MirrorDescentClassifier
from skautkc._state.archive import read_archive, write_archive
from skautkc.decision import AutoAcceptClassifier
from skautkc.ensemble import AUTKCEnsembleClassifier
from skautkc.persistence import load_model, save_model
from tests.networks import RandomFeatures, UsersNet, tiny_backbone

IMAGES = np.random.default_rng(0).integers(256, size=(6, 8, 8, 3), dtype=np.uint8)


def network(**params):
    return AUTKCClassifier(**{"max_epochs": 2, "random_state": 0} | params)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize(
    "model",
    [
        network(hidden_layer_sizes=[4], loss_params={"rivals_only": True}, class_weight={}),
        MirrorDescentClassifier(max_epochs=2),
        MirrorDescentClassifier(max_epochs=2, kernel="rbf"),
    ],
)
@pytest.mark.parametrize(
    "container", [lambda X: pd.DataFrame(X, columns=list("abcdefg$")), sparse.csr_array]
)
@pytest.mark.parametrize(
    "names",
    [np.arange(6, dtype=np.uint16), np.array(list("abcdeé")), np.array(list("123456"), object)],
)
def test_everything_comes_back(model, container, names, blobs, path):
    X = container(blobs[0])
    save_model(model.fit(X, names[blobs[1]]), path)
    loaded = load_model(path)
    assert loaded.get_params() == model.get_params()
    np.testing.assert_array_equal(loaded.decision_function(X), model.decision_function(X))
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X), strict=True)
    np.testing.assert_equal(
        loaded.__getstate__()["attributes"].keys(), model.__getstate__()["attributes"].keys()
    )
    np.testing.assert_equal(*(getattr(m, "feature_names_in_", None) for m in (loaded, model)))


@pytest.mark.parametrize("model", [network(), MirrorDescentClassifier(random_state=0)])
def test_a_stream_goes_on_after_loading(model, blobs, path):
    save_model(model.partial_fit(*blobs, classes=range(6)), path)
    np.testing.assert_array_equal(
        load_model(path).partial_fit(*blobs).decision_function(blobs[0]),
        model.partial_fit(*blobs).decision_function(blobs[0]),
    )


def test_the_device_is_chosen_at_loading(blobs, path):
    model = network().fit(*blobs)
    save_model(model.set_params(device=torch.device("cuda:7")), path)
    assert load_model(path).device == "auto"
    assert len(load_model(path, device="cpu").predict(blobs[0])) == 240


@pytest.mark.parametrize("make_module", [lambda: UsersNet, UsersNet])
def test_the_users_module_is_supplied_again(make_module, blobs, path):
    model = network(module=make_module()).fit(*blobs)
    save_model(model, path)
    loaded = load_model(path, module=make_module())
    np.testing.assert_array_equal(loaded.predict_proba(blobs[0]), model.predict_proba(blobs[0]))
    assert model.module is not None
    with pytest.raises(ValueError, match="Pass the module again"):
        load_model(path)
    with pytest.raises(ValueError, match="weights do not fit"):
        load_model(path, module=UsersNet(width=3))


@pytest.mark.parametrize(
    ("kind", "method"), [(BackboneFeatures, "transform"), (AUTKCImageClassifier, "predict_proba")]
)
def test_the_users_backbone_is_supplied_again(kind, method, path):
    model = kind(tiny_backbone(), image_size=8).fit(IMAGES, list("abcabc"))
    save_model(model, path)
    loaded = load_model(path, module=tiny_backbone())
    np.testing.assert_array_equal(getattr(loaded, method)(IMAGES), getattr(model, method)(IMAGES))


@pytest.mark.parametrize(
    "params",
    [
        {"callbacks": [EpochTimer()]},
        {"loss": torch.nn.CrossEntropyLoss()},
        {"optimizer": torch.optim.Adam},
    ],
)
def test_code_in_a_parameter_is_refused_by_name(params, blobs, path):
    [name] = params
    model = network(**params).fit(*blobs)
    with pytest.raises(ValueError, match=rf"params\.{name}.*set_params"):
        save_model(model, path)
    assert not path.exists()
    save_model(model.set_params(**{name: network().get_params()[name]}), path)


def test_other_estimators_are_refused_with_a_recipe(blobs, path):
    search = GridSearchCV(make_pipeline(StandardScaler(), network()), {}, cv=2).fit(*blobs)
    with pytest.raises(
        ValueError, match=r"save_model\(model.best_estimator_\[-1\], path\).*joblib"
    ):
        save_model(search, path)
    with pytest.raises(ValueError, match="joblib"):
        save_model(type("Subclass", (AUTKCClassifier,), {})(), path)
    with pytest.raises(NotFittedError):
        save_model(network(), path)


@pytest.mark.parametrize("frozen", [False, True])
def test_an_accepting_classifier_comes_back_and_fits_again(frozen, blobs, path):
    X, y = blobs
    inner = MirrorDescentClassifier(max_epochs=5, random_state=0)
    inner = FrozenEstimator(inner.fit(X[:120], y[:120])) if frozen else inner
    folds = KFold(2, shuffle=True, random_state=0)
    model = AutoAcceptClassifier(inner, target_accuracy=0.75, cv=folds).fit(X[120:], y[120:])
    save_model(model, path)
    loaded = load_model(path)
    assert loaded.accept(X).any()
    np.testing.assert_array_equal(loaded.accept(X), model.accept(X))
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert repr(loaded) == repr(model)
    assert loaded.fit(X[120:], y[120:]).threshold_ == model.threshold_


@pytest.mark.filterwarnings("ignore:target_accuracy=.* is out of reach")
def test_the_module_and_the_device_reach_a_wrapped_network(blobs, path):
    inner = FrozenEstimator(network(module=UsersNet).fit(blobs[0] + 0.1, blobs[1]))
    save_model(AutoAcceptClassifier(inner, target_accuracy=0.999).fit(*blobs), path)
    loaded = load_model(path, module=UsersNet, device="cpu")
    assert (loaded.threshold_, loaded.estimator_.device) == (np.inf, "cpu")
    np.testing.assert_array_equal(loaded.predict(blobs[0]), inner.predict(blobs[0]))


def test_an_accepting_ensemble_rests_on_its_cv_proba_and_comes_back(blobs, path):
    X, y = blobs[0][:, :4], blobs[1]
    ensemble = AUTKCEnsembleClassifier(members=["kernel"], random_state=0)
    model = AutoAcceptClassifier(ensemble, target_accuracy=0.82).fit(
        X, y, groups=np.arange(240) // 2
    )
    held_out = model.estimator_.cv_proba_
    surest = np.argsort(-held_out.max(axis=1))[: round(240 * model.accepted_share_)]
    is_right = held_out.argmax(axis=1) == y
    assert model.accepted_accuracy_ == pytest.approx(is_right[surest].mean(), abs=0.005)
    save_model(model, path)
    loaded = load_model(path)
    assert 0.3 < loaded.accept(X).mean() < 1
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


def test_a_wrapped_estimator_from_elsewhere_is_refused(blobs, path):
    model = AutoAcceptClassifier(RidgeClassifier(), target_accuracy=0.8).fit(*blobs)
    with pytest.raises(ValueError, match=r"RidgeClassifier, which is in model.estimator_.*joblib"):
        save_model(model, path)


def test_a_failed_save_keeps_the_old_file(blobs, path, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, "No space left")

    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="No space left"):
        save_model(network().fit(*blobs), path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: b"",
        lambda data: data[:100],
        lambda data: data[:-1],
        lambda data: data[:-1] + bytes([data[-1] ^ 1]),
        lambda data: pickle.dumps(network()),
        lambda data: safetensors.numpy.save({"weight": np.ones(2)}),
    ],
)
def test_a_damaged_or_foreign_file(spoil, blobs, path):
    save_model(network().fit(*blobs), path)
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(ValueError, match="not a skautkc model file, or is truncated or damaged"):
        load_model(path)


def test_a_newer_file(blobs, path):
    save_model(network().fit(*blobs), path)
    path.write_bytes(re.sub(rb'(?<="format_version":")\d', b"9", path.read_bytes()))
    with pytest.raises(ValueError, match=r"version 9.*Upgrade"):
        load_model(path)


def test_a_file_cannot_make_timm_look_elsewhere(path, tmp_path):
    save_model(BackboneFeatures("test_resnet", pretrained=False, image_size=8).fit(), path)
    content = read_archive(path, "model")
    content["attributes"]["_architecture"]["timm_name"] = f"local-dir:{tmp_path}"
    write_archive(path, "model", content)
    with pytest.raises(ValueError, match="name of a timm model"):
        load_model(path)


def test_what_a_module_drew_outside_its_weights_comes_back(blobs, path):
    model = network(module=RandomFeatures, random_state=None).fit(*blobs)
    model.module_.module.directions *= 2
    expected = model.decision_function(blobs[0])
    save_model(model, path)
    loaded = load_model(path, module=RandomFeatures)
    continued = pickle.loads(pickle.dumps(model)).set_params(warm_start=True, lr=1e-12).fit(*blobs)
    for copy in (loaded, continued):
        np.testing.assert_allclose(copy.decision_function(blobs[0]), expected, atol=1e-6)


def test_editing_the_backbone_after_the_fit_changes_no_pickle():
    backbone = tiny_backbone()
    model = BackboneFeatures(backbone, image_size=8).fit()
    backbone[2] = torch.nn.Tanh()
    loaded = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(loaded.transform(IMAGES), model.transform(IMAGES))


def test_a_file_names_no_folder_of_this_machine(blobs, path, tmp_path):
    folder = tmp_path / "alice"
    model = network(checkpoint_dir=folder, text_encoder=str(folder / "encoder"))
    with pytest.warns(UserWarning, match="text_encoder has no effect"):
        save_model(model.fit(*blobs), path)
    assert b"alice" not in path.read_bytes()
    assert model.checkpoint_dir == folder
