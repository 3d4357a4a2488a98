"""A model and its AdamW state on the GPU to one `torch.save` file, timed until it is durable."""

import importlib
import os
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.cases.checkpoint_save import write_directly
from benchmarks.cases.write import remove
from benchmarks.harness.bench import Bench, Case
from benchmarks.harness.checkpoint import DEVICE, load_torch
from benchmarks.harness.comparison import disk_or_peer
from benchmarks.harness.options import Options
from benchmarks.harness.process import in_fresh_process
from benchmarks.harness.results import InvalidRun, Row, Series, timed
from benchmarks.harness.training_state import TrainingState


def save_with_torch(state: object, path: Path) -> None:
    load_torch().save(state, path)
    with path.open("rb") as written:
        os.fsync(written.fileno())


def verify_archive(training: TrainingState, path: Path) -> None:
    """Every CRC is true, and stock torch loads every value."""
    with zipfile.ZipFile(path) as archive:
        if damaged := archive.testzip():
            raise InvalidRun(f"the CRC of {damaged} is wrong")
    training.verify(load_torch().load(path, "cpu", weights_only=True, mmap=True))


def measure(options: Options, device: str = DEVICE) -> list[Series]:
    training = TrainingState.of(options, device)
    state = training.make()
    training.verify(state)  # This also waits until the values have been made.
    path = options.folder / "saved.pt"
    save = importlib.import_module("headrace.torch").save

    def once(name: str, write: Callable[[], None], is_archive: bool = True) -> Series:
        def call() -> int:
            write()
            return training.nbytes

        series = Series(name, training.nbytes, [timed(call, training.nbytes)])
        if is_archive:
            verify_archive(training, path)
        remove(path)
        return series

    series = [
        once("Headrace", partial(save, state, path)),
        once("the disk, direct", partial(write_directly, path, training.nbytes), is_archive=False),
    ]
    if options.peer:
        series.append(once("torch.save and fsync", partial(save_with_torch, state, path)))
    return series


def run(bench: Bench) -> Iterator[Row]:
    series = in_fresh_process(partial(measure, bench.options))
    title = f"{TrainingState.of(bench.options).title} from the GPU, synced"
    yield Row(title, series, [disk_or_peer(series, "torch", 3)])


CASE = Case("saving training state as torch.save does, synced", run, order=155, time_limit=180)
