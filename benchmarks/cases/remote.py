"""HTTP to the GPU, from a server that adds 30 ms to a request and gives a connection 100 MB/s.

Opening is timed, and neither library is told a size.
"""

import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from urllib.request import urlopen

import numpy as np

from benchmarks.harness import page_cache
from benchmarks.harness.bench import Bench, Case
from benchmarks.harness.comparison import Entry, interleave
from benchmarks.harness.contenders import KVIKIO, Contender, kvikio, kvikio_grid
from benchmarks.harness.gpu import Destination, Gpu, Offsets
from benchmarks.harness.options import GiB, KiB, MiB, size_text
from benchmarks.harness.process import in_fresh_process
from benchmarks.harness.results import Row, Sample, Series, Target
from benchmarks.harness.slow_server import slow_server

RANGE_BYTES = 64 * KiB
RANGES_PER_OBJECT = 10
# So large that an object's ranges are too far apart to be fetched as one.
OBJECT_BYTES = 256 * MiB
REACTOR_COUNTS = (4, 8, 16)
# Both libraries need more than one run to open all their connections.
OPENING_RUNS = 3


@dataclass(frozen=True)
class Job:
    """Pieces of one size, which land one after another."""

    title: str
    offsets: dict[str, list[int]]
    """Of the pieces in each object, by its URL."""
    piece: int
    origins: Offsets
    thread_counts: tuple[int, ...]

    @property
    def size(self) -> int:
        return self.origins.size * self.piece

    def trial(self, gpu: Gpu) -> Callable[[Contender], Sample]:
        out = Destination(gpu, gpu.empty(self.size), self.origins)
        shares = out.array.reshape(len(self.offsets), -1)
        pieces = [list(share.reshape(-1, self.piece)) for share in shares]

        def as_batch(headrace: Any) -> int:
            batch = headrace.Batch()
            for (url, offsets), share in zip(self.offsets.items(), shares, strict=True):
                batch.read_ranges(url, share, offsets, [self.piece] * len(offsets))
            return int(batch.submit().result())

        def as_futures(kvikio: Any, openers: ThreadPoolExecutor) -> int:
            files, futures = [], []
            opened = openers.map(kvikio.RemoteFile.open_http, self.offsets)
            for file, offsets, views in zip(opened, self.offsets.values(), pieces, strict=True):
                files.append(file)  # Its futures do not keep it alive.
                for offset, view in zip(offsets, views, strict=True):
                    futures.append(file.pread(view, self.piece, offset))
            return sum(future.get() for future in futures)

        def run(contender: Contender) -> Sample:
            library = contender.load()
            if not contender.is_peer:
                return out.measure(lambda: as_batch(library))
            # KvikIO opens on the calling thread, so it gets as many for that as it has to read.
            with ThreadPoolExecutor(int(contender.settings.get("num_threads", 1))) as openers:
                return out.measure(lambda: as_futures(library, openers))

        return run


def one_object(url: str, size: int) -> Job:
    title = f"one {size_text(size)} object over HTTP to GPU"
    # It has no more than 256 of KvikIO's tasks.
    return Job(title, {f"{url}/0/{size}": [0]}, size, np.zeros(1, np.uint64), (32, 64, 128, 256))


