"""Checks a set of images, and reads it in batches ahead of the network."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from numbers import Integral

import joblib
import numpy as np
import torch
from torch import Tensor

from skautkc._devices import send
from skautkc._validation import as_array
from skautkc._vision.framing import Framing, FramingState

_MAX_LISTED = 20
_EXPECTED = (
    "X must be a list of image paths, or a uint8 array of shape (n_images, height, width, "
    "channels) with 1, 3 or 4 channels"
)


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


def _naming_all_unreadable(images: np.ndarray, n_threads: int = 1) -> AbstractContextManager[None]:
    if images.ndim == 4:
        return nullcontext()
    from skautkc._vision.decoding import naming_all_unreadable  # late: Pillow is optional

    return naming_all_unreadable(images, n_threads)


class ImageSource:
    """Yields uint8 batches (N, 3, size, size) in channels-last layout, decoded by threads."""

    def __init__(
        self, X: np.ndarray, framing: FramingState, device: torch.device, n_jobs: int | None
    ) -> None:
        if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
            raise ValueError(f"n_jobs must be None or an integer other than 0, got {n_jobs!r}.")
        self.X, self.framing, self.device = X, Framing(**framing), device
        self.n_threads = 1 if n_jobs is None else _count_threads(int(n_jobs))

    def read(self, rows: np.ndarray, sizes: Sequence[int]) -> Iterator[Tensor]:
        with _naming_all_unreadable(self.X, self.n_threads):
            yield from self._read_ahead(rows, sizes)

    def _read_ahead(self, rows: np.ndarray, sizes: Sequence[int]) -> Iterator[Tensor]:
        pool = ThreadPoolExecutor(self.n_threads)
        ahead: deque[Future[np.ndarray]] = deque()
        try:
            for batch in np.split(rows, np.cumsum(sizes[:-1], dtype=int)):
                ahead.append(pool.submit(self._pixels, batch))
                if len(ahead) > self.n_threads:
                    yield self._tensor(ahead.popleft().result())
            while ahead:
                yield self._tensor(ahead.popleft().result())
        finally:
            pool.shutdown(cancel_futures=True)

    def _pixels(self, rows: np.ndarray) -> np.ndarray:
        size = self.framing.size
        if self.X.shape[1:] == (size, size, 3) and self.framing.crop_pct == 1:
            return np.ascontiguousarray(self.X[rows])
        from skautkc._vision.decoding import square_pixels  # late: Pillow is optional

        return np.stack([square_pixels(self.X[row], self.framing) for row in rows])

    def _tensor(self, pixels: np.ndarray) -> Tensor:
        return send(torch.from_numpy(pixels), self.device).permute(0, 3, 1, 2)


def _count_threads(n_jobs: int) -> int:
    return n_jobs if n_jobs > 0 else max(1, joblib.cpu_count() + 1 + n_jobs)
