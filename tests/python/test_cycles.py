"""An array that refers to its own batch or view."""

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


def test_the_owner_of_an_address_is_collected(gpu):
    owner = Bytes()
    owner.view = hr.Buffer.from_address(gpu.allocate(16), 16, owner)
    alive = weakref.ref(owner)
    del owner
    assert collected(alive)


@pytest.mark.parametrize("user", ["batch", "transfer of the view", "slice"])
def test_the_array_stays_whole_while_it_is_in_use(gpu, file, user):
    array, stream = Bytes(16), gpu.stream()
    array.batch, array.view = hr.Batch().read(file, array), hr.view(array)
    gate = gpu.gate(stream)
    if user == "batch":
        array.batch.submit(after=stream)
    elif user == "slice":
        part = array.view.slice(0, 1)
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
