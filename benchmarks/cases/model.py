"""A Llama that is in the page cache, to a ready model of transformers on the GPU."""

import importlib
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.harness import page_cache
from benchmarks.harness.bench import Bench, Case
from benchmarks.harness.checkpoint import DEVICE, load_torch
from benchmarks.harness.comparison import against, faster_than_last, noting_routes
from benchmarks.harness.contenders import HEADRACE, Contender
from benchmarks.harness.loaders import release_memory
from benchmarks.harness.options import Options
from benchmarks.harness.process import in_fresh_process
from benchmarks.harness.results import InvalidRun, Row, Sample, Target, timed

PEAK = "peak GPU memory / model"
# Llama 3.2 3B.
LAYERS, VOCABULARY = 28, 128256
SHAPE = {
    "hidden_size": 3072,
    "intermediate_size": 8192,
    "num_attention_heads": 24,
    "num_key_value_heads": 8,
    "tie_word_embeddings": True,
}


def write_model(bench: Bench, folder: Path) -> dict[str, Any]:
    """Returns the tensors, of bfloat16."""
    transformers, torch = importlib.import_module("transformers"), load_torch()
    transformers.logging.disable_progress_bar()
    count = bench.options.count
    config = transformers.LlamaConfig(
        vocab_size=count(VOCABULARY), num_hidden_layers=count(LAYERS), **SHAPE
    )
    with torch.device(DEVICE):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    for parameter in model.parameters():  # Norms would otherwise all be ones.
        parameter.data.normal_(std=0.02)
    model.save_pretrained(folder, max_shard_size="5GB")
    for path in folder.glob("*.safetensors"):
        with HEADRACE.load().open(path, "r+") as file:
            file.sync()  # Or the writeback would compete with the first measurements.
    return dict(model.state_dict())


def verify_and_clear(model: Any, expected: dict[str, Any], dtype: Any) -> None:
    state = model.state_dict()
    if state.keys() != expected.keys():
        raise InvalidRun(f"the model has {len(state)} tensors instead of {len(expected)}")
    for name, tensor in state.items():
        if tensor.dtype != dtype or not tensor.equal(expected[name].to(dtype)):
            raise InvalidRun(f"the tensor {name} is wrong")
    for tensor in state.values():
        tensor.zero_()  # The next load may get the same memory.
    load_torch().cuda.synchronize()


def measure(
    load: Callable[..., Any], folder: Path, expected: dict[str, Any], dtype: Any, _: Contender
) -> Sample:
    """Allocating is part of the work, so torch starts with nothing cached."""
    cuda, models = load_torch().cuda, []
    for path in folder.glob("*.safetensors"):
        page_cache.make_cached(path)
    release_memory()
    cuda.reset_peak_memory_stats()
    # Gaps in torch's pool count as used, since a load could fill them without reserving more.
    before, size = cuda.memory_allocated(), size_of(expected)

    def call() -> int:
        models.append(load(folder, dtype=dtype, device_map=DEVICE))
        cuda.synchronize()
        return size  # Every tensor is checked below, outside the measured time.

    sample = timed(call, size)
    sample.figures[PEAK] = peak = (cuda.max_memory_reserved() - before) / size
    if peak < 1:
        raise InvalidRun(f"the peak of GPU memory is {peak:.2f} of the model, which is impossible")
    verify_and_clear(models.pop(), expected, dtype)
    return sample


def size_of(state: dict[str, Any]) -> int:
    return sum({tensor.data_ptr(): int(tensor.nbytes) for tensor in state.values()}.values())


def compare_loads(options: Options) -> list[Row]:
    bench, rows = Bench(options, peers=[]), []
    torch, cls = load_torch(), importlib.import_module("transformers").AutoModelForCausalLM
    folder = bench.options.folder / "llama"
    expected = write_model(bench, folder)
    size = size_of(expected)
    ours = partial(HEADRACE.load().transformers.from_pretrained, cls)
    for dtype, work in ((torch.bfloat16, "as stored"), (torch.float16, "cast to float16")):
        our_trial, their_trial = (
            partial(measure, load, folder, expected, dtype) for load in (ours, cls.from_pretrained)
        )
        series = against(bench, size, noting_routes(our_trial), "from_pretrained", their_trial)
        peak = max(sample.figures[PEAK] for sample in series[0].samples)
        title = f"a cached Llama of {size / 1e9:.2f} GB to a ready model, {work}"
        targets = [faster_than_last(series, 3.5), Target(PEAK, peak, "<=", 1.1)]
        rows.append(Row(title, series, targets))
    shutil.rmtree(folder)
    return rows


def run(bench: Bench) -> Iterator[Row]:
    """In a pool that earlier cases have used, the expected tensors would pin large free blocks."""
    yield from in_fresh_process(partial(compare_loads, bench.options))


CASE = Case("a cached Llama of 6 GB to a model of transformers", run, order=138, time_limit=180)
