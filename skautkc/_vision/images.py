"""Checks a set of images, and reads it in batches ahead of the network."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypedDict

import numpy as np
import torch
from joblib import Parallel, cpu_count, delayed
from torch import Tensor

from skautkc._devices import send
from skautkc._validation import as_array

_MAX_LISTED = 20
_EXPECTED = (
    "X must be a list of image paths, or a uint8 array of shape (n_images, height, width, "
    "channels) with 1, 3 or 4 channels"
)


class Framing(TypedDict):
    """Which square of an image the network sees, in timm's terms."""

    size: int
    crop_pct: float  # above 1, it leaves a border
    crop_mode: str
    interpolation: str


def check_images(X: object) -> np.ndarray:
    """A uint8 array (N, H, W, C), not copied, or a 1-D array of the paths of existing files."""
    try:
        images = as_array(X)
    except ValueError as error:
        raise ValueError(f"{_EXPECTED}. Pass images of mixed sizes as paths.") from error
    if images.size == 0:
        raise ValueError(f"{_EXPECTED}, but it is empty.")
    if images.dtype.kind in "OUT":
        return _check_paths(images[:, 0] if images.shape[1:] == (1,) else images)
    problem = f"{_EXPECTED}; got {images.dtype} of shape {images.shape}."
    if images.dtype != np.uint8:
        raise ValueError(f"{problem} Pass pixels from 0 to 255: the model normalises them itself.")
    if images.ndim == 3 and images.shape[2] > 4:
        return images[..., None]
    if images.ndim != 4:
        raise ValueError(f"{problem} For a single image, pass image[None].")
    if images.shape[3] not in (1, 3, 4):
        raise ValueError(f"{problem} If the channels come first, pass X.transpose(0, 2, 3, 1).")
    return images


def _check_paths(paths: np.ndarray) -> np.ndarray:
    if paths.ndim != 1:
        raise ValueError(f"{_EXPECTED}. For a folder, pass load_image_folder(folder).data.")
    for row, path in enumerate(paths):
        if not isinstance(path, str | os.PathLike):
            raise ValueError(f"{_EXPECTED}; row {row} is a {type(path).__name__}.")
    if missing := [row for row, path in enumerate(paths) if not os.path.isfile(path)]:  # noqa: PTH113
        first, *others = (repr(str(paths[row])) for row in missing[:_MAX_LISTED])
        message = f"There is no image file {first} (row {missing[0]} of X)."
        if others:
            message += f" {len(missing)} are missing in all, among them {', '.join(others)}."
        raise FileNotFoundError(message)
    return paths


def typical_side(images: np.ndarray) -> int:
    """The median length of the shorter side, from a sample of the images."""
    if images.ndim == 4:
        return min(images.shape[1:3])
    from skautkc._vision.decoding import open_image  # late: Pillow is optional

    sample = images[:: len(images) // 16 + 1]
    with _naming_all_unreadable(images):
        return int(np.median([min(open_image(path).size) for path in sample]))


@contextmanager
def _naming_all_unreadable(images: np.ndarray, n_threads: int = 1) -> Iterator[None]:
    """After one bad file, try them all, so that the user need not start again for each."""
    try:
        yield
    except ValueError as error:
        from skautkc._vision.decoding import find_fault

        paths = dict.fromkeys(images.tolist() if images.ndim == 1 else [])
        faults = Parallel(n_threads, require="sharedmem")(map(delayed(find_fault), paths))
        if len(faults := list(filter(None, faults))) < 2:
            raise
        raise ValueError("\n".join([f"{len(faults)} images cannot be read:", *faults])) from error


class ImageSource:
    """Yields uint8 batches (N, 3, size, size) in channels-last layout, decoded by threads."""

    def __init__(
        self, X: np.ndarray, framing: Framing, device: torch.device, n_jobs: int | None
    ) -> None:
        self.X, self.framing, self.device = X, framing, device
        n_jobs = 1 if n_jobs is None else n_jobs
        if not isinstance(n_jobs, int | np.integer) or n_jobs == 0:
            raise ValueError(f"n_jobs must be None or an integer other than 0, got {n_jobs!r}.")
        self.n_threads = int(n_jobs if n_jobs > 0 else max(1, cpu_count() + 1 + n_jobs))

    def read(self, rows: np.ndarray, sizes: Sequence[int]) -> Iterator[Tensor]:
        pool, ahead = ThreadPoolExecutor(self.n_threads), deque[Future[Tensor]]()
        with _naming_all_unreadable(self.X, self.n_threads):
            try:
                for batch in np.split(rows, np.cumsum(sizes[:-1], dtype=int)):
                    ahead.append(pool.submit(self._pixels, batch))
                    if len(ahead) > self.n_threads:
                        yield send(ahead.popleft().result(), self.device).permute(0, 3, 1, 2)
                while ahead:
                    yield send(ahead.popleft().result(), self.device).permute(0, 3, 1, 2)
            finally:
                pool.shutdown(cancel_futures=True)

    def _pixels(self, rows: np.ndarray) -> Tensor:
        size = self.framing["size"]
        if self.X.shape[1:] == (size, size, 3) and self.framing["crop_pct"] == 1:
            return torch.from_numpy(np.ascontiguousarray(self.X[rows]))
        from skautkc._vision.decoding import square_pixels

        return torch.from_numpy(np.stack([square_pixels(self.X[i], self.framing) for i in rows]))
