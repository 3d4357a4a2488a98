"""hr.vector, without any extension module."""

import copy
import ctypes
import gc
import pickle
import threading
import weakref

import numpy as np
import pytest

import headrace as hr
from headrace import vector
from raw_cuda import slow_fill
from samples import SAMPLE

TYPES = "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]
VIEWS = {
    "whole": lambda array: array,
    "rows": lambda array: array[1:],
    "strided": lambda array: array[1::2, 2::3],
    "transposed": lambda array: array.T,
    "scalar": lambda array: array[2, 3, ...],
}
every_view = pytest.mark.parametrize("select", VIEWS.values(), ids=VIEWS)


@pytest.fixture
def grid():
    return vector.copy(np.arange(24, dtype="float32").reshape(4, 6))


def test_every_type_has_a_raw_vector_with_the_buffer_protocol():
    for code in TYPES:
        array = vector.ones((2, 3), code)
        assert isinstance(array, np.ndarray)
        assert (array.dtype, array.tolist()) == (np.dtype(code), [[1] * 3] * 2)
        assert array.ctypes.data % 128 == 0
        seen = np.asarray(memoryview(array.raw))
        assert (seen.dtype, seen.shape, seen.strides) == (array.dtype, (2, 3), array.strides)
        assert seen.ctypes.data == array.ctypes.data == array.raw.address
        assert not vector.zeros(5, code).any()


@pytest.mark.parametrize(
    "shape", [(), 0, (3, 0), 7, [2, 3], np.array([2, 2]), np.array(3)], ids=str
)
def test_shapes_are_as_in_numpy(shape):
    array = vector.zeros(shape)
    assert (array.shape, array.dtype) == (np.zeros(shape).shape, "float32")
    assert array.raw.shape == array.shape
    assert bytes(array.raw) == bytes(array.nbytes)


@pytest.mark.parametrize(
    ("shape", "dtype", "error", "words"),
    [
        (-1, "f4", ValueError, "negative"),
        (1.5, "f4", TypeError, "integer"),
        ((2**40, 2**40), "f4", ValueError, "too many elements"),
        ((1,) * 65, "f4", ValueError, "dimension"),
        (1, object, TypeError, "not object"),
        (1, "U3", TypeError, "not <U3"),
        (1, ">f4", TypeError, "native byte order"),
    ],
)
def test_bad_arguments(shape, dtype, error, words):
    with pytest.raises(error, match=words):
        vector.empty(shape, dtype)


def test_like_forms():
    other = np.full((2, 3), 7, ">i2").T
    assert vector.empty_like(other).dtype == "int16"
    assert vector.zeros_like(other).tolist() == [[0, 0]] * 3
    assert vector.zeros_like(other).flags.c_contiguous
    assert vector.ones_like([[1, 2]], "complex64").tolist() == [[1 + 0j] * 2]
    assert vector.empty_like(hr.empty((1, 2), "uint16", "cpu")).dtype == "uint16"


@every_view
def test_asarray_shares_what_is_ours_and_copy_never_does(grid, select):
    view = select(grid)
    assert vector.asarray(view) is view
    for disguised in (np.asarray(view), memoryview(view), np.lib.stride_tricks.as_strided(view)):
        shared = vector.asarray(disguised, "float32")
        assert (type(shared), shared.ctypes.data) == (vector.Array, view.ctypes.data)
        assert shared.raw is grid.raw
    for copied in (vector.copy(view), vector.asarray(view, "int8"), vector.asarray(view.copy())):
        assert copied.raw not in (None, grid.raw)
        assert (copied.tolist(), copied.flags.c_contiguous) == (view.tolist(), True)


def test_asarray_takes_raw_vectors_and_lists(grid):
    assert vector.asarray(grid.raw).ctypes.data == grid.ctypes.data
    assert vector.asarray([2**64 - 1, 1], "uint64").tolist() == [2**64 - 1, 1]


def test_results_are_ordinary(grid):
    assert type(grid + 1) is np.ndarray
    assert type(grid.sum()) is np.float32
    for result in (grid + 1, grid.copy(), grid[[0, 1]], grid.astype("f8")):
        assert getattr(result, "raw", None) is None
        assert not hasattr(result, "__cuda_array_interface__")
        assert result.__dlpack_device__() == (1, 0)
        assert np.from_dlpack(result).ctypes.data == result.ctypes.data
    same = grid
    same += 1
    assert same is grid


