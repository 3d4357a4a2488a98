"""A cached .npy file in Fortran order, into a row-major array on the GPU."""

from collections.abc import Iterator

import numpy as np

from benchmarks.harness import page_cache
from benchmarks.harness.bench import Bench, Case
from benchmarks.harness.comparison import Entry, interleave, noting_routes, share_of_link
from benchmarks.harness.contenders import HEADRACE, Contender
from benchmarks.harness.conversions import (
    extra_gpu_mib,
    little_gpu_memory,
    require_equal,
    save_synced,
)
from benchmarks.harness.options import GiB, size_text
from benchmarks.harness.results import Row, Sample, timed

ROWS = 16384


def run(bench: Bench) -> Iterator[Row]:
    gpu, size = bench.gpu, bench.options.size(GiB)
    path = bench.options.folder / "fortran.npy"
    columns = gpu.pattern(size).view(np.int32).reshape(-1, ROWS)
    save_synced(path, columns.get().view(np.float32).T)
    out = gpu.cupy.zeros(columns.T.shape, np.float32)
    load = HEADRACE.load().npy.load

    def fill() -> int:
        return int(load(path, out=out).nbytes)

    def verify_and_clear() -> None:
        require_equal(out.view(np.int32), columns.T)
        out.fill(0)
        gpu.synchronize()

    def trial(_: Contender) -> Sample:
        page_cache.make_cached(path)
        sample = timed(fill, size)
        verify_and_clear()
        return sample

    page_cache.make_cached(path)
    with bench.using(HEADRACE):
        extra = extra_gpu_mib(gpu, fill)
    verify_and_clear()
    entries = [Entry(each, noting_routes(trial)) for each in bench.headraces]
    series = interleave(bench, size, entries, bench.options.runs)
    path.unlink()
    link = bench.pinned_copy()
    yield Row(
        f"{size_text(size)} cached .npy file in Fortran order into a row-major CuPy array",
        [*series, link],
        [share_of_link(series[0], link, 0.5), little_gpu_memory(series[0], extra)],
    )


CASE = Case("a 1 GiB cached .npy file, transposed", run, order=78, time_limit=40)
