"""Arrays whose memory, taken as it lies, is not their value."""

import numpy as np
import pytest

import headrace as hr
import headrace.compat.kvikio as kvikio
import producers
from samples import SAMPLE

USES = {
    "read": lambda file, array: file.read(array),
    "write": lambda file, array: file.write(array),
    "read_async": lambda file, array: file.read_async(array),
    "write_async": lambda file, array: file.write_async(array),
    "batch read": lambda file, array: hr.Batch().read(file, array),
    "batch tail": lambda file, array: hr.Batch().read_tail(file, array),
    "batch write": lambda file, array: hr.Batch().write(file, array),
    "ranges": lambda file, array: hr.Batch().read_ranges(file, array, [0], [1]),
    "view": lambda file, array: hr.view(array),
    "view in its shape": lambda file, array: hr.view(array, array.shape, "uint8"),
    "copy from": lambda file, array: hr.copy(np.zeros(array.shape, "u1"), array),
    "copy to": lambda file, array: hr.copy(array, np.zeros(array.shape, "u1")),
    "copy to bytes": lambda file, array: hr.copy(bytearray(24), array),
    "reader": lambda file, array: hr.BufferReader(array),
    "writer": lambda file, array: hr.BufferWriter(array),
    "readinto": lambda file, array: hr.BufferReader(bytes(24)).readinto(array),
    "buffer write": lambda file, array: hr.BufferWriter(bytearray(24)).write(array),
}


def cube():
    return np.arange(24, dtype="u1").reshape(2, 3, 4)


@pytest.mark.parametrize("use", USES)
def test_what_is_not_row_major_or_has_a_mask_is_refused(file, path, use):
    values = cube()
    for array, message in (
        (values.T, r"row-major.*ascontiguousarray.*a\.T"),
        (values.transpose(1, 0, 2), "row-major"),
        (memoryview(values.T), "row-major"),
        (np.ma.masked_equal(values, 1), r"masked.*filled\(\)"),
    ):
        with pytest.raises(ValueError, match=message):
            USES[use](file, array)
    assert (values == cube()).all()
    assert path.read_bytes() == SAMPLE


def test_every_protocol_is_asked_for_its_order(gpu, file):
    address = gpu.allocate(24)
    for kind in producers.ALL:
        assert file.read(kind(address, (4, 6), strides=(6, 1))) == 24
        for stream in (None, gpu.stream()):
            with pytest.raises(ValueError, match="row-major"):
                file.read_async(kind(address, (4, 6), strides=(1, 4)), 0, stream)


def test_an_axis_of_one_element_has_no_order(file):
    column = np.zeros((1, 8), "u1").T
    assert file.read(column) == 8
    assert column.tobytes() == SAMPLE[:8]


@pytest.mark.parametrize("queued", [False, True])
@pytest.mark.parametrize("axes", [(2, 1, 0), (1, 0, 2)])
def test_a_copy_needs_equal_shapes_and_strides(request, queued, axes):
    stream = request.getfixturevalue("gpu").stream() if queued else None
    source = cube().transpose(axes)
    alike = np.zeros_like(source)
    future = hr.copy(alike, source, stream)
    assert not queued or future.result() == 24
    assert alike.tolist() == source.tolist()

    other_strides = np.zeros(source.shape, "u1").transpose(0, 2, 1).copy().transpose(0, 2, 1)
    for other in (other_strides, np.zeros((4, 6), "u1").T):
        with pytest.raises(ValueError, match="row-major"):
            hr.copy(other, source, stream)
        assert not other.any()


def test_registering_takes_any_order(gpu):
    array = np.zeros((64, 128), "u1").T
    with hr.register(array):
        assert hr.view(array.T).device == "pinned"


def test_masks_are_not_dropped_elsewhere(file, tmp_path):
    masked = np.ma.masked_equal(np.arange(4), 1)
    hr.npy.save(tmp_path / "a.npy", masked.data)
    for use in (
        hr.vector.copy,
        hr.vector.asarray,
        lambda array: hr.Batch().read_ranges(file, bytearray(9), array, [1] * 4),
        lambda array: hr.npy.load(tmp_path / "a.npy", out=array),
        lambda array: hr.npy.tofile(tmp_path / "b", array),
    ):
        with pytest.raises(ValueError, match="mask"):
            use(masked)


@pytest.mark.parametrize("size", [None, 20])
def test_the_kvikio_layer_moves_memory_as_it_lies(tmp_path, size):
    count = size or 24
    for source in (cube().T, np.ma.masked_equal(cube(), 1)):
        with kvikio.CuFile(tmp_path / "out", "w+") as file:
            assert file.write(source, size) == file.pwrite(source, size, count).get() == count
            assert (tmp_path / "out").read_bytes() == bytes(range(count)) * 2
            for read in (file.read, lambda *arguments: file.pread(*arguments).get()):
                out = np.zeros((4, 6), "u1", order="F")
                assert read(out, size) == count
                assert out.tobytes("F") == bytes(range(count)).ljust(24, b"\0")
            with pytest.raises(ValueError, match="contiguous"):
                file.write(cube().transpose(1, 0, 2))


def test_the_kvikio_layer_takes_fortran_order_on_a_gpu(gpu, path):
    array = producers.ArrayInterface(gpu.allocate(24), (4, 6), strides=(1, 4))
    kvikio.memory_register(array)
    with kvikio.CuFile(path) as file:
        assert file.raw_read_async(array, gpu.stream()).check_bytes_done() == 24
    kvikio.memory_deregister(array)
    assert gpu.download(array.address, 24) == SAMPLE[:24]
