import copy
import gzip
import io

import numpy as np
import pytest

import headrace as hr
from raw_cuda import slow_fill
from samples import SAMPLE


@pytest.fixture(params=["cpu", "cuda:0"])
def buffer(request):
    if request.param != "cpu":
        request.getfixturevalue("gpu")
    buffer = hr.empty(1000, device=request.param)
    hr.copy(buffer, SAMPLE[:1000])
    return buffer


def test_a_reader_is_a_binary_file(buffer):
    with hr.BufferReader(buffer) as reader:
        assert isinstance(reader, io.IOBase)
        assert (reader.readable(), reader.writable(), reader.seekable()) == (True, False, True)
        assert reader.read(10) == SAMPLE[:10]
        assert reader.seek(5, io.SEEK_CUR) == 15
        part = reader.read_buffer(20)
        assert (part.address, part.device) == (buffer.address + 15, buffer.device)
        out = np.zeros(10, "u1")
        assert (reader.read_at(out, 995), reader.tell()) == (5, 35)
        assert reader.read_buffer_at(990) == SAMPLE[990:1000]
        reader.seek(-3, io.SEEK_END)
        assert reader.readinto(out) == 3
        assert out.tobytes() == SAMPLE[997:1000] + SAMPLE[998:1000] + bytes(5)
        assert reader.read() == b""
        for arguments in [(-1,), (1001,), (0, 7), (10**30,)]:
            with pytest.raises(ValueError, match=r"position|whence"):
                reader.seek(*arguments)
        with pytest.raises(ValueError, match="alive"):
            buffer.close()
    with pytest.raises(ValueError, match="closed"):
        reader.read(1)
    assert part == SAMPLE[15:35]


def test_a_writer_gathers_until_it_is_flushed(buffer):
    with hr.BufferWriter(buffer, buffer_size=100) as writer:
        assert writer.write(b"abc") == writer.write(np.ones(3, "u1")) == 3
        assert (writer.bytes_buffered, writer.tell(), buffer.to_bytes()) == (6, 6, SAMPLE[:1000])
        writer.buffer_size = 50
        assert (writer.bytes_buffered, buffer.slice(0, 6)) == (0, b"abc\1\1\1")
        writer.write_at(b"yz", 998)
        with pytest.raises(ValueError, match="3 bytes at position 998"):
            writer.write_at(b"xyz", 998)
    assert buffer == b"abc\1\1\1" + SAMPLE[6:998] + b"yz"
    with pytest.raises(ValueError, match="closed"):
        writer.write(b"")
    buffer.close()


def test_a_dropped_writer_flushes(buffer):
    hr.BufferWriter(buffer, 100).write(b"abc")
    assert buffer.slice(0, 3) == b"abc"


def test_the_standard_library_takes_them_for_files(buffer):
    with hr.BufferWriter(buffer, 64) as writer:
        with gzip.open(writer, "wt") as text:
            text.write("one\ntwo\n")
        size = writer.tell()
    with gzip.open(io.BufferedReader(hr.BufferReader(buffer.slice(0, size))), "rt") as text:
        assert list(text) == ["one\n", "two\n"]


def test_they_follow_the_kernel_that_fills_the_buffer(gpu):
    source, target = hr.empty(100), hr.empty(100)
    slow_fill(source.address, 100, 1)
    assert hr.BufferReader(source).read() == b"\1" * 100
    slow_fill(target.address, 100, 2)
    hr.BufferWriter(target).write(source.slice(0, 50))
    assert gpu.download(target.address, 100) == b"\1" * 50 + b"\2" * 50


def test_a_failed_read_skips_nothing(stand_in):
    reader = hr.BufferReader(hr.empty(10))
    stand_in.fail("cuStreamQuery", 999)
    with pytest.raises(hr.CudaError):
        reader.read(4)
    assert reader.tell() == 0


def test_read_only_memory_has_no_writer():
    assert hr.BufferReader(b"abc").read() == b"abc"
    with pytest.raises(ValueError, match="read-only"):
        hr.BufferWriter(b"abc")


def test_the_wrong_direction_raises_as_a_file_does():
    with pytest.raises(io.UnsupportedOperation, match="cannot write"):
        hr.BufferReader(bytearray(1)).write(b"x")
    with pytest.raises(io.UnsupportedOperation, match="cannot read"):
        hr.BufferWriter(bytearray(1)).read(1)


@pytest.mark.parametrize("kind", [hr.BufferReader, hr.BufferWriter])
def test_copying_raises_and_leaves_it_open(kind):
    with kind(bytearray(8)) as file:
        with pytest.raises(TypeError, match="cannot be copied"):
            copy.copy(file)
        assert file.seek(3) == 3


def test_seeking_by_a_narrow_numpy_integer_does_not_wrap(buffer):
    with hr.BufferReader(buffer) as reader:
        reader.seek(200)
        assert reader.seek(np.uint8(100), io.SEEK_CUR) == 300
