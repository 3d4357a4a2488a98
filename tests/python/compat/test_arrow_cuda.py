"""The interface of `pyarrow.cuda`."""

import ctypes
import gc
import pickle
import weakref

import numpy as np
import pytest
from signatures import assert_offers

import headrace as hr
from arrow_samples import every_type, pa, without
from samples import SAMPLE

cuda = pytest.importorskip("headrace.compat.arrow_cuda")

DATA = SAMPLE[:100]
INTERFACE = """
    Context(device_number=0, handle=0)
    Context.from_numba(context=None)
    Context.get_num_devices()
    Context.device_number
    Context.handle
    Context.bytes_allocated
    Context.memory_manager
    Context.device
    Context.to_numba(self)
    Context.synchronize(self)
    Context.get_device_address(self, address)
    Context.new_buffer(self, nbytes)
    Context.foreign_buffer(self, address, size, base=None)
    Context.open_ipc_buffer(self, ipc_handle)
    Context.buffer_from_data(self, data, offset=0, size=-1)
    Context.buffer_from_object(self, obj)
    IpcMemHandle.from_buffer(opaque_handle)
    IpcMemHandle.serialize(self, pool=None)
    CudaBuffer.from_buffer(buf)
    CudaBuffer.from_numba(mem)
    CudaBuffer.context
    CudaBuffer.to_numba(self)
    CudaBuffer.copy_to_host(self, position=0, nbytes=-1, buf=None, memory_pool=None, \
resizable=False)
    CudaBuffer.copy_from_host(self, data, position=0, nbytes=-1)
    CudaBuffer.copy_from_device(self, buf, position=0, nbytes=-1)
    CudaBuffer.export_for_ipc(self)
    CudaBuffer.slice(self, offset=0, length=None)
    CudaBuffer.to_pybytes(self)
    HostBuffer.size
    BufferReader(obj)
    BufferReader.read_buffer(self, nbytes=None)
    BufferWriter(buffer)
    BufferWriter.writeat(self, position, data)
    BufferWriter.flush(self)
    BufferWriter.seek(self, position, whence=0)
    BufferWriter.buffer_size
    BufferWriter.num_bytes_buffered
    new_host_buffer(size, device=0)
    serialize_record_batch(batch, ctx)
    read_message(source, pool=None)
    read_record_batch(buffer, schema, *, dictionary_memo=None, pool=None)
"""


def test_every_name_and_signature():
    assert_offers(cuda, [line.strip() for line in INTERFACE.strip().splitlines()])
    inherited = [name for name in vars(pa.Buffer) if not name.startswith("_")]
    assert_offers(cuda.CudaBuffer, inherited)
    for made_elsewhere in (cuda.CudaBuffer, cuda.HostBuffer, cuda.IpcMemHandle):
        with pytest.raises(TypeError):
            made_elsewhere()


@pytest.fixture
def ctx(gpu):
    return cuda.Context()


@pytest.fixture
def buffer(ctx):
    return ctx.buffer_from_data(DATA)


def test_contexts(ctx):
    assert (ctx.device_number, ctx.handle) == (0, hr.Device(0).context.handle)
    assert cuda.Context(0, ctx.handle).handle == ctx.handle
    assert ctx.memory_manager.device == ctx.device
    assert (ctx.device.device_id, ctx.device.is_cpu) == (0, False)
    gc.collect()
    before = ctx.bytes_allocated
    kept = ctx.new_buffer(1000)
    assert ctx.bytes_allocated - before == kept.size == 1000
    ctx.synchronize()
    with pytest.raises(pa.ArrowInvalid):
        cuda.Context(cuda.Context.get_num_devices())
    with pytest.raises(pa.ArrowInvalid):
        ctx.new_buffer(-1)
    with pytest.raises(OSError, match="memory"):
        ctx.new_buffer(1 << 50)


def test_without_a_gpu_a_context_raises_os_error(python):
    code = """
        import headrace.compat.arrow_cuda as cuda
        try:
            cuda.Context()
        except OSError:
            print(cuda.Context.get_num_devices())
        """
    assert python(code, env={"CUDA_VISIBLE_DEVICES": ""}).stdout == "0\n"


