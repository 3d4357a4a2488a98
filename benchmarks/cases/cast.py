"""A cached checkpoint of float32, to bfloat16 tensors on the GPU."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import page_cache
from benchmarks.harness.bench import Bench, Case
from benchmarks.harness.checkpoint import DEVICE, Tensors, load_torch
from benchmarks.harness.comparison import Entry, interleave, noting_routes, share_of_link
from benchmarks.harness.contenders import HEADRACE, Contender
from benchmarks.harness.conversions import extra_gpu_mib, little_gpu_memory, require_equal
from benchmarks.harness.options import MiB, size_text
from benchmarks.harness.results import InvalidRun, Row, Sample, timed

TENSORS, COLUMNS = 32, 4096


def write_checkpoint(path: Path, tensor_bytes: int) -> Tensors:
    """Returns what torch casts the tensors to."""
    torch = load_torch()
    shape = (tensor_bytes // 4 // COLUMNS, COLUMNS)
    header = {
        f"layer.{number}": {
            "dtype": "F32",
            "shape": shape,
            "data_offsets": (number * tensor_bytes, (number + 1) * tensor_bytes),
        }
        for number in range(TENSORS)
    }
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    generator = torch.Generator(DEVICE).manual_seed(0)
    expected = {}
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for name in header:
            values = torch.randn(shape, generator=generator, device=DEVICE)
            file.write(values.cpu().numpy())
            expected[name] = values.to(torch.bfloat16)
        file.flush()
        os.fdatasync(file.fileno())
    return expected


def run(bench: Bench) -> Iterator[Row]:
    torch, safetensors = load_torch(), HEADRACE.load().safetensors
    size = TENSORS * bench.options.size(64 * MiB)
    path = bench.options.folder / "float32.safetensors"
    expected = write_checkpoint(path, size // TENSORS)
    existing = {name: torch.zeros_like(tensor) for name, tensor in expected.items()}

    def verify_and_clear(tensors: Tensors) -> None:
        if tensors.keys() != expected.keys():
            raise InvalidRun(f"the load gave {list(tensors)}")
        for name, tensor in tensors.items():
            require_equal(tensor.view(torch.int16), expected[name].view(torch.int16))
            tensor.zero_()  # The next load may get the same memory.
        bench.gpu.synchronize()

    def fill() -> int:
        safetensors.load_into(path, existing, cast=True)
        return size

    def into_existing(_: Contender) -> Sample:
        page_cache.make_cached(path)
        sample = timed(fill, size)
        verify_and_clear(existing)
        return sample

    def into_new(_: Contender) -> Sample:
        page_cache.make_cached(path)
        torch.cuda.empty_cache()
        tensors = {}

        def load() -> int:
            tensors.update(safetensors.load(path, DEVICE, "torch", dtype="bfloat16"))
            return size

        sample = timed(load, size)
        verify_and_clear(tensors)
        return sample

    page_cache.make_cached(path)
    with bench.using(HEADRACE):
        extra = extra_gpu_mib(bench.gpu, fill)
    verify_and_clear(existing)
    entries = [Entry(each, noting_routes(into_new), "load") for each in bench.headraces]
    entries.append(Entry(HEADRACE, noting_routes(into_existing), "load_into"))
    interleave(bench, size, entries, runs=1)
    series = interleave(bench, size, entries, bench.options.runs)
    path.unlink()
    link = bench.pinned_copy()
    yield Row(
        f"{size_text(size)} of cached float32 to bfloat16, by the bytes of the file",
        [*series, link],
        [share_of_link(series[0], link, 0.75), little_gpu_memory(series[-1], extra)],
    )


CASE = Case("2 GiB of cached float32 to bfloat16", run, order=76, time_limit=40)
