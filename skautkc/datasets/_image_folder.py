"""Images that are sorted into a folder per class."""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
from sklearn.utils import Bunch

from skautkc._validation import check_flag, list_labels
from skautkc._vision import IMAGE_SUFFIXES
from skautkc._warn import warn_user
from skautkc.datasets._labels import lookalike_groups

# Photographs that Pillow cannot decode. Unlike a stray text file, their owner would miss them.
_UNDECODABLE_SUFFIXES = (".heic", ".heif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw")
_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}
_SPLIT_WORD = re.compile(
    r"(?<![a-z])(train|test|val|dev|eval|pred|holdout|unlabell?ed)"
    r"(?:ing|id|idation|uation|ict|iction)?(?:set|data|images)?(?![a-z])"
)


def load_image_folder(
    path: str | os.PathLike[str], *, return_X_y: bool = False
) -> Bunch | tuple[np.ndarray, np.ndarray | None]:
    """List the images in a folder that has a subfolder for each class.

    No image is opened. Hidden entries, and files whose suffix is not an image's, are skipped. A
    folder of splits, such as ``train``, ``seg_test`` and ``val2017``, is an error. So are HEIC and
    raw photographs that have no converted copy beside them.

    Parameters
    ----------
    path : str or path-like
        The folder. A class's images may lie at any depth below its subfolder. A folder that
        holds only images loads without labels, for prediction.
    return_X_y : bool, default=False
        Return ``(data, target)`` instead of a Bunch.

    Returns
    -------
    Bunch
        data : ndarray of shape (n_images,)
            Absolute paths, as strings, sorted by class and then by name.
        target : ndarray of shape (n_images,), or None
            The name of each image's class folder.
        target_names : ndarray of shape (n_classes,), or None
            The distinct labels, sorted.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from skautkc.datasets import load_image_folder
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     for name in ["cat/1.jpg", "cat/notes.txt", "lynx/1.PNG"]:
    ...         file = pathlib.Path(folder, name)
    ...         file.parent.mkdir(exist_ok=True)
    ...         file.touch()
    ...     paths, labels = load_image_folder(folder, return_X_y=True)
    >>> labels.tolist()
    ['cat', 'lynx']
    """
    check_flag(return_X_y, "return_X_y")
    root = Path(path).expanduser().absolute()
    entries = _visible_entries(root)
    folders = {entry.name: list(_walk(Path(entry))) for entry in entries if entry.is_dir()}
    loose_files = [entry.path for entry in entries if not entry.is_dir()]
    _check_decodable(root, list(chain(loose_files, *folders.values())))
    images = {name: found for name, files in folders.items() if (found := _with_suffix(files))}
    loose_images = _with_suffix(loose_files)
    if not images and not loose_images:
        raise ValueError(
            f"{root} holds no images. Expected a folder for each class, with files that end in "
            f"{', '.join(IMAGE_SUFFIXES)}."
        )
    _check_for_splits(root, images)

    if empty := [name for name in folders if name not in images]:
        warn_user(f"{root}: left out folders that hold no images: {list_labels(np.array(empty))}.")
    if images and loose_images:
        listed = list_labels(np.array(loose_images, dtype=object))
        warn_user(f"{root}: left out images that are in no class's folder: {listed}.")
    # Folders are named with care: ImageNet has the dog Cardigan and the garment cardigan.
    if alike := [" / ".join(map(repr, g)) for g in lookalike_groups(images) if len(g) > 1]:
        warn_user(f"{root}: these folders are loaded as separate classes: {'; '.join(alike)}.")

    # Fixed-width strings would take four bytes for each character of the longest path.
    data = np.array(list(chain(*images.values())) or loose_images, dtype=object)
    classes = np.array(list(images)) if images else None
    target = None if classes is None else np.repeat(classes, list(map(len, images.values())))
    return (data, target) if return_X_y else Bunch(data=data, target=target, target_names=classes)


def list_images(folder: Path) -> list[str]:
    """The paths of the images at any depth below `folder`, sorted by name."""
    return _with_suffix(_walk(folder))


def _with_suffix(paths: Iterable[str], suffixes: tuple[str, ...] = IMAGE_SUFFIXES) -> list[str]:
    return [path for path in paths if path.lower().endswith(suffixes)]


def _visible_entries(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        visible = [
            entry
            for entry in entries
            if not entry.name.startswith(".") and entry.name not in _SYSTEM_FOLDERS
        ]
    return sorted(visible, key=lambda entry: entry.name)


def _walk(folder: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[str]:
    real_folder = folder.resolve()
    if any(ancestor.is_relative_to(real_folder) for ancestor in ancestors):
        raise ValueError(f"{folder} links to a folder that contains it. Remove the link.")
    for entry in _visible_entries(folder):
        if entry.is_dir():
            yield from _walk(Path(entry), (*ancestors, real_folder))
        else:
            yield entry.path


def _check_decodable(root: Path, files: list[str]) -> None:
    """A photograph that lies beside its converted copy is not missed."""
    converted = {path.rpartition(".")[0] for path in _with_suffix(files)}
    undecodable = _with_suffix(files, _UNDECODABLE_SUFFIXES)
    if missed := [path for path in undecodable if path.rpartition(".")[0] not in converted]:
        raise ValueError(
            f"{root} holds photographs that must be converted to JPEG or PNG first, or moved away: "
            f"{list_labels(np.array(missed, dtype=object))}."
        )


def _check_for_splits(root: Path, images: dict[str, list[str]]) -> None:
    """One level too high, a data set would load with the labels "train" and "test"."""
    splits = {name: found[1] for name in images if (found := _SPLIT_WORD.search(name.lower()))}
    # "bullet_train" and "test_tube" are classes among many, and so are two kinds of train.
    if not splits or 2 * len(splits) < len(images):
        return
    named_as_splits = len(set(splits.values())) > 1 or len(images) == 1
    nested = any(Path(images[split][0]).parent != root / split for split in splits)
    if named_as_splits or nested:
        raise ValueError(
            f"The folders in {root} look like splits ({', '.join(splits)}), not classes. Load one "
            f"of them, such as {root / next(iter(splits))}. If they are classes, rename them."
        )
