"""CuVec's Python interface."""

import copy
import importlib
import pickle

import numpy as np
import pytest
from signatures import assert_offers

import headrace as hr
import headrace.compat.cuvec as cuvec
from headrace.compat.cuvec import pycuvec, swigcuvec, swvec
from raw_cuda import slow_fill
from samples import SAMPLE

CODES = "bBchHiIqQefd"
ABOUT = ["__version__", "__author__", "__date__"]
ARRAYS = [
    "CuVec(arr)",
    "CuVec.cuvec",
    "CuVec.__cuda_array_interface__",
    "zeros(shape, dtype='float32')",
    "ones(shape, dtype='float32')",
    "zeros_like(arr)",
    "ones_like(arr)",
    "copy(arr)",
    "cu_zeros(shape, dtype='float32')",
    "cu_copy(arr)",
    "typecodes",
    "vec_types",
    *ABOUT,
]
ASARRAY = "asarray(arr, dtype=None, order=None)"
DEVICE = ["dev_sync()", "dev_set(device, /)"]
CPYTHON = [*ARRAYS, ASARRAY, "is_raw_cuvec(cuvec)", "Shape"]
RAW = [*DEVICE, *(f"PyCuVec_{code}" for code in CODES + "lL")]
SWIG = [
    *ARRAYS,
    "asarray(arr, dtype=None, order=None, ownership='warning')",
    "retarray(raw, out=None)",
    "is_raw_cuvec(arr)",
    "is_raw_swvec(arr)",
    "CuVec.swvec",
    "CuVec._vec",
    "CuVec.resize(self, new_shape, *more, refcheck=True)",
    "SWIGVector(typechar, shape, cuvec=None)",
    "SWIGVector.shape",
    "SWIGVector.address",
    "SWIGVector.__array_interface__",
    "SWIGVector.__cuda_array_interface__",
    "SWIGVector.zeros(shape, dtype='float32')",
    "SWIGVector.copy(arr)",
    "SWIGVector.is_instance(arr)",
    "SWIGVector.is_raw_cuvec(arr)",
    "RE_SWIG_TYPE",
    "SWIG_TYPES",
    "Shape",
]
SUFFIXES = ["", "_new", "_del", "_data", "_address", "_shape"]
INTERFACE = {
    "": [*ARRAYS, ASARRAY, *DEVICE, "cmake_prefix", "include_path", "swigcuvec"],
    ".pycuvec": CPYTHON,
    ".cpython": CPYTHON,
    ".cuvec": RAW,
    ".cuvec_cpython": RAW,
    ".swigcuvec": SWIG,
    ".swig": SWIG,
    ".swvec": ["SwigCuVec_Shape", *(f"SwigCuVec_{c}{end}" for c in CODES for end in SUFFIXES)],
}


@pytest.mark.parametrize("name", INTERFACE)
def test_every_name_and_signature(name):
    assert_offers(importlib.import_module(cuvec.__name__ + name), INTERFACE[name])


@pytest.fixture(params=[pycuvec, swigcuvec], ids=["cpython", "swig"])
def cu(request):
    return request.param


@pytest.fixture
def grid(cu):
    return cu.copy(np.arange(12, dtype="int32").reshape(3, 4))


def test_every_type_and_shape(cu):
    assert set(cu.vec_types) == {np.dtype(code) for code in [*cu.typecodes, "S1"]}
    for dtype, make in cu.vec_types.items():
        for shape in [(), (0,), (2, 0, 3), (5,), (2, 3, 4)]:
            for array in (cu.zeros(shape, dtype), cu.CuVec(make(shape))):
                assert (type(array), array.dtype, array.shape) == (cu.CuVec, dtype, shape)
                assert array.tobytes() == bytes(array.nbytes)
                assert cu.is_raw_cuvec(array.cuvec)
                assert not cu.is_raw_cuvec(array)


def test_makers(cu, grid):
    assert (cu.zeros(np.int64(2)).dtype, cu.ones([1, 2], int).tolist()) == ("float32", [[1, 1]])
    for make, value in [(cu.zeros_like, 0), (cu.ones_like, 1)]:
        made = make(grid.T)
        assert (made.dtype, made.tolist()) == ("int32", [[value] * 3] * 4)
    assert np.array_equal(np.asarray(cu.cu_copy(grid.T)), grid.T)
    assert cu.copy(np.array([1, 2], ">i2")).tolist() == [1, 2]


def test_bad_arguments(cu):
    for call, error in [
        (lambda: cu.zeros(1, complex), KeyError),
        (lambda: cu.asarray([True]), KeyError),
        (lambda: cu.zeros((2, -1)), ValueError),
        (lambda: cu.zeros((2**40, 2**40)), ValueError),
        (lambda: cu.zeros(2**56), MemoryError),
        (lambda: cu.zeros(1.5), TypeError),
        (lambda: cu.CuVec([1]), NotImplementedError),
    ]:
        with pytest.raises(error):
            call()


def test_a_whole_vector_is_shared_and_anything_else_is_copied(cu, grid):
    for same in (cu.asarray(grid), cu.asarray(grid.cuvec, "int32", "C"), cu.CuVec(grid)):
        assert (same.cuvec is grid.cuvec, same.ctypes.data) == (True, grid.ctypes.data)
    for other in (grid[1:], grid.T, grid.reshape(-1), grid + 0, hr.vector.copy(grid)):
        assert not hasattr(other, "cuvec")
        copied = cu.asarray(other)
        assert (np.array_equal(copied, other), copied.cuvec is grid.cuvec) == (True, False)
        assert not np.shares_memory(copied, other)
    for copied in (cu.asarray(grid, "float64"), cu.asarray(grid.cuvec, "f8"), cu.copy(grid)):
        assert np.array_equal(copied, grid)
        assert not np.shares_memory(copied, grid)
    assert cu.asarray(grid.cuvec, "f8").dtype == "float64"


