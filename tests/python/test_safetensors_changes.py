"""Loads while their files change, and while memory or descriptors run short."""

import errno
import os
import threading
import weakref

import numpy as np
import pytest

import headrace as hr
from headrace import _frameworks
from safetensors_files import encode, model, same, write, write_shards

MODEL = model()


def aged(path):
    """So that the next write has another time, however coarse the file system's clock is."""
    os.utime(path, (1, 1))
    return path


def overwrite(path):
    with path.open("r+b") as file:
        file.write(encode(model(1)))


def grow_keeping_the_time(path):
    os.truncate(path, path.stat().st_size + 1)
    aged(path)


def replace(path):
    os.replace(write(path.with_name("new"), model(1)), path)


def load(path, meanwhile):
    return hr.safetensors.load(path, progress=meanwhile)


def load_into(path, meanwhile):
    out = {name: np.zeros_like(array) for name, array in MODEL.items()}
    hr.safetensors.load_into(path, out, progress=meanwhile)
    return out


def iterate(path, meanwhile):
    return dict(hr.safetensors.iterate(path, read_ahead_bytes=0, progress=meanwhile))


def once(change, path):
    pending = [change]
    return lambda *_: pending and pending.pop()(path)


@pytest.fixture
def stored(tmp_path):
    return aged(write(tmp_path / "model.safetensors", MODEL))


@pytest.mark.parametrize("call", [load, load_into, iterate])
@pytest.mark.parametrize("change", [overwrite, grow_keeping_the_time])
def test_a_file_that_is_written_to_makes_the_load_raise(stored, call, change):
    with pytest.raises(OSError, match=r"model\.safetensors.*changed") as caught:
        call(stored, once(change, stored))
    assert caught.value.errno == errno.ESTALE


@pytest.mark.parametrize("call", [load, load_into, iterate])
@pytest.mark.parametrize(
    "change",
    [replace, os.unlink, lambda path: path.rename(f"{path}.old"), lambda path: path.chmod(0o400)],
    ids=["replace", "remove", "rename", "chmod"],
)
def test_a_file_that_only_loses_its_name_still_loads(stored, call, change):
    assert same(call(stored, once(change, stored)), MODEL)


@pytest.mark.parametrize("opened", [False, True])
def test_an_iterator_yields_nothing_of_the_new_version(stored, opened):
    with hr.open(stored) as file:
        tensors = hr.safetensors.iterate(file if opened else stored, read_ahead_bytes=0)
        next(tensors)
        overwrite(stored)
        with pytest.raises(OSError, match="changed"):
            next(tensors)


def test_an_iterator_ends_with_a_look_at_the_shards_that_it_has_left(tmp_path):
    write_shards(tmp_path, MODEL)
    first = aged(min(tmp_path.glob("*.safetensors")))
    tensors = hr.safetensors.iterate(tmp_path)
    next(tensors)
    overwrite(first)
    with pytest.raises(OSError, match=f"{first.name}.*changed"):
        list(tensors)


def test_an_open_index_does_not_stand_for_the_shards_of_its_successor(tmp_path):
    index = write_shards(tmp_path, MODEL)
    with hr.open(index) as old:
        index.unlink()
        write_shards(tmp_path, model(1))
        with pytest.raises(OSError, match="changed"):
            hr.safetensors.load(old)


@pytest.mark.timeout(120)
def test_a_load_beside_saves_gets_one_whole_version(tmp_path):
    def save(version):
        tensors = {f"{number}": np.array(version) for number in range(6)}
        hr.safetensors.save(tensors, tmp_path, shard_bytes=8)

    save(0)
    saver = threading.Thread(target=lambda: [save(version) for version in range(1, 16)])
    saver.start()
    versions, codes = [], set()
    try:
        while saver.is_alive():
            try:
                loaded = hr.safetensors.load(tmp_path, framework="numpy")
                versions.append([int(tensor) for tensor in loaded.values()])
            except OSError as error:
                codes.add(error.errno)
    finally:
        saver.join()
    assert codes <= {errno.ESTALE, errno.ENOENT}
    assert versions
    assert [each for each in versions if each != each[:1] * 6] == []
    assert hr.safetensors.load(tmp_path, framework="numpy")["5"] == 15


def test_concurrent_loads_share_one_budget_of_descriptors(python, tmp_path):
    write_shards(tmp_path / "m", {f"{number}": np.array(number) for number in range(12)})
    for path in (tmp_path / "m").iterdir():
        aged(path)
    code = """
        import os, resource, shutil, sys, pytest, headrace as hr
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        os.chdir(sys.argv[1])
        begin = lambda: hr.safetensors.iterate("m", framework="numpy", read_ahead_bytes=0)
        def finish(tensors):
            assert [int(tensor) for _, tensor in tensors] == list(range(12))

        before = len(os.listdir("/proc/self/fd"))
        loads = [begin() for _ in range(40)]
        assert len(os.listdir("/proc/self/fd")) - before <= 128 // 4

        # Shards that are not kept open mind neither a new link nor a new working directory.
        last = os.path.abspath(hr.safetensors.info("m").files[-1])
        os.link(last, "link")
        os.chdir("/")
        for tensors in loads[:-1]:
            finish(tensors)
        os.utime(last)
        with pytest.raises(OSError, match="changed"):
            finish(loads[-1])

        # The budget has come back, so these stay open.
        os.chdir(sys.argv[1])
        tensors = begin()
        shutil.rmtree("m")
        finish(tensors)
    """
    python(code, tmp_path)


