"""A `torch.save` file of a model and its AdamW state, from the page cache to the GPU."""

import importlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from benchmarks.cases.torch_save import save_with_torch
from benchmarks.cases.write import remove
from benchmarks.harness import page_cache
from benchmarks.harness.bench import Bench, Case
from benchmarks.harness.checkpoint import DEVICE, load_torch
from benchmarks.harness.loader_race import speed_ratio
from benchmarks.harness.options import Options
from benchmarks.harness.process import in_fresh_process
from benchmarks.harness.results import InvalidRun, Row, Sample, Series, Target, timed
from benchmarks.harness.training_state import TrainingState

PEER = "torch.load, mmap"


def load_once(training: TrainingState, load: Callable[[], Any]) -> Sample:
    """It allocates from the driver, as a program that resumes does."""
    cuda = load_torch().cuda
    cuda.empty_cache()
    loaded = []

    def call() -> int:
        loaded.append(load())
        if cuda.is_initialized():
            cuda.synchronize()
        return training.nbytes

    sample = timed(call, training.nbytes)
    if any(str(tensor.device) != training.device for tensor in loaded[0]["model"].values()):
        raise InvalidRun("a tensor is on another device")
    training.verify(loaded[0])
    return sample


def measure(options: Options, device: str = DEVICE) -> list[Series]:
    training = TrainingState.of(options, device)
    path = options.folder / "state.pt"
    save_with_torch(training.make(), path)
    loaders = {"Headrace": partial(importlib.import_module("headrace.torch").load, path)}
    if options.peer:
        loaders[PEER] = partial(load_torch().load, path, weights_only=True, mmap=True)

    page_cache.make_cached(path)
    first = Series(
        "Headrace, first call", training.nbytes, [load_once(training, loaders["Headrace"])]
    )
    series = [Series(name, training.nbytes) for name in loaders]
    for _ in range(options.runs):
        for each in series:
            page_cache.make_cached(path)
            each.samples.append(load_once(training, loaders[each.name]))
    remove(path)
    return [series[0], first, *series[1:]]


def run(bench: Bench) -> Iterator[Row]:
    series = in_fresh_process(partial(measure, bench.options))
    target = Target(f"speed / {PEER}", speed_ratio(series[0], series, PEER), ">=", 6)
    yield Row(f"{TrainingState.of(bench.options).title}, cached, to the GPU", series, [target])


CASE = Case("loading training state from a torch.save file", run, order=154, time_limit=120)
