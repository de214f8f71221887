"""What the network sees of each kind of file, read through a backbone that changes nothing."""

import pickle
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFile, ImageOps
from torch import nn

from skautkc import AUTKCImageClassifier, BackboneFeatures
from tests.networks import tiny_backbone


def seen(images, size=8, **config):
    backbone = nn.Flatten()
    backbone.pretrained_cfg = {"mean": [0.0] * 3, "std": [1 / 255] * 3, "crop_pct": 1.0} | config
    extractor = BackboneFeatures(backbone, image_size=size, precision="float32", batch_size=2)
    return extractor.fit_transform(images).reshape(-1, 3, size, size).transpose(0, 2, 3, 1)


ORANGE = Image.new("RGB", (8, 8), (200, 100, 0))


@pytest.mark.parametrize(
    ("image", "name", "colour"),
    [
        (ORANGE, "upper.PNG", (200, 100, 0)),
        (ORANGE.resize((900, 400)), "large.JPG", (200, 100, 0)),
        (ORANGE.resize((1, 5000)), "thin.png", (200, 100, 0)),
        (ORANGE.quantize(), "palette.gif", (200, 100, 0)),
        (ORANGE.convert("CMYK"), "cmyk.jpg", (200, 100, 0)),
        (ORANGE.convert("RGBA"), "opaque.webp", (200, 100, 0)),
        (Image.new("RGBA", (8, 8), (200, 100, 0, 0)), "clear.png", (255, 255, 255)),
        (Image.new("LA", (8, 8), (0, 128)), "half.png", (127, 127, 127)),
        (Image.new("L", (8, 8), 90), "grey.bmp", (90, 90, 90)),
        (Image.new("1", (8, 8), 1), "bits.png", (255, 255, 255)),
        (Image.new("I;16", (8, 8), 90 * 257), "deep.png", (90, 90, 90)),
        (Image.new("I;16B", (8, 8), 90 * 257), "deep.tif", (90, 90, 90)),
        (Image.new("I;16", (8, 8), 90 * 257), "deep.pgm", (90, 90, 90)),
    ],
)
def test_every_mode_keeps_its_colour(tmp_path, image, name, colour):
    image.save(tmp_path / name)
    np.testing.assert_allclose(seen([tmp_path / name]), np.tile(colour, (1, 8, 8, 1)), atol=3)


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied_once(tmp_path, orientation, suffix):
    pixels = np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8)
    exif, path = Image.Exif(), tmp_path / f"turned.{suffix}"
    exif[0x0112] = orientation
    Image.fromarray(pixels).save(path, exif=exif, lossless=True)
    with Image.open(path) as image:
        upright = np.asarray(ImageOps.exif_transpose(image))
    assert (orientation == 1) == np.array_equal(upright, pixels)
    np.testing.assert_allclose(seen([path])[0], upright, atol=1e-3)


def test_paths_and_arrays_give_the_same_pixels_in_order(pictures, picture_files):
    paths = picture_files[0]
    for size in (16, 11):
        expected = seen(pictures[0], size)
        for container in (paths, np.array(paths), pd.Series(paths), pd.DataFrame({"file": paths})):
            np.testing.assert_array_equal(seen(container, size), expected)


def test_grey_arrays_become_rgb(pictures):
    grey = pictures[0][..., :1]
    np.testing.assert_array_equal(seen(grey), seen(grey.repeat(3, 3)))
    np.testing.assert_array_equal(seen(grey[..., 0]), seen(grey))


@given(
    st.integers(9, 70),
    st.integers(9, 70),
    st.sampled_from([0.875, 0.95, 1.0, 1.15, 1.3]),
    st.sampled_from(["center", "squash"]),
    st.sampled_from(["bilinear", "bicubic"]),
)
def test_framing_is_timms(height, width, crop_pct, crop_mode, interpolation):
    config = {"crop_pct": crop_pct, "crop_mode": crop_mode, "interpolation": interpolation}
    image = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)
    transform = timm.data.create_transform(24, normalize=False, **config)
    expected = transform(Image.fromarray(image)).permute(1, 2, 0).to(torch.float32)
    # Pillow rounds between its two passes, whose order depends on the box.
    assert np.abs(seen(image[None], 24, **config)[0] - expected.numpy()).mean() < 1


