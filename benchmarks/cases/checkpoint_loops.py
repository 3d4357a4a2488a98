"""A cached checkpoint, one torch tensor at a time. Every loop keeps all that it is given."""

from collections.abc import Iterator

from benchmarks.harness import page_cache
from benchmarks.harness.bench import Bench, Case
from benchmarks.harness.checkpoint import Checkpoint
from benchmarks.harness.loader_race import Race, speed_ratio
from benchmarks.harness.loaders import (
    HEADRACE,
    SAFETENSORS,
    Loader,
    fastsafetensors,
    instanttensor,
    runai,
)
from benchmarks.harness.options import MiB
from benchmarks.harness.results import Row, Target

OURS = [
    Loader("Headrace", "iterate", {"call": "iterate"}),
    Loader("Headrace", "iterate, 2 GiB ahead", {"call": "iterate", "read_ahead_bytes": 2048 * MiB}),
    Loader("Headrace", "safe_open loop", {"call": "safe_open"}),
    HEADRACE,
]
# By default each of them bypasses the page cache, and would be held to the disk's speed.
ITERATORS = [
    instanttensor("BUFFERED"),
    instanttensor("MMAP"),
    fastsafetensors(direct=False, iterator=True),
    fastsafetensors(direct=False, iterator=True, queue_size=1, bbuf_size_kb=128 * 1024),
    fastsafetensors(
        direct=False, iterator=True, queue_size=1, bbuf_size_kb=128 * 1024, max_batch_bytes=1 << 30
    ),
    runai(fs_strategy="sync_buffered", fs_queue_depth=16),
    runai(fs_strategy="sync_buffered", fs_queue_depth=32),
    runai(fs_strategy="io_uring_buffered,sync_buffered"),
]


def run(bench: Bench) -> Iterator[Row]:
    checkpoint = Checkpoint.of(bench.options)

    def prepare() -> None:
        for path in checkpoint.files:
            page_cache.make_cached(path)

    with Race(checkpoint, [SAFETENSORS, *ITERATORS] if bench.options.peer else []) as race:
        race.run(OURS, prepare, 1)
        best = [loader for loader, _ in race.try_peers(prepare, tries=2)]
        iterate, further, loop, load, *peers = race.run([*OURS, *best], prepare, bench.options.runs)
        reference = [series for series in peers if series.name == SAFETENSORS.name]
        iterators = [series for series in peers if series.name != SAFETENSORS.name]

        targets = [Target("speed / load", speed_ratio(iterate, [load]), ">=", 0.9)]
        for library in dict.fromkeys(loader.library for loader in ITERATORS):
            ratio = speed_ratio(iterate, iterators, library)
            targets.append(Target(f"speed / {library}", ratio, ">=", 1))
        yield Row(
            f"{checkpoint.title}, cached, iterated on the GPU",
            [iterate, further, load, *iterators],
            targets + race.failures(),
            race.sweep,
        )
        yield Row(
            f"{checkpoint.title}, cached, by a safe_open loop to the GPU",
            [loop, *reference],
            [Target("speed / safetensors", speed_ratio(loop, reference), ">=", 6)],
        )


CASE = Case("an 8 GB checkpoint, one tensor at a time", run, order=132, time_limit=240)