def test_an_array_that_was_reshaped_in_place_keeps_its_shape(cu, grid):
    grid.resize((6, 2))
    assert (cu.asarray(grid).shape, cu.asarray(grid).cuvec is grid.cuvec) == ((6, 2), True)
    with pytest.raises(AttributeError, match="in-place"):
        grid.T.shape = (12,)


def test_resize_takes_numpys_arguments(grid):
    grid.resize(6, 2, refcheck=False)
    assert grid.shape == (6, 2)


def test_the_text_of_a_swig_vector_tells_it_from_an_equal_one():
    array = swigcuvec.zeros(3)
    assert str(array.swvec) == str(swigcuvec.asarray(array.cuvec).swvec)
    assert str(array.swvec) != str(swigcuvec.copy(array).swvec)


def test_one_import_gives_the_modules_that_cuvecs_does(python):
    python("import headrace.compat.cuvec as c; c.pycuvec, c.cuvec, c.cpython, c.cuvec_cpython")


def test_the_two_kinds_of_array_copy_each_other():
    for source, target in [(pycuvec, swigcuvec), (swigcuvec, pycuvec)]:
        array = target.asarray(source.ones(2))
        assert (target.is_raw_cuvec(array.cuvec), array.tolist()) == (True, [1, 1])


def test_arithmetic_in_place_keeps_the_vector(grid):
    raw = grid.cuvec
    grid += 1
    assert (grid.cuvec is raw, grid.sum()) == (True, 78)


def test_copies_and_pickles_are_whole_vectors(cu, grid):
    for clone in (copy.copy, copy.deepcopy, lambda array: pickle.loads(pickle.dumps(array))):
        copied = clone(grid)
        assert (type(copied), copied.tolist()) == (cu.CuVec, grid.tolist())
        assert copied.cuvec is not grid.cuvec
        assert clone(grid.view("bool")).tolist() == grid.view("bool").tolist()


def test_they_are_headraces_vectors_too(cu, file):
    array = cu.zeros(100, "uint8")
    assert hr.vector.asarray(array) is array
    assert file.read(array[50:]) == 50
    assert array.tobytes() == bytes(50) + SAMPLE[:50]


def test_a_kernel_writes_at_the_same_address(cu, gpu):
    array = cu.zeros(4096, "uint8")
    slow_fill(array.__cuda_array_interface__["data"][0], 4096, 9)
    cuvec.dev_sync()
    assert (array == 9).all()


def test_cupy_shares_the_memory(cupy, grid):
    cupy.asarray(grid)[1] = -1
    cuvec.dev_sync()
    assert grid[:, 0].tolist() == [0, -1, 8]


def test_a_raw_vector_offers_the_buffer_protocol_and_is_made_once():
    raw = cuvec.cuvec.PyCuVec_l((2, 3))
    view = memoryview(raw)
    assert (view.format, view.shape, view.strides, view.readonly) == ("q", (2, 3), (24, 8), False)
    assert str(raw) == "PyCuVec_q((2, 3))"
    with pytest.raises(TypeError, match="already"):
        raw.__init__((100,))
    for wrong in (3, ["3"]):
        with pytest.raises(TypeError):
            type(raw)(wrong)


def test_swigs_raw_vectors():
    raw = swvec.SwigCuVec_h_new(swvec.SwigCuVec_Shape([2, 3]))
    vector = swigcuvec.SWIGVector(None, None, raw)
    array = swigcuvec.asarray(vector)
    assert (array.swvec, array.cuvec, array.dtype) == (vector, raw, "int16")
    assert swvec.SwigCuVec_h_address(raw) == vector.address == array.ctypes.data
    assert swigcuvec.RE_SWIG_TYPE.match(str(raw))[1] == vector.typechar == "h"
    swvec.SwigCuVec_h_del(raw)
    array[...] = 4
    assert np.asarray(swigcuvec.SWIGVector.copy(array)).sum() == 24
    assert swigcuvec.retarray(raw, array) is array
    array.resize((-1, 2))
    with pytest.raises(ValueError, match="reshape"):
        array.shape = (7,)
    assert swvec.SwigCuVec_h_shape(raw) == array.shape == (3, 2)


def test_dev_set_chooses_where_vectors_are_made(gpu, python):
    python(
        """
        import headrace as hr, headrace.compat.cuvec as cuvec
        last = hr.devices()[-1]
        cuvec.dev_set(last.number)
        assert hr.Context.current() == last.context
        assert cuvec.zeros(1).__dlpack_device__()[1] == last.number
        """
    )
    with pytest.raises(ValueError, match="99"):
        cuvec.dev_set(99)


def test_it_works_without_a_gpu(python):
    python(
        """
        import headrace.compat.cuvec as cuvec
        cuvec.dev_set(0)
        array = cuvec.ones(3)
        cuvec.dev_sync()
        assert array.sum() == 3 and not hasattr(array, "__cuda_array_interface__")
        """,
        env={"CUDA_VISIBLE_DEVICES": ""},
    )
