"""A paged KV cache from the GPU into many small files, unsynced, and straight back."""

import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness.bench import Bench, Case
from benchmarks.harness.checkpoint import load_torch
from benchmarks.harness.comparison import against, faster_than_last, noting_routes
from benchmarks.harness.contenders import HEADRACE, Contender
from benchmarks.harness.gpu import POISON
from benchmarks.harness.options import KiB, size_text
from benchmarks.harness.results import InvalidRun, Row, Sample, Series, timed

LAYERS, FILES, BLOCK = 32, 512, 32 * KiB
PAGES_IN_FILE = 2
THREADS = 16
PEER = f"torch's gather, a pinned copy and {THREADS} threads"

Move = Callable[[], int]


class PagedCache:
    """Half of each layer's pages move. A file holds two of them, from every layer in turn."""

    def __init__(self, folder: Path, files: int, pool: ThreadPoolExecutor) -> None:
        self.torch = torch = load_torch()
        self.folder, self.pool = folder, pool
        self.paths = [str(folder / f"{number}.kv") for number in range(files)]
        count = files * PAGES_IN_FILE
        self.size = LAYERS * count * BLOCK

        shape = (LAYERS, 2 * count, BLOCK)
        values = torch.randint(256, shape, dtype=torch.uint8, device="cuda")
        self.layers = [layer.clone() for layer in values]
        self.restored = [torch.empty_like(layer) for layer in self.layers]
        self.pages = np.random.default_rng(0).permutation(2 * count)[:count]
        self.moves = torch.zeros(2 * count, 1, dtype=torch.bool, device="cuda")
        self.moves[torch.from_numpy(self.pages).cuda()] = True
        by_file = torch.from_numpy(self.pages).cuda().view(files, PAGES_IN_FILE)
        self.stored = values[:, by_file].transpose(0, 1).reshape(files, -1).cpu().numpy()

        # The peer's buffers, which it need not allocate while it is timed.
        shape_in_files = (files, LAYERS, PAGES_IN_FILE, BLOCK)
        self.gathered = torch.empty(shape_in_files, dtype=torch.uint8, device="cuda")
        self.pinned = torch.empty(shape_in_files, dtype=torch.uint8, pin_memory=True)
        self.rows = self.pinned.view(files, -1).numpy()

    def as_batch(self, add: str, layers: list[Any]) -> int:
        files, places = np.divmod(np.arange(len(self.pages)), PAGES_IN_FILE)
        in_layer = self.pages * BLOCK
        batch = HEADRACE.load().Batch()
        for number, layer in enumerate(layers):
            offsets = (number * PAGES_IN_FILE + places) * BLOCK
            getattr(batch, add)(self.paths, layer, offsets, BLOCK, in_layer, location_indices=files)
        return int(batch.submit().result())

    def write_with_torch(self) -> int:
        def write(path: str, row: Any) -> int:
            with open(path, "wb", buffering=0) as file:
                return file.write(row)

        index = self.torch.from_numpy(self.pages).cuda().view(-1, PAGES_IN_FILE)
        for number, layer in enumerate(self.layers):
            self.gathered.view(self.torch.int64)[:, number] = layer.view(self.torch.int64)[index]
        self.pinned.copy_(self.gathered)
        return sum(self.pool.map(write, self.paths, self.rows))

    def read_with_torch(self) -> int:
        def read(path: str, row: Any) -> int:
            with open(path, "rb", buffering=0) as file:
                return file.readinto(row) or 0

        size = sum(self.pool.map(read, self.paths, self.rows))
        self.gathered.copy_(self.pinned, non_blocking=True)
        index = self.torch.from_numpy(self.pages).cuda().view(-1, PAGES_IN_FILE)
        for number, layer in enumerate(self.restored):
            layer.view(self.torch.int64)[index] = self.gathered.view(self.torch.int64)[:, number]
        self.torch.cuda.synchronize()
        return size

    def verify(self) -> None:
        def is_right(path: str, row: Any) -> bool:
            return np.array_equal(np.fromfile(path, np.uint64), row.view(np.uint64))

        if not all(self.pool.map(is_right, self.paths, self.stored)):
            raise InvalidRun("a file holds wrong bytes")
        for layer, restored in zip(self.layers, self.restored, strict=True):
            if not restored.equal(layer.masked_fill(~self.moves, POISON)):
                raise InvalidRun("a layer has come back with wrong bytes")

    def round_trip(self, write: Move, read: Move) -> tuple[Sample, Sample]:
        self.folder.mkdir()
        for layer in self.restored:
            layer.fill_(POISON)
        self.torch.cuda.synchronize()
        samples = timed(write, self.size), timed(read, self.size)
        self.verify()
        shutil.rmtree(self.folder)
        return samples


def run(bench: Bench) -> Iterator[Row]:
    files = bench.options.count(FILES)
    reads: defaultdict[str, list[Sample]] = defaultdict(list)
    with ThreadPoolExecutor(THREADS) as pool:
        cache = PagedCache(bench.options.folder / "kv_cache", files, pool)

        def ours(contender: Contender) -> Sample:
            written, read = cache.round_trip(
                partial(cache.as_batch, "write_ranges", cache.layers),
                partial(cache.as_batch, "read_ranges", cache.restored),
            )
            reads[contender.name].append(read)
            return written

        def theirs(_: Contender) -> Sample:
            written, read = cache.round_trip(cache.write_with_torch, cache.read_with_torch)
            reads[PEER].append(read)
            return written

        writing = against(bench, cache.size, noting_routes(ours), PEER, theirs)

    # The first round only warmed up.
    reading = [Series(each.name, cache.size, reads[each.name][1:]) for each in writing]
    blocks = f"{size_text(cache.size)} of {size_text(BLOCK)} blocks"
    title = f"{blocks} from {LAYERS} tensors into {files} files, unsynced"
    yield Row(title, writing, [faster_than_last(writing, 1)])
    yield Row("the same, read back at once", reading, [faster_than_last(reading, 1.3)])


CASE = Case("a paged KV cache to 512 files and back", run, order=125, time_limit=60)
