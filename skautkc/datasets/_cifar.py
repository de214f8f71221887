"""CIFAR-10 and CIFAR-100."""

import os
from pathlib import Path

import numpy as np
from sklearn.utils import Bunch

from skautkc._validation import check_choice, check_flag
from skautkc.datasets._cifar_pickle import read_cifar_pickle
from skautkc.datasets._download import Archive, ensure_unpacked, incomplete_copy, resolve_data_home

_SITE = "https://www.cs.toronto.edu/~kriz"
ARCHIVES = {
    10: Archive(f"{_SITE}/cifar-10-python.tar.gz", "c58f30108f718f92721af3b95e74349a"),
    100: Archive(f"{_SITE}/cifar-100-python.tar.gz", "eb9058c3a382ffc7106e4002c42a8d85"),
}


def fetch_cifar10(
    *,
    split: str = "train",
    data_home: str | os.PathLike[str] | None = None,
    download_if_missing: bool = True,
    return_X_y: bool = False,
) -> Bunch | tuple[np.ndarray, np.ndarray]:
    """Load CIFAR-10: ten classes of 32 x 32 photographs (Krizhevsky, 2009).

    Parameters
    ----------
    split : {"train", "test"}, default="train"
        50,000 and 10,000 images.
    data_home : str or path-like, default=None
        The folder that holds ``cifar-10-batches-py``; by default scikit-learn's data folder.
    download_if_missing : bool, default=True
        If False, a missing set is an OSError.
    return_X_y : bool, default=False
        Return ``(data, target)`` instead of a Bunch.

    Returns
    -------
    Bunch
        data : uint8 ndarray of shape (n_images, 32, 32, 3)
            The pixels.
        target : ndarray of shape (n_images,)
            The official ids, 0 to 9.
        target_names : ndarray of shape (10,)
            The name of each id.

    Examples
    --------
    >>> from skautkc.datasets import fetch_cifar10
    >>> images, y = fetch_cifar10(split="test", return_X_y=True)  # doctest: +SKIP
    """
    check_choice(split, "split", ("train", "test"))
    check_flag(return_X_y, "return_X_y")
    home = resolve_data_home(data_home)
    root = ensure_unpacked(ARCHIVES[10], "cifar-10-batches-py", home, download_if_missing)
    batches = [f"data_batch_{i}" for i in range(1, 6)] if split == "train" else ["test_batch"]
    cifar = _read(root, batches, "labels", "batches.meta", "label_names")
    return (cifar.data, cifar.target) if return_X_y else cifar


def fetch_cifar100(
    *,
    split: str = "train",
    labels: str = "fine",
    data_home: str | os.PathLike[str] | None = None,
    download_if_missing: bool = True,
    return_X_y: bool = False,
) -> Bunch | tuple[np.ndarray, np.ndarray]:
    """Load CIFAR-100: 100 classes of 32 x 32 photographs, in 20 groups (Krizhevsky, 2009).

    Parameters
    ----------
    split : {"train", "test"}, default="train"
        50,000 and 10,000 images.
    labels : {"fine", "coarse"}, default="fine"
        The 100 classes, or their 20 groups.
    data_home : str or path-like, default=None
        The folder that holds ``cifar-100-python``; by default scikit-learn's data folder.
    download_if_missing : bool, default=True
        If False, a missing set is an OSError.
    return_X_y : bool, default=False
        Return ``(data, target)`` instead of a Bunch.

    Returns
    -------
    Bunch
        data : uint8 ndarray of shape (n_images, 32, 32, 3)
            The pixels.
        target : ndarray of shape (n_images,)
            The official ids, from 0.
        target_names : ndarray of shape (100,) or (20,)
            The name of each id.

    Examples
    --------
    >>> from skautkc.datasets import fetch_cifar100
    >>> images, y = fetch_cifar100(labels="coarse", return_X_y=True)  # doctest: +SKIP
    """
    check_choice(split, "split", ("train", "test"))
    check_choice(labels, "labels", ("fine", "coarse"))
    check_flag(return_X_y, "return_X_y")
    home = resolve_data_home(data_home)
    root = ensure_unpacked(ARCHIVES[100], "cifar-100-python", home, download_if_missing)
    cifar = _read(root, [split], f"{labels}_labels", "meta", f"{labels}_label_names")
    return (cifar.data, cifar.target) if return_X_y else cifar


def _read(root: Path, batches: list[str], labels_key: str, meta: str, names_key: str) -> Bunch:
    images, labels = [], []
    file = meta
    try:
        target_names = np.array(read_cifar_pickle(root / file)[names_key], dtype=str)
        for file in batches:
            batch = read_cifar_pickle(root / file)
            labels.append(np.array(batch[labels_key], dtype=np.int64))
            planes = np.reshape(batch["data"], (len(labels[-1]), 3, 32, 32))
            images.append(planes.transpose(0, 2, 3, 1))
    except (FileNotFoundError, KeyError, TypeError, ValueError) as error:
        raise incomplete_copy(root, f"cannot read {file!r} ({error})") from error
    data = np.empty((sum(map(len, images)), 32, 32, 3), np.uint8)
    np.concatenate(images, out=data)
    return Bunch(data=data, target=np.concatenate(labels), target_names=target_names)
