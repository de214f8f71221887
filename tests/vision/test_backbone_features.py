import copy
import pickle
from unittest.mock import Mock, patch

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from huggingface_hub.errors import LocalEntryNotFoundError
from PIL import Image
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from timm.models import _hub as timm_hub

from skautkc import AUTKCClassifier, AUTKCImageClassifier, BackboneFeatures, make_autkc_scorer
from skautkc._vision import decoding
from tests.networks import tiny_backbone

NAME = "test_resnet.r160_in1k"


@pytest.mark.parametrize("save", [torch.save, safetensors.torch.save_file])
def test_features_from_a_weights_file_are_timms_own(tmp_path, save):
    model = timm.create_model(NAME).eval()
    path = tmp_path / ("weights.pth" if save is torch.save else "weights.safetensors")
    save(model.state_dict(), path)
    image = np.random.default_rng(0).integers(256, size=(50, 70, 3), dtype=np.uint8)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    model.reset_classifier(0)
    expected = model(transform(Image.fromarray(image))[None]).detach()

    extractor = BackboneFeatures(NAME, pretrained=path, precision="float32").fit()
    path.unlink()
    for fitted in (extractor, pickle.loads(pickle.dumps(extractor))):
        np.testing.assert_allclose(fitted.transform(image[None]), expected, rtol=1e-2, atol=1e-4)
    assert extractor.image_size_ == 160


def test_a_hub_name_is_resolved_once(monkeypatch, pictures):
    config = timm.get_pretrained_cfg(NAME).to_dict()
    answers = [(config, "test_resnet", {"act_layer": "gelu"})]
    monkeypatch.setattr(timm.models, "load_model_config_from_hf", lambda name: answers.pop())
    fitted = BackboneFeatures("hf-hub:someone/model", pretrained=False, image_size=16).fit()
    loaded = pickle.loads(pickle.dumps(fitted))
    assert "GELU" in repr(loaded.module_)
    np.testing.assert_array_equal(loaded.transform(pictures[0]), fitted.transform(pictures[0]))


def test_a_hub_model_in_another_format_is_explained(monkeypatch, tmp_path):
    (tmp_path / "config.json").write_text('{"architectures": ["Dinov2Model"]}')
    monkeypatch.setattr(timm_hub, "hf_hub_download", lambda *a, **k: tmp_path / "config.json")
    with pytest.raises(ValueError, match=r"not in timm's format.*vit_small_patch14_dinov2"):
        BackboneFeatures("hf-hub:facebook/dinov2-small").fit()


@pytest.mark.parametrize("name", [NAME, f"hf-hub:timm/{NAME}"])
def test_a_failed_download_says_what_to_pass(monkeypatch, name):
    monkeypatch.setattr(timm_hub, "hf_hub_download", Mock(side_effect=LocalEntryNotFoundError("")))
    with pytest.raises(OSError, match=r"Could not fetch.*weights as pretrained"):
        BackboneFeatures(name).fit()


@pytest.fixture
def deprecated_name(monkeypatch):
    """A real one, whose model is replaced by a tiny module."""
    monkeypatch.setattr(timm, "create_model", lambda *a, **k: tiny_backbone())
    return "tf_efficientnet_b0_ap"


def test_a_deprecated_name_gets_its_successors_preprocessing(deprecated_name, pictures):
    assert BackboneFeatures(deprecated_name).fit().module_.mean.unique().tolist() == [127.5]
    model = AUTKCImageClassifier(deprecated_name, image_size=8, max_epochs=1).fit(*pictures)
    assert model.module_.encoder.mean.unique().tolist() == [127.5]


def test_a_model_stored_under_a_deprecated_name_keeps_its_preprocessing(deprecated_name, pictures):
    model = AUTKCImageClassifier(deprecated_name, image_size=8, max_epochs=1, warm_start=True)
    with patch.object(timm.models, "get_deprecated_models", return_value={}):  # as in format 1
        model.fit(*pictures)
    loaded = pickle.loads(pickle.dumps(model)).fit(*pictures)
    np.testing.assert_allclose(loaded.module_.encoder.mean.ravel() / 255, [0.485, 0.456, 0.406])


