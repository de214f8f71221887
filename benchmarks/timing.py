"""Times rivals side by side, and says on what."""

import os
import platform
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path


def best_times(
    rivals: dict[str, Callable[[], object]],
    repeats: int = 5,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, float]:
    """Each rival's best time in seconds. They take turns, so a busy spell hits them alike."""
    best = dict.fromkeys(rivals, float("inf"))
    for _ in range(repeats):
        for name, run in rivals.items():
            start = clock()
            run()
            best[name] = min(best[name], clock() - start)
    return best


def print_hardware(threads: int = 1) -> None:
    cpu = platform.processor() or platform.machine()
    cpuinfo = Path("/proc/cpuinfo")
    if cpuinfo.exists():
        names = [line for line in cpuinfo.read_text().splitlines() if line.startswith("model name")]
        cpu = names[0].partition(": ")[2] if names else cpu
    packages = ", ".join(f"{name} {version(name)}" for name in ("numpy", "scikit-learn", "torch"))
    print(f"{cpu}, {threads} of {os.cpu_count()} threads; {packages}")
