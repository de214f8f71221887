"""Spreads the workers of a stock scikit-learn search over GPUs."""

import os
import re
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import takewhile

import joblib
from joblib.externals.loky import get_reusable_executor

from skautkc._gpu_slots import claim_slot
from skautkc._validation import check_count


@contextmanager
def gpu_workers(
    devices: Sequence[int | str] | None = None, workers_per_device: int = 1
) -> Iterator[None]:
    """Give each joblib worker process a GPU of its own, or a share of one.

    Inside the block, a search that leaves `n_jobs` unset runs as many workers as there are
    shares. Each sees only its GPU, which ``device="auto"`` then takes. Workers beyond that number
    wait. The refit runs in this process, on the first of the GPUs. When the block ends, the
    workers end too, and free their memory::

        with gpu_workers():
            search = GridSearchCV(AUTKCClassifier(), grid, scoring=scorer).fit(X, y)

    Parameters
    ----------
    devices : list of int or str, default=None
        None is every GPU that ``CUDA_VISIBLE_DEVICES`` allows. An integer counts among those, as
        in ``"cuda:1"``. A string is an id as that variable writes it, such as a UUID.
    workers_per_device : int, default=1
        Small networks leave a GPU mostly idle, so several workers can share it.
    """
    import torch  # not at the top: a worker must choose its GPU before torch looks for one

    per_device = check_count(workers_per_device, "workers_per_device")
    n_found = torch.cuda.device_count()
    visible = _visible_ids()
    ids = _choose_ids(devices, visible, n_found)
    numbers = [_own_number(id_, visible, n_found) for id_ in ids]
    missing = [id_ for id_, number in zip(ids, numbers, strict=True) if number is None]
    if missing:
        warnings.warn(
            f"torch sees no GPU with the id {', '.join(missing)}. A worker that gets such an id "
            "trains on the CPU.",
            stacklevel=3,
        )
    slots = ids * per_device
    with (
        tempfile.TemporaryDirectory(prefix="skautkc-gpus-") as folder,
        joblib.parallel_config(
            "loky", n_jobs=len(slots), initializer=claim_slot, initargs=(folder, slots)
        ),
        nullcontext() if numbers[0] is None else torch.cuda.device(numbers[0]),
    ):
        try:
            yield
        finally:
            get_reusable_executor(reuse=True).shutdown(kill_workers=True)


def _visible_ids() -> list[str] | None:
    """The ids in CUDA_VISIBLE_DEVICES, or None if it is unset. CUDA stops at an invalid one."""
    if "CUDA_VISIBLE_DEVICES" not in os.environ:
        return None
    ids = [id_.strip() for id_ in os.environ["CUDA_VISIBLE_DEVICES"].split(",")]
    return list(takewhile(_is_id, ids))


def _own_number(id_: str, visible: list[str] | None, n_found: int) -> int | None:
    """What this process's torch calls the GPU, or None if it does not see it."""
    import torch

    if visible is not None:
        matches = [id_ == other for other in visible[:n_found]]
    elif id_.isdecimal():
        matches = [int(id_) == n for n in range(n_found)]
    else:
        uuids = [f"GPU-{torch.cuda.get_device_properties(n).uuid}" for n in range(n_found)]
        matches = [uuid.startswith(id_) for uuid in uuids]
    return matches.index(True) if any(matches) else None


def _is_id(text: str) -> bool:
    return re.fullmatch(r"\w[\w/-]*", text) is not None


def _choose_ids(
    devices: Sequence[int | str] | None, visible: list[str] | None, n_found: int
) -> list[str]:
    if devices is None:
        ids = [str(n) for n in range(n_found)] if visible is None else visible
        if not ids:
            raise ValueError(
                "gpu_workers found no GPU. Check the driver and CUDA_VISIBLE_DEVICES, or search "
                "on the CPU with n_jobs and without gpu_workers."
            )
        return ids
    if isinstance(devices, str) or not isinstance(devices, Sequence) or not devices:
        raise ValueError(f"devices must be a list of GPUs, such as [0, 1]; got {devices!r}.")
    ids = [_id_of(device, visible) for device in devices]
    if len(set(ids)) < len(ids):
        raise ValueError("devices lists a GPU twice. To share GPUs, set workers_per_device.")
    return ids


def _id_of(device: int | str, visible: list[str] | None) -> str:
    if isinstance(device, str) and _is_id(device):
        id_ = device
    else:
        number = check_count(device, "A device, unless an id such as 'GPU-1f2e',", minimum=0)
        id_ = str(number) if visible is None else "".join(visible[number : number + 1])
    if visible is not None and id_ not in visible:
        raise ValueError(
            f"devices has {device!r}, but CUDA_VISIBLE_DEVICES allows only the {len(visible)} GPUs "
            f"{visible}. An integer counts among them from 0."
        )
    return id_
