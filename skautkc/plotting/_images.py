"""Tells images from other input, and reads them for display."""

import os

import numpy as np

from skautkc._ranking.estimators import Inputs
from skautkc._validation import as_array
from skautkc._vision import IMAGE_SUFFIXES

Image = np.ndarray | str | os.PathLike[str]


def are_strings(X: Inputs) -> bool:
    is_column = isinstance(X, list | tuple) or len(getattr(X, "shape", ())) == 1
    return is_column and all(isinstance(row, str | os.PathLike) for row in X)


def are_images(X: Inputs) -> bool:
    if are_strings(X):
        return all(
            str(row).lower().endswith(IMAGE_SUFFIXES) and os.access(row, os.R_OK) for row in X
        )
    return isinstance(X, np.ndarray) and X.ndim == 4 and X.dtype == np.uint8


def check_images(images: Inputs) -> list[Image]:
    if are_strings(images):
        return list(images)
    listed = [as_array(image) for image in images]
    for image in listed:
        if (
            image.dtype != np.uint8
            or image.ndim < 2
            or image.shape[2:] not in [(), (1,), (3,), (4,)]
        ):
            raise ValueError(
                "images must be a list of paths, or uint8 of shape (n_samples, height, width, "
                f"channels); got an image of {image.dtype} with shape {image.shape}."
            )
    return [*listed]


def pixels(image: Image) -> np.ndarray:
    if isinstance(image, np.ndarray):
        return image
    # Imported here because it needs Pillow, which arrays do not.
    from skautkc._vision.decoding import open_image

    picture = open_image(image)
    picture.thumbnail((512, 512))
    return np.asarray(picture)
