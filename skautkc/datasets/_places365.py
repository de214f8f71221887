"""Places365-Standard, in its 256 x 256 edition."""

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

_SITE = "http://data.csail.mit.edu/places/places365"
ARCHIVES = {
    "lists": Archive(
        f"{_SITE}/filelist_places365-standard.tar", "35a0585fee1fa656440f3ab298f8479c"
    ),
    "train": Archive(
        f"{_SITE}/train_256_places365standard.tar", "53ca1c756c3d1e7809517cc47c5561c5"
    ),
    "val": Archive(f"{_SITE}/val_256.tar", "e27b17d8d44f4af9a78502beb927f808"),
    "test": Archive(f"{_SITE}/test_256.tar", "f532f6ad7b582262a2ec8009075e186b"),
}
_LIST_AND_FOLDER = {
    "train": ("places365_train_standard.txt", "data_256"),
    "val": ("places365_val.txt", "val_256"),
    "test": ("places365_test.txt", "test_256"),
}


def fetch_places365(
    *,
    split: str = "train",
    data_home: str | os.PathLike[str] | None = None,
    download_if_missing: bool = True,
    return_X_y: bool = False,
) -> Bunch | tuple[np.ndarray, np.ndarray | None]:
    """Load Places365-Standard: 365 kinds of scene, at 256 x 256 (Zhou et al., 2017).

    Parameters
    ----------
    split : {"train", "val", "test"}, default="train"
        Only this split's images are downloaded: about 26 GB for ``"train"``. Those of ``"test"``
        have no labels, so results are reported on ``"val"``.
    data_home : str or path-like, default=None
        The folder that holds ``categories_places365.txt``, the split's list and its folder
        (``data_256``, ``val_256`` or ``test_256``); by default scikit-learn's data folder.
    download_if_missing : bool, default=True
        If False, a missing set is an OSError.
    return_X_y : bool, default=False
        Return ``(data, target)`` instead of a Bunch.

    Returns
    -------
    Bunch
        data : ndarray of shape (n_images,)
            Absolute paths, as strings, in the order of the official list.
        target : ndarray of shape (n_images,), or None for ``"test"``
            The official ids, 0 to 364.
        target_names : ndarray of shape (365,)
            The name of each id, such as ``"airfield"`` or ``"arena/hockey"``.

    Examples
    --------
    >>> from skautkc.datasets import fetch_places365
    >>> paths, y = fetch_places365(split="val", return_X_y=True)  # doctest: +SKIP
    """
    check_choice(split, "split", _LIST_AND_FOLDER)
    check_flag(return_X_y, "return_X_y")
    home = resolve_data_home(data_home)
    list_name, folder_name = _LIST_AND_FOLDER[split]
    if split == "train" and (home / "data_256_standard").is_dir():
        folder_name = "data_256_standard"  # torchvision's name for the same folder

    lists = ARCHIVES["lists"]
    category_file = ensure_unpacked(lists, "categories_places365.txt", home, download_if_missing)
    list_file = ensure_unpacked(lists, list_name, home, download_if_missing)
    folder = ensure_unpacked(ARCHIVES[split], folder_name, home, download_if_missing)

    categories, ids = _read_list(category_file)
    if sorted(ids) != list(range(len(categories))):
        raise incomplete_copy(category_file, "it does not number its categories from 0")
    # "/a/arena/hockey" is filed under its first letter.
    target_names = np.array([name.split("/", 2)[-1] for name in categories])[np.argsort(ids)]

    names, labels = _read_list(list_file)
    if split != "test" and (len(labels) != len(names) or not set(labels) <= set(ids)):
        raise incomplete_copy(list_file, "not every line has a known category")
    paths = [os.path.normpath(f"{folder}/{name}") for name in names]
    check_listed_images(paths, set(list_images(folder)), folder)

    data = path_array(paths)
    target = None if split == "test" else np.array(labels, dtype=np.int64)
    if return_X_y:
        return data, target
    return Bunch(data=data, target=target, target_names=target_names)


def _read_list(file: Path) -> tuple[list[str], list[int]]:
    """The name on each line, and the id on each line that has one."""
    names, ids = [], []
    for line in file.read_text("utf-8").splitlines():
        name, _, id_ = line.strip().partition(" ")
        if name:
            names.append(name)
        if id_.isdecimal():
            ids.append(int(id_))
    if not names:
        raise incomplete_copy(file, "it is empty")
    return names, ids