@pytest.mark.parametrize("view", [lambda a: a[1:].T, lambda a: memoryview(a.raw), np.from_dlpack])
def test_a_view_keeps_the_memory_and_it_cannot_be_resized(view):
    array = vector.ones((4, 6))
    raw, kept = weakref.ref(array.raw), view(array)
    with pytest.raises(ValueError, match="resize"):
        array.resize(100, refcheck=False)
    del array
    assert raw() is not None
    assert (np.asarray(kept) == 1).all()
    del kept
    assert raw() is None


@every_view
@pytest.mark.parametrize(
    "duplicate",
    [copy.copy, copy.deepcopy, *(lambda a, p=p: pickle.loads(pickle.dumps(a, p)) for p in (2, 5))],
)
def test_pickling_is_by_value(grid, select, duplicate):
    view = select(grid)
    twin = duplicate(view)
    assert (type(twin), twin.dtype, twin.tolist()) == (vector.Array, view.dtype, view.tolist())
    assert twin.raw not in (None, grid.raw)
    assert duplicate(view.copy()).tolist() == view.tolist()


def test_a_view_of_a_type_that_vectors_lack_still_pickles():
    dates = vector.ones(2, "int64").view("datetime64[s]")
    assert pickle.loads(pickle.dumps(dates)).tolist() == dates.tolist()


@every_view
@pytest.mark.usefixtures("gpu")
def test_the_cuda_array_interface_describes_the_view(grid, select):
    view = select(grid)
    view.flags.writeable = False
    interface = view.__cuda_array_interface__
    assert (interface["data"], interface["stream"]) == ((view.ctypes.data, True), 1)
    seen = np.asarray(type("Holder", (), {"__array_interface__": interface})())
    assert seen.tolist() == view.tolist()
    assert vector.empty((0, 2)).__cuda_array_interface__["data"] == (0, False)


def device_in(capsule):
    get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    tensor = get(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    return tuple((ctypes.c_int32 * 2).from_address(tensor + 8))


@every_view
@pytest.mark.usefixtures("gpu")
def test_dlpack_describes_the_view(grid, select):
    view = select(grid)
    assert view.__dlpack_device__() == device_in(view.__dlpack__(stream=1)) == (2, 0)
    assert device_in(view.__dlpack__()) == (13, 0)
    seen = np.from_dlpack(view)
    assert (seen.ctypes.data, seen.tolist()) == (view.ctypes.data, view.tolist())


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="needs DLPack 1.0")
@pytest.mark.usefixtures("gpu")
def test_dlpack_copies_and_devices(grid):
    assert np.from_dlpack(grid, device="cpu").ctypes.data == grid.ctypes.data
    copied = np.from_dlpack(grid, copy=True)
    assert copied.tolist() == grid.tolist()
    assert vector.asarray(copied).ctypes.data == copied.ctypes.data != grid.ctypes.data
    with pytest.raises(BufferError, match="cuda:0"):
        grid.__dlpack__(dl_device=(2, 5))
    with pytest.raises(ValueError, match="stream"):
        grid.__dlpack__(stream=0)


def test_a_dlpack_consumer_waits_for_the_legacy_stream(gpu):
    array, stream = vector.zeros(64, "uint8"), gpu.stream()
    slow_fill(array.ctypes.data, 64, 1)
    array.__dlpack__(stream=stream)
    slow_fill(array.ctypes.data, 64, 2, stream, milliseconds=0)
    vector.synchronize()
    assert (array == 2).all()


def test_files_take_their_turn_after_the_legacy_stream(gpu, file):
    array = vector.zeros((2, 4096), "uint8")
    assert hr.view(array).device == "managed"
    slow_fill(array.ctypes.data, array.nbytes, 7)
    assert file.read(array[1], 5) == 4096
    vector.synchronize()
    assert array.tobytes() == b"\7" * 4096 + SAMPLE[5:4101]

    slow_fill(array.ctypes.data, array.nbytes, 9)
    assert file.write(array) == array.nbytes
    assert vector.fromfile(file, "uint8", array.size).tobytes() == b"\x09" * array.nbytes
    with pytest.raises(ValueError, match="not contiguous"):
        file.read(array[:, ::2])


