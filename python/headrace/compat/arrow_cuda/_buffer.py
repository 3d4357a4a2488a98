"""Device memory, and its handles for other processes."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any, NoReturn

import pyarrow as pa

import headrace as hr
from headrace.compat.arrow_cuda._errors import arrow_errors, part, require

if TYPE_CHECKING:
    from headrace.compat.arrow_cuda._context import Context, Device, MemoryManager


def memory_of(data: object) -> hr.Buffer:
    return data._native if isinstance(data, CudaBuffer) else hr.view(data)


def numba_integer(value: Any) -> int:
    """Numba has ctypes' pointers or those of CUDA's own bindings, by its version."""
    return int(getattr(value, "value", value) or 0)


class IpcMemHandle:
    """Names a CudaBuffer for other processes that use Headrace."""

    _native: hr.IpcHandle

    def __init__(self) -> None:
        raise TypeError("CudaBuffer.export_for_ipc() and from_buffer() make an IpcMemHandle")

    @classmethod
    def _of(cls, native: hr.IpcHandle) -> IpcMemHandle:
        handle = cls.__new__(cls)
        handle._native = native
        return handle

    @staticmethod
    @arrow_errors()
    def from_buffer(opaque_handle: Any) -> IpcMemHandle:
        """Read what `serialize` wrote."""
        return IpcMemHandle._of(hr.IpcHandle.from_bytes(memory_of(opaque_handle).to_bytes()))

    def serialize(self, pool: Any = None) -> Any:
        """The handle as a `pyarrow.Buffer`, to be sent to another process."""
        data = self._native.to_bytes()
        buffer = pa.allocate_buffer(len(data), pool)
        hr.copy(buffer, data)
        return buffer


class CudaBuffer:
    """Bytes that a GPU can reach, with the members of `pyarrow.Buffer`.

    It is not a subclass, which pyarrow's own functions would take and crash on.
    """

    _native: hr.Buffer
    _context: Context
    _parent: CudaBuffer | None
    # Shared with its slices. An export ends with its handle, which callers do not expect to keep.
    _exports: dict[tuple[int, int], hr.IpcHandle]

    def __init__(self) -> None:
        raise TypeError("the methods of Context make a CudaBuffer")

    @classmethod
    def _of(
        cls, native: hr.Buffer, context: Context, parent: CudaBuffer | None = None
    ) -> CudaBuffer:
        buffer = cls.__new__(cls)
        buffer._native = native.slice(0, native.nbytes)
        buffer._context, buffer._parent = context, parent
        buffer._exports = {} if parent is None else parent._exports
        return buffer

    @staticmethod
    def from_buffer(buf: object) -> CudaBuffer:
        """`buf`, which must be on a GPU, such as one of a column's `buffers()`."""
        return require(buf, CudaBuffer)

    @staticmethod
    def from_numba(mem: Any) -> CudaBuffer:
        """See the memory of Numba's MemoryPointer, and keep that alive."""
        from headrace.compat.arrow_cuda._context import Context

        address = numba_integer(mem.device_pointer)
        return Context.from_numba(mem.context).foreign_buffer(address, mem.size, mem)

    def to_numba(self) -> Any:
        """Numba's MemoryPointer to the same memory, which keeps it alive."""
        from numba import cuda

        return cuda.as_cuda_array(self).gpu_data

    @property
    def context(self) -> Context:
        """The context in which the buffer was made or opened."""
        return self._context

    @property
    def size(self) -> int:
        """The size in bytes."""
        return self._native.nbytes

    @property
    def address(self) -> int:
        """The address of the first byte."""
        return self._native.address

    @property
    def parent(self) -> CudaBuffer | None:
        """The buffer of which this is a slice, if any."""
        return self._parent

    @property
    def is_mutable(self) -> bool:
        """Whether it can be written."""
        return not self._native.read_only

    @property
    def is_cpu(self) -> bool:
        """False, whatever the kind of memory."""
        return False

    @property
    def device(self) -> Device:
        """The GPU of its context."""
        return self._context.device

    @property
    def device_type(self) -> Any:
        """`pyarrow.DeviceAllocationType.CUDA`."""
        return self.device.device_type

    @property
    def memory_manager(self) -> MemoryManager:
        """That of its context."""
        return self._context.memory_manager

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        data = (self.address if self.size else 0, not self.is_mutable)
        return {"version": 3, "shape": (self.size,), "typestr": "|u1", "data": data, "stream": 1}

    @arrow_errors()
    def copy_to_host(
        self,
        position: int = 0,
        nbytes: int = -1,
        buf: Any = None,
        memory_pool: Any = None,
        resizable: bool = False,
    ) -> Any:
        """Copy `nbytes` from `position` to the start of `buf`, or to a new `pyarrow.Buffer`.

        By default that is as many as fill `buf`, or all the rest. Returns the destination.
        """
        if buf is not None and nbytes < 0:
            nbytes = memory_of(buf).nbytes
        source = part(self._native, position, nbytes, "the device buffer")
        if buf is None:
            buf = pa.allocate_buffer(source.nbytes, memory_pool, resizable)
        hr.copy(part(memory_of(buf), 0, source.nbytes, "the destination"), source)
        return buf

    @arrow_errors()
    def copy_from_host(self, data: object, position: int = 0, nbytes: int = -1) -> int:
        """Copy the first `nbytes` of `data`, or all that fit, to `position`; return how many."""
        if nbytes < 0:
            room = part(self._native, position, -1, "the device buffer").nbytes
            nbytes = min(memory_of(data).nbytes, room)
        source = part(memory_of(data), 0, nbytes, "the data")
        target = part(self._native, position, source.nbytes, "the device buffer")
        if 0 < abs(target.address - source.address) < source.nbytes:
            source = self._context.buffer_from_data(source)._native
        if target.address != source.address:
            hr.copy(target, source)
        return source.nbytes

    def copy_from_device(self, buf: CudaBuffer, position: int = 0, nbytes: int = -1) -> int:
        """As `copy_from_host`, from a buffer in any context."""
        return self.copy_from_host(require(buf, CudaBuffer), position, nbytes)

    @arrow_errors()
    def export_for_ipc(self) -> IpcMemHandle:
        """Share the memory for as long as this buffer, its parent, a slice or the result lives."""
        # Exporting again waits again, but the first export is the one that must last.
        fresh = self._native.export_ipc()
        return IpcMemHandle._of(self._exports.setdefault((self.address, self.size), fresh))

    def slice(self, offset: int = 0, length: int | None = None) -> CudaBuffer:
        """Up to `length` bytes from `offset`, or all the rest. Nothing is copied."""
        if length is not None and length < 0:
            raise pa.ArrowInvalid(f"length cannot be negative, and is {length}")
        native = part(self._native, offset, -1, "the device buffer")
        if length is not None and length < native.nbytes:
            native = native.slice(0, length)
        return CudaBuffer._of(native, self._context, self)

    @arrow_errors()
    def to_pybytes(self) -> bytes:
        """A copy of the bytes."""
        return self._native.to_bytes()

    def hex(self) -> bytes:
        """The bytes in upper-case hexadecimal."""
        return self.to_pybytes().hex().upper().encode()

    @arrow_errors()
    def equals(self, other: object) -> bool:
        """Whether memory of any kind holds the same bytes."""
        return self._native == part(memory_of(other), 0, -1, "the data")

    def __eq__(self, other: object) -> bool:
        try:
            return self.equals(other)
        except TypeError:
            return NotImplemented

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            start, stop, step = key.indices(self.size)
            if step != 1:
                raise IndexError("a slice of a buffer cannot have a step")
            return self.slice(start, max(stop - start, 0))
        if not -self.size <= operator.index(key) < self.size:
            raise IndexError(f"the buffer has {self.size} bytes, and so no index {key}")
        return self.slice(key % self.size, 1).to_pybytes()[0]

    def __reduce__(self) -> NoReturn:
        raise TypeError("a CudaBuffer cannot be pickled: use copy_to_host() or export_for_ipc()")

    def __repr__(self) -> str:
        return f"<CudaBuffer address={self.address:#x} size={self.size}>"