def test_a_buffer_has_the_members_of_pyarrows(ctx, gpu, buffer):
    host = pa.py_buffer(DATA)
    assert gpu.download(buffer.address, 100) == buffer.to_pybytes() == DATA
    assert (len(buffer), buffer.hex(), buffer[3], buffer[-1]) == (100, host.hex(), *DATA[3::96])
    assert (buffer.is_cpu, buffer.is_mutable, buffer.parent) == (False, True, None)
    assert (buffer.context, buffer.device_type) == (ctx, pa.DeviceAllocationType.CUDA)
    for key in (slice(10, 20), slice(-5, None), slice(30, 10), slice(90, 500)):
        assert buffer[key].equals(host[key])
        assert buffer[key].parent is buffer
    assert buffer == np.frombuffer(DATA, "u4").reshape(5, 5)
    assert buffer not in (DATA[::-1], DATA[1:], None)
    for key in (100, -101, slice(None, None, 2)):
        with pytest.raises(IndexError):
            buffer[key]
    for refuses in (memoryview, pickle.dumps, host.equals, pa.BufferReader):
        with pytest.raises(TypeError):
            refuses(buffer)


def test_any_data_becomes_a_buffer(ctx, buffer):
    for data in (DATA, pa.py_buffer(DATA), np.frombuffer(DATA, "f4"), buffer):
        assert ctx.buffer_from_data(data, 7) == DATA[7:]
        assert ctx.buffer_from_data(data, offset=7, size=9) == DATA[7:16]
    assert ctx.buffer_from_data(buffer).address != buffer.address
    empty = ctx.buffer_from_data(pa.py_buffer(b""))
    assert empty.copy_to_host().size == empty.copy_from_host(b"") == empty.slice().size == 0


def test_copies_to_the_host(buffer):
    assert (type(buffer.copy_to_host()), buffer.copy_to_host(90)) == (pa.Buffer, DATA[90:])
    assert isinstance(buffer.copy_to_host(resizable=True), pa.ResizableBuffer)
    target = pa.py_buffer(bytearray(10))
    assert buffer.copy_to_host(5, 4, target) is target
    assert target == DATA[5:9] + bytes(6)
    assert buffer.copy_to_host(20, buf=target) == DATA[20:30]


def test_copies_to_the_device(ctx, buffer):
    assert buffer.copy_from_host(b"abcdef", 96, 4) == 4
    assert buffer.copy_from_device(ctx.buffer_from_data(b"xy"), position=1) == 2
    expected = DATA[:1] + b"xy" + DATA[3:96] + b"abcd"
    assert buffer == expected
    assert buffer.copy_from_device(buffer) == 100
    assert buffer.copy_from_device(buffer, 10, 90) == 90
    assert buffer == expected[:10] + expected[:90]


def test_without_a_count_what_fits_is_copied(ctx, buffer):
    assert buffer.copy_from_host(b"abc", 98) == 2
    assert buffer.copy_from_host(b"abc", 100) == 0
    assert buffer == DATA[:98] + b"ab"
    assert buffer.copy_from_device(ctx.buffer_from_data(DATA * 2), 25) == 75
    assert buffer == DATA[:25] + DATA[:75]


def test_a_slice_is_cut_to_the_buffer(buffer):
    assert buffer.slice(90, 100) == DATA[90:]


def test_what_does_not_fit_raises_and_changes_nothing(ctx, buffer):
    for call in [
        lambda: buffer.slice(-1),
        lambda: buffer.slice(101),
        lambda: buffer.slice(1, -1),
        lambda: buffer.copy_to_host(-1),
        lambda: buffer.copy_to_host(1, 100),
        lambda: buffer.copy_to_host(buf=pa.allocate_buffer(101)),
        lambda: buffer.copy_to_host(0, 5, pa.allocate_buffer(4)),
        lambda: buffer.copy_from_host(bytes(2), 99, 2),
        lambda: buffer.copy_from_host(bytes(2), 101),
        lambda: buffer.copy_from_host(bytes(2), nbytes=3),
        lambda: buffer.copy_from_device(ctx.new_buffer(101), nbytes=101),
        lambda: ctx.buffer_from_data(DATA, 101),
        lambda: ctx.buffer_from_data(DATA, 1, 100),
    ]:
        with pytest.raises(pa.ArrowInvalid):
            call()
    for refuses in (buffer.copy_from_device, cuda.CudaBuffer.from_buffer, ctx.buffer_from_object):
        with pytest.raises(pa.ArrowTypeError):
            refuses(pa.py_buffer(bytes(100)))
    assert buffer == DATA


