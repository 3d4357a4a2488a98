"""Objects on the slow server that are read into host memory, which needs no GPU."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from benchmarks.harness.bench import Bench
from benchmarks.harness.options import MiB
from benchmarks.harness.results import InvalidRun, Sample, timed

HostArray = NDArray[np.uint8]


class HostSample:
    """A file of random bytes for the slow server. Objects that are longer go round in it."""

    def __init__(self, bench: Bench) -> None:
        # An odd size, so that bytes from a wrong offset cannot be right by going round.
        self._bytes = np.random.default_rng(7).integers(1, 256, 16 * MiB + 1, np.uint8)
        self.size = self._bytes.size
        self.path = bench.options.folder / "host-sample.bin"
        self.path.write_bytes(self._bytes.tobytes())

    def measure(self, size: int, fill: Callable[[HostArray], int]) -> Sample:
        """Times a call that reads the first `size` bytes into an array, and checks them all."""
        out = np.full(size, 0, np.uint8)
        sample = timed(lambda: fill(out), size)
        self.verify(out)
        return sample

    def verify(self, found: HostArray) -> None:
        for start in range(0, found.size, self._bytes.size):
            part = found[start : start + self._bytes.size]
            if not np.array_equal(part, self._bytes[: part.size]):
                raise InvalidRun(f"wrong bytes after offset {start}")
