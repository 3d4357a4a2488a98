"""A checkpoint from the disk to torch tensors on the GPU: all of it, and one of two ranks' rows."""

import importlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import page_cache
from benchmarks.harness.bench import Bench, Case
from benchmarks.harness.checkpoint import Checkpoint
from benchmarks.harness.loader_race import Home, Race, speed_ratio
from benchmarks.harness.loaders import HEADRACE, SAFETENSORS, Loader, fastsafetensors, instanttensor
from benchmarks.harness.options import MiB
from benchmarks.harness.results import Row, Sample, Series, Target

SHARE = "share of the bytes read"
# instanttensor's default depth of 512 pins 4 GiB first, which one disk cannot repay.
PEERS = [
    SAFETENSORS,
    instanttensor("URING,AIO", io_depth=32),
    fastsafetensors(direct=True, block=64 * MiB, bbuf_size_kb=128 * 1024),
]


def cancel_warming(checkpoint: Checkpoint) -> None:
    for path in checkpoint.files:
        importlib.import_module("headrace").page_cache.evict(path)


def make_cold(checkpoint: Checkpoint, ours: Home) -> None:
    """Only the process that loaded a file can stop itself from warming it."""
    ours.call(partial(cancel_warming, checkpoint))
    for path in checkpoint.files:
        page_cache.make_cold(path)


def bytes_read() -> int:
    lines = Path("/proc/self/io").read_text().splitlines()
    return int(dict(line.split(": ") for line in lines)["read_bytes"])


def load_half(checkpoint: Checkpoint) -> Sample:
    slices = {name: slice(shape[0] // 2, None) for name, shape in checkpoint.shapes.items()}
    # Warming would read the same half again while the tensors are being checked.
    loader = Loader("Headrace", options={"slices": slices, "settings": {"warm_cache": "off"}})
    before = bytes_read()
    sample = loader.measure(checkpoint)
    sample.figures[SHARE] = (bytes_read() - before) / checkpoint.nbytes
    return sample


def run(bench: Bench) -> Iterator[Row]:
    checkpoint = Checkpoint.of(bench.options)
    with Race(checkpoint, PEERS if bench.options.peer else []) as race:
        prepare = partial(make_cold, checkpoint, race.ours)
        # A load takes seconds, so only Headrace and the best peer get a second one.
        (ours,) = race.run([HEADRACE], prepare, runs=1)
        ranked = race.try_peers(prepare, tries=1)
        for loader, series in [(HEADRACE, ours), *ranked[:1]]:
            for again in race.run([loader], prepare, runs=1):
                series.samples += again.samples
        peers = [series for _, series in ranked]
        target = Target("speed / the best peer", speed_ratio(ours, peers), ">=", 1)
        title = f"{checkpoint.title}, cold, to torch on the GPU"
        yield Row(title, [ours, *peers], [target, *race.failures()])

        prepare()
        sample = race.ours.call(partial(load_half, checkpoint))
        half = Series("Headrace", checkpoint.nbytes // 2, [sample])
        target = Target(SHARE, half.figures[SHARE], "<=", 0.55)
        yield Row("the second half of every tensor's rows, cold", [half], [target])


CASE = Case("the checkpoint from the disk, whole and half", run, order=140, time_limit=150)
