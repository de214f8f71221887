"""Vision transformers as backbones, and DINOv2 in particular."""

import pickle
from functools import partial

import numpy as np
import pytest
import timm
import torch
import torchvision
from huggingface_hub import try_to_load_from_cache
from sklearn.base import clone

from skautkc import AUTKCImageClassifier, BackboneFeatures
from skautkc._migrations import checkpoints
from skautkc._vision.backbones import is_transformer, look_up
from skautkc.persistence import load_model, save_model
from tests.networks import tiny_backbone

DINOV2 = "vit_small_patch14_dinov2.lvd142m"


@pytest.fixture
def tiny_timm(monkeypatch):
    """Transformers keep their names and settings, but are tiny and start from random weights."""
    create = timm.create_model

    def create_tiny(name, **options):
        return create(name, **options | {"pretrained": False}, depth=1, embed_dim=12, num_heads=1)

    monkeypatch.setattr(timm, "create_model", create_tiny)


def blank(side):
    return np.zeros((2, side, side, 3), np.uint8)


@pytest.mark.usefixtures("tiny_timm")
@pytest.mark.parametrize(
    ("name", "side", "expected"),
    [(DINOV2, 32, 140), (DINOV2, 200, 210), (DINOV2, 600, 518), ("vit_tiny_patch16_224", 32, 224)],
)
def test_the_automatic_size(name, side, expected):
    assert BackboneFeatures(name).fit(blank(side)).image_size_ == expected
    model = AUTKCImageClassifier(name, max_epochs=1).fit(blank(side), [0, 1])
    assert pickle.loads(pickle.dumps(model)).predict(blank(9)).shape == (2,)
    assert model.image_size_ == expected


@pytest.mark.usefixtures("tiny_timm")
def test_without_images_dinov2_gets_its_own_size():
    assert BackboneFeatures(DINOV2).fit().image_size_ == 518


@pytest.mark.usefixtures("tiny_timm")
@pytest.mark.parametrize("kind", [BackboneFeatures, partial(AUTKCImageClassifier, max_epochs=1)])
def test_a_size_that_is_not_whole_patches_is_explained(kind):
    with pytest.raises(ValueError, match="multiple of 14, such as 14 or 28; got 8"):
        kind(DINOV2, image_size=8).fit(blank(8), [0, 1])
    with pytest.warns(UserWarning, match="such as 28 or 42.*last 4 rows"):
        assert kind(DINOV2, image_size=32).fit(blank(8), [0, 1]).image_size_ == 32


@pytest.mark.parametrize(("name", "size"), [("test_vit", 40), ("maxvit_pico_rw_256", 16)])
def test_a_size_that_fails_is_blamed(name, size):
    with pytest.raises(ValueError, match="image_size"):
        BackboneFeatures(name, pretrained=False, image_size=size).fit()


@pytest.mark.usefixtures("tiny_timm")
@pytest.mark.parametrize(
    ("params", "lr", "head_scale"),
    [
        ({}, 1e-5, 100),
        ({"lr": 1e-4}, 1e-4, 10),
        ({"lr": 1e-2}, 1e-2, 1),
        ({"head_scale": 3}, 1e-5, 3),
        ({"optimizer": "sgd"}, 1e-6, 31.6),
        ({"optimizer": torch.optim.Adam}, 1e-3, 1),
        ({"freeze_backbone": True}, 1e-2, 1),
        ({"pretrained": False}, 7.1e-4, 1),
    ],
)
def test_pretrained_weights_learn_gently_and_their_head_quickly(params, lr, head_scale):
    model = AUTKCImageClassifier(DINOV2, image_size=14, max_epochs=1, **params)
    model.fit(blank(8), [0, 1])
    assert (model.lr_, model.head_scale_) == pytest.approx((lr, head_scale), rel=0.01)


def test_the_heads_scale_speeds_it_up_and_is_stored(pictures, tmp_path):
    slow = AUTKCImageClassifier(tiny_backbone(), image_size=16, lr=1e-6, max_epochs=1)
    fast = clone(slow).set_params(head_scale=50)
    scores = fast.fit(*pictures).decision_function(pictures[0])
    assert scores.std() / slow.fit(*pictures).decision_function(pictures[0]).std() > 10
    save_model(fast, tmp_path / "model")
    loaded = load_model(tmp_path / "model", module=tiny_backbone())
    np.testing.assert_array_equal(loaded.decision_function(pictures[0]), scores)
    assert loaded.set_params(head_scale="auto").partial_fit(*pictures).head_scale_ == 50


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("davit_tiny.msft_in1k", True),
        ("pvt_v2_b0.in1k", True),
        ("tiny_vit_5m_224.in1k", True),
        ("resnet18.a1_in1k", False),
        ("halonet26t.a1h_in1k", False),  # a ResNet with some attention
    ],
)
def test_transformers_of_any_size_are_known_by_their_layers(name, expected):
    assert is_transformer(look_up(name).describe(64)) is expected


def test_a_transformer_from_outside_timm_gets_a_gentle_rate():
    backbone = torchvision.models.VisionTransformer(16, 8, 1, 1, 4, 4, num_classes=4)
    model = AUTKCImageClassifier(backbone, image_size=16, max_epochs=1).fit(blank(8), [0, 1])
    assert model.lr_ == pytest.approx(1e-5, rel=0.01)


def test_a_transformer_given_as_a_module_gets_it_too():
    backbone = timm.create_model("test_vit", num_classes=0, img_size=16)
    model = AUTKCImageClassifier(backbone, image_size=16, max_epochs=1).fit(blank(8), [0, 1])
    assert model.lr_ == pytest.approx(1e-5, rel=0.01)


@pytest.mark.usefixtures("tiny_timm")
def test_format_one_checkpoints_are_looked_for_with_their_values():
    params = AUTKCImageClassifier(DINOV2).get_params()
    assert checkpoints._network_of_images(params, blank(32), None)["framing"]["size"] == 518
    assert checkpoints._suggest_for_images(2, params)["lr"] == pytest.approx(2e-3 / 8**0.5)


@pytest.mark.skipif(
    not isinstance(try_to_load_from_cache(f"timm/{DINOV2}", "model.safetensors"), str),
    reason="DINOv2's weights have not been downloaded",
)
def test_the_real_weights_tell_classes_apart_and_survive_fine_tuning(real_data):
    with np.load(real_data / "cifar100-sample" / "train.npz") as sample:
        rows = np.concatenate([np.flatnonzero(sample["labels"] == c)[:6] for c in (0, 8, 43)])
        images, y = sample["images"][rows], sample["labels"][rows]
    weights = try_to_load_from_cache(f"timm/{DINOV2}", "model.safetensors")
    backbone = {"backbone": DINOV2, "pretrained": weights, "image_size": 70}
    features = BackboneFeatures(**backbone).fit_transform(images)
    assert np.mean(y[::2][(features[1::2] @ features[::2].T).argmax(axis=1)] == y[1::2]) > 0.75
    model = AUTKCImageClassifier(**backbone, max_epochs=2, random_state=0).fit(images[::2], y[::2])
    assert model.score(images[1::2], y[1::2]) > 0.75
