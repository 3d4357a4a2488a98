"""Transfers of a part of a buffer, and their futures."""

from typing import Any, NamedTuple

import headrace as hr
from headrace._core import InMemoryOrder
from headrace.compat.kvikio._conventions import length, on_device, runtime_errors, view


class IOFuture:
    """A transfer in flight. It keeps its buffer and file alive, and dropping it never waits."""

    __slots__ = ("_future",)

    def __init__(self, handle: hr.Future | int) -> None:
        """A transfer that is already done has only its number of bytes."""
        self._future = handle

    @runtime_errors
    def get(self) -> int:
        """Wait, then return the bytes moved or raise RuntimeError. May be called again."""
        return self._future if isinstance(self._future, int) else self._future.result()

    def done(self) -> bool:
        """Whether `get` would return or raise at once."""
        return isinstance(self._future, int) or self._future.done()


class IOFutureStream:
    """A transfer in a CUDA stream. It keeps its buffer and file alive, and may be dropped."""

    __slots__ = ("_future",)

    def __init__(self, handle: hr.StreamFuture) -> None:
        self._future = handle

    @runtime_errors
    def check_bytes_done(self) -> int:
        """Synchronise the stream, then return the bytes moved or raise RuntimeError."""
        return self._future.check_bytes_done()


class Piece(NamedTuple):
    """`size` bytes at `offset` in the file and at `start` in the buffer."""

    file: hr.File
    buf: Any
    size: int
    offset: int
    start: int = 0

    def reading(self) -> hr.Batch:
        return hr.Batch().read_ranges(*self._ranges())

    def writing(self) -> hr.Batch:
        return hr.Batch().write_ranges(*self._ranges())

    # The blocking native calls save a small transfer the trip to another thread.
    def read(self) -> int:
        if (memory := self._memory()) is None:
            return self.reading().submit().result()
        if (count := self.file.read(memory, self.offset)) < self.size:
            raise EOFError(
                f"cannot read bytes [{self.offset}, {self.offset + self.size}) of "
                f"'{self.file.location}': it has only {count} of them"
            )
        return count

    def write(self) -> int:
        if (memory := self._memory()) is None:
            return self.writing().submit().result()
        return self.file.write(memory, self.offset)

    def _memory(self) -> Any:
        """None for a part of device memory, as a slice would forget its producer's stream."""
        if self.size == length(self.buf):
            return InMemoryOrder(self.buf)
        return None if on_device(self.buf) else view(self.buf).slice(self.start, self.size)

    def _ranges(self) -> tuple[hr.File, Any, list[int], list[int], list[int]]:
        # Nothing can be read from anywhere, even beyond the end.
        offset = self.offset if self.size else 0
        return self.file, InMemoryOrder(self.buf), [offset], [self.size], [self.start]
