"""DLPack and the CUDA array interface, from hand-made producers."""

import numpy as np
import pytest

import headrace as hr
import producers
from producers import CPU, ArrayInterface, DLPack, Exchanged, OldDLPack
from samples import SAMPLE, eventually


@pytest.fixture
def host():
    return np.zeros(64, "u1")


@pytest.mark.parametrize("producer", producers.ALL)
@pytest.mark.parametrize("kind", ["device", "pool", "managed", "pinned"])
def test_reads_and_writes_every_kind_of_memory(gpu, file, path, producer, kind):
    array = producer(gpu.allocate(5000, kind), 5000)
    array.device = {"managed": producers.MANAGED, "pinned": producers.PINNED}.get(kind, 2)
    assert file.read(array, 7) == 5000
    assert gpu.download(array.address, 5000) == SAMPLE[7:5007]
    assert file.write_async(array).result() == 5000
    assert path.read_bytes()[:5000] == SAMPLE[7:5007]


@pytest.mark.parametrize("producer", [DLPack, OldDLPack, Exchanged])
def test_every_export_is_deleted_once(file, host, producer):
    array = producer(host.ctypes.data, 64, CPU)
    file.read(array)
    assert array.outstanding == 0
    view = hr.view(array)
    batch = hr.Batch().write(file, array)
    assert array.outstanding == 2
    file.write_async(array).result()
    del view, batch
    assert eventually(lambda: array.outstanding == 0)
    assert set(array.streams) <= {None}


@pytest.mark.parametrize(
    ("shape", "details", "start", "size"),
    [
        ((2, 3), {"dtype": producers.BFLOAT16}, 0, 12),
        ((2, 3), {"dtype": producers.FLOAT32, "strides": (3, 1)}, 0, 24),
        ((1, 5), {"strides": (99, 1), "byte_offset": 3}, 3, 5),
        ((), {"dtype": (2, 32, 4)}, 0, 16),
        ((6,), {"dtype": (17, 4, 1)}, 0, 3),
        ((6,), {"dtype": (17, 4, 1), "flags": 4}, 0, 6),
        ((0, 3), {"strides": (7, 7)}, 0, 0),
    ],
)
def test_dlpack_layouts(file, host, shape, details, start, size):
    assert file.read(DLPack(host.ctypes.data, shape, CPU, **details)) == size
    assert host.tobytes() == bytes(start) + SAMPLE[:size] + bytes(64 - start - size)


@pytest.mark.parametrize(
    ("shape", "details", "message"),
    [
        (8, {"flags": producers.READ_ONLY}, "read-only"),
        (8, {"flags": producers.COPIED}, "copy"),
        (8, {"strides": (2,)}, "not contiguous"),
        (8, {"strides": (-1,)}, "not contiguous"),
        (8, {"strides": (0,)}, "not contiguous"),
        (8, {"version": (2, 0)}, "version 2"),
        (8, {"device": 10}, "type 10"),
        (-8, {}, "impossible shape"),
        ((2**40, 2**40), {}, "impossible shape"),
    ],
)
def test_bad_dlpack_destinations(file, host, shape, details, message):
    array = DLPack(host.ctypes.data, shape, **{"device": CPU, **details})
    with pytest.raises(ValueError, match=message):
        file.read(array)
    assert array.outstanding == 0
    assert not host.any()


@pytest.mark.parametrize("flags", [producers.READ_ONLY, producers.COPIED])
def test_flagged_memory_is_a_source(file, path, host, flags):
    assert file.write(DLPack(host.ctypes.data, 64, CPU, flags=flags)) == 64
    assert path.read_bytes()[:64] == bytes(64)


def test_a_null_address_is_refused(file):
    with pytest.raises(ValueError, match="no memory"):
        file.read(DLPack(None, 8, CPU, byte_offset=64))


def test_a_producers_error_comes_through(file):
    class Broken(DLPack):
        def __dlpack__(self, **keywords):
            raise BufferError("not today")

    class Wrong(DLPack):
        def __dlpack__(self, **keywords):
            return 7

    with pytest.raises(BufferError, match="not today"):
        file.read(Broken(0, 8, CPU))
    with pytest.raises(TypeError, match="capsule"):
        file.read(Wrong(0, 8, CPU))


@pytest.mark.parametrize("producer", producers.ALL)
def test_host_memory_that_claims_to_be_cudas_is_refused(gpu, file, host, producer):
    with pytest.raises(ValueError, match="does not know"):
        file.read(producer(host.ctypes.data, 64))


@pytest.mark.parametrize(
    ("shape", "entries", "size"),
    [
        ((2, 3), {"typestr": "<f4", "strides": (12, 4), "mask": None, "stream": None}, 24),
        (2, {"typestr": "<M8[ns]"}, 16),
        (2, {"typestr": "|V12"}, 24),
        (2, {"typestr": "<U3"}, 24),
        (0, {"data": (None, False)}, 0),
    ],
)
def test_array_interface_layouts(gpu, file, shape, entries, size):
    array = ArrayInterface(gpu.allocate(64), shape, **entries)
    assert file.read(array) == size
    assert gpu.download(array.address, 64) == SAMPLE[:size] + bytes(64 - size)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"mask": object()}, "mask"),
        ({"strides": (2,)}, "not contiguous"),
        ({"strides": (1, 1)}, "strides"),
        ({"typestr": "|O8"}, "typestr"),
        ({"typestr": "<f"}, "typestr"),
        ({"data": 5}, "data"),
    ],
)
def test_bad_array_interfaces(file, entries, message):
    with pytest.raises(ValueError, match=message):
        file.read(ArrayInterface(4096, 8, **entries))


def test_a_read_only_array_interface_is_only_a_source(gpu, file):
    address = gpu.allocate(8)
    array = ArrayInterface(address, 8, data=(address, True))
    with pytest.raises(ValueError, match="read-only"):
        file.read(array)
    assert file.write(array) == 8


def test_jax_arrays_are_only_sources(file, host):
    array = type("ArrayImpl", (DLPack,), {"__module__": "jaxlib._jax"})(host.ctypes.data, 8, CPU)
    with pytest.raises(ValueError, match="JAX"):
        file.read(array)
    assert hr.view(array).read_only
    assert file.write(array) == 8


@pytest.mark.parametrize("producer", [DLPack, Exchanged])
@pytest.mark.parametrize("lazy", ["neg", "conj"])
def test_lazy_torch_views_are_refused(file, host, producer, lazy):
    members = {
        "__module__": "torch",
        "is_neg": lambda self: lazy == "neg",
        "is_conj": lambda self: lazy == "conj",
    }
    tensor = type("Tensor", (producer,), members)(host.ctypes.data, 8, CPU, dtype=(5, 64, 1))
    with pytest.raises(ValueError, match=f"resolve_{lazy}"):
        file.write(tensor)
    assert tensor.outstanding == 0


def test_cupy_goes_by_its_array_interface_while_that_names_a_stream(gpu, file):
    array = type("ndarray", (DLPack,), {"__module__": "cupy"})(gpu.allocate(8), 8)
    interface = ArrayInterface(array.address, 8, stream=1).__cuda_array_interface__
    array.__cuda_array_interface__ = interface
    assert (file.read(array), len(array.streams)) == (8, 0)
    del interface["stream"]
    assert (file.read(array), len(array.streams)) == (8, 1)