def test_fromfile(tmp_path):
    path = tmp_path / "numbers"
    np.arange(10, dtype="int16").tofile(path)
    assert vector.fromfile(path, "int16").tolist() == list(range(10))
    assert vector.fromfile(path, "int16", 2, 4, route="buffered").tolist() == [2, 3]
    assert vector.fromfile(path, offset=20).shape == (0,)
    for arguments in ({"count": 2**60}, {"offset": 21}, {"count": 5, "offset": 1}):
        with pytest.raises(EOFError, match=r"numbers.*has 20 bytes"):
            vector.fromfile(path, **arguments)
    with pytest.raises(ValueError, match="inside an element"):
        vector.fromfile(path, "float64")
    with pytest.raises(ValueError, match="count"):
        vector.fromfile(path, count=-2)


def test_fromfile_converts_a_foreign_byte_order(tmp_path):
    foreign = np.dtype("float32").newbyteorder()
    np.arange(10).astype(foreign).tofile(tmp_path / "numbers")
    array = vector.fromfile(tmp_path / "numbers", foreign, offset=4)
    assert (array.dtype.isnative, array.tolist()) == (True, list(range(1, 10)))


def test_prefetch(gpu, grid):
    assert vector.prefetch(grid)
    assert vector.prefetch(grid[::-1, ::2], 0, gpu.stream())
    assert vector.prefetch(grid.T, "cpu")
    assert not vector.prefetch(grid.copy())
    vector.synchronize("cuda:0")
    assert grid.sum() == 276
    with pytest.raises(ValueError, match="a GPU or 'cpu'"):
        vector.prefetch(grid, "pinned")
    with pytest.raises(TypeError, match="not list"):
        vector.prefetch([1])


def test_memory_goes_back_and_oversubscription_is_refused(stand_in):
    gc.collect()
    array, frees = vector.empty(10), stand_in.calls("cuMemFree")
    del array
    assert stand_in.calls("cuMemFree") > frees
    with pytest.raises(MemoryError, match="HEADRACE_VECTOR_OVERSUBSCRIBE"):
        vector.empty(2**40, "uint8")


def test_other_threads_run_while_freeing_waits_for_a_kernel(gpu):
    array, gate = vector.empty(10), gpu.gate()
    opener = threading.Timer(0.05, gate.open)
    opener.start()
    del array
    opener.join()
    assert gate.flags[:] == [1, 0]


def test_without_a_gpu(python):
    done = python(
        """
        import numpy as np, headrace as hr
        array = hr.vector.ones((2, 3))
        assert not hasattr(array, "__cuda_array_interface__")
        assert array.__dlpack_device__() == (1, 0)
        assert np.from_dlpack(array).ctypes.data == array.raw.address
        assert hr.vector.asarray(array.raw).ctypes.data == array.ctypes.data
        assert not hr.vector.prefetch(array, "cuda:0")
        hr.vector.synchronize()
        """,
        env={"CUDA_VISIBLE_DEVICES": "", "HEADRACE_VECTOR_DEBUG": "1"},
        quiet=False,
    )
    assert done.stderr.startswith("headrace: allocated 24 bytes of ordinary memory at 0x")


def test_the_package_holds_its_headers_and_cmake_files():
    assert (hr.include_path / "headrace" / "ext" / "swig.i").is_file()
    assert (hr.cmake_prefix / "lib" / "cmake" / "headrace" / "headrace-vector.cmake").is_file()


@every_view
def test_cupy_sees_views(cupy, grid, select):
    view = select(grid)
    for seen in (cupy.asarray(view), cupy.from_dlpack(view)):
        assert (seen.data.ptr, seen.tolist()) == (view.ctypes.data, view.tolist())


@every_view
def test_torch_sees_views(torch, grid, select):
    view = select(grid)
    for seen in (torch.as_tensor(view, device="cuda"), torch.from_dlpack(view)):
        assert (seen.is_cuda, seen.data_ptr()) == (True, view.ctypes.data)
        assert seen.tolist() == view.tolist()
