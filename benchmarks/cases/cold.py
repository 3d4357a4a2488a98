"""A file that is not in the page cache, to the GPU. The disk sets the pace."""

from collections.abc import Iterator

from benchmarks.harness import page_cache
from benchmarks.harness.bench import Bench, Case
from benchmarks.harness.comparison import compare, noting_routes
from benchmarks.harness.contenders import HEADRACE, Contender, kvikio
from benchmarks.harness.options import GiB, MiB, size_text
from benchmarks.harness.results import Row, Sample

SWEEP = [
    kvikio(num_threads=4, task_size=16 * MiB, auto_direct_io_read=True),
    kvikio(num_threads=16, task_size=MiB, auto_direct_io_read=True),
    kvikio(num_threads=16, task_size=4 * MiB, auto_direct_io_read=True),
    kvikio(num_threads=16, task_size=4 * MiB, auto_direct_io_read=False),
]


def run(bench: Bench) -> Iterator[Row]:
    size = bench.options.size(2 * GiB)
    path, out = bench.sample_file(size), bench.destination(size)

    def trial(contender: Contender) -> Sample:
        page_cache.make_cold(path)
        with contender.open(path) as file:
            sample = out.measure(lambda: file.read(out.array))
        # Or Headrace would go on to warm the file, beside whatever is measured next.
        HEADRACE.load().page_cache.evict(path)
        return sample

    result = compare(bench, size, noting_routes(trial), SWEEP, sweep_runs=1)
    yield result.row(f"{size_text(size)} cold file to GPU", result.faster_than_peer(1))


CASE = Case("a 2 GiB file from the disk to the GPU", run, order=110, time_limit=50)
