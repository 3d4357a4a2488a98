"""Closing Buffers, views of foreign memory, chosen contexts, and copies on streams."""

import contextlib
import ctypes
import weakref

import numpy as np
import pytest

import headrace as hr
import raw_cuda
from samples import SAMPLE

VIEWS = {
    "slice": lambda buffer: buffer.slice(0, 1),
    "view": hr.view,
    "memoryview": memoryview,
    "array": np.asarray,
    "capsule": lambda buffer: buffer.__dlpack__(),
    "batch": lambda buffer: hr.Batch().read("never-opened", buffer),
}


@pytest.mark.parametrize("make", VIEWS.values(), ids=VIEWS)
def test_closing_is_refused_under_a_view(make):
    buffer = hr.empty(10, device="cpu")
    view = make(buffer)
    with pytest.raises(ValueError, match="still alive"):
        buffer.close()
    assert not buffer.closed
    del view
    buffer.close()
    buffer.close()
    assert "closed" in repr(buffer)
    for use in (*VIEWS.values(), hr.Buffer.to_bytes, hr.BufferReader, lambda b: b.address):
        with pytest.raises((ValueError, BufferError), match="closed"):
            use(buffer)


def test_closing_frees_at_once_also_after_a_transfer(gpu, file):
    buffer = hr.empty(1000)
    future = file.read_async(buffer)
    future.result()
    context, allocated = buffer.context, buffer.context.bytes_allocated
    buffer.close()
    assert context.bytes_allocated <= allocated - 1000


def test_closing_is_refused_while_a_consumer_of_the_interface_may_live(gpu):
    buffer = hr.empty(10)
    consumer = (buffer.__cuda_array_interface__, buffer)
    with pytest.raises(ValueError, match="may be a view"):
        buffer.close()
    del consumer
    buffer.close()
    with pytest.raises(ValueError, match="closed"):
        _ = buffer.__cuda_array_interface__


def test_closing_is_refused_under_the_frameworks_views(torch, cupy):
    numba = pytest.importorskip("numba.cuda")
    for make in (cupy.asarray, torch.from_dlpack, numba.as_cuda_array):
        buffer = hr.empty(10)
        view = make(buffer)
        with pytest.raises(ValueError, match="cannot close"):
            buffer.close()
        del view
        buffer.close()


def test_a_view_can_have_another_shape_and_type():
    array = np.arange(6, dtype="i4")
    assert np.array_equal(hr.view(array, (2, 3)), array.reshape(2, 3))
    assert np.array_equal(hr.view(array, dtype="u2"), array.view("u2"))
    with pytest.raises(ValueError, match="3 bytes are not a whole number of float32"):
        hr.view(bytes(3), dtype="float32")
    with pytest.raises(ValueError, match="need 20 bytes"):
        hr.view(array, 5)


def test_a_view_of_an_address_keeps_its_owner(gpu):
    class Owner:
        address = gpu.allocate(100)

    owner = Owner()
    alive = weakref.ref(owner)
    part = hr.Buffer.from_address(owner.address, 100, owner).slice(1, 3)
    del owner
    hr.copy(part, b"abc")
    assert gpu.download(Owner.address, 5) == b"\0abc\0"
    assert alive() is not None
    part.close()
    assert alive() is None
    assert hr.Buffer.from_address(Owner.address, 1, read_only=True).read_only
    with pytest.raises(ValueError, match="does not know"):
        hr.Buffer.from_address(4096, 1)


@contextlib.contextmanager
def foreign_context():
    handle = ctypes.c_void_p()
    raw_cuda.call("cuCtxCreate_v2", ctypes.byref(handle), 0, 0)
    raw_cuda.call("cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_void_p()))
    try:
        yield hr.Context.borrow(handle.value)
    finally:
        raw_cuda.call("cuCtxDestroy_v2", handle)


def test_every_kind_of_memory_comes_from_a_borrowed_context(gpu):
    with foreign_context() as context:
        device = hr.empty(3, device=context)
        pinned = hr.empty(3, device="pinned", context=context)
        managed = hr.empty(3, device="managed", context=context)
        assert device.context == pinned.context == managed.context == context
        assert context.bytes_allocated == 6
        assert context.device_address(pinned) == context.device_address(pinned.address) != 0
        with device.export_ipc() as handle:
            hr.copy(pinned, b"abc")
            hr.copy(device, pinned)
            hr.copy(managed, handle.open())
        assert hr.view(managed, context=hr.Device(0)).context == hr.Device(0).context
        assert managed == b"abc"
        with pytest.raises(ValueError, match="give it as the device"):
            hr.empty(3, context=context)
        for buffer in (device, pinned, managed):
            buffer.close()


@pytest.mark.parametrize("device", ["cpu", "pinned"])
def test_a_source_dropped_after_a_queued_upload_still_arrives(gpu, device):
    stream, target, back = hr.Stream(), hr.empty(len(SAMPLE)), np.zeros(len(SAMPLE), "u1")
    source = hr.empty(len(SAMPLE), device=device)
    hr.copy(source, SAMPLE)
    hr.copy(back, target, stream).result()
    gate = gpu.gate(stream.handle)
    hr.copy(target, source, stream)
    del source
    future = hr.copy(back, target, stream=stream)
    assert not future.done()
    gate.open()
    assert future.result(timeout=60) == len(SAMPLE)
    assert back.tobytes() == SAMPLE


def test_a_queued_copy_follows_the_producer(gpu):
    source, target = hr.empty(100), hr.empty(100)
    raw_cuda.slow_fill(source.address, 100, 3)
    hr.copy(target, source, hr.Stream()).result(timeout=60)
    assert target == b"\3" * 100


@pytest.mark.parametrize("device", ["cpu", "pinned"])
def test_closing_needs_only_the_stream_to_have_finished(gpu, device):
    stream, source = hr.Stream(), hr.empty(1000, device=device)
    for _ in range(50):
        target = hr.empty(1000)
        hr.copy(target, source, stream)
        stream.synchronize()
        target.close()
        assert target.closed


def test_a_gpu_gets_no_misaligned_view(gpu):
    buffer = hr.empty(16)
    with pytest.raises(ValueError, match=r"float64.*multiple of 8"):
        hr.view(buffer.slice(4, 8), dtype="float64")
    assert hr.view(buffer.slice(4, 8), dtype="float32").shape == (2,)
    assert hr.view(hr.empty(16, device="cpu").slice(4, 8), dtype="float64").shape == (1,)


@pytest.mark.parametrize("device", ["cpu", "pinned", "managed", "cuda:0"])
def test_an_empty_buffer_keeps_its_kind_in_a_view(gpu, device):
    buffer = hr.empty(0, device=device)
    assert hr.view(buffer, (0, 3)).device == buffer.device


def test_an_empty_buffer_lends_an_address():
    # pyarrow aborts on a null one.
    assert ctypes.addressof((ctypes.c_char * 0).from_buffer(hr.empty(0, device="cpu"))) != 0
