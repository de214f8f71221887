"""Tiny-ImageNet."""

import os
from pathlib import Path

import numpy as np
from sklearn.utils import Bunch

from skautkc._validation import check_choice, check_flag
from skautkc.datasets._download import (
    Archive,
    check_listed_images,
    ensure_unpacked,
    incomplete_copy,
    resolve_data_home,
)
from skautkc.datasets._image_folder import list_images, path_array

ARCHIVE = Archive(
    "http://cs231n.stanford.edu/tiny-imagenet-200.zip", "90528d7ca1a48142e341f4ef8d21d0de"
)


def fetch_tiny_imagenet(
    *,
    split: str = "train",
    data_home: str | os.PathLike[str] | None = None,
    download_if_missing: bool = True,
    return_X_y: bool = False,
) -> Bunch | tuple[np.ndarray, np.ndarray | None]:
    """Load Tiny-ImageNet: 200 classes of 64 x 64 photographs, from Stanford's CS231n.

    Parameters
    ----------
    split : {"train", "val", "test"}, default="train"
        100,000, 10,000 and 10,000 images. Those of ``"test"`` have no labels, so results are
        reported on ``"val"``.
    data_home : str or path-like, default=None
        The folder that holds ``tiny-imagenet-200``; by default scikit-learn's data folder.
    download_if_missing : bool, default=True
        If False, a missing set is an OSError.
    return_X_y : bool, default=False
        Return ``(data, target)`` instead of a Bunch.

    Returns
    -------
    Bunch
        data : ndarray of shape (n_images,)
            Absolute paths, as strings.
        target : ndarray of shape (n_images,), or None for ``"test"``
            WordNet ids, such as ``"n01443537"``.
        target_names : ndarray of shape (200,)
            The classes in words, in the sorted order of their ids, as in ``classes_``.
        wnids : ndarray of shape (200,)
            The id of each name.

    Examples
    --------
    >>> from skautkc.datasets import fetch_tiny_imagenet
    >>> paths, y = fetch_tiny_imagenet(split="val", return_X_y=True)  # doctest: +SKIP
    """
    check_choice(split, "split", ("train", "val", "test"))
    check_flag(return_X_y, "return_X_y")
    home = resolve_data_home(data_home)
    root = ensure_unpacked(ARCHIVE, "tiny-imagenet-200", home, download_if_missing)

    wnids = sorted((root / "wnids.txt").read_text("utf-8").split())
    words = _read_pairs(root / "words.txt")
    if not wnids or not words.keys() >= set(wnids):
        raise incomplete_copy(root, "words.txt does not name the classes of wnids.txt")

    if split == "train":
        images = [_training_images(root, wnid) for wnid in wnids]
        data = path_array(path for paths in images for path in paths)
        target = np.repeat(wnids, [len(paths) for paths in images])
    elif split == "val":
        data, target = _read_validation_split(root, wnids)
    else:
        data, target = path_array(_images_in(root, "test")), None
    if return_X_y:
        return data, target
    target_names = np.array([words[wnid] for wnid in wnids])
    return Bunch(data=data, target=target, target_names=target_names, wnids=np.array(wnids))


def _read_pairs(file: Path) -> dict[str, str]:
    """The first two tab-separated fields of each line."""
    rows = (line.split("\t") for line in file.read_text("utf-8").splitlines())
    return {row[0]: row[1] for row in rows if len(row) > 1}


def _images_in(root: Path, *parts: str) -> list[str]:
    folder = root.joinpath(*parts)
    images = list_images(folder) if folder.is_dir() else []
    if not images:
        raise incomplete_copy(root, f"there are no images in {folder}")
    return images


def _training_images(root: Path, wnid: str) -> list[str]:
    images = _images_in(root, "train", wnid)
    for boxes in (root / "train" / wnid).glob("*_boxes.txt"):
        present = {Path(image).name for image in images}
        check_listed_images(list(_read_pairs(boxes)), present, root)
    return images


def _read_validation_split(root: Path, wnids: list[str]) -> tuple[np.ndarray, np.ndarray]:
    labels = _read_pairs(root / "val" / "val_annotations.txt")
    if not labels or not set(labels.values()) <= set(wnids):
        raise incomplete_copy(root, "val_annotations.txt does not match wnids.txt")
    paths = [str(root / "val" / "images" / name) for name in labels]
    check_listed_images(paths, set(_images_in(root, "val")), root)
    return path_array(paths), np.array(list(labels.values()))
