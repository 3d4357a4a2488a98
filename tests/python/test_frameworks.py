"""torch, CuPy, JAX and Numba themselves."""

import contextlib

import numpy as np
import pytest

import headrace as hr
from raw_cuda import LEGACY, slow_fill, synchronize
from samples import SAMPLE, KiB, MiB, eventually


@pytest.fixture
def numba(real_gpu):
    return pytest.importorskip("numba.cuda")


@pytest.fixture
def jax(real_gpu):
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA")
    return jax


# Each of these yields an array, its address, and the stream that its framework now works on.
@contextlib.contextmanager
def torch_array(torch, size, side):
    with torch.cuda.stream(torch.cuda.Stream() if side else torch.cuda.default_stream()):
        array = torch.empty(size, dtype=torch.uint8, device="cuda")
        yield array, array.data_ptr(), torch.cuda.current_stream().cuda_stream or LEGACY


@contextlib.contextmanager
def cupy_array(cupy, size, side):
    with cupy.cuda.Stream(non_blocking=True) if side else cupy.cuda.Stream.null as stream:
        array = cupy.empty(size, "u1")
        yield array, array.data.ptr, stream.ptr or LEGACY


@contextlib.contextmanager
def numba_array(numba, size, side):
    # Numba's own streams take turns with the legacy one, which would hide a missing wait.
    stream = hr.Stream()
    array = numba.device_array(
        size, "u1", stream=numba.external_stream(stream.handle) if side else 0
    )
    yield array, array.__cuda_array_interface__["data"][0], stream.handle if side else LEGACY


ARRAYS = {"torch": torch_array, "cupy": cupy_array, "numba": numba_array}


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    path = tmp_path_factory.mktemp("frameworks") / "large.bin"
    path.write_bytes(SAMPLE * 64)
    return path


@pytest.mark.parametrize("size", [4 * KiB, 64 * MiB], ids=["4KiB", "64MiB"])
@pytest.mark.parametrize("side", [False, True], ids=["default", "side"])
@pytest.mark.parametrize("name", ARRAYS)
def test_transfers_follow_a_slow_kernel(real_gpu, request, tmp_path, name, side, size):
    with ARRAYS[name](request.getfixturevalue(name), size, side) as (array, address, stream):
        with hr.open(request.getfixturevalue("large")) as file:
            slow_fill(address, size, 6, stream)
            assert file.read(array) == size
        same = real_gpu.download(address, size) == (SAMPLE * 64)[:size]
        assert same, "the read did not wait"

        out = tmp_path / "out"
        with hr.open(out, "w") as file:
            batch = hr.Batch().write(file, array)
            for byte, start in ((7, lambda: file.write_async(array)), (8, batch.submit)):
                slow_fill(address, size, byte, stream)
                assert start().result() == size
                assert out.read_bytes().count(byte) == size
        out.unlink()


@pytest.mark.parametrize("name", ["torch", "cupy"])
def test_after_takes_a_frameworks_streams_and_events(request, file, path, name):
    framework = request.getfixturevalue(name)
    buffer, event = hr.empty(100), framework.cuda.Event()
    stream = framework.cuda.Stream(**({"non_blocking": True} if name == "cupy" else {}))
    for byte, after in ((7, stream), (8, event)):
        slow_fill(buffer.address, 100, byte, hr.Stream.wrap(stream).handle)
        event.record(stream)
        file.write(buffer, after=after)
        assert path.read_bytes()[:100] == bytes([byte]) * 100


def bytes_of(torch, tensor):
    return tensor.detach().cpu().contiguous().view(torch.uint8).numpy().tobytes()


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "complex64", "int64"])
def test_torch_dtypes(placed, file, dtype):
    torch, device = placed
    tensor = torch.empty((5, 8), dtype=getattr(torch, dtype), device=device)[1:]
    assert file.read(tensor) == tensor.nbytes
    assert bytes_of(torch, tensor) == SAMPLE[: tensor.nbytes]
    view = hr.view(tensor)
    assert (view.shape, view.dtype, view.address) == ((4, 8), dtype, tensor.data_ptr())
    back = torch.from_dlpack(view)
    assert (back.dtype, back.data_ptr()) == (tensor.dtype, tensor.data_ptr())


