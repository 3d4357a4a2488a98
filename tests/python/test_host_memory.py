import array
import ctypes
import mmap

import numpy as np
import pytest

import headrace as hr
from samples import SAMPLE

DTYPES = ["?", "i1", ">u4", "f2", "c16", "g", "M8[ns]", "m8[s]", "S3", "U2", "V5", "u1,>f8,M8[D]"]


def round_trip(file, out):
    size = out.nbytes
    assert file.read(out, 1) == size
    assert file.write(out, len(SAMPLE)) == size
    with open(file.location, "rb") as plain:
        assert plain.read()[len(SAMPLE) :] == SAMPLE[1 : size + 1]


@pytest.mark.parametrize("dtype", DTYPES)
def test_numpy_of_any_dtype(file, dtype):
    round_trip(file, np.zeros((3, 5), dtype))


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float4_e2m1fn"])
def test_ml_dtypes(file, name):
    out = np.zeros(6, getattr(pytest.importorskip("ml_dtypes"), name))
    round_trip(file, out)
    assert hr.view(out).dtype == ("uint8" if name == "float4_e2m1fn" else name)


@pytest.mark.parametrize(
    "make",
    [
        lambda: bytearray(64),
        lambda: memoryview(bytearray(70))[3:67],
        lambda: mmap.mmap(-1, 64),
        lambda: array.array("d", [0] * 8),
        lambda: (ctypes.c_int32 * 4 * 4)(),
        lambda: np.zeros((), "V64"),
        lambda: np.zeros((3, 64), "u1")[::5, None],
        lambda: memoryview(np.zeros(8, [("Ox", "f8")])),
    ],
)
def test_anything_row_major_is_filled(file, make):
    out = make()
    assert file.read(out) == 64
    assert np.asarray(memoryview(out)).tobytes("A") == SAMPLE[:64]


def test_read_only_memory_is_a_source(file, path):
    assert file.write(b"abc") == 3
    assert file.write(np.frombuffer(b"de", "u1"), 3) == 2
    assert file.write(np.uint8(102), 5) == 1
    assert path.read_bytes()[:6] == b"abcdef"


@pytest.mark.parametrize("empty", [bytearray(), np.zeros((4, 0)), np.zeros(8)[8::2]])
def test_empty_memory(file, empty):
    assert (file.read(empty), file.write(empty), file.read_async(empty).result()) == (0, 0, 0)


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (np.zeros(8)[::2], "not contiguous"),
        (np.zeros(8)[::-1], "not contiguous"),
        (np.zeros((4, 4))[:, :2], "not contiguous"),
        (np.zeros((2, 3, 4)).transpose(1, 0, 2), "not contiguous"),
        (np.lib.stride_tricks.as_strided(np.zeros(1), (8,), (0,)), "not contiguous"),
        (memoryview(bytearray(8))[::2], "not contiguous"),
        (bytes(8), "read-only"),
        (np.frombuffer(bytes(8)), "read-only"),
        (mmap.mmap(-1, 8, prot=mmap.PROT_READ), "read-only"),
        (np.zeros(2, object), "Python objects"),
        (np.zeros(2, "u1,O"), "Python objects"),
        (memoryview(np.zeros(2, object)), "Python objects"),
        ((ctypes.py_object * 2)(), "Python objects"),
        (ctypes.c_void_p(4096), "a pointer"),
        (ctypes.c_char_p(b"text"), "a pointer"),
        (ctypes.pointer(ctypes.c_float()), "a pointer"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_bad_destinations_raise_before_any_io(file, out, message):
    before = hr.stats().transfers
    for use in (file.read, file.read_async, lambda out: hr.Batch().read(file, out)):
        with pytest.raises(ValueError, match=f"the destination.*{message}"):
            use(out)
    assert hr.stats().transfers == before


@pytest.mark.parametrize("data", [np.zeros(8)[::2], np.zeros(2, object)])
def test_bad_sources_raise_before_any_io(file, path, data):
    with pytest.raises(ValueError, match="the source"):
        file.write(data)
    assert path.read_bytes() == SAMPLE


@pytest.mark.parametrize("data", ["text", [1, 2], 7])
def test_other_objects_are_refused(file, data):
    with pytest.raises(TypeError, match=f"buffer protocol, not {type(data).__name__}"):
        file.write(data)


def test_a_mapping_can_be_closed_as_soon_as_the_result_is_in(file):
    for start in [file.read_async, lambda out: hr.Batch().read(file, out).submit()] * 100:
        with mmap.mmap(-1, 4096) as out:
            future = start(out)
            assert future.result() == file.read(out) == 4096


def test_a_refused_call_lets_go_of_the_memory(file):
    batch = hr.Batch()
    file.close()
    with mmap.mmap(-1, 16) as out:
        with pytest.raises(ValueError, match="closed"):
            file.read_async(out)
        with pytest.raises(ValueError, match="17"):
            batch.read_ranges(file.location, out, [0], [17])
    assert out.closed


def test_host_memory_never_loads_cuda(python, path):
    code = """
        import sys, numpy as np, headrace as hr, producers
        out = np.zeros(1 << 20, "u1")
        with hr.open(sys.argv[1], "r+") as file:
            file.read(out), file.write_async(out).result(), file.read(out, after=hr.READY)
            file.read(producers.DLPack(out.ctypes.data, out.size, producers.CPU))
            hr.Batch().read_ranges(file, out, [0, 9], [3, 3]).submit().result()
            hr.copy(hr.empty(out.size, device="cpu"), hr.view(out))
        assert "libcuda" not in open("/proc/self/maps").read()
    """
    python(code, path)
