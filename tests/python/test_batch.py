import array
import os

import numpy as np
import pytest

import headrace as hr
from producers import ArrayInterface, DLPack
from samples import SAMPLE


def test_mixes_files_and_kinds_of_piece(file, path, tmp_path):
    head, tail = bytearray(10), bytearray(7)
    batch = hr.Batch()
    batch.read(file, head, offset=5)
    batch.read_tail(os.fsencode(path), tail)
    batch.write(tmp_path / "new", b"abc", 1)
    assert (len(batch), repr(batch)) == (3, "<headrace.Batch pieces=3>")
    future = batch.submit()
    assert future.result() == 20
    assert future.report.piece_bytes == [10, 7, 3]
    assert (head, tail) == (SAMPLE[5:15], SAMPLE[-7:])
    assert (tmp_path / "new").read_bytes() == b"\0abc"


def test_an_empty_batch(file):
    assert hr.Batch().submit().result() == 0
    assert len(hr.Batch().read_ranges(file, bytearray(1), np.array([]), [], ())) == 0


def test_can_be_added_to_and_submitted_again(path):
    first, second = bytearray(3), bytearray(2)
    batch = hr.Batch().read(path, first)
    assert batch.submit().result() == 3
    path.write_bytes(b"hello")
    assert batch.read(path, second, 3).submit().result() == 5
    assert first + second == b"hello"


FORMS = {
    "list": list,
    "tuple of numpy": lambda values: tuple(np.array(values)),
    "array": lambda values: array.array("H", values),
    "strided": lambda values: np.repeat(values, 2)[::2],
    "reversed": lambda values: np.array(values[::-1])[::-1],
    "unaligned": lambda values: np.frombuffer(b"x" + np.array(values).tobytes(), "i8", offset=1),
    "buffer": lambda values: hr.view(np.array(values, "i4")),
    **{
        dtype: lambda values, dtype=dtype: np.array(values, dtype)
        for dtype in ("i1", "u1", "i2", "u4", "i8", "u8", ">i4", ">u8")
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_ranges_take_any_integers(file, form):
    out = bytearray(9)
    columns = [FORMS[form](values) for values in ([100, 3, 50], [2, 4, 1], [7, 0, 5])]
    assert hr.Batch().read_ranges(file, out, *columns).submit().result() == 7
    assert out == SAMPLE[3:7] + b"\0" + SAMPLE[50:51] + b"\0" + SAMPLE[100:102]


def test_ranges_may_be_on_the_gpu(gpu, file):
    address = gpu.allocate(16)
    gpu.upload(address, np.array([100, 3, 2, 4], "i4").tobytes())
    offsets = DLPack(address, 2, dtype=(0, 32, 1))
    sizes = ArrayInterface(address + 8, 2, typestr="<u4")
    out = bytearray(6)
    hr.Batch().read_ranges(file, out, offsets, sizes).submit().result()
    assert out == SAMPLE[100:102] + SAMPLE[3:7]


def test_ranges_are_taken_when_they_are_added(file):
    out, offsets = bytearray(2), np.array([5, 9])
    batch = hr.Batch().read_ranges(file, out, offsets, [1, 1])
    offsets[:] = 0
    batch.submit().result()
    assert list(out) == [SAMPLE[5], SAMPLE[9]]


@pytest.mark.parametrize(
    ("columns", "error", "message"),
    [
        (([0, -1], [1, 1]), ValueError, "offsets is negative"),
        (([0, 1], np.array([1, -2])), ValueError, r"sizes\[1\] is negative: -2"),
        (([0], [1], np.array([-1], "i1")), ValueError, r"out_offsets\[0\] is negative"),
        ((np.array([2**63], "u8"), [1]), ValueError, "too large"),
        (([0.0], [1]), TypeError, "not float"),
        ((np.array([0.0]), [1]), TypeError, "offsets must be an array of integers"),
        (([0], np.array([True])), TypeError, "sizes must be an array of integers"),
        (([0], np.array([1], "m8[s]")), TypeError, "sizes must be an array of integers"),
        (([0, 1], [1]), ValueError, "sizes has length 1"),
        (([0], [1], []), ValueError, "out_offsets has length 0"),
        ((np.zeros((1, 1), int), [1]), ValueError, "one dimension"),
        (([0], 1.0), TypeError, "sizes must be"),
        (({0}, [1]), TypeError, "not set"),
    ],
)
def test_bad_ranges_raise_and_add_nothing(file, columns, error, message):
    batch = hr.Batch()
    with pytest.raises(error, match=message):
        batch.read_ranges(file, bytearray(8), *columns)
    assert len(batch) == 0


def test_writes_ranges_without_truncating(path):
    batch = hr.Batch().write_ranges(path, b"abcdef", [10, 0], [2, 3], data_offsets=[4, 0])
    assert batch.submit().result() == 5
    assert path.read_bytes() == b"abc" + SAMPLE[3:10] + b"ef" + SAMPLE[12:]


def test_50000_ranges_to_the_gpu(gpu, file):
    offsets = np.random.default_rng(0).integers(0, len(SAMPLE) - 16, 50_000)
    out = hr.empty((50_000, 16))
    future = hr.Batch().read_ranges(file, out, offsets, np.full(50_000, 16)).submit()
    assert future.report.piece_bytes == [16] * 50_000
    expected = np.frombuffer(SAMPLE, "u1")[offsets[:, None] + np.arange(16)]
    assert gpu.download(out.address, future.result()) == expected.tobytes()


def test_a_short_piece_raises_unless_allowed(path):
    batch = hr.Batch().read(path, bytearray(10), len(SAMPLE) - 4)
    with pytest.raises(EOFError, match=path.name):
        batch.submit().result()
    assert batch.submit(allow_short=True).result() == 4


def test_overlapping_destinations_raise(file):
    out = np.zeros(8, "u1")
    with pytest.raises(ValueError, match="overlap"):
        hr.Batch().read(file, out[:5]).read(file, out[4:]).submit()


def test_a_missing_file_fails_the_future(tmp_path):
    future = hr.Batch().read(tmp_path / "missing", bytearray(1)).submit()
    with pytest.raises(FileNotFoundError) as caught:
        future.result()
    assert caught.value.filename == str(tmp_path / "missing")


@pytest.mark.parametrize("route", ["buffered", "direct"])
def test_paths_take_a_route(path, route):
    if route == "direct" and not hr.diagnose(path).direct:
        pytest.skip("the temporary folder has no O_DIRECT")
    future = hr.Batch().read(path, bytearray(10), route=route).submit()
    assert future.report.routes == {route: future.result()}


def test_an_open_files_route_cannot_be_changed(file):
    with pytest.raises(ValueError, match="route 'auto'"):
        hr.Batch().read(file, bytearray(1), route="direct")