def test_a_transformer_takes_another_image_size(pictures):
    extractor = BackboneFeatures("test_vit.r160_in1k", pretrained=False, image_size=32)
    assert extractor.fit_transform(pictures[0]).shape == (48, 64)


def test_nothing_is_learned_and_the_callers_state_is_untouched(pictures):
    backbone = tiny_backbone()
    before, generator = copy.deepcopy(backbone.state_dict()), torch.get_rng_state()
    extractor = BackboneFeatures(backbone, image_size=16, precision="float32")
    features = extractor.fit_transform(*pictures)
    few = clone(extractor).fit_transform(pictures[0][:2])
    np.testing.assert_allclose(few, features[:2], atol=1e-6)
    BackboneFeatures(NAME, pretrained=False).fit()
    torch.testing.assert_close(backbone.state_dict(), before)
    assert backbone.training
    assert torch.equal(torch.get_rng_state(), generator)


def test_extract_once_search_and_join(picture_files, capsys):
    paths, y = picture_files
    extractor = BackboneFeatures(tiny_backbone(), image_size=16, n_jobs=2, verbose=True)
    features = extractor.set_output(transform="pandas").fit_transform(paths)
    assert "48/48" in capsys.readouterr().err
    model = AUTKCClassifier(hidden_layer_sizes=(), max_epochs=10, random_state=0)
    search = GridSearchCV(model, {"k": [1, 2]}, scoring=make_autkc_scorer(2), cv=2).fit(features, y)
    assert np.mean(make_pipeline(extractor, search.best_estimator_).predict(paths) == y) > 0.9


def test_only_a_few_batches_are_decoded_ahead(picture_files, monkeypatch):
    decoded, leads, decode = [], [], decoding.square_pixels
    monkeypatch.setattr(decoding, "square_pixels", lambda *a: decoded.append(1) or decode(*a))
    extractor = BackboneFeatures(tiny_backbone(), image_size=16, batch_size=2).fit()
    extractor.module_.register_forward_hook(lambda *_: leads.append(len(decoded) - 2 * len(leads)))
    extractor.transform(picture_files[0])
    assert len(decoded) == 48
    assert max(leads) <= 4


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"backbone": "resnet19"}, "timm.list_pretrained"),
        ({"backbone": "resnet18.a9"}, "resnet18.a1_in1k"),
        ({"backbone": torch.nn.Conv2d(3, 2, 1)}, "Flatten"),
        ({"backbone": torch.nn.Conv2d(1, 2, 1)}, "fails on images"),
        ({"backbone": tiny_backbone(), "pretrained": False}, "timm names only"),
        ({"pretrained": "nowhere.pth"}, "nowhere.pth"),
        ({"pretrained": __file__}, "does not hold weights"),
        ({"pretrained": None}, "pretrained"),
        ({"image_size": 0}, "image_size"),
        ({"backbone": tiny_backbone(), "n_jobs": 0}, "n_jobs"),
    ],
)
def test_a_bad_setting_is_named(pictures, params, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        BackboneFeatures(**{"backbone": NAME} | params).fit_transform(pictures[0])


@pytest.mark.parametrize(
    "spoil",
    [
        lambda state: {"epoch": 3, "model_state_dict": state},
        lambda state: {f"model.{name}": weight for name, weight in state.items()},
        lambda state: dict(list(state.items())[:-12]),
    ],
)
def test_a_weights_file_never_leaves_layers_random(tmp_path, spoil):
    torch.save(spoil(timm.create_model(NAME).state_dict()), tmp_path / "weights.pth")
    with pytest.raises(ValueError, match=r"lacks \d+ of the weights"):
        BackboneFeatures(NAME, pretrained=tmp_path / "weights.pth").fit()


@pytest.mark.parametrize(
    "create", [lambda: timm.create_model("test_resnet"), torchvision.models.shufflenet_v2_x0_5]
)
def test_a_backbone_with_its_head_is_refused(create):
    backbone = create()
    with pytest.raises(ValueError, match=r"1000 class scores.*num_classes=0"):
        BackboneFeatures(backbone, image_size=32).fit()
    width = backbone.fc.in_features
    for backbone.fc, n_features in [(torch.nn.Identity(), width), (torch.nn.Linear(width, 8), 8)]:
        assert BackboneFeatures(backbone, image_size=32).fit().n_features_out_ == n_features
