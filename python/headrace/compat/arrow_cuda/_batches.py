"""IPC messages on a GPU. A pyarrow without CUDA has no batches or arrays there, so these do."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

import headrace as hr
from headrace import arrow
from headrace.compat.arrow_cuda._buffer import CudaBuffer
from headrace.compat.arrow_cuda._context import Context, Device, MemoryManager
from headrace.compat.arrow_cuda._errors import arrow_errors, require
from headrace.compat.arrow_cuda._files import BufferReader


class Array:
    """A column on a GPU, with those members of `pyarrow.Array` that do not read its values."""

    is_cpu = False
    device_type = Device.device_type

    def __init__(self, column: arrow.Column, data_type: Any, batch: RecordBatch) -> None:
        self._column, self._batch = column, batch
        self.type, self.offset, self.null_count = data_type, column.offset, column.null_count

    def __len__(self) -> int:
        return self._column.length

    def buffers(self) -> list[CudaBuffer | None]:
        """Its own buffers and then its children's, in the order of pyarrow's."""
        context, message = self._batch._context, self._batch._message
        return [
            None if buffer is None else CudaBuffer._of(buffer, context, message)
            for buffer in _buffers(self._column)
        ]


def _buffers(column: arrow.Column) -> Iterator[hr.Buffer | None]:
    # pyarrow keeps a place for the bitmap of nulls, unions and runs, which have none.
    if column.format in ("n", "+r") or column.format.startswith("+u"):
        yield None
    yield from column.buffers
    for child in column.children:
        yield from _buffers(child)


class RecordBatch:
    """A batch on a GPU, with those members of `pyarrow.RecordBatch` that do not read its values."""

    is_cpu = False
    device_type = Device.device_type

    def __init__(
        self, native: arrow.RecordBatch, context: Context, message: CudaBuffer | None = None
    ) -> None:
        self._native, self._context, self._message = native, context, message
        self.schema, self.column_names = native.schema, native.column_names
        self.num_rows, self.num_columns = self.shape = native.num_rows, len(self.column_names)

    def __len__(self) -> int:
        return self.num_rows

    def column(self, i: int | str) -> Array:
        """The column with this index or name."""
        data_type = self.schema.field(i).type
        key = i if isinstance(i, str) else i % self.num_columns
        return Array(self._native.column(key), data_type, self)

    __getitem__ = column

    @property
    def columns(self) -> list[Array]:
        """All the columns."""
        return [self.column(index) for index in range(self.num_columns)]

    @arrow_errors()
    def copy_to(self, destination: Any) -> Any:
        """Copy to a memory manager or device: pyarrow's for the CPU, or that of a Context."""
        if isinstance(destination, Device):
            destination = Context(destination.device_id).memory_manager
        if isinstance(destination, MemoryManager):
            context = destination._context
            return RecordBatch(self._native.copy_to(context._native), context)
        if not isinstance(destination, (pa.MemoryManager, pa.Device)):
            raise TypeError(f"expected a MemoryManager or a Device, not {type(destination)}")
        return self._native.copy_to("cpu").to_pyarrow()

    def __arrow_c_schema__(self) -> object:
        return self._native.__arrow_c_schema__()

    def __arrow_c_device_array__(self, requested_schema: object = None, **kwargs: Any) -> object:
        return self._native.__arrow_c_device_array__(requested_schema, **kwargs)


@arrow_errors()
def serialize_record_batch(batch: object, ctx: Context) -> CudaBuffer:
    """The IPC message of a record batch from any device, in a new buffer."""
    return CudaBuffer._of(arrow.serialize_record_batch(batch, require(ctx, Context)._native), ctx)


def read_message(source: CudaBuffer | BufferReader, pool: Any = None) -> Any:
    """The next IPC message, as a `pyarrow.ipc.Message` on the host. `pool` is not used."""
    reader = source if isinstance(source, BufferReader) else BufferReader(source)
    return pa.ipc.read_message(reader)


@arrow_errors()
def read_record_batch(
    buffer: CudaBuffer, schema: Any, *, dictionary_memo: Any = None, pool: Any = None
) -> RecordBatch:
    """Read the IPC message at the start of `buffer`, as columns that are views of it."""
    context = require(buffer, CudaBuffer).context
    try:
        return RecordBatch(arrow.read_record_batch(buffer._native, schema), context, buffer)
    except ValueError:
        pass
    # Only pyarrow can see into a memo of dictionaries. For bad data, it raises what callers catch.
    host = pa.ipc.read_record_batch(buffer.copy_to_host(memory_pool=pool), schema, dictionary_memo)
    host.validate()
    return RecordBatch(arrow.RecordBatch.from_arrow(host).copy_to(context._native), context)
