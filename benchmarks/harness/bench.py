"""What a case works with: the GPU, the contenders and the sample files."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from benchmarks.harness import page_cache
from benchmarks.harness.contenders import HEADRACE, Contender
from benchmarks.harness.gpu import Destination, DeviceArray, Gpu
from benchmarks.harness.options import GiB, MiB, Options
from benchmarks.harness.results import Row, Sample, Series


class Bench:
    def __init__(self, options: Options, peers: Sequence[Contender]) -> None:
        self.options = options
        self.headraces = [HEADRACE, *(Contender("Headrace", each) for each in options.variants)]
        self.peers = list(peers)

    @cached_property
    def gpu(self) -> Gpu:
        return Gpu()

    @cached_property
    def has_gpu(self) -> bool:
        """Without one, only the cases that read into host memory can run."""
        try:
            return self.gpu is not None
        except (ImportError, RuntimeError):
            return False

    def sample_file(self, size: int) -> Path:
        """A file of the pattern. The first case to ask makes it, and the later ones share it."""
        path = self.options.folder / f"sample-{size}.bin"
        if not path.exists():
            partial, step = path.with_suffix(".partial"), 64 * MiB
            with partial.open("wb") as file:
                for offset in range(0, size, step):
                    file.write(self.gpu.pattern(min(step, size - offset), offset).get())
                file.flush()
                # Or the writeback would compete with the first measurements.
                os.fdatasync(file.fileno())
            partial.rename(path)
        return path

    def destination(self, size: int) -> Destination:
        return Destination(self.gpu, self.gpu.empty(size))

    @contextmanager
    def using(self, contender: Contender) -> Iterator[None]:
        """Applies a contender's settings, and warms its threads and buffers."""
        with contender.configured():
            contender.warm_up(*self._warm_up_job)
            yield

    @cached_property
    def _warm_up_job(self) -> tuple[Path, DeviceArray]:
        size = self.options.size(64 * MiB)
        return self.sample_file(size), self.gpu.empty(size)

    def read_cached(self, contender: Contender, path: Path, out: Destination) -> Sample:
        """One blocking read from a file that is open and wholly in the page cache."""
        page_cache.make_cached(path)
        with contender.open(path) as file:
            return out.measure(lambda: file.read(out.array))

    def pinned_copy(self) -> Series:
        """The speed of the link now: one copy from pinned memory to the device."""
        runtime, size = self.gpu.runtime, self.options.size(GiB)
        pinned = self.gpu.cupy.cuda.alloc_pinned_memory(size)
        out = Destination(self.gpu, self.gpu.pattern(size))
        runtime.memcpy(pinned.ptr, out.array.data.ptr, size, runtime.memcpyDeviceToHost)

        def copy() -> int:
            runtime.memcpy(out.array.data.ptr, pinned.ptr, size, runtime.memcpyHostToDevice)
            self.gpu.synchronize()
            return size

        out.measure(copy)
        return Series("pinned copy", size, [out.measure(copy) for _ in range(self.options.runs)])


@dataclass(frozen=True)
class Case:
    summary: str
    run: Callable[[Bench], Iterator[Row]]
    order: int
    """Cases run in rising order."""
    time_limit: float
    """In seconds, for the default runs and contenders."""