class Pool:
    """Stands in for a framework's pool, which has room for a number of arrays."""

    def __init__(self, monkeypatch, room, error):
        self.room, self.used, self.refusals = room, 0, 0
        real = _frameworks.NumPyMaker.empty

        def empty(maker, shape, dtype):
            if self.used >= self.room:
                self.refusals += 1
                raise error[0](error[1])
            array = real(maker, shape, dtype)
            self.used += 1
            weakref.finalize(array, self.give_back)
            return array

        monkeypatch.setattr(_frameworks.NumPyMaker, "empty", empty)

    def give_back(self):
        self.used -= 1


class TorchLikeError(RuntimeError):
    pass


LAYERS = {f"{number}": np.full(256, number, "int32") for number in range(64)}
NO_MEMORY = [(MemoryError, ""), (TorchLikeError, "CUDA out of memory. Tried to allocate 1 KiB")]


@pytest.fixture
def layers(tmp_path):
    return write(tmp_path / "layers.safetensors", LAYERS)


@pytest.mark.parametrize("error", NO_MEMORY, ids=lambda error: error[0].__name__)
@pytest.mark.parametrize("room", [1, 2, 9, 20])
@pytest.mark.parametrize("read_ahead_bytes", [32 << 10, 1 << 30])
def test_an_iterator_reads_less_far_ahead_when_memory_runs_out(
    layers, monkeypatch, error, room, read_ahead_bytes
):
    pool, names, figures = Pool(monkeypatch, room, error), [], []
    for name, tensor in hr.safetensors.iterate(
        layers,
        framework="numpy",
        read_ahead_bytes=read_ahead_bytes,
        progress=lambda *now: figures.append(now),
    ):
        assert np.array_equal(tensor, LAYERS[name])
        names.append(name)
        del tensor
    assert names == list(LAYERS)
    assert 0 < pool.refusals < 10
    assert figures[-1] == (64 << 10, 64 << 10)


def test_an_iterator_that_ran_out_leaves_room_for_its_caller(layers, monkeypatch):
    pool = Pool(monkeypatch, 24, NO_MEMORY[0])
    tensors = hr.safetensors.iterate(layers, framework="numpy", read_ahead_bytes=32 << 10)
    used = [pool.used for _ in tensors]
    assert pool.refusals == 1
    assert 8 <= max(used) <= 18


@pytest.mark.parametrize("error", NO_MEMORY, ids=lambda error: error[0].__name__)
def test_the_frameworks_error_comes_with_the_tensor_that_does_not_fit(layers, monkeypatch, error):
    Pool(monkeypatch, 5, error)
    tensors = hr.safetensors.iterate(layers, framework="numpy")
    kept = dict(next(tensors) for _ in range(5))
    with pytest.raises(error[0]):
        next(tensors)
    assert same(kept, dict(list(LAYERS.items())[:5]))


@pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeError])
def test_other_errors_of_an_allocation_are_not_taken_for_that(layers, monkeypatch, error):
    Pool(monkeypatch, 5, (error, "stop"))
    with pytest.raises(error, match="stop"):
        next(hr.safetensors.iterate(layers, framework="numpy"))


@pytest.mark.usefixtures("torch")
def test_an_iterator_fits_into_torchs_share_of_the_gpu(python, tmp_path):
    stored = {f"{number}": np.full(8 << 20, number, "int32") for number in range(12)}
    hr.safetensors.save(stored, tmp_path)
    code = """
        import sys, pytest, torch, headrace as hr
        def allow(mebibytes):
            torch.cuda.empty_cache()
            total = torch.cuda.get_device_properties(0).total_memory
            torch.cuda.set_per_process_memory_fraction((mebibytes << 20) / total, 0)

        allow(20)
        with pytest.raises(torch.cuda.OutOfMemoryError):
            next(hr.safetensors.iterate(sys.argv[1], "cuda:0", "torch"))

        for mebibytes in (200, 100):
            allow(mebibytes)
            names = []
            for name, tensor in hr.safetensors.iterate(sys.argv[1], "cuda:0", "torch"):
                assert (tensor.cpu() == int(name)).all()
                names.append(name)
            assert names == [str(number) for number in range(12)]
            del tensor
    """
    python(code, tmp_path, quiet=False, timeout=120)
