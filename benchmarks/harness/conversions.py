"""What the cases that cast, transpose and stride share."""

import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness.gpu import Gpu
from benchmarks.harness.options import MiB
from benchmarks.harness.results import InvalidRun, Series, Target

EXTRA = "extra GPU MiB"


def save_synced(path: Path, array: np.ndarray[Any, Any]) -> None:
    with path.open("wb") as file:
        np.save(file, array)
        file.flush()
        # Or the writeback would compete with the first measurements.
        os.fdatasync(file.fileno())


def require_equal(found: Any, expected: Any) -> None:
    """Both are arrays of integers on the GPU, of one library."""
    if found.shape != expected.shape or found.dtype != expected.dtype:
        raise InvalidRun(f"the array has type {found.dtype} and shape {found.shape}")
    if wrong := int((found != expected).sum()):
        raise InvalidRun(f"{wrong} wrong values")


def extra_gpu_mib(gpu: Gpu, fill: Callable[[], object]) -> float:
    """The most that the driver gives out during a call that fills existing memory.

    Measure the first such call, since memory that the library keeps would not show again.
    """
    gpu.synchronize()
    free, done = [gpu.runtime.memGetInfo()[0]], threading.Event()

    def watch() -> None:
        gpu.runtime.setDevice(0)
        while not done.wait(0.001):
            free.append(gpu.runtime.memGetInfo()[0])

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        fill()
    finally:
        done.set()
        watcher.join()
    return float(free[0] - min(*free, gpu.runtime.memGetInfo()[0])) / MiB


def little_gpu_memory(series: Series, extra_mib: float) -> Target:
    for sample in series.samples:
        sample.figures[EXTRA] = extra_mib
    return Target(EXTRA, extra_mib, "<=", 64)