@pytest.mark.parametrize("size", [0, 100])
def test_a_host_buffer_is_pyarrows_and_the_gpu_reaches_it(ctx, size):
    host = cuda.new_host_buffer(size)
    assert isinstance(host, cuda.HostBuffer)
    assert not isinstance(pa.allocate_buffer(size), cuda.HostBuffer)
    ctx.buffer_from_object(host).copy_from_host(DATA[:size])
    assert pa.BufferReader(host).read() == bytes(memoryview(host)) == DATA[:size]
    address = ctx.get_device_address(host.address) if size else 0
    assert ctx.foreign_buffer(address, size, host) == DATA[:size]


def test_foreign_memory_is_shared_and_kept_alive(ctx, buffer):
    assert ctx.get_device_address(buffer.address + 1) == buffer.address + 1
    assert hr.view(buffer).address == ctx.buffer_from_object(buffer).address == buffer.address
    native = hr.empty((5, 5), "float32")
    assert ctx.buffer_from_object(native).slice(99).address == native.address + 99
    owner = ctx.buffer_from_data(DATA)
    view, alive = ctx.foreign_buffer(owner.address + 10, 20, owner)[5:], weakref.ref(owner)
    del owner
    assert (alive() is not None, view) == (True, DATA[15:30])
    del view
    assert alive() is None
    ordinary = ctypes.create_string_buffer(8)
    with pytest.raises(OSError, match="does not know"):
        ctx.get_device_address(ctypes.addressof(ordinary))


def test_an_export_lasts_as_long_as_its_buffer(ctx, python):
    buffer = ctx.buffer_from_data(DATA)
    messages = [buffer.slice(10, 4).export_for_ipc().serialize() for _ in range(2)]
    gc.collect()
    code = """
        import sys, pyarrow as pa, headrace.compat.arrow_cuda as cuda
        for text in sys.argv[1:]:
            handle = cuda.IpcMemHandle.from_buffer(pa.py_buffer(bytes.fromhex(text)))
            shared = cuda.Context().open_ipc_buffer(handle)
            print(shared.to_pybytes().hex())
            shared.copy_from_host(b"seen")
        """
    output = python(code, *(message.hex().decode() for message in messages)).stdout
    assert output.split() == [DATA[10:14].hex(), b"seen".hex()]
    assert buffer == DATA[:10] + b"seen" + DATA[14:]
    del buffer
    with pytest.raises(pa.ArrowInvalid):
        ctx.open_ipc_buffer(cuda.IpcMemHandle.from_buffer(messages[0]))
    with pytest.raises(pa.ArrowInvalid):
        cuda.IpcMemHandle.from_buffer(messages[0][:-1])


def test_a_reader(buffer):
    with cuda.BufferReader(buffer) as reader:
        assert (reader.size(), reader.mode, reader.seekable()) == (100, "rb", True)
        assert (reader.read(4), reader.read_at(3, 50)) == (DATA[:4], DATA[50:53])
        assert reader.seek(-10, 2) == reader.tell() == 90
        piece = reader.read_buffer(4)
        assert (piece.address, piece) == (buffer.address + 90, DATA[90:94])
        target = bytearray(10)
        assert (reader.readinto(target), target[:6]) == (6, DATA[94:])
        assert (reader.read(), reader.read_buffer().size) == (b"", 0)
        for position in (-1, 101):
            with pytest.raises(OSError, match="outside"):
                reader.seek(position)
        reader.seek(0)
        assert reader.read_buffer(1000) == DATA
    for call in (reader.read, reader.read_buffer, reader.tell):
        with pytest.raises(ValueError, match="closed"):
            call()


def test_a_writer(ctx):
    buffer = ctx.buffer_from_data(bytes(12))
    with cuda.BufferWriter(buffer) as writer:
        assert (writer.mode, writer.buffer_size, writer.write(b"ab")) == ("wb", 0, 2)
        writer.buffer_size = 8
        writer.write(pa.py_buffer(b"cd"))
        assert (writer.tell(), writer.num_bytes_buffered, buffer[:4]) == (4, 2, b"ab\0\0")
        writer.flush()
        assert (writer.num_bytes_buffered, buffer[:4]) == (0, b"abcd")
        writer.writeat(8, b"ab")
        with pytest.raises(pa.ArrowInvalid):
            writer.write(b"xyz")
        writer.write(np.frombuffer(b"yz", "u2"))
        assert writer.seek(-7, 1) == 5
        writer.write(b"!")
    assert buffer == b"abcd\0!\0\0abyz"
    with pytest.raises(ValueError, match="closed"):
        writer.write(b"")