def test_a_model_stored_in_format_one_is_not_padded():
    backbone, white = nn.Flatten(), np.full((1, 8, 8, 3), 255, np.uint8)
    backbone.pretrained_cfg = {"crop_pct": 1.15, "mean": [0.0] * 3}
    extractor = BackboneFeatures(backbone, image_size=8).fit()
    assert pickle.loads(pickle.dumps(extractor)).transform(white).min() == 0
    extractor.__setstate__(extractor.__getstate__() | {"format_version": 1})
    assert pickle.loads(pickle.dumps(extractor)).transform(white).min() > 0


def test_border_framing_keeps_the_whole_image():
    image = np.zeros((1, 10, 40, 3), np.uint8)
    image[:, :, :5] = 255
    framed = seen(image, 16, crop_mode="border")[0, ..., 0]
    np.testing.assert_allclose([framed[8, 0], framed[8, 8], framed[0, 8]], [255, 0, 128], atol=9)


@pytest.mark.parametrize("keep", [0, 20, 300])
def test_a_corrupt_file_is_named(picture_files, tmp_path, keep):
    (tmp_path / "7.png").write_bytes((tmp_path / "7.png").read_bytes()[:keep])
    with pytest.raises(ValueError, match=r"7\.png cannot be decoded"):
        seen(picture_files[0])


@pytest.mark.parametrize("image_size", [8, "auto"])
@pytest.mark.parametrize("kind", [BackboneFeatures, AUTKCImageClassifier])
def test_corrupt_files_are_named_all_at_once(picture_files, tmp_path, kind, image_size):
    for number, keep in [(0, 0), (21, 20), (47, 300)]:
        file = tmp_path / f"{number}.png"
        file.write_bytes(file.read_bytes()[:keep])
    model = kind(tiny_backbone(), image_size=image_size, batch_size=2, n_jobs=2)
    with pytest.raises(ValueError, match=r"(?s)^3 images.*\b0\.png.*21\.png.*47\.png"):
        getattr(model, "fit_transform", model.fit)(*picture_files)


def test_missing_files_are_named_all_at_once(picture_files):
    with pytest.raises(FileNotFoundError, match=r"'a.png' \(row 48.*2 are missing.*'b.png'"):
        seen([*picture_files[0], "a.png", "b.png"])


def test_a_lack_of_memory_is_not_blamed_on_the_image(picture_files, monkeypatch):
    monkeypatch.setattr(Image, "open", Mock(side_effect=MemoryError))
    with pytest.raises(MemoryError):
        seen(picture_files[0])


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [10_000, 14_000])
def test_a_huge_image_is_refused_before_it_is_decoded(tmp_path, monkeypatch, side):
    Image.new("1", (side, side)).save(tmp_path / "huge.png")
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda self: pytest.fail("decoded"))
    with pytest.raises(ValueError, match=r"huge\.png has more than 89,478,485 pixels"):
        seen([tmp_path / "huge.png"])


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (np.zeros((2, 8, 8, 3)), "0 to 255"),
        (np.zeros((2, 3, 8, 8), np.uint8), "transpose"),
        (np.zeros((8, 8, 3), np.uint8), r"image\[None\]"),
        ([np.zeros((8, 8, 3), np.uint8), np.zeros((9, 8, 3), np.uint8)], "mixed sizes"),
        ([], "empty"),
        ("photos", "load_image_folder"),
        ([None], "row 0 is a NoneType"),
        (["nowhere.png"], "nowhere.png"),
    ],
)
def test_bad_images_are_explained(images, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        seen(images)
