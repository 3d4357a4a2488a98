"""Small reads over HTTP to the host: beside a large download, and of many objects."""

import asyncio
import importlib
import importlib.util
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from benchmarks.harness.bench import Bench, Case
from benchmarks.harness.contenders import HEADRACE
from benchmarks.harness.host_objects import HostArray, HostSample
from benchmarks.harness.options import GiB, KiB, size_text
from benchmarks.harness.results import InvalidRun, Row, Sample, Series, Target, timed
from benchmarks.harness.slow_server import DELAY_SECONDS, Limits, slow_server

SMALL_BYTES = 1000
OBJECT_BYTES = 64 * KiB
# Each of the download's requests then holds its connection for many seconds.
CRAWL = 200e3
OBSTORE_WIDTHS = (64, 256, 512)


def beside_a_download(bench: Bench, sample: HostSample, limits: Limits, same: bool) -> Series:
    place = "the same server" if same else "another server"
    if limits.connections:
        place += f", which has {limits.the_rest} all but {limits.connections} connections"
    series, size = Series(f"Headrace, from {place}", SMALL_BYTES), bench.options.size(GiB)
    with slow_server(sample.path, limits) as busy, slow_server(sample.path) as idle:
        url = f"{busy if same else idle}/0/{GiB}"
        with HEADRACE.open(f"{busy}/0/{size}") as large, HEADRACE.open(url) as small:
            download = large.read_async(np.empty(size, np.uint8))
            time.sleep(2 * bench.options.scale)
            for n in range(1, bench.options.runs + 1):
                time.sleep(0.1 * bench.options.scale)
                # Far from the start, which may have come with the opening.
                out, offset = np.zeros(SMALL_BYTES, np.uint8), n * sample.size
                series.samples.append(timed(partial(small.read, out, offset), SMALL_BYTES))
                sample.verify(out)
            if not download.cancel():
                raise InvalidRun("the download ended before the small reads")
            download.wait()
    return series


def with_headrace(urls: list[str], out: HostArray) -> int:
    batch = HEADRACE.load().Batch()
    for url, share in zip(urls, out.reshape(len(urls), -1), strict=True):
        batch.read(url, share)
    return int(batch.submit().result())


def with_obstore(sample: HostSample, store: Any, paths: list[str], width: int) -> Sample:
    """It returns buffers of its own, which are joined after the clock has stopped."""
    bodies: list[Any] = []

    async def fetch_all() -> int:
        slots = asyncio.Semaphore(width)

        async def fetch(path: str) -> Any:
            async with slots:
                return await (await store.get_async(path)).bytes_async()

        bodies.extend(await asyncio.gather(*map(fetch, paths)))
        return sum(map(len, bodies))

    result = timed(lambda: asyncio.run(fetch_all()), len(paths) * OBJECT_BYTES)
    sample.verify(np.frombuffer(b"".join(bodies), np.uint8))
    return result


def many_objects(bench: Bench, sample: HostSample) -> Row:
    count = bench.options.count(2000)
    size = count * OBJECT_BYTES
    paths = [f"{start}/{OBJECT_BYTES}" for start in range(0, size, OBJECT_BYTES)]
    with slow_server(sample.path) as url:
        ours = partial(with_headrace, [f"{url}/{path}" for path in paths])
        trials = {"Headrace": partial(sample.measure, size, ours)}
        if importlib.util.find_spec("obstore"):
            stores = importlib.import_module("obstore.store")
            store = stores.HTTPStore.from_url(url, client_options={"allow_http": True})
            for width in OBSTORE_WIDTHS:
                trial = partial(with_obstore, sample, store, paths, width)
                trials[f"obstore, {width} at once"] = trial
        series = [Series(name, size) for name in trials]
        for trial in trials.values():  # Opens the connections.
            trial()
        for _ in range(bench.options.runs):
            for each in series:
                each.samples.append(trials[each.name]())
    best = min((each.seconds / series[0].seconds for each in series[1:]), default=None)
    title = f"{count:,} objects of {size_text(OBJECT_BYTES)} and unknown size to the host"
    return Row(title, series, [Target("speed / best obstore", best, ">=", 1)])


def run(bench: Bench) -> Iterator[Row]:
    sample = HostSample(bench)
    series = [
        beside_a_download(bench, sample, Limits(CRAWL), same=False),
        beside_a_download(bench, sample, Limits(CRAWL), same=True),
        beside_a_download(bench, sample, Limits(CRAWL, connections=8), same=True),
        beside_a_download(
            bench, sample, Limits(CRAWL, connections=8, the_rest="queued"), same=True
        ),
    ]
    trips = max(each.seconds for each in series) / DELAY_SECONDS
    target = Target("round trips of the slowest", trips, "<=", 3)
    yield Row(f"{SMALL_BYTES:,} bytes beside a large download", series, [target])
    yield many_objects(bench, sample)


CASE = Case("a small read beside a download, and 2,000 objects", run, order=93, time_limit=90)
