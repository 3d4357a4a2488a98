"""Many small ranges from random places in a cached file to shuffled places on the GPU."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.harness import page_cache
from benchmarks.harness.bench import Bench, Case
from benchmarks.harness.comparison import compare, share_of_link
from benchmarks.harness.contenders import Contender, kvikio_grid
from benchmarks.harness.gpu import Destination
from benchmarks.harness.options import GiB, KiB, size_text
from benchmarks.harness.results import Row, Sample

# KvikIO serves a read under `gds_threshold` on the calling thread, whatever its pool. Each range
# is one task, so the task size plays no part.
SWEEP = kvikio_grid(num_threads=(2, 4, 8, 16), gds_threshold=(1,))


def measure(bench: Bench, count: int, piece: int, factor: float, share: float) -> Row:
    file_size = bench.options.size(4 * GiB)
    path = bench.sample_file(file_size)
    random = np.random.default_rng(piece)
    origins = (random.choice(file_size // piece, count, replace=False) * piece).astype(np.uint64)
    out = Destination(bench.gpu, bench.gpu.empty(count * piece), origins)

    slots = random.permutation(count)
    offsets, out_offsets = origins[slots], (slots * piece).astype(np.uint64)
    sizes = np.full(count, piece, np.uint64)
    views = [out.array[start : start + piece] for start in out_offsets.tolist()]
    requests = list(zip(views, offsets.tolist(), strict=True))

    def as_futures(file: Any) -> int:
        futures = [file.pread(view, piece, offset) for view, offset in requests]
        return sum(future.get() for future in futures)

    def as_batch(headrace: Any, file: Any) -> int:
        batch = headrace.Batch()
        batch.read_ranges(file, out.array, offsets, sizes, out_offsets)
        return int(batch.submit().result())

    def trial(contender: Contender) -> Sample:
        page_cache.make_cached(path)
        library = contender.load()
        with contender.open(path) as file:
            if contender.is_peer:
                return out.measure(lambda: as_futures(file))
            return out.measure(lambda: as_batch(library, file))

    result = compare(bench, out.size, trial, SWEEP, sweep_runs=1)
    title = f"{count:,} random {size_text(piece)} ranges to GPU"
    link = bench.pinned_copy()
    targets = result.faster_than_peer(factor), share_of_link(result.ours, link, share)
    return result.row(title, *targets, beside=[link])


def run(bench: Bench) -> Iterator[Row]:
    yield measure(bench, bench.options.count(50_000), 4 * KiB, factor=10, share=0.5)
    yield measure(bench, bench.options.count(10_000), 64 * KiB, factor=3, share=0.75)


CASE = Case("50,000 random 4 KiB and 10,000 random 64 KiB ranges", run, order=20, time_limit=45)
