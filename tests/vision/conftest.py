import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def pictures():
    """48 noisy images of 16 x 16 pixels. Each of the three classes has a colour."""
    rng = np.random.default_rng(0)
    codes = np.arange(48) % 3
    images = rng.integers(120, size=(48, 16, 16, 3)) + 120 * np.eye(3)[codes][:, None, None]
    return images.astype(np.uint8), np.array(["red", "green", "blue"])[codes]


@pytest.fixture
def picture_files(pictures, tmp_path):
    paths = [str(tmp_path / f"{i}.png") for i in range(48)]
    for image, path in zip(pictures[0], paths, strict=True):
        Image.fromarray(image).save(path)
    return paths, pictures[1]