def test_torch_parameters_and_odd_shapes(placed, file):
    torch, device = placed
    parameter = torch.nn.Parameter(torch.empty((4, 8), device=device))
    assert file.read(parameter) == 128
    assert bytes_of(torch, parameter) == SAMPLE[:128]
    assert file.read_async(parameter.view(8, 4), 1).result() == 128
    assert bytes_of(torch, parameter) == SAMPLE[1:129]
    assert file.read(torch.empty((), device=device)) == 4
    assert file.read(torch.empty((0, 3), device=device)) == 0


def test_torch_views_whose_memory_differs_are_refused(placed, file, path):
    torch, device = placed
    values = torch.empty(4, dtype=torch.complex64, device=device)
    for view, message in (
        (values.conj(), "conjugate"),
        (values[:1].conj().imag, "negated"),
        (values[::2], "not contiguous"),
        (values.view(2, 2).T, "row-major"),
        (values[:1].expand(4), "not contiguous"),
    ):
        for use in (file.read, file.write):
            with pytest.raises(ValueError, match=message):
                use(view)
    assert path.read_bytes() == SAMPLE


@pytest.mark.parametrize("bytes_left", [0, 16, 399])
def test_torch_views_beyond_their_storage_are_refused(placed, file, path, bytes_left):
    torch, device = placed
    view = torch.empty(100, dtype=torch.int32, device=device)[10:]
    view.untyped_storage().resize_(bytes_left)
    for use in (file.read, file.write):
        with pytest.raises(ValueError, match=r"freed|no memory"):
            use(view)
    assert path.read_bytes() == SAMPLE


def test_torch_memory_outlives_its_tensor_being_given_other_storage(placed, file):
    torch, device = placed
    layer = torch.nn.Linear(64, 64, device=device)
    batch, view = hr.Batch().read(file, layer.weight), hr.view(layer.weight)
    storage = torch.multiprocessing.reductions.StorageWeakRef(layer.weight.untyped_storage())
    layer.half()
    assert not storage.expired()
    size = batch.submit().result()
    del batch
    assert not storage.expired()
    assert view.to_bytes() == SAMPLE[:size]
    del view
    assert eventually(storage.expired)


@pytest.mark.parametrize("size", [0, 100, MiB])
def test_a_batch_refuses_a_torch_storage_that_was_resized(placed, file, size):
    torch, device = placed
    first, second = (torch.empty(KiB, dtype=torch.uint8, device=device) for _ in range(2))
    batch = hr.Batch().read(file, first).read(file, second)
    assert batch.submit().result() == 2 * KiB
    second.untyped_storage().resize_(size)
    with pytest.raises(ValueError, match="resized, freed"):
        batch.submit()


def test_every_device_argument_takes_a_torch_device(placed):
    torch, device = placed
    assert hr.empty(4, device=torch.device(device)).device == hr.empty(4, device=device).device
    with pytest.raises(TypeError, match="device must be"):
        hr.empty(4, device=torch.float32)


def test_torch_ranges(placed, file):
    torch, device = placed
    table, out = torch.tensor([[100, 2], [3, 4]], device=device), bytearray(6)
    hr.Batch().read_ranges(file, out, table[:, 0], table[:, 1]).submit().result()
    assert out == SAMPLE[100:102] + SAMPLE[3:7]


def test_torch_pinned_memory(torch, file):
    tensor = torch.empty(MiB, dtype=torch.uint8, pin_memory=True)
    assert file.read(tensor) == MiB
    assert bytes_of(torch, tensor) == SAMPLE[:MiB]
    assert hr.view(tensor).device == "pinned"
    buffer = hr.empty(8, device="pinned")
    assert torch.from_dlpack(buffer).data_ptr() == buffer.address


@pytest.mark.parametrize("allocator", ["expandable_segments:True", "backend:cudaMallocAsync"])
def test_torch_allocators(torch, python, large, tmp_path, allocator):
    code = """
        import pathlib, sys, torch, headrace as hr
        from concurrent.futures import ThreadPoolExecutor
        tensor = torch.empty(50 << 20, dtype=torch.uint8, device="cuda")
        expected = pathlib.Path(sys.argv[1]).read_bytes()[: len(tensor)]
        with hr.open(sys.argv[1]) as file, ThreadPoolExecutor(1) as no_context:
            assert no_context.submit(file.read, tensor).result() == len(tensor)
        assert tensor.cpu().numpy().tobytes() == expected
        hr.Batch().write(sys.argv[2], tensor).submit().result()
        assert pathlib.Path(sys.argv[2]).read_bytes() == expected
    """
    python(code, large, tmp_path / "out", env={"PYTORCH_CUDA_ALLOC_CONF": allocator}, quiet=False)


