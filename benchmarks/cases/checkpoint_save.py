"""torch tensors on the GPU to a new sharded checkpoint, timed until it is durable, once each."""

import importlib
import mmap
import os
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.cases.write import remove
from benchmarks.harness.bench import Bench, Case
from benchmarks.harness.checkpoint import SHARD_BYTES, Checkpoint, load_torch
from benchmarks.harness.comparison import disk_or_peer
from benchmarks.harness.loaders import HEADRACE
from benchmarks.harness.options import MiB, Options
from benchmarks.harness.process import in_fresh_process
from benchmarks.harness.results import InvalidRun, Row, Series, timed

STEP = 8 * MiB


def write_directly(path: Path, size: int) -> None:
    """What the disk can do: parallel direct writes of host memory into reserved blocks."""
    block = mmap.mmap(-1, STEP)
    block.write(os.urandom(STEP))
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_DIRECT)
    try:
        os.posix_fallocate(descriptor, 0, size)
        with ThreadPoolExecutor(16) as pool:
            written = sum(pool.map(partial(os.pwrite, descriptor, block), range(0, size, STEP)))
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
    if written < size:
        raise InvalidRun(f"only {written} of {size} bytes were written")


def verify(saved: Checkpoint) -> None:
    """The reference library accepts every file, and what comes back from the disk is right."""
    safe_open = importlib.import_module("safetensors").safe_open
    names = []
    for path in saved.folder.glob("*.safetensors"):
        with safe_open(path, "pt") as file:
            names += file.keys()
    if sorted(names) != sorted(saved.shapes):
        raise InvalidRun("the reference library finds other tensors than were saved")
    saved.verify(HEADRACE.load(saved))


def measure(options: Options) -> list[Series]:
    saved = replace(Checkpoint.of(options), folder=options.folder / "saved")
    saved.folder.mkdir()
    tensors = saved.make_tensors()
    load_torch().cuda.synchronize()
    save = importlib.import_module("headrace.safetensors").save

    def once(name: str, write: Callable[[], None]) -> Series:
        def call() -> int:
            write()
            return saved.nbytes

        for path in saved.folder.iterdir():
            remove(path)
        return Series(name, saved.nbytes, [timed(call, saved.nbytes)])

    metadata = {"format": "pt"}
    ours = once("Headrace", partial(save, tensors, saved.folder, metadata, shard_bytes=SHARD_BYTES))
    verify(saved)
    disk = once("the disk, direct", partial(write_directly, saved.folder / "raw", saved.nbytes))
    series = [ours, disk]
    if options.peer:
        write = partial(saved.write_with_reference, tensors, saved.folder)
        series.append(once("safetensors, save_file and fsync", write))
    shutil.rmtree(saved.folder)
    return series


def run(bench: Bench) -> Iterator[Row]:
    series = in_fresh_process(partial(measure, bench.options))
    target = disk_or_peer(series, "safetensors", 2)
    yield Row(f"{Checkpoint.of(bench.options).title} from the GPU, synced", series, [target])


CASE = Case("saving the checkpoint from the GPU, synced", run, order=150, time_limit=120)
