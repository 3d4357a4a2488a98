"""Every other column of a cached .npy file, to a new CuPy array."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from benchmarks.harness import page_cache
from benchmarks.harness.bench import Bench, Case
from benchmarks.harness.comparison import against, faster_than_last, noting_routes
from benchmarks.harness.contenders import HEADRACE, Contender
from benchmarks.harness.conversions import require_equal, save_synced
from benchmarks.harness.options import MiB, size_text
from benchmarks.harness.results import Row, Sample, timed

COLUMNS = 8192
PART = np.s_[:, ::2]


def run(bench: Bench) -> Iterator[Row]:
    gpu, size = bench.gpu, bench.options.size(256 * MiB)
    path = bench.options.folder / "strided.npy"
    whole = gpu.pattern(size).view(np.int32).reshape(-1, COLUMNS)
    save_synced(path, whole.get().view(np.float32))

    def trial(load: Callable[[], Any], _: Contender) -> Sample:
        page_cache.make_cached(path)
        arrays = []

        def transfer() -> int:
            arrays.append(load())
            gpu.synchronize()
            return int(arrays[0].nbytes)

        sample = timed(transfer, size // 2)
        array = arrays.pop()
        require_equal(array.view(np.int32), whole[PART])
        array.fill(0)  # The next run gets the same memory from CuPy's pool.
        gpu.synchronize()
        return sample

    def by_numpy() -> Any:
        return gpu.cupy.asarray(np.ascontiguousarray(np.load(path, mmap_mode="r")[PART]))

    ours = partial(trial, partial(HEADRACE.load().npy.load, path, "cuda:0", "cupy", PART))
    name = "NumPy's mapping, copy and upload"
    series = against(bench, size // 2, noting_routes(ours), name, partial(trial, by_numpy))
    path.unlink()
    title = f"[:, ::2] of a {size_text(size)} cached .npy file to a new CuPy array"
    yield Row(title, series, [faster_than_last(series, 5)])


CASE = Case("[:, ::2] of a 256 MiB cached .npy file", run, order=79, time_limit=30)
