"""Objects that refer to something of ours which keeps them alive."""

import gc
import weakref

import numpy as np
import pytest

import headrace as hr
from producers import ArrayInterface
from samples import SAMPLE, eventually


class Bytes(bytearray):
    pass


@pytest.fixture(params=["bytearray", "numpy", "torch", "array interface"])
def make(request):
    if request.param == "torch":
        torch = request.getfixturevalue("cpu_torch")
        return lambda: torch.zeros(4)
    if request.param == "array interface":
        address = request.getfixturevalue("gpu").allocate(16)
        return lambda: ArrayInterface(address, 16)
    if request.param == "numpy":
        return lambda: np.zeros(2).view(type("Array", (np.ndarray,), {}))
    return lambda: Bytes(16)


def collected(alive):
    gc.collect()
    return alive() is None


def test_the_cycle_is_collected(file, make):
    array = make()
    array.batch, array.view = hr.Batch().read(file, array), hr.view(array)
    assert array.batch.submit().result() == 16
    assert array.view.to_bytes() == SAMPLE[:16]
    alive = weakref.ref(array)
    del array
    assert eventually(lambda: collected(alive))


HOLDERS = {
    "slice": lambda array, file: hr.view(array).slice(4, 8),
    "slices": lambda array, file: [view := hr.view(array), view.slice(0, 8), view.slice(0, 0)],
    "slice of a slice": lambda array, file: hr.view(array).slice(4, 8).slice(1, 2),
    "view of a view": lambda array, file: hr.view(hr.view(array), (2, 2), "int32"),
    "reader": lambda array, file: hr.BufferReader(array),
    "reader's slice": lambda array, file: hr.BufferReader(array).read_buffer(4),
    "reader and slice": lambda array, file: [it := hr.BufferReader(array), it.read_buffer_at(1)],
    "writer": lambda array, file: hr.BufferWriter(hr.view(array).slice(0, 8)),
    "batch of a slice": lambda array, file: hr.Batch().read(file, hr.view(array).slice(0, 8)),
    "future": lambda array, file: file.read_async(hr.view(array).slice(0, 8)),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_cycle_through_a_holder_lasts_as_long_as_that_is_used(file, make, holder):
    array = make()
    array.holder = outside = HOLDERS[holder](array, file)
    alive = weakref.ref(array)
    del array
    if holder != "future":
        assert not collected(alive)
        assert alive().holder is outside
    del outside
    assert eventually(lambda: collected(alive))


def test_a_cycle_through_a_memoryview_is_collected():
    array = Bytes(16)
    array.memory = outside = memoryview(hr.view(array).slice(0, 8))
    alive = weakref.ref(array)
    del array
    assert not collected(alive)
    del outside
    assert collected(alive)


def test_a_collected_writer_still_flushes():
    memory = bytearray(4)
    array = np.frombuffer(memory, "uint8").view(type("Array", (np.ndarray,), {}))
    array.writer = hr.BufferWriter(array, buffer_size=64)
    array.writer.write(b"last")
    alive = weakref.ref(array)
    del array
    assert collected(alive)
    assert memory == b"last"


def test_a_long_chain_of_slices_ends():
    array = Bytes(200_000)
    array.rest = hr.view(array)
    while array.rest.nbytes:
        array.rest = array.rest.slice(1, array.rest.nbytes - 1)
    alive = weakref.ref(array)
    del array
    assert collected(alive)


def test_only_an_open_registration_keeps_its_array(gpu):
    array = Bytes(8192)
    array.registration = hr.register(array)
    alive = weakref.ref(array)
    del array
    assert not collected(alive)
    alive().registration.close()
    assert eventually(lambda: collected(alive))


class Owner:
    def __init__(self):
        self.released = []

    def release(self):
        self.released.append(sorted(vars(self)))


@pytest.mark.parametrize("kind", [hr.Stream, hr.Event])
def test_release_runs_once_on_a_whole_owner(gpu, kind):
    own, owner = kind(), Owner()
    owner.wrapped = kind.wrap(own.handle, release=owner.release)
    released, alive = owner.released, weakref.ref(owner)
    del owner
    assert collected(alive)
    assert released == [["released", "wrapped"]]


def test_a_stream_in_a_cycle_outlasts_its_transfer(gpu, file):
    handle, owner = gpu.stream(), Owner()
    gate = gpu.gate(handle)
    owner.stream = hr.Stream.wrap(handle, release=owner.release)
    owner.future = file.read_async(bytearray(16), 0, owner.stream)
    released, alive = owner.released, weakref.ref(owner)
    del owner
    assert not collected(alive)
    assert not released
    gate.open()
    assert eventually(lambda: collected(alive))
    assert released == [["future", "released", "stream"]]


def test_a_stream_that_refers_to_its_wrapper_is_collected(gpu):
    handle = gpu.stream()
    stream = type("Stream", (), {"__cuda_stream__": lambda _: (0, handle)})()
    stream.wrapped = hr.Stream.wrap(stream)
    alive = weakref.ref(stream)
    del stream
    assert collected(alive)


def test_the_owner_of_an_address_is_collected(gpu):
    owner = Bytes()
    owner.view = hr.Buffer.from_address(gpu.allocate(16), 16, owner)
    alive = weakref.ref(owner)
    del owner
    assert collected(alive)


@pytest.mark.parametrize("user", ["batch", "transfer of the view", "transfer of a slice", "slice"])
def test_the_array_stays_whole_while_it_is_in_use(gpu, file, user):
    array, stream = Bytes(16), gpu.stream()
    array.batch, array.view = hr.Batch().read(file, array), hr.view(array)
    gate = gpu.gate(stream)
    if user == "batch":
        array.batch.submit(after=stream)
    elif user == "slice":
        part = array.view.slice(0, 1)
    elif user == "transfer of a slice":
        array.part = array.view.slice(0, 8)
        file.read_async(array.part, after=stream)
    else:
        file.read_async(array.view, after=stream)
    alive = weakref.ref(array)
    del array
    assert not collected(alive)
    gate.open()
    if user == "slice":
        part.close()
    assert eventually(lambda: collected(alive))


def test_garbage_may_hold_a_view_of_a_memoryview(python):
    python("""
        import gc, headrace as hr
        memory = memoryview(bytearray(8))
        cycle = [hr.view(memory), hr.Batch().write("unused", memory)]
        cycle.append(cycle)
        del memory, cycle
        gc.collect()
    """)
