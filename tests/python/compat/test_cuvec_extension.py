"""An extension that was written for CuVec 2.7, built against the alias headers."""

import importlib
import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import headrace.compat.cuvec as cuvec
from builds import NVCC, has_real_gpu, run
from headrace.compat.cuvec import swigcuvec

pytestmark = pytest.mark.timeout(400)

SOURCE = Path(__file__).with_name("cuvec_extension")
GRID = np.arange(1200, dtype="float32").reshape(40, 30)


def build(folder):
    options = [f"-DCMAKE_PREFIX_PATH={cuvec.cmake_prefix}", f"-DPython_EXECUTABLE={sys.executable}"]
    wrapper = folder / "scaling_swig_wrap.cxx"
    if shutil.which("swig"):
        interface = SOURCE / "scaling_swig.i"
        run(
            "swig",
            "-c++",
            "-python",
            "-Werror",
            f"-I{cuvec.include_path}",
            "-o",
            wrapper,
            interface,
        )
    elif generated := os.getenv("SWIG_WRAPPERS"):
        for name in (wrapper.name, "scaling_swig.py"):
            shutil.copy(Path(generated, name), folder)
    if wrapper.exists():
        options.append(f"-DSWIG_WRAPPER={wrapper}")
    if has_real_gpu() and NVCC:
        options.append(f"-DCMAKE_CUDA_COMPILER={NVCC}")
    run("cmake", "-S", SOURCE, "-B", folder, *options, *["-GNinja"] * bool(shutil.which("ninja")))
    run("cmake", "--build", folder, "--parallel", str(len(os.sched_getaffinity(0))))


@pytest.fixture
def built(once, monkeypatch):
    folder = once("cuvec-extension", build)
    monkeypatch.syspath_prepend(folder)
    return folder


@pytest.fixture
def module(built):
    return importlib.import_module("scaling_cpython")


@pytest.fixture
def swig(built):
    if not (built / "scaling_swig.py").exists():
        pytest.skip("SWIG is not installed, and SWIG_WRAPPERS is not set")
    return importlib.import_module("scaling_swig")


def test_a_kernel_or_a_loop_fills_a_new_vector(module):
    raw, used_kernel = module.scaled(cuvec.copy(GRID).cuvec)
    assert used_kernel == bool(has_real_gpu() and NVCC)
    result = cuvec.asarray(raw)
    assert result.cuvec is raw
    assert np.array_equal(result, 2 * GRID)
    assert np.array_equal(cuvec.asarray(module.scaled(result.cuvec)[0]), 4 * GRID)


def test_a_cast_reaches_the_members(module):
    array = cuvec.zeros((5, 3), "int16")
    assert module.members(array.cuvec) == (array.ctypes.data, 15, (5, 3), (6, 2))


def test_the_headers_bring_the_standard_ones_that_cuvecs_do(module):
    assert module.describe() == "32767 0"


def test_an_error_of_cuda_becomes_pythons(module):
    if not (has_real_gpu() and NVCC):
        pytest.skip("the extension was built without CUDA")
    with pytest.raises(ValueError, match=r"scaling_cpython\.cu:\d+: CUDA failed: invalid device"):
        module.choose_missing_gpu()


def test_a_deep_copy_has_memory_of_its_own(module):
    source = cuvec.copy(np.array([[1, 2**63]], "uint64"))
    copied = cuvec.asarray(module.deep_copy(source.cuvec))
    source[...] = 0
    assert (copied.dtype, copied.tolist()) == ("uint64", [[1, 2**63]])


def test_members_that_were_set_by_hand_are_checked(module):
    for raw in (module.by_hand(2), module.by_hand(2, 12)):
        assert cuvec.asarray(raw).tolist() == [[1, 2, 3], [4, 5, 6]]
    with pytest.raises(ValueError, match="smaller than its shape"):
        cuvec.asarray(module.by_hand(3))
    with pytest.raises(BufferError, match="row-major"):
        cuvec.asarray(module.by_hand(2, 4096))


def test_a_failed_allocation_raises(module):
    assert cuvec.asarray(module.zeros(0)).shape == (0, 2)
    for rows, error in [(-1, ValueError), (2**62, ValueError), (2**55, MemoryError)]:
        with pytest.raises(error):
            module.zeros(rows)


def test_the_converter_checks_its_argument(module):
    array = cuvec.copy(GRID)
    references = sys.getrefcount(array.cuvec)
    for argument in (array, array.cuvec, None):
        module.scale_in_place(argument)
    for wrong in (array[1:], cuvec.zeros(3, "int32"), swigcuvec.zeros(3), GRID, "text"):
        with pytest.raises(TypeError, match="whole vector of type 'f'"):
            module.scale_in_place(wrong)
    assert np.array_equal(array, 4 * GRID)
    references -= sys.getrefcount(array.cuvec)
    assert references == 0


def test_swig_takes_and_returns_pointers(swig):
    source, output = swigcuvec.copy(GRID), swigcuvec.zeros(GRID.shape)
    assert np.array_equal(swigcuvec.asarray(swig.scaled(source.cuvec)), 2 * GRID)
    assert swig.scaled(source.cuvec, output.cuvec) is output.cuvec
    assert np.array_equal(output, 2 * GRID)
    source.shape = (30, 40)
    assert swigcuvec.retarray(swig.scaled(source.cuvec, None)).shape == (30, 40)
    small = swigcuvec.zeros(3, "uint8")
    assert (swig.address(small.cuvec), swig.address(None)) == (small.ctypes.data, 0)


def test_swig_takes_and_returns_values(swig):
    source = swigcuvec.ones(2, "int32")
    assert swigcuvec.asarray(swig.appended(source.cuvec, 3)).tolist() == [1, 1, 7]
    assert source.swvec.shape == (2,)
    with pytest.raises(ValueError, match="smaller than its shape"):
        swigcuvec.asarray(swig.appended(source.cuvec, 4))


def test_swig_raises_for_bad_arguments(swig):
    source = swigcuvec.zeros(3)
    for wrong in (swigcuvec.zeros(3, "int32").cuvec, cuvec.zeros(3).cuvec, source, None):
        with pytest.raises(TypeError):
            swig.scaled(wrong)
    with pytest.raises(TypeError, match="expected SwigCuVec_B"):
        swig.address(source.cuvec)
    with pytest.raises(ValueError, match="the shapes differ"):
        swig.scaled(source.cuvec, swigcuvec.zeros(4).cuvec)


def test_each_vector_is_freed_once_and_with_its_last_view(built, swig, python):
    code = """
        import os, sys
        sys.path.insert(0, sys.argv[1])
        import scaling_cpython as module, scaling_swig as swig
        import headrace.compat.cuvec as cuvec
        from headrace.compat.cuvec import swigcuvec

        views = [cuvec.asarray(module.scaled(cuvec.ones(101).cuvec)[0])[1:]]
        source = swigcuvec.ones(102)
        views.append(swigcuvec.asarray(swig.scaled(source.cuvec))[1:])
        views.append(swigcuvec.asarray(swig.scaled(source.cuvec, source.cuvec))[1:])
        del source
        for _ in range(2):
            assert swigcuvec.asarray(swig.kept()).tolist() == [1.5, 2.5]
        assert all((view == 2).all() for view in views)
        os.write(2, b"dropping")
        del views
        os.write(2, b"dropping")
        """
    log = python(code, built, env={"HEADRACE_VECTOR_DEBUG": "1"}, quiet=False).stderr
    freed = [sorted(re.findall(r"freeing (\d+)", stage)) for stage in log.split("dropping")]
    assert freed == [["404"], ["404", "408", "408"], ["16"]]
