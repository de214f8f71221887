import os
import pickle
import socket
from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from torchvision.transforms import v2

from skautkc import AUTKCImageClassifier, make_autkc_scorer
from skautkc._vision.augmentation import make_augment
from skautkc.losses import LOSS_NAMES
from skautkc.persistence import load_model, save_model
from tests.networks import tiny_backbone


@pytest.fixture
def small():
    options = {"image_size": 16, "max_epochs": 5, "lr": 0.05, "batch_size": 16, "random_state": 0}
    return partial(AUTKCImageClassifier, backbone=tiny_backbone(), **options)


@pytest.mark.parametrize("loss", LOSS_NAMES)
def test_every_loss(small, pictures, loss):
    model = small(loss=loss, k=1, cross_entropy_epochs=2).fit(*pictures)
    assert model.score(*pictures) > 0.9


def test_paths_train_the_model_that_arrays_do(small, pictures, picture_files):
    from_paths = small(n_jobs=3).fit(*picture_files).decision_function(picture_files[0])
    np.testing.assert_array_equal(from_paths, small().fit(*pictures).decision_function(pictures[0]))


def test_a_search_over_paths_with_weights_and_early_stopping(small, picture_files):
    model = small(early_stopping=True, class_weight="balanced")
    search = GridSearchCV(model, {"k": [1, 2]}, scoring=make_autkc_scorer(2), cv=2)
    assert search.fit(*picture_files, sample_weight=np.ones(48)).best_score_ > 0.8


def test_partial_fit_and_warm_start(small, pictures):
    model = small(warm_start=True).partial_fit(*pictures, classes=pictures[1])
    model.set_params(image_size=12).fit(*pictures)
    assert len(model.history_) == 6
    assert model.score(*pictures) > 0.9


@pytest.mark.parametrize("frozen", [True, False])
def test_frozen_means_unchanged_batch_norm_included(small, pictures, frozen):
    model = small(freeze_backbone=frozen).fit(*pictures)
    trained = model.module_.encoder.backbone.state_dict()
    unchanged = {torch.equal(trained[name], t) for name, t in model.backbone.state_dict().items()}
    assert unchanged == {frozen}


def test_a_transform_runs_only_in_training(small, pictures):
    rows = []

    def transform(images):
        rows.append(len(images))
        return v2.RandomResizedCrop(16)(images)

    model = small(augment=transform).fit(*pictures, X_val=pictures[0], y_val=pictures[1])
    scores = model.decision_function(pictures[0])
    assert sum(rows) == 5 * 48
    np.testing.assert_array_equal(
        clone(model).fit(*pictures).decision_function(pictures[0]), scores
    )
    with pytest.raises(ValueError, match="Leave out ToDtype"):
        small(augment=v2.ToDtype(torch.float32, scale=True)).fit(*pictures)


@pytest.mark.parametrize(
    ("augment", "reach", "steps"), [(True, 2, (1, -1)), ("flip", 0, (1, -1)), ("shift", 2, (1,))]
)
def test_each_image_gets_its_own_flip_and_crop(pictures, augment, reach, steps):
    image = pictures[0][0]
    padded = np.pad(image, [(reach, reach), (reach, reach), (0, 0)], mode="reflect")
    crops = [padded[i : i + 16, j : j + 16] for i, j in np.ndindex(2 * reach + 1, 2 * reach + 1)]
    batch = torch.tensor(image).expand(1000, -1, -1, -1).permute(0, 3, 1, 2)
    changed = make_augment(augment)(batch, torch.Generator().manual_seed(0))
    assert changed.is_contiguous(memory_format=torch.channels_last)
    assert {picture.numpy().tobytes() for picture in changed.permute(0, 2, 3, 1)} == {
        crop[:, ::step].tobytes() for crop in crops for step in steps
    }


def test_bfloat16_leaves_the_scores_fine_grained(small, pictures):
    scores = small(precision="bfloat16").fit(*pictures).decision_function(pictures[0])
    assert (torch.tensor(scores).bfloat16().float().numpy() != scores).mean() > 0.9


def test_bfloat16_trains_like_float32_when_the_map_is_smaller_than_a_stride(small, pictures):
    shrink = [torch.nn.Conv2d(3, 64, 1), torch.nn.AdaptiveAvgPool2d(1)]
    backbone = torch.nn.Sequential(*shrink, torch.nn.Conv2d(64, 64, 3, 2, 1), torch.nn.Flatten())
    weights = [
        small(backbone=backbone, optimizer="sgd", precision=precision)
        .fit(*pictures)
        .module_.encoder.backbone[2]
        .weight
        for precision in ("bfloat16", "float32")
    ]
    torch.testing.assert_close(*weights, atol=0.01, rtol=0)


@pytest.mark.parametrize(("side", "expected"), [(16, 96), (100, 128), (500, 160)])
def test_the_automatic_size_follows_the_images(side, expected):
    model = AUTKCImageClassifier("test_resnet.r160_in1k", pretrained=False, max_epochs=1)
    assert model.fit(np.zeros((2, side, side, 3), np.uint8), [0, 1]).image_size_ == expected


def test_a_timm_model_loads_with_no_network(small, pictures, tmp_path, monkeypatch):
    model = small(backbone="test_resnet.r160_in1k", pretrained=False, max_epochs=1).fit(*pictures)
    save_model(model.set_params(pretrained=True), tmp_path / "model")
    monkeypatch.setattr(socket, "socket", lambda *a, **k: pytest.fail("used the network"))
    for loaded in (pickle.loads(pickle.dumps(model)), load_model(tmp_path / "model")):
        np.testing.assert_array_equal(
            loaded.predict_proba(pictures[0]), model.predict_proba(pictures[0])
        )


def test_a_checkpoint_sees_an_edited_file(small, picture_files, tmp_path):
    model = small(checkpoint_dir=tmp_path / "fits", checkpoint_tag="1", max_epochs=1)
    model.fit(*picture_files).fit(*picture_files)
    assert len(list(model.checkpoint_dir.glob("*.checkpoint"))) == 1
    (tmp_path / "0.png").write_bytes((tmp_path / "1.png").read_bytes())
    model.fit(*picture_files)
    assert len(list(model.checkpoint_dir.glob("*.checkpoint"))) == 2


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_channels_last_weights_resume_exactly(small, pictures, tmp_path, optimizer):
    model, images = small(optimizer=optimizer, lr_schedule="constant"), pictures[0]
    expected = model.set_params(cross_entropy_epochs=2).fit(*pictures).decision_function(images)
    stream = clone(model)
    for _ in range(5):
        stream = pickle.loads(pickle.dumps(stream.partial_fit(*pictures, classes=pictures[1])))
    np.testing.assert_array_equal(stream.decision_function(images), expected)

    model.set_params(checkpoint_dir=tmp_path, checkpoint_tag="1")
    with (
        mock.patch.object(os, "fsync", side_effect=[None, None, OSError]),
        pytest.raises(OSError, match="Cannot write"),
    ):
        model.fit(*pictures)
    np.testing.assert_array_equal(model.fit(*pictures).decision_function(images), expected)


def test_mirror_images_are_told_apart_by_default():
    y = np.arange(64) % 2
    b = np.zeros((16, 16, 3), np.uint8)
    b[2:14, 4:6] = b[8:14, 6:12] = 255
    images = np.stack([b, b[:, ::-1]])[y]
    backbone = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(768, 16), torch.nn.ReLU())
    model = AUTKCImageClassifier(backbone, image_size=16, max_epochs=25, random_state=0)
    assert model.fit(images, y).predict_proba(images[:2]).diagonal().min() > 0.7