@pytest.mark.parametrize("allocate", ["malloc_managed", "malloc_async"])
def test_cupy_allocators(cupy, file, allocate):
    array = cupy.ndarray(MiB, "u1", memptr=getattr(cupy.cuda, allocate)(MiB))
    slow_fill(array.data.ptr, MiB, 7)
    assert file.read(array) == MiB
    synchronize()
    assert array.get().tobytes() == SAMPLE[:MiB]


def test_cupy_layouts(cupy, file):
    array = cupy.empty((4, 8), "i4", order="F")
    assert file.read(array.T) == 128
    assert array.get(order="F").tobytes("F") == SAMPLE[:128]
    for other, message in ((array, "row-major"), (array[::2], "not contiguous")):
        with pytest.raises(ValueError, match=message):
            file.read(other)
    out = bytearray(3)
    hr.Batch().read_ranges(file, out, cupy.asarray([9]), cupy.asarray([3])).submit().result()
    assert out == SAMPLE[9:12]


def test_cupy_slices_and_odd_shapes(cupy, file):
    array = cupy.zeros((4, 8), "i2")
    assert file.read(array[1:3]) == 32
    assert array.get().tobytes() == bytes(16) + SAMPLE[:32] + bytes(16)
    assert file.read(cupy.empty((), "f8")) == 8
    assert file.read(cupy.empty((0, 3))) == 0


def test_cupy_with_a_default_stream_for_each_thread(cupy, python, path):
    code = """
        import sys, cupy, headrace as hr, raw_cuda
        array = cupy.empty(100, "u1")
        with hr.open(sys.argv[1], "w") as file, cupy.cuda.Stream.ptds:
            raw_cuda.slow_fill(array.data.ptr, 100, 7, raw_cuda.PER_THREAD)
            file.write(array)
    """
    python(code, path, env={"CUPY_CUDA_PER_THREAD_DEFAULT_STREAM": "1"}, quiet=False)
    assert path.read_bytes() == b"\x07" * 100


@pytest.mark.parametrize("device", ["cuda:0", "managed"])
def test_cupy_takes_a_buffer_in_order(cupy, device):
    buffer = hr.empty((2, 8), "int16", device)
    for byte, take in ((7, cupy.from_dlpack), (8, cupy.asarray)):
        slow_fill(buffer.address, 32, byte)
        with cupy.cuda.Stream(non_blocking=True):
            array = take(buffer)
            assert (array.data.ptr, array.shape, array.dtype) == (buffer.address, (2, 8), "int16")
            assert array.get().tobytes() == bytes([byte]) * 32


def test_numba_takes_a_buffer_and_gives_managed_memory(numba, file):
    buffer = hr.empty(100)
    file.read(buffer)
    assert numba.as_cuda_array(buffer).copy_to_host().tobytes() == SAMPLE[:100]
    managed = numba.managed_array(100, "u1")
    assert file.read(managed, 1) == 100
    assert managed.tobytes() == SAMPLE[1:101]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_jax_arrays_are_sources(jax, tmp_path, dtype):
    start = jax.device_put(np.arange(MiB, dtype="f4"))

    @jax.jit
    def slow(values):
        return jax.lax.fori_loop(0, 2000, lambda _, x: x[::-1] + 1, values).astype(dtype)

    expected = np.asarray(slow(start)).tobytes()
    with hr.open(tmp_path / "out", "w+") as file:
        file.write(slow(start))
        hr.Batch().write(file, slow(start), len(expected)).submit().result()
        with pytest.raises(ValueError, match="JAX"):
            file.read(start)
    same = (tmp_path / "out").read_bytes() == expected * 2
    assert same


def test_jax_takes_a_buffer(jax, file):
    buffer = hr.empty((2, 64), "int32")
    file.read(buffer)
    assert np.asarray(jax.numpy.from_dlpack(buffer)).tobytes() == SAMPLE[:512]
