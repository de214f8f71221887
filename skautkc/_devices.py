"""Where torch computes, and in what precision."""

import copy
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import TypeVar

import torch

from skautkc._validation import check_choice, is_auto

Value = TypeVar("Value")

_PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}

# A forked child inherits OpenMP's pool without its threads, and would wait for them for ever.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


def resolve_device(device: str | torch.device) -> torch.device:
    if is_auto(device):
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        resolved = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise ValueError(
            f"device must be 'auto', 'cpu', 'cuda' or 'cuda:<index>', got {device!r}."
        ) from error
    if resolved.type == "cpu":
        return torch.device("cpu")
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    n_found = torch.accelerator.device_count() if accelerator == torch.device(resolved.type) else 0
    if (resolved.index or 0) >= n_found:
        raise ValueError(
            f"device={device!r} is not available: torch sees {n_found} GPUs of that kind. Use "
            "device='auto' or 'cpu', or check the driver and CUDA_VISIBLE_DEVICES."
        )
    if resolved.index is None:
        return torch.device(resolved.type, torch.accelerator.current_device_index())
    return resolved


def resolve_precision(precision: str, device: torch.device) -> torch.dtype:
    """The type to compute in. "auto" is bfloat16 only where it is native: emulation is slow."""
    if check_choice(precision, "precision", ["auto", *_PRECISIONS]) != "auto":
        return _PRECISIONS[precision]
    if device.type == "cuda":
        with torch.cuda.device(device):
            native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        features = torch.cpu.get_capabilities()
        native = device.type == "cpu" and bool(
            features.get("avx512_bf16") or features.get("amx_bf16")
        )
    return torch.bfloat16 if native else torch.float32


def cpu_copy(module: Value) -> Value:
    """A copy of a torch module that later changes to it do not reach. A factory stays as it is."""
    return copy.deepcopy(module).cpu() if isinstance(module, torch.nn.Module) else module


def has_float64(device: torch.device) -> bool:
    return device.type != "mps"


def fit_to_device(module: torch.nn.Module, device: torch.device) -> torch.nn.Module:
    """The module, with no tensor of a type that the device lacks."""
    return module if has_float64(device) else module.float()


@contextmanager
def plain_torch_modes() -> Iterator[None]:
    """Suspend the caller's inference mode, autocast and default device, which would reach in."""
    with ExitStack() as modes:
        modes.enter_context(torch.inference_mode(False))
        modes.enter_context(torch.enable_grad())
        for kind in ("cpu", "cuda", "mps"):
            if torch.is_autocast_enabled(kind):
                modes.enter_context(torch.autocast(kind, enabled=False))
        if torch.get_default_device().type != "cpu":  # only then, because it slows every call
            modes.enter_context(torch.device("cpu"))
        yield


def autocast(device: torch.device, dtype: torch.dtype) -> AbstractContextManager:
    return nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype)


def send(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy to the device. From pinned memory, the CPU need not wait for a GPU to catch up."""
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


@contextmanager
def explain_out_of_memory(what_to_lower: str) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        error.args = (
            f"The GPU ran out of memory. Lower {what_to_lower}, set precision='bfloat16', or run "
            f"fewer workers on each GPU. torch said: {error}",
        )
        raise


def seed_global_generator(seed: int, device: torch.device) -> None:
    # torch.manual_seed would also reseed every other GPU.
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        state = torch.Generator(device).manual_seed(seed).get_state()
        torch.get_device_module(device).set_rng_state(state, device)


@contextmanager
def seeded_global_generator(seed: int, device: torch.device) -> Iterator[None]:
    """Let the block use torch's global generators, then put them back as they were."""
    devices = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(devices, device_type=device.type if devices else "cuda"):
        seed_global_generator(seed, device)
        yield


def free_gpu_bytes(device: torch.device) -> int:
    """What torch has cached from the previous candidate of a search is free too."""
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached
