"""Local files, as both the layer and KvikIO itself treat them."""

import copy
import fcntl
import importlib
import mmap
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import headrace as hr
from samples import SAMPLE, KiB


def filled(data, device):
    buffer = hr.empty(len(data), device=device)
    hr.copy(buffer, data)
    return buffer


@pytest.fixture(params=["cpu", "cuda:0"])
def memory(request):
    """Makes a Buffer of the given bytes."""
    if request.param != "cpu":
        request.getfixturevalue("gpu")
    return lambda data: filled(data, request.param)


@pytest.mark.parametrize("size", [1, 4095, 64 * KiB + 1, len(SAMPLE)])
def test_what_is_written_is_read(kvikio, memory, tmp_path, size):
    path, data, out = tmp_path / "new.bin", memory(SAMPLE[:size]), memory(bytes(size))
    with kvikio.CuFile(path, "w") as file:
        assert (file.write(data), file.closed) == (size, False)
    assert (file.closed, path.read_bytes()) == (True, SAMPLE[:size])
    with kvikio.CuFile(str(path)) as file:
        assert file.read(out, task_size=64 * KiB) == size
    assert out == data


def test_size_and_offset_select_a_part(kvikio, memory, path):
    out, data = memory(b"......"), memory(b"abcdef")
    with kvikio.CuFile(path, "r+") as file:
        assert file.read(out, 4, 1001) == 4
        assert file.write(data, size=2, file_offset=len(SAMPLE) + 1) == 2
        assert file.read(out, 0, 2 * len(SAMPLE)) == file.write(data, 0, 2 * len(SAMPLE)) == 0
    assert out == SAMPLE[1001:1005] + b".."
    assert path.read_bytes() == SAMPLE + b"\0ab"


def test_futures_from_several_threads(kvikio, memory, path):
    starts = range(0, 256 * KiB, 32 * KiB)
    parts = [memory(bytes(32 * KiB)) for _ in starts]
    with kvikio.CuFile(path) as source, kvikio.CuFile(path.with_name("copy"), "w") as copy:
        with ThreadPoolExecutor(4) as pool:
            reads = list(pool.map(source.pread, parts, [None] * 8, starts))
        assert [future.get() for future in reads] == [32 * KiB] * 8
        writes = [copy.pwrite(part, file_offset=at) for part, at in zip(parts, starts, strict=True)]
        while not all(future.done() for future in writes):
            pass
        assert [future.get() for future in writes] == [32 * KiB] * 8
    assert path.with_name("copy").read_bytes() == SAMPLE[: 256 * KiB]


@pytest.mark.parametrize(
    ("flags", "access", "kept"),
    [
        ("r", os.O_RDONLY, True),
        ("rb", os.O_RDONLY, True),
        ("r+", os.O_RDWR, True),
        ("r+b", os.O_RDWR, True),
        ("w", os.O_WRONLY, False),
        ("w+", os.O_RDWR, False),
    ],
)
def test_flags(kvikio, path, flags, access, kept):
    with kvikio.CuFile(path, flags) as file:
        assert file.open_flags() == fcntl.fcntl(file.fileno(), fcntl.F_GETFL)
        assert file.open_flags() & (os.O_ACCMODE | os.O_DIRECT) == access
        assert os.path.samestat(os.fstat(file.fileno()), path.stat())
        assert not os.get_inheritable(file.fileno())
        assert path.read_bytes() == (SAMPLE if kept else b"")
        for call, forbidden in ((file.write, os.O_RDONLY), (file.read, os.O_WRONLY)):
            if access == forbidden:
                with pytest.raises(RuntimeError):
                    call(bytearray(4))
            else:
                assert call(bytearray(4)) == 4


@pytest.mark.parametrize("flags", ["a", "a+", "x", "+", ""])
def test_other_flags_are_refused(kvikio, path, flags):
    with pytest.raises(ValueError, match="flag"):
        kvikio.CuFile(path, flags)
    assert path.read_bytes() == SAMPLE


