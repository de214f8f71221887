"""The benchmarks' data sets, read from one folder that docs/figures.md describes."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.datasets import load_digits
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.utils import Bunch

from examples.banking77_data import load_banking77
from skautkc import BackboneFeatures
from skautkc.datasets import (
    fetch_cifar10,
    fetch_cifar100,
    fetch_places365,
    fetch_tiny_imagenet,
    load_features,
    load_image_folder,
)

_FETCHERS = {
    "cifar10": fetch_cifar10,
    "cifar100": fetch_cifar100,
    "tiny-imagenet": fetch_tiny_imagenet,
    "places365": fetch_places365,
}
# Some copies of Tiny-ImageNet have two classes that the original lacks.
_NOT_IN_TINY_IMAGENET = ["n02480855", "n10148035"]


class Split(NamedTuple):
    X_train: Any
    y_train: np.ndarray
    X_test: Any
    y_test: np.ndarray


def load_rows(name: str, folder: Path) -> Split:
    """A set as rows of features. Those of images are extracted once, and cached in the folder."""
    if name == "digits":
        X, y = load_digits(return_X_y=True)
        return Split(X[:1347], y[:1347], X[1347:], y[1347:])
    if name == "letter":
        X, y = load_features(folder / "letter/letter-recognition.data", target=0, return_X_y=True)
        return Split(X[:16_000], y[:16_000], X[16_000:], y[16_000:])
    if name == "banking77":
        texts, y_train, test_texts, y_test = load_banking77(folder / "banking77")
        tfidf = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
        return Split(tfidf.fit_transform(texts), y_train, tfidf.transform(test_texts), y_test)
    return Split(*_features(name, folder, "train"), *_features(name, folder, "test"))


def load_images(name: str, folder: Path) -> Split:
    return Split(*_images(name, folder, "train"), *_images(name, folder, "test"))


def load_class_names(name: str, folder: Path) -> dict:
    """The name of each label of an image set."""
    images = _image_set(name, folder, "test")
    if images.target.dtype.kind == "i":
        return dict(enumerate(images.target_names))
    return dict(zip(images.get("wnids", images.target_names), images.target_names, strict=True))


def _image_set(name: str, folder: Path, split: str) -> Bunch:
    if not name.startswith("cifar"):
        split = split.replace("test", "val")  # their test images have no labels
    elif (folder / name / split).is_dir():
        return load_image_folder(folder / name / split)
    # A mistyped folder must not start a download of many gigabytes.
    return _FETCHERS[name](data_home=folder, split=split, download_if_missing=False)


def _images(name: str, folder: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    images = _image_set(name, folder, split)
    keep = ~np.isin(images.target.astype(str), _NOT_IN_TINY_IMAGENET)
    return images.data[keep], images.target[keep]


def _features(name: str, folder: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    cache = folder / "features" / f"{name}-{split}.npz"
    if not cache.exists():
        images, y = _images(name, folder, split)
        if name == "places365":
            extractor = BackboneFeatures("resnet50.a1_in1k", n_jobs=-1, verbose=True)
        else:
            extractor = BackboneFeatures("resnet18.a1_in1k", image_size=128, verbose=True)
        cache.parent.mkdir(exist_ok=True)
        unfinished = cache.with_suffix(".part.npz")
        np.savez(unfinished, X=extractor.fit_transform(images), y=y)
        unfinished.replace(cache)
    with np.load(cache) as arrays:
        return arrays["X"], arrays["y"]
