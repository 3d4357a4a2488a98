"""Tensors that are asked for by name: which are read ahead, and that this changes no result."""

import os
import random
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import headrace as hr
from headrace import _checkpoint, _frameworks
from headrace.compat.safetensors import safe_open
from safetensors_files import same, write
from test_remote_checksums import KINDS, put

SIZE = 1024
PARTS = ["q.weight", "q.bias", "k.weight", "k.bias", "up.weight", "down.weight"]
NAMES = [f"layers.{layer}.{part}" for layer in range(40) for part in PARTS]
MODEL = {name: np.full(SIZE // 4, number, "float32") for number, name in enumerate(NAMES)}


@pytest.fixture
def stored(tmp_path):
    return write(tmp_path / "model.safetensors", MODEL)


class Arrays:
    """Counts the arrays that NumPy is asked for."""

    def __init__(self, monkeypatch):
        self.made = self.alive = 0
        self.room = None
        real = _frameworks.NumPyMaker.empty

        def empty(maker, shape, dtype):
            if self.alive == self.room:
                raise MemoryError
            array = real(maker, shape, dtype)
            self.made += 1
            self.alive += 1
            weakref.finalize(array, self.forget)
            return array

        monkeypatch.setattr(_frameworks.NumPyMaker, "empty", empty)

    def forget(self):
        self.alive -= 1

    def take_each(self, take, names):
        """Returns how many others were in memory after each."""
        ahead = []
        for name in names:
            assert np.array_equal(take(name), MODEL[name])
            ahead.append(self.alive)
        return ahead


@pytest.fixture
def arrays(monkeypatch):
    return Arrays(monkeypatch)


def reader_of(path, tensors_ahead, device="cpu", framework="numpy"):
    checkpoint = _checkpoint.open_safetensors(path)
    return checkpoint.reader(device, framework, read_ahead_bytes=tensors_ahead * SIZE)


LOOPS = {
    "by name": sorted(NAMES),
    "by offset": NAMES,
    "no biases": [name for name in sorted(NAMES) if "bias" not in name],
    "one part": [name for name in sorted(NAMES) if "up" in name],
    "a rank's turns": NAMES[1::4],
    "the second half": NAMES[len(NAMES) // 2 :],
}


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("sliced", [False, True])
def test_a_loop_is_read_ahead_and_little_else_is(stored, arrays, loop, sliced):
    names = LOOPS[loop]
    with safe_open(stored, "np") as file:
        take = (lambda name: file.get_slice(name)[:]) if sliced else file.get_tensor
        ahead = arrays.take_each(take, names)
    assert sum(count > 0 for count in ahead) > 0.6 * len(names)
    assert arrays.made <= 1.1 * len(names)


@pytest.mark.parametrize(
    "names",
    [NAMES[:1], NAMES[:4], sorted(NAMES)[:4], NAMES[::-1], NAMES[7:8] * 20],
    ids=["one", "a few", "a few by name", "backwards", "the same"],
)
def test_nothing_is_read_for_nobody(stored, arrays, names):
    assert not any(arrays.take_each(safe_open(stored, "np").get_tensor, names))


def test_wrong_guesses_cost_less_than_what_was_taken(stored, arrays):
    for names in (NAMES[:12], random.Random(0).choices(NAMES, k=500)):
        arrays.made = 0
        with safe_open(stored, "np") as file:
            arrays.take_each(file.get_tensor, names)
        assert arrays.made < (2 if len(names) == 12 else 1.05) * len(names)
        assert arrays.alive == 0


@pytest.mark.parametrize("planned", [False, True])
def test_the_budget_holds(stored, arrays, planned):
    reader = reader_of(stored, 12)
    if planned:
        reader.expect((name, None, None) for name in NAMES)
    assert 8 <= max(arrays.take_each(reader.take, NAMES)) <= 12
    assert arrays.made == len(NAMES)


@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
def test_expected_tensors_come_as_they_are_asked_for(request, stored, device):
    if device != "cpu":
        request.getfixturevalue("gpu")
    reader, (a, b, c) = reader_of(stored, 12, device, None), NAMES[3:6]
    with hr.record() as report:
        reader.expect([(c, "float16", None), (a, None, np.s_[1:]), (b, None, None)])
        taken = {c: reader.take(c, "float16"), b: reader.take(b, "float32", ...)}
        assert same(taken, {c: MODEL[c].astype("float16"), b: MODEL[b]})
        assert reader.take(a, None, np.s_[1:]).nbytes == SIZE - 4
    assert report.bytes == 3 * SIZE - 4
    reader.expect([(a, "float16", None), (b, None, np.s_[:4])])
    assert same({a: reader.take(a), b: reader.take(b)}, {a: MODEL[a], b: MODEL[b]})
    with pytest.raises(ValueError, match="no tensor named 'absent'"):
        reader.expect([("absent", None, None)])
    reader.close()
    with pytest.raises(ValueError, match="closed"):
        reader.take(a)


def test_expected_tensors_that_are_passed_over_make_room(stored, arrays):
    reader = reader_of(stored, 12)
    reader.expect((name, None, None) for name in NAMES)
    arrays.take_each(reader.take, NAMES[100:-1])
    made = arrays.made
    arrays.take_each(reader.take, NAMES[-1:])
    assert (arrays.made, arrays.alive) == (made, 0)


def test_what_is_needed_takes_the_memory_of_what_was_read_ahead(stored, arrays):
    reader, arrays.room = reader_of(stored, 12), 12
    reader.expect((name, None, None) for name in NAMES)
    arrays.take_each(reader.take, [NAMES[-1], *NAMES])


def test_asking_twice_gives_two(stored):
    file = safe_open(stored, "np")
    for name in NAMES:
        file.get_tensor(name)[:] = -1
        again = file.get_tensor(name)
        assert again.flags.owndata
        assert np.array_equal(again, MODEL[name])


def test_threads_share_a_file(stored, arrays):
    with safe_open(stored, "np") as file, ThreadPoolExecutor(4) as pool:
        names = file.keys()
        assert same(dict(zip(names, pool.map(file.get_tensor, names), strict=True)), MODEL)


def test_a_guess_that_numpy_has_no_type_for_fails_nobody(tmp_path):
    tensors = {name: np.zeros(8, "uint8") for name in NAMES[:20]}
    odd = hr.view(bytes(3), 4, "float6_e2m3fn")
    hr.safetensors.save({**tensors, "odd": odd}, tmp_path / "odd.safetensors")
    file = safe_open(tmp_path / "odd.safetensors", "np")
    assert same({name: file.get_tensor(name) for name in tensors}, tensors)


def test_a_tensor_that_was_read_ahead_of_a_change_is_refused(stored):
    os.utime(stored, (1, 1))
    file = safe_open(stored, "np")
    for name in NAMES[:20]:
        file.get_tensor(name)
    with stored.open("r+b") as changed:
        changed.write(b"\0")
    with pytest.raises(OSError, match="changed"):
        file.get_tensor(NAMES[20])


@pytest.fixture
def damaged(server, tmp_path):
    """A reader of an object with a wrong bit in its third tensor, and the tensors' names."""
    tensors = {f"t.{number}": np.full(1 << 16, number, "uint8") for number in range(40)}
    data = write(tmp_path / "large.safetensors", tensors).read_bytes()
    url = put(server, data, KINDS["etag"](data), "large.safetensors")
    server.fault("flip_bit", at=len(data) // 15, times=None)
    return reader_of(url, 16384), list(tensors)


@pytest.mark.timeout(120)
@pytest.mark.parametrize("planned", [False, True])
def test_damage_that_reading_ahead_finds_is_raised(damaged, planned):
    reader, names = damaged
    if planned:
        reader.expect((name, None, None) for name in names)
    with pytest.raises(OSError, match="damaged"):
        list(map(reader.take, names))


@pytest.mark.timeout(120)
def test_damage_is_raised_also_if_nobody_takes_the_tensors_that_showed_it(damaged):
    reader, names = damaged
    for name in names[3::-1]:
        reader.take(name)
    with hr.record() as report:
        reader.expect((name, None, None) for name in names[4:])
        while report.seconds == 0:
            time.sleep(0.01)
    with pytest.raises(OSError, match="damaged"):
        reader.expect([])


def test_inference_mode_does_not_reach_the_tensors_that_are_read_ahead(cpu_torch, stored):
    file = safe_open(stored, "pt")
    with cpu_torch.inference_mode():
        for name in NAMES[:20]:
            file.get_tensor(name)
    assert not file.get_tensor(NAMES[20]).is_inference()


def test_a_forked_child_goes_on_with_its_parents_file(python, stored):
    code = """
        import os, sys
        from headrace.compat.safetensors import safe_open
        file = safe_open(sys.argv[1], "np")
        pairs = list(enumerate(file.offset_keys()))
        assert all(file.get_tensor(name)[0] == number for number, name in pairs[:50])
        child = os.fork()
        assert all(file.get_tensor(name)[0] == number for number, name in pairs[50:100])
        assert child == 0 or os.waitpid(child, 0)[1] == 0
    """
    python(code, stored, env={"PYTHONWARNINGS": "ignore"})


def test_a_tensor_is_safe_in_the_stream_of_whoever_takes_it(torch, stored):
    reader, side = reader_of(stored, 12, "cuda:0", "torch"), torch.cuda.Stream()
    reader.expect([(NAMES[1], None, None)])
    with torch.cuda.stream(side):
        tensor = reader.take(NAMES[1])
        torch.cuda._sleep(200_000_000)
        copy = tensor.clone()
    del tensor
    for _ in range(16):
        torch.full((SIZE // 4,), -1.0, device="cuda:0")
    side.synchronize()
    assert np.array_equal(copy.cpu().numpy(), MODEL[NAMES[1]])


def test_an_iterator_asks_the_driver_once_for_a_batch(torch, tmp_path):
    hr.safetensors.save({f"{n}": np.full(12 << 20, n, "uint8") for n in range(25)}, tmp_path)
    torch.cuda.init()  # Until then there are no statistics.
    torch.cuda.empty_cache()
    before = torch.cuda.memory_stats()["segment.all.allocated"]
    tensors = dict(hr.safetensors.iterate(tmp_path, "cuda:0", "torch"))
    assert torch.cuda.memory_stats()["segment.all.allocated"] - before <= 3
    assert len({tensor.untyped_storage().data_ptr() for tensor in tensors.values()}) == 25
    assert all((tensor == int(name)).all() for name, tensor in tensors.items())