@pytest.mark.parametrize("flags", ["r", "r+"])
def test_a_missing_file(kvikio, tmp_path, flags):
    with pytest.raises(RuntimeError, match="No such file"):
        kvikio.CuFile(tmp_path / "missing", flags)


def test_a_name_like_a_url_is_a_path(kvikio, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scheme:").mkdir()
    with kvikio.CuFile("scheme://name", "w") as file:
        file.write(b"abc")
    assert (tmp_path / "scheme:" / "name").read_bytes() == b"abc"


@pytest.mark.parametrize("beyond", [1, 8, 100])
@pytest.mark.parametrize("size", [None, 7])
def test_reading_past_the_end(kvikio, memory, path, size, beyond):
    out, offset = memory(bytes(8)), len(SAMPLE) - (size or 8) + beyond
    with kvikio.CuFile(path) as file:
        with pytest.raises(RuntimeError):
            file.read(out, size, offset)
        with pytest.raises(RuntimeError):
            file.pread(out, size, offset).get()


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ((bytearray(4), 5), ValueError),
        ((np.zeros(8)[::2],), ValueError),
        ((np.zeros(8)[::2], 1), ValueError),
        (([1, 2],), TypeError),
        ((bytearray(4), "2"), TypeError),
        ((bytearray(4), -1), OverflowError),
        ((bytearray(4), 4, -1), OverflowError),
        ((bytearray(4), 4, 0, -1), OverflowError),
    ],
)
def test_bad_arguments(kvikio, path, arguments, error):
    with kvikio.CuFile(path, "r+") as file:
        for call in (file.read, file.write, file.pread, file.pwrite):
            with pytest.raises(error):
                call(*arguments)
    assert path.read_bytes() == SAMPLE


def test_a_closed_file(kvikio, path):
    file, out = kvikio.CuFile(path, "r+"), bytearray(4)
    file.close()
    file.close()
    assert (file.fileno(), file.is_direct_io_supported()) == (-1, False)
    for call in (file.open_flags, lambda: file.read(out), lambda: file.pwrite(out).get()):
        with pytest.raises(RuntimeError):
            call()


def test_an_offset_that_no_file_has(kvikio, path):
    with kvikio.CuFile(path, "r+") as file:
        for call in (file.read, file.write):
            with pytest.raises(RuntimeError):
                call(bytearray(4), file_offset=1 << 63)


def test_a_copy_of_a_file_outlives_the_first(kvikio, path):
    with copy.copy(kvikio.CuFile(path)) as file:
        assert file.read(bytearray(4)) == 4


def test_a_dropped_file_frees_its_descriptor(kvikio, path):
    descriptor = kvikio.CuFile(path).fileno()
    assert not os.path.exists(f"/proc/self/fd/{descriptor}")


@pytest.mark.usefixtures("gpu")
def test_raw_calls_take_an_offset_in_the_buffer(kvikio, path):
    data, out = filled(b"abcdefgh", "cuda:0"), filled(b"........", "cuda:0")
    with kvikio.CuFile(path, "w+") as file:
        assert file.raw_write(data) == 8
        assert file.raw_write(data, 3, 8, 2) == 3
        assert file.raw_read(out, size=4, file_offset=7, dev_offset=3) == 4
        assert out == b"...hcde."
        with pytest.raises(RuntimeError):
            file.raw_read(out, file_offset=4)


@pytest.mark.usefixtures("gpu")
def test_raw_calls_in_a_stream(kvikio, path):
    data, out, stream = filled(b"abcdefgh", "cuda:0"), filled(b"........", "cuda:0"), hr.Stream()
    kvikio.stream_register(stream.handle, 0)
    with kvikio.CuFile(path, "w+") as file:
        write = file.raw_write_async(data, stream.handle, 6, 1, 2)
        read = file.raw_read_async(out, stream.handle, 4, 3, 1)
        assert (read.check_bytes_done(), write.check_bytes_done()) == (4, 6)
        assert out == b".efgh..."
        assert file.raw_read_async(out, 0, size=7).check_bytes_done() == 7
        with pytest.raises(RuntimeError):
            file.raw_read_async(out, stream.handle).check_bytes_done()
    kvikio.stream_deregister(stream.handle)
    assert out.to_bytes()[:7] == b"\0cdefgh"


def test_raw_calls_refuse_host_memory(kvikio, path):
    with kvikio.CuFile(path, "r+") as file:
        for call in (file.raw_read, file.raw_write, file.raw_read_async, file.raw_write_async):
            with pytest.raises(ValueError, match=r"(?i)device|cuda"):
                call(np.zeros(4), 0)


@pytest.mark.usefixtures("gpu")
def test_registered_memory(kvikio, path):
    out = hr.empty(64 * KiB)
    for view in (out.slice(0, KiB), out, out.slice(KiB, KiB)):
        kvikio.memory_register(view)
    with kvikio.CuFile(path) as file:
        file.read(out)
    for view in (out.slice(KiB, KiB), out):
        kvikio.memory_deregister(view)
    assert out == SAMPLE[: 64 * KiB]
    if kvikio.__name__.startswith("headrace"):  # KvikIO frees its buffers, and the layer has none.
        staging = hr.stats().staging_bytes
        assert staging > 0
        assert (kvikio.bounce_buffer_free(), hr.stats().staging_bytes) == (0, staging)
    del view
    out.close()


def test_a_window_of_a_file(kvikio, memory, path):
    whole, window = kvikio.Mmap(path), kvikio.Mmap(path, "r", 100, 5000, map_flags=mmap.MAP_SHARED)
    for file, figures in ((whole, (len(SAMPLE), 0)), (window, (100, 5000))):
        assert (file.initial_map_size(), file.initial_map_offset()) == figures
        assert (file.file_size(), file.closed()) == (len(SAMPLE), False)
    out = memory(b"........")
    assert (window.read(out, 8, 5092), out) == (8, SAMPLE[5092:5100])
    assert (window.pread(out, 2, 5000).get(), out) == (2, SAMPLE[5000:5002] + SAMPLE[5094:5100])
    assert (whole.read(out, offset=len(SAMPLE) - 6), out) == (6, SAMPLE[-6:] + SAMPLE[5098:5100])
    assert whole.read(out, offset=len(SAMPLE)) == 0
    for size, offset in ((2, 4999), (8, 5093), (1, 2 * len(SAMPLE)), (None, 5099)):
        for call in (window.read, window.pread):
            with pytest.raises(IndexError):
                call(out, size, offset)
    window.close()
    assert (window.closed(), window.file_size(), window.initial_map_size()) == (True, 0, 0)
    with pytest.raises(RuntimeError):
        window.read(out, 1, 5000)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (("w",), ValueError),
        (("r", 0), ValueError),
        (("r", -1), OverflowError),
        (("r", len(SAMPLE), 1), IndexError),
        (("r", None, len(SAMPLE)), IndexError),
    ],
)
def test_bad_windows(kvikio, path, arguments, error):
    with pytest.raises(error):
        kvikio.Mmap(path, *arguments)
    assert path.read_bytes() == SAMPLE


def test_a_window_of_an_empty_or_missing_file(kvikio, tmp_path):
    with pytest.raises(RuntimeError):
        kvikio.Mmap(tmp_path / "file")
    (tmp_path / "file").touch()
    assert kvikio.Mmap(tmp_path / "file").read(bytearray(4)) == 0


