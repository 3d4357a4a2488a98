"""A checkpoint that one process has loaded from the disk, and that another loads 5 s later."""

import importlib
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial

from benchmarks.cases.checkpoint_cold import make_cold
from benchmarks.harness import page_cache
from benchmarks.harness.bench import Bench, Case
from benchmarks.harness.checkpoint import Checkpoint
from benchmarks.harness.loader_race import Home, Race
from benchmarks.harness.loaders import HEADRACE, Loader, headrace_with
from benchmarks.harness.results import Row, Sample, Series, Target

DELAY = 5.0
CACHED_RUNS = 3
DIRECT = headrace_with({"route": "direct"})


def load(loader: Loader, checkpoint: Checkpoint) -> tuple[Sample, float]:
    """Also returns when the load ended, by a clock that all processes share."""
    start = time.monotonic()
    with importlib.import_module("headrace").record() as report:
        sample = loader.measure(checkpoint)
    sample.routes = sorted(str(route) for route in report.routes)
    sample.figures["GB read directly"] = report.routes.get("direct", 0) / 1e9
    return sample, start + sample.seconds


def bytes_to_warm() -> int:
    return int(importlib.import_module("headrace").stats().bytes_to_warm)


def watch_warming(home: Home, since: float) -> dict[str, float]:
    """Returns `DELAY` seconds after `since`."""
    while (left := home.call(bytes_to_warm)) and time.monotonic() < since + DELAY - 0.05:
        time.sleep(0.05)
    seconds = time.monotonic() - since
    time.sleep(max(0, DELAY - seconds))
    return {"seconds of warming": seconds, "GB left to warm": left / 1e9}


def run(bench: Bench) -> Iterator[Row]:
    checkpoint = Checkpoint.of(bench.options)
    load_auto = partial(load, HEADRACE, checkpoint)
    with closing(Home(HEADRACE.library)) as second, Race(checkpoint, []) as race:
        first = race.ours
        for path in checkpoint.files:
            page_cache.make_cached(path)
        # Neither process is to be timed while it makes its threads and its staging memory.
        first.call(load_auto)
        second.call(load_auto)
        cached = [second.call(load_auto)[0] for _ in range(CACHED_RUNS)]

        make_cold(checkpoint, first)
        direct, _ = first.call(partial(load, DIRECT, checkpoint))
        make_cold(checkpoint, first)
        cold, ended = first.call(load_auto)
        cold.figures |= watch_warming(first, ended)
        later, _ = second.call(load_auto)

    def row(title: str, sample: Sample, name: str, others: list[Sample], share: float) -> Row:
        ours = Series(HEADRACE.name, checkpoint.nbytes, [sample])
        other = Series(f"{HEADRACE.name}, {name}", checkpoint.nbytes, others)
        target = Target(f"speed / {name}", other.seconds / ours.seconds, ">=", share)
        return Row(title, [ours, other], [target])

    yield row(f"{checkpoint.title}, cold, in a first process", cold, "direct", [direct], 0.85)
    yield row(f"the same in a second process, {DELAY:.0f} s later", later, "cached", cached, 0.6)


CASE = Case("the checkpoint in a second process, after a cold load", run, order=135, time_limit=90)
