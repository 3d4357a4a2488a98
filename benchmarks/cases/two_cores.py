"""A process with two cores opens, reads and closes a cached file; Headrace maps it afresh."""

from collections.abc import Iterator
from functools import partial

from benchmarks.harness import page_cache
from benchmarks.harness.bench import Bench, Case
from benchmarks.harness.comparison import compare
from benchmarks.harness.contenders import Contender, kvikio_grid
from benchmarks.harness.options import GiB, MiB, Options, size_text
from benchmarks.harness.process import in_fresh_process
from benchmarks.harness.results import Row, Sample

SWEEP = kvikio_grid(num_threads=(2, 4), task_size=(MiB, 4 * MiB, 16 * MiB))


def measure(options: Options, peers: list[Contender]) -> Row:
    bench, size = Bench(options, peers), options.size(2 * GiB)
    path, out = bench.sample_file(size), bench.destination(size)

    def load(contender: Contender) -> int:
        with contender.open(path, route="mapped") as file:
            return int(file.read(out.array))

    def trial(contender: Contender) -> Sample:
        page_cache.make_cached(path)
        return out.measure(partial(load, contender))

    result = compare(bench, size, trial, SWEEP, sweep_runs=1)
    title = f"{size_text(size)} mapped file, not yet registered, on 2 cores, from open to close"
    return result.row(title, result.faster_than_peer(1.5))


def run(bench: Bench) -> Iterator[Row]:
    yield in_fresh_process(partial(measure, bench.options, bench.peers), cores=2)


CASE = Case("an unregistered mapped file, on two cores", run, order=100, time_limit=40)
