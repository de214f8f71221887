"""Public image sets: CIFAR, Tiny-ImageNet and Places365."""

import os
import pickle
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.utils import Bunch

from skautkc._validation import check_choice, check_flag
from skautkc.datasets._download import Archive, DataHome
from skautkc.datasets._image_folder import list_images

_CIFAR = "https://www.cs.toronto.edu/~kriz"
_PLACES = "http://data.csail.mit.edu/places/places365"
_STANFORD = "http://cs231n.stanford.edu"
ARCHIVES = {
    "cifar10": Archive(_CIFAR, "cifar-10-python.tar.gz", "c58f30108f718f92721af3b95e74349a"),
    "cifar100": Archive(_CIFAR, "cifar-100-python.tar.gz", "eb9058c3a382ffc7106e4002c42a8d85"),
    "tiny": Archive(_STANFORD, "tiny-imagenet-200.zip", "90528d7ca1a48142e341f4ef8d21d0de"),
    "places lists": Archive(
        _PLACES, "filelist_places365-standard.tar", "35a0585fee1fa656440f3ab298f8479c"
    ),
    "places train": Archive(
        _PLACES, "train_256_places365standard.tar", "53ca1c756c3d1e7809517cc47c5561c5"
    ),
    "places val": Archive(_PLACES, "val_256.tar", "e27b17d8d44f4af9a78502beb927f808"),
    "places test": Archive(_PLACES, "test_256.tar", "f532f6ad7b582262a2ec8009075e186b"),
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
    home = DataHome(data_home, download_if_missing)
    root = home.unpacked(ARCHIVES["cifar10"], "cifar-10-batches-py")
    batches = [f"data_batch_{i}" for i in range(1, 6)] if split == "train" else ["test_batch"]
    cifar = _read_cifar(root, batches, "batches.meta", "label")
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
    data_home, download_if_missing, return_X_y
        As in `fetch_cifar10`. The set's folder is ``cifar-100-python``.

    Returns
    -------
    Bunch
        As from `fetch_cifar10`, with 100 or 20 ids.

    Examples
    --------
    >>> from skautkc.datasets import fetch_cifar100
    >>> images, y = fetch_cifar100(labels="coarse", return_X_y=True)  # doctest: +SKIP
    """
    check_choice(split, "split", ("train", "test"))
    check_choice(labels, "labels", ("fine", "coarse"))
    check_flag(return_X_y, "return_X_y")
    home = DataHome(data_home, download_if_missing)
    root = home.unpacked(ARCHIVES["cifar100"], "cifar-100-python")
    cifar = _read_cifar(root, [split], "meta", f"{labels}_label")
    return (cifar.data, cifar.target) if return_X_y else cifar


def _read_cifar(root: Path, batches: list[str], meta: str, key: str) -> Bunch:
    images, labels, file = [], [], meta
    try:
        target_names = np.array(_unpickle(root / file)[f"{key}_names"], dtype=str)
        for file in batches:
            batch = _unpickle(root / file)
            labels.append(np.array(batch[f"{key}s"], dtype=np.int64))
            _, shape, _, is_fortran, raw = batch["data"].state
            rows = np.frombuffer(raw, np.uint8).reshape(shape, order="F" if is_fortran else "C")
            images.append(rows.reshape(len(labels[-1]), 3, 32, 32).transpose(0, 2, 3, 1))
    except (PermissionError, MemoryError):
        raise
    except Exception as error:  # pickle documents no limit to what a damaged file raises
        raise _incomplete_copy(root, f"cannot read {file!r} ({error})") from error
    data = np.concatenate(images, out=np.empty((sum(map(len, images)), 32, 32, 3), np.uint8))
    return Bunch(data=data, target=np.concatenate(labels), target_names=target_names)


def _unpickle(file: Path) -> dict[str, Any]:
    """CIFAR's dict, without running anything that it names. Its strings may be bytes."""
    with file.open("rb") as stream:
        entries = _PlainDataUnpickler(stream, encoding="bytes").load()
    return {key.decode() if isinstance(key, bytes) else key: entries[key] for key in entries}


class _Inert:
    """Stands in for NumPy's arrays and dtypes, and only keeps the state that it is given."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        self.state = state


class _PlainDataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in {"_reconstruct", "ndarray", "dtype"}:
            return _Inert
        if (module, name) == ("_codecs", "encode"):  # how Python 3 writes bytes in protocol 2
            return lambda text, encoding: text.encode("latin-1")
        raise pickle.UnpicklingError(f"it refers to {module}.{name}, which is not plain data")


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
    data_home, download_if_missing, return_X_y
        As in `fetch_cifar10`. The set's folder is ``tiny-imagenet-200``.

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
    root = DataHome(data_home, download_if_missing).unpacked(ARCHIVES["tiny"], "tiny-imagenet-200")
    wnids = sorted((root / "wnids.txt").read_text("utf-8").split())
    words = _read_pairs(root / "words.txt", "\t")
    if not wnids or not words.keys() >= set(wnids):
        raise _incomplete_copy(root, "words.txt does not name the classes of wnids.txt")

    if split == "train":
        images = [_images_in(root / "train" / wnid, root) for wnid in wnids]
        for wnid, present in zip(wnids, images, strict=True):
            for boxes in (root / "train" / wnid).glob("*_boxes.txt"):
                _check_listed(_read_pairs(boxes, "\t"), {Path(path).name for path in present}, root)
        paths = [path for present in images for path in present]
        target = np.repeat(wnids, list(map(len, images)))
    elif split == "val":
        labels = _read_pairs(root / "val" / "val_annotations.txt", "\t")
        if not labels or not set(labels.values()) <= set(wnids):
            raise _incomplete_copy(root, "val_annotations.txt does not match wnids.txt")
        paths = [str(root / "val" / "images" / name) for name in labels]
        _check_listed(paths, set(_images_in(root / "val", root)), root)
        target = np.array(list(labels.values()))
    else:
        paths, target = _images_in(root / "test", root), None
    data, target_names = np.array(paths, dtype=object), np.array([words[wnid] for wnid in wnids])
    if return_X_y:
        return data, target
    return Bunch(data=data, target=target, target_names=target_names, wnids=np.array(wnids))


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
    data_home, download_if_missing, return_X_y
        As in `fetch_cifar10`. The home holds ``categories_places365.txt``, the split's list and its
        folder (``data_256``, ``val_256`` or ``test_256``).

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
    check_choice(split, "split", ("train", "val", "test"))
    check_flag(return_X_y, "return_X_y")
    home = DataHome(data_home, download_if_missing)
    list_name, folder_name = f"places365_{split}.txt", f"{split}_256"
    if split == "train":
        list_name, renamed = "places365_train_standard.txt", "data_256_standard"  # by torchvision
        folder_name = renamed if (home.path / renamed).is_dir() else "data_256"
    category_file = home.unpacked(ARCHIVES["places lists"], "categories_places365.txt")
    list_file = home.unpacked(ARCHIVES["places lists"], list_name)
    folder = home.unpacked(ARCHIVES[f"places {split}"], folder_name)

    # "/a/arena/hockey" is filed under its first letter.
    names = {id_: name.split("/", 2)[-1] for name, id_ in _read_pairs(category_file, " ").items()}
    if not names or names.keys() != set(map(str, range(len(names)))):
        raise _incomplete_copy(category_file, "it does not number its categories from 0")
    labels = _read_pairs(list_file, " ")
    if not labels or (split != "test" and not names.keys() >= set(labels.values())):
        raise _incomplete_copy(list_file, "it is empty, or not every line has a known category")
    paths = [os.path.normpath(f"{folder}/{name}") for name in labels]
    _check_listed(paths, set(list_images(folder)), folder)

    data = np.array(paths, dtype=object)
    target = None if split == "test" else np.fromiter(map(int, labels.values()), np.int64)
    if return_X_y:
        return data, target
    target_names = np.array([names[id_] for id_ in sorted(names, key=int)])
    return Bunch(data=data, target=target, target_names=target_names)


def _read_pairs(file: Path, separator: str) -> dict[str, str]:
    """The first field of each line, and the second if it has one."""
    rows = (line.strip().split(separator) for line in file.read_text("utf-8").splitlines())
    return {row[0]: "".join(row[1:2]) for row in rows if row[0]}


def _images_in(folder: Path, root: Path) -> list[str]:
    if not (folder.is_dir() and (images := list_images(folder))):
        raise _incomplete_copy(root, f"there are no images in {folder}")
    return images


def _check_listed(listed: Collection[str], present: set[str], folder: Path) -> None:
    """Refuse a copy that another program left half unpacked."""
    if missing := [path for path in listed if path not in present]:
        raise _incomplete_copy(
            folder, f"{len(missing)} of {len(listed)} images are missing, such as {missing[0]}"
        )


def _incomplete_copy(folder: Path, problem: str) -> OSError:
    return OSError(
        f"The copy in {folder} is incomplete or damaged: {problem}. "
        "Remove it to have it unpacked or fetched again."
    )
