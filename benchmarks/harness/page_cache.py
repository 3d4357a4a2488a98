"""Sets and verifies the state of the page cache, without relying on a library under test."""

import ctypes
import mmap
import os
from pathlib import Path

import numpy as np

from benchmarks.harness.options import MiB
from benchmarks.harness.results import InvalidRun

_MOST_PASSES = 3
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mincore.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p)


def _residency(path: Path) -> tuple[int, int]:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapping:
        pages = np.empty(-(-len(mapping) // mmap.PAGESIZE), np.uint8)
        address = np.frombuffer(mapping, np.uint8).ctypes.data
        if _libc.mincore(address, len(mapping), pages.ctypes.data) != 0:
            error = ctypes.get_errno()
            raise OSError(error, os.strerror(error), str(path))
    return int(np.count_nonzero(pages & 1)), pages.size


def make_cached(path: Path) -> None:
    cached, total = _residency(path)
    # A kernel may reclaim a few idle pages while the rest are being read.
    for _ in range(_MOST_PASSES):
        if cached == total:
            return
        chunk = bytearray(8 * MiB)
        with path.open("rb", buffering=0) as file:
            while file.readinto(chunk):
                pass
        cached, total = _residency(path)
    if cached != total:
        raise InvalidRun(f"only {cached} of the {total} pages of {path} stay in the page cache")


def make_cold(path: Path) -> None:
    with path.open("rb") as file:
        os.fdatasync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    cached, total = _residency(path)
    if cached:
        raise InvalidRun(
            f"{cached} of the {total} pages of {path} cannot be evicted: "
            "it is still mapped, or --dir is not on a disk"
        )