@pytest.mark.parametrize("kind", ["file", "stream"])
def test_pyarrows_ipc_takes_the_reader_and_the_writer(ctx, kind):
    batch, buffer = every_type(), ctx.new_buffer(4 << 20)
    with cuda.BufferWriter(buffer) as sink:
        sink.buffer_size = 1 << 16
        sink.write(bytes(8 if kind == "file" else 0))  # A file's index counts from the very start.
        with getattr(pa.ipc, f"new_{kind}")(sink, batch.schema) as writer:
            writer.write_batch(batch)
        size = sink.tell()
    reader = getattr(pa.ipc, f"open_{kind}")(cuda.BufferReader(buffer[:size]))
    assert reader.read_all().equals(pa.table(batch))


def test_messages_are_read_in_turn(ctx):
    batch = pa.record_batch({"n": [1, None, 3]})
    buffer = cuda.serialize_record_batch(batch, ctx)
    assert buffer == batch.serialize()
    assert pa.ipc.read_record_batch(cuda.read_message(buffer), batch.schema) == batch
    both = batch.schema.serialize().to_pybytes() + buffer.to_pybytes()
    reader = cuda.BufferReader(ctx.buffer_from_data(both))
    assert [cuda.read_message(reader).type for _ in range(2)] == ["schema", "record batch"]
    with pytest.raises(EOFError):
        cuda.read_message(reader)


def test_a_batch_stays_on_the_gpu(ctx):
    host = without(every_type(), "dictionary")
    message = cuda.serialize_record_batch(host, ctx)
    batch = cuda.read_record_batch(message, host.schema)
    assert (batch.schema, batch.shape, batch.is_cpu) == (host.schema, host.shape, False)
    again = cuda.serialize_record_batch(batch, ctx)
    assert pa.ipc.read_record_batch(again.copy_to_host(), host.schema).equals(host)
    for moved in (batch, batch.copy_to(ctx.device), batch.copy_to(ctx.memory_manager)):
        assert moved.copy_to(pa.default_cpu_memory_manager()).equals(host)

    reference = pa.ipc.read_record_batch(message.copy_to_host(), host.schema)
    assert batch.column(-1).type == batch.columns[-1].type != batch[0].type
    for name, column in zip(batch.column_names, batch.columns, strict=True):
        expected = reference[name]
        assert (column.type, len(column)) == (expected.type, len(expected))
        assert column.null_count == expected.null_count, name
        for ours, theirs in zip(batch[name].buffers(), expected.buffers(), strict=True):
            assert (ours is None) == (theirs is None), name
            if ours:
                assert cuda.CudaBuffer.from_buffer(ours) == theirs[: ours.size], name
                assert 0 < ours.address - message.address < message.size


def test_a_bad_message_raises_what_pyarrow_does(ctx):
    plain = pa.record_batch({"n": [1, 2]})
    coded = pa.record_batch({"n": pa.array(["a", "b"]).dictionary_encode()})
    memo = pa.DictionaryMemo()
    pa.ipc.read_schema(coded.schema.serialize(), memo)
    for data, schema in [
        (plain.serialize()[:-8], plain.schema),
        (plain.schema.serialize(), plain.schema),
        (coded.serialize(), coded.schema),
    ]:
        with pytest.raises((OSError, pa.ArrowException)) as expected:
            pa.ipc.read_record_batch(data, schema, memo)
        with pytest.raises(expected.type):
            cuda.read_record_batch(ctx.buffer_from_data(data), schema, dictionary_memo=memo)


def test_numba_shares_contexts_and_memory(real_gpu, ctx):
    numba = pytest.importorskip("numba.cuda")
    assert cuda.Context.from_numba().handle == ctx.handle
    assert ctx.to_numba() is numba.current_context()
    memory = ctx.buffer_from_data(DATA).to_numba()
    array = numba.cudadrv.devicearray.DeviceNDArray((100,), (1,), np.dtype("u1"), gpu_data=memory)
    assert array.copy_to_host().tobytes() == DATA
    array = numba.to_device(np.zeros(100, "u1"))
    cuda.CudaBuffer.from_numba(array.gpu_data).copy_from_host(DATA)
    assert array.copy_to_host().tobytes() == DATA
    assert ctx.buffer_from_object(array[10:]) == DATA[10:]