def many_ranges(url: str, file_size: int, objects: int) -> Job:
    random = np.random.default_rng(7)
    offsets, origins = {}, []
    for start in range(0, objects * RANGE_BYTES, RANGE_BYTES):
        slots = random.choice(OBJECT_BYTES // RANGE_BYTES, RANGES_PER_OBJECT, replace=False)
        offsets[f"{url}/{start}/{OBJECT_BYTES}"] = (slots * RANGE_BYTES).tolist()
        origins += ((start + slots * RANGE_BYTES) % file_size).tolist()
    title = f"{len(origins):,} ranges of {size_text(RANGE_BYTES)} in {objects} objects to GPU"
    return Job(title, offsets, RANGE_BYTES, np.array(origins, np.uint64), (64, 128, 256, 512))


def with_peer_defaults(job: Job) -> Sample:
    return job.trial(Gpu())(KVIKIO)


def with_multi_poll(job: Job, reactors: int, runs: int) -> Series:
    """For a new process, as KvikIO starts its reactors once. Empty if it refuses GPU memory."""
    os.environ["KVIKIO_REMOTE_IO_BACKEND"] = "multi_poll"
    os.environ["KVIKIO_REMOTE_IO_NUM_REACTORS"] = str(reactors)
    os.environ["KVIKIO_REMOTE_IO_MAX_CONCURRENT_REQUESTS"] = "512"
    # Its threads only open the objects.
    contender, trial = kvikio(num_threads=min(len(job.offsets), 256)), job.trial(Gpu())
    series = Series(f"KvikIO MULTI_POLL, {reactors} reactors", job.size)
    try:
        trial(contender)  # Opens the connections.
    except (RuntimeError, ValueError) as error:
        print(f"{series.name} is left out: {error}", file=sys.stderr)
        return series
    series.samples = [trial(contender) for _ in range(runs)]
    return series


def measure(bench: Bench, job: Job) -> Row:
    """Headrace, and then the best of each of KvikIO's back ends, if it is there."""
    trial = job.trial(bench.gpu)
    entries = [Entry(each, trial) for each in bench.headraces]
    sweep = []
    if bench.peers:
        tuned = [Entry(each, trial) for each in kvikio_grid(num_threads=job.thread_counts)]
        sweep = interleave(bench, job.size, tuned, OPENING_RUNS)
        best = [min(sample.seconds for sample in series.samples) for series in sweep]
        entries.append(tuned[best.index(min(best))])
    interleave(bench, job.size, entries, OPENING_RUNS)
    series = interleave(bench, job.size, entries, bench.options.runs)
    polling = {
        reactors: in_fresh_process(partial(with_multi_poll, job, reactors, 3))
        for reactors in (REACTOR_COUNTS if bench.peers else ())
    }
    if polling := {reactors: each for reactors, each in polling.items() if each.samples}:
        winner = min(polling, key=lambda reactors: polling[reactors].seconds)
        series.append(in_fresh_process(partial(with_multi_poll, job, winner, bench.options.runs)))
    return Row(job.title, series, [], [*sweep, *polling.values()])


def first_read(bench: Bench, path: Path, size: int) -> Row:
    """Every run meets a new server: nothing is known of it, and no connection is open."""

    def trial(contender: Contender) -> Sample:
        with slow_server(path) as url:
            with urlopen(f"{url}/0/1") as started:
                started.read()
            return one_object(url, size).trial(bench.gpu)(contender)

    entries = [Entry(each, trial) for each in bench.headraces]
    series = interleave(bench, size, entries, bench.options.runs)
    return Row(f"the first {size_text(size)} from a new HTTP server to GPU", series)


def judged(row: Row, untuned: Future[Sample] | None) -> Row:
    ours, over_tuned, over_defaults = row.series[0], None, None
    if untuned:
        peers = [each for each in row.series if each.name.startswith(KVIKIO.name)]
        over_tuned = min(each.seconds for each in peers) / ours.seconds
        over_defaults = untuned.result().seconds / ours.seconds
        row.series.append(Series(KVIKIO.name, ours.size, [untuned.result()]))
    row.targets = [
        Target("speed / KvikIO's defaults", over_defaults, ">=", 5),
        Target("speed / tuned KvikIO", over_tuned, ">=", 1),
    ]
    return row


def run(bench: Bench) -> Iterator[Row]:
    size = bench.options.size(GiB)
    path = bench.sample_file(size)
    page_cache.make_cached(path)
    with slow_server(path) as url, ThreadPoolExecutor() as background:
        jobs = [one_object(url, size), many_ranges(url, size, bench.options.count(200))]
        # KvikIO's one default thread needs a minute, nearly all of it asleep, so it runs once and
        # beside the rest.
        untuned = [
            background.submit(in_fresh_process, partial(with_peer_defaults, job))
            if bench.peers
            else None
            for job in jobs
        ]
        rows = [measure(bench, job) for job in jobs]
        yield from map(judged, rows, untuned)
    yield first_read(bench, path, size)


CASE = Case("a 1 GiB object and 2,000 ranges over slow HTTP", run, order=90, time_limit=180)
