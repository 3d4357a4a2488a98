"""Slow links, and servers that allow 8 connections: no settings against the best `connections`.

Every run meets a new server, of which nothing has been learnt. It adds 30 ms to a request.
"""

from collections.abc import Iterator

from benchmarks.harness.bench import Bench, Case
from benchmarks.harness.contenders import Contender
from benchmarks.harness.host_objects import HostSample
from benchmarks.harness.options import MiB, size_text
from benchmarks.harness.results import Row, Sample, Series, Target
from benchmarks.harness.slow_server import Limits, slow_server

SERVERS = (
    ("a link of 1 MB/s", Limits(link_speed=1e6), 8 * MiB, (2, 8)),
    ("a link of 5 MB/s", Limits(link_speed=5e6), 32 * MiB, (4, 32)),
    ("a link of 100 MB/s", Limits(link_speed=100e6), 256 * MiB, (4, 16, 64)),
    *(
        (f"a server that {does} all but 8 connections", limits, size, (8,))
        for does, limits in (
            ("closes", Limits(connections=8)),
            ("queues", Limits(connections=8, the_rest="queued")),
        )
        for size in (128 * MiB, 512 * MiB)
    ),
)


def download(sample: HostSample, limits: Limits, size: int, contender: Contender) -> Sample:
    with slow_server(sample.path, limits) as url, contender.configured():
        contender.open(f"{url}/0/1").close()  # Waits for the server to start.

        def fill(out: object) -> int:
            with contender.open(f"{url}/0/{size}") as file:
                return int(file.read(out))

        return sample.measure(size, fill)


def run(bench: Bench) -> Iterator[Row]:
    sample = HostSample(bench)
    for title, limits, nominal, counts in SERVERS:
        size = bench.options.size(nominal)
        fixed = [Contender("Headrace", {"connections": count}) for count in counts]
        series = [Series(each.name, size) for each in bench.headraces + fixed]
        # A slow link takes long, and the same time in every run.
        for _ in range(1 if limits.link_speed else bench.options.runs):
            for contender, each in zip(bench.headraces + fixed, series, strict=True):
                each.samples.append(download(sample, limits, size, contender))
        best = min(each.seconds for each in series[-len(fixed) :])
        target = Target("time / best fixed connections", series[0].seconds / best, "<=", 1.2)
        yield Row(f"{size_text(size)} from {title} to the host", series, [target])


CASE = Case("slow links and servers that limit connections", run, order=92, time_limit=150)
