"""Files from every format version so far. They are never rewritten."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

from skautkc.decision import explain_ranking
from skautkc.persistence import load_model
from tests.networks import tiny_backbone
from tests.stored import checkpoints, codebooks, models, resumed, tables
from tests.stored.basics import checkpointed, output
from tests.stored.samples import X, Y

FOLDERS = sorted(Path(__file__).parent.glob("v[0-9]*"))


@pytest.fixture(params=FOLDERS, ids=lambda path: path.name)
def folder(request):
    return request.param


def assert_outputs(things, folder):
    expected = json.loads((folder / "outputs.json").read_text())
    assert len(things) >= 6
    for name, thing in things.items():
        np.testing.assert_allclose(
            output(name, thing, things), expected[name], atol=1e-4, err_msg=name
        )
    for name in ("sparse", "mirror"):
        assert len(things[name].partial_fit(X, Y).predict(X)) == len(X)


def test_saved_models(folder):
    loaded = {
        path.stem: load_model(
            path, module=tiny_backbone() if "image" in path.stem else None, device="cpu"
        )
        for path in folder.glob("*.safetensors")
    }
    assert_outputs(loaded, folder)


def test_pickles(folder):
    assert_outputs(pickle.loads((folder / "objects.pickle").read_bytes()), folder)


def read_json(path):
    return json.loads(path.read_text())


def test_every_kind_of_model_gives_its_outputs_and_streams_go_on(folder):
    expected = read_json(folder / "models/outputs.json")
    saved = {
        path.stem: load_model(path, module=models.MODULES.get(path.stem), device="cpu")
        for path in folder.glob("models/*.safetensors")
    }
    pickled = pickle.loads((folder / "models/models.pickle").read_bytes())
    assert {*saved, "search", "net"} == set(expected) > set(pickled)
    for name, model in [*saved.items(), *pickled.items()]:
        found = models.outputs(name, model)
        np.testing.assert_allclose(found, expected[name], atol=1e-4, err_msg=name)


def test_a_pickled_search_scores_and_runs_again(folder):
    search = pickle.loads((folder / "models/search.pickle").read_bytes())
    expected = read_json(folder / "models/outputs.json")["search"]
    np.testing.assert_allclose(models.search_outputs(search), expected)
    assert np.isfinite(search.fit(X, Y).cv_results_["mean_test_plain"]).all()


def test_a_pickled_net(folder):
    net = pickle.loads((folder / "models/net.pickle").read_bytes())
    expected = read_json(folder / "models/outputs.json")["net"]
    np.testing.assert_allclose(net.predict_proba(X[:3]), expected, atol=1e-5)


def test_a_checkpoint_resumes(folder, tmp_path, epochs):
    [path] = folder.glob("*.checkpoint")
    shutil.copy(path, tmp_path)
    assert len(checkpointed(tmp_path).fit(X, Y).history_) == 4
    assert epochs == [3, 4]


@pytest.mark.parametrize("name", checkpoints.FITS)
def test_a_fit_with_auto_values_finishes_as_it_began(folder, name, tmp_path, epochs):
    shutil.copytree(folder / "checkpoints" / name, tmp_path, dirs_exist_ok=True)
    model, rows, n_done = checkpoints.FITS[name]()
    expected = read_json(folder / "checkpoints/outputs.json")[name]
    for trained in (range(n_done + 1, expected["attributes"]["n_iter_"] + 1) if n_done else [], []):
        epochs.clear()
        found = checkpoints.outputs(model.set_params(checkpoint_dir=tmp_path).fit(rows, Y), rows)
        assert epochs == list(trained)
        assert found["attributes"] == expected["attributes"]
        # A bias before BatchNorm has only rounding for a gradient, which varies by processor.
        tolerance = 1e-2 if name == "own_module" else 1e-3
        np.testing.assert_allclose(found["scores"], expected["scores"], atol=tolerance)


def test_the_checkpoints_of_automatic_networks_are_looked_for(folder, tmp_path):
    for name, file_name in read_json(folder / "checkpoints/names.json").items():
        model, rows, y = checkpoints.named_fit(name)
        (tmp_path / file_name).parent.mkdir(exist_ok=True)
        (tmp_path / file_name).write_bytes(b"damaged")
        with pytest.raises(ValueError, match=f"{file_name}.*delete that file"):
            model.set_params(checkpoint_dir=tmp_path).fit(rows, y)


@pytest.mark.parametrize(
    "folder", [folder / "tables" for folder in FOLDERS[1:]], ids=lambda path: path.parent.name
)
def test_models_of_a_frame(folder, tmp_path, epochs):
    expected, (rows, y) = read_json(folder / "outputs.json"), tables.read_rows(folder)
    saved = {path.stem: load_model(path, device="cpu") for path in folder.glob("*.safetensors")}
    pickled = pickle.loads((folder / "models.pickle").read_bytes())
    assert {*saved, *pickled} == set(expected)
    shutil.copytree(folder / "checkpoint", tmp_path, dirs_exist_ok=True)
    resumed = tables.small(checkpoint_dir=tmp_path).fit(rows, y)
    assert epochs == [2, 3, 4]
    for name, model in [*saved.items(), *pickled.items(), ("network", resumed)]:
        found = tables.outputs(name, model, rows, y)
        np.testing.assert_allclose(found, expected[name], atol=1e-3, err_msg=name)


def test_added_parameters_keep_an_old_models_behaviour():
    model = load_model(Path(__file__).parent / "v1/dense.safetensors")
    assert model.cross_entropy_weight == model.cross_entropy_weight_ == 0
    assert model.categorical_features == model.text_features == ()
    assert set(model.column_kinds_.values()) == {"number"}


@pytest.mark.parametrize("name", resumed.FITS)
@pytest.mark.parametrize("version", [folder.name for folder in FOLDERS[1:]])
def test_a_checkpoint_of_a_frame_finishes_as_it_began(version, name, tmp_path, epochs):
    folder, n_writes = resumed.HERE / version / "resumed", resumed.FITS[name][2]
    shutil.copytree(folder / name, tmp_path, dirs_exist_ok=True)
    expected, (model, rows, y) = read_json(folder / "outputs.json")[name], resumed.fit_of(name)
    first = n_writes and n_writes + (name != "after_trial")  # the trial's length is a file too
    for trained in (range(first, expected["attributes"]["n_iter_"] + 1) if first else [], []):
        epochs.clear()
        found = checkpoints.outputs(model.set_params(checkpoint_dir=tmp_path).fit(rows, y), rows)
        assert epochs == list(trained)
        assert found["attributes"] == expected["attributes"]
        tolerance = 1e-2 if name == "own_module" else 1e-3
        np.testing.assert_allclose(found["scores"], expected["scores"], atol=tolerance)


@pytest.mark.parametrize("version", [folder.name for folder in FOLDERS[1:]])
def test_a_model_of_format_1_that_was_saved_again(version):
    folder = resumed.HERE / version / "resumed"
    expected = read_json(folder / "outputs.json")
    pickled = pickle.loads((folder / "saved_again.pickle").read_bytes())
    for name in resumed.SAVED_AGAIN:
        for model in (load_model(folder / f"{name}.safetensors"), pickled[name]):
            np.testing.assert_allclose(models.outputs(name, model), expected[name], atol=1e-4)


def test_a_network_of_format_1_is_explained_without_a_background():
    reasons = explain_ranking(load_model(Path(__file__).parent / "v1/dense.safetensors"), X, k=1)
    assert len(reasons) == len(X)
    assert any(parts for row in reasons for parts in row.values())


@pytest.mark.parametrize("version", [folder.name for folder in FOLDERS[2:]])
def test_models_with_a_codebook(version, tmp_path, epochs):
    folder = resumed.HERE / version / "codebooks"
    expected, (book, rows, y) = read_json(folder / "outputs.json"), codebooks.read(folder)
    saved = {path.stem: load_model(path, device="cpu") for path in folder.glob("*.safetensors")}
    pickled_book, pickled = pickle.loads((folder / "objects.pickle").read_bytes())
    assert set(saved) == set(expected)
    assert pickled_book == saved["network"].codebook == book
    shutil.copytree(folder / "checkpoint", tmp_path, dirs_exist_ok=True)
    finished = codebooks.small(book, checkpoint_dir=tmp_path).fit(rows, y)
    assert epochs == [17, 18, 19, 20]
    for name, model in [*saved.items(), ("auto_accept", pickled), ("network", finished)]:
        found = codebooks.outputs(name, model, rows, y)
        np.testing.assert_allclose(found, expected[name], atol=1e-2, err_msg=name)