def test_the_page_cache(kvikio, path):
    pages = -(-len(SAMPLE) // mmap.PAGESIZE)
    with open(path, "rb") as file:
        for spelling in (path, str(path), file, file.fileno()):
            assert kvikio.get_page_cache_info(spelling) == (pages, pages)
        assert kvikio.get_page_cache_info(file, mmap.PAGESIZE, 2 * mmap.PAGESIZE) == (2, 2)
        assert kvikio.get_page_cache_info(file, 2 * len(SAMPLE)) == (0, 0)
        assert kvikio.drop_file_page_cache(file) is None
    after = kvikio.get_page_cache_info(path)
    hr.page_cache.evict(path)  # It drops nothing on a file system that lives in memory.
    assert after == hr.page_cache.resident(path)
    for call in (kvikio.get_page_cache_info, kvikio.drop_file_page_cache):
        with pytest.raises(ValueError, match="file"):
            call(["no file"])
        with pytest.raises(RuntimeError):
            call(path.with_name("missing"))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"dtype": ">u2", "count": 10, "offset": 3},
        {"dtype": "u4", "count": len(SAMPLE)},
        {"dtype": "u1", "offset": len(SAMPLE)},
    ],
)
def test_fromfile_agrees_with_numpy(kvikio, path, options):
    expected, like = np.fromfile(path, **options), np.empty((2, 2))
    with open(path, "rb") as file:
        arrays = [kvikio.numpy.fromfile(source, like=like, **options) for source in (path, file)]
    # In a call with **, NumPy frees a temporary `like` before it uses it.
    wrapper = kvikio.numpy.LikeWrapper(like)
    arrays.append(np.fromfile(path, like=wrapper, **options))
    arrays.append(kvikio.numpy.fromfile(path, **options))
    for array in arrays:
        assert (array.dtype, array.shape) == (expected.dtype, expected.shape)
        assert array.tobytes() == expected.tobytes()


def test_fromfile_errors(kvikio, path):
    with pytest.raises(FileNotFoundError):
        kvikio.numpy.fromfile(path.with_name("missing"), like=np.empty(0))
    for options, error in (({"sep": ","}, NotImplementedError), ({"offset": 1 << 30}, ValueError)):
        with pytest.raises(error):
            kvikio.numpy.fromfile(path, like=np.empty(0), **options)


def test_tofile_writes_in_c_order(kvikio, path):
    matrix = np.arange(12).reshape(3, 4)
    for array in (matrix, matrix.T, matrix[:, ::2]):
        kvikio.numpy.tofile(array, path)
        assert path.read_bytes() == array.tobytes()


def test_cupy_arrays(kvikio, cupy, path):
    array = cupy.asarray(np.arange(1000, dtype="f4").reshape(10, 100))
    transposed = array.T.copy(order="C")
    cupy.cuda.Device().synchronize()
    kvikio.numpy.tofile(transposed, path)
    out, stream = cupy.empty_like(transposed), cupy.cuda.Stream()
    with kvikio.CuFile(path) as file:
        assert file.pread(out[:50]).get() == 2000
        assert file.raw_read_async(out, stream.ptr, 2000, 2000, 2000).check_bytes_done() == 2000
    for each in (out, kvikio.numpy.fromfile(path, "f4", like=array)):
        assert isinstance(each, cupy.ndarray)
        assert each.get().tobytes() == array.get().T.tobytes()


@pytest.mark.parametrize("on_gpu", [False, True])
def test_a_zarr_store(kvikio, request, tmp_path, on_gpu):
    zarr = pytest.importorskip("zarr")
    values = np.arange(1000)
    data = request.getfixturevalue("cupy").asarray(values) if on_gpu else values
    store = importlib.import_module(f"{kvikio.__name__}.zarr").GDSStore(tmp_path / "store")
    assert isinstance(store, zarr.storage.LocalStore)
    assert "GDSStore" in repr(store)
    with zarr.config.enable_gpu() if on_gpu else zarr.config.set({}):
        array = zarr.create_array(store, shape=1200, chunks=100, dtype="i8", compressors=None)
        array[:1000] = data
        out = zarr.open_array(store, mode="r")[:]
    assert type(out) is type(data)
    assert out.tolist() == zarr.open_array(tmp_path / "store")[:].tolist() == [*values] + [0] * 200
