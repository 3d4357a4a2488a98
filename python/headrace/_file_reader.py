"""A File as an `io` object."""

from __future__ import annotations

import errno
import io
import operator
import sys
from typing import NoReturn

from headrace import _core

# `readline` peeks once for each line, so this much is copied for each.
_PEEK_BYTES = 512
_READ1_BYTES = 64 << 10


class FileReader(io.BufferedIOBase):
    """A seekable binary file object with read-ahead, from `File.reader`.

    Every byte is of the version that the file had when the reader was made. A read that would
    need another raises OSError (ESTALE).
    """

    mode = "rb"

    def __init__(self, file: _core.File, cache_bytes: int) -> None:
        self._native = _core.FileReader(file, cache_bytes)
        self.name = file.location

    @property
    def _open(self) -> _core.FileReader:
        if self.closed:
            raise ValueError(f"cannot use {self.name!r}: the reader is closed")
        return self._native

    def readable(self) -> bool:
        """Always true."""
        return True

    def seekable(self) -> bool:
        """Always true."""
        return True

    def tell(self) -> int:
        """The position in bytes."""
        return self._open.tell()

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        """Move to a position, which may lie beyond the end, and return it."""
        native = self._open
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: native.tell(), io.SEEK_END: native.size()}
        if whence not in origins:
            raise ValueError(f"whence must be 0, 1 or 2, not {whence!r}")
        position = origins[whence] + operator.index(offset)
        if position < 0:  # As for a real file, which is how zipfile knows a short one.
            raise OSError(errno.EINVAL, "cannot seek to before the start", self.name)
        native.seek(position)
        return position

    def read(self, size: int | None = -1, /) -> bytes:
        """The next `size` bytes, or all the rest. They are fewer only at the end."""
        most = sys.maxsize if size is None or size < 0 else min(operator.index(size), sys.maxsize)
        return self._open.next_bytes(most, moves=True)

    def read1(self, size: int = -1, /) -> bytes:
        """As `read`, but without a size it gives only a little."""
        return self.read(_READ1_BYTES if size < 0 else size)

    def readinto(self, out: object, /) -> int:
        """Fill memory of any kind with the next bytes, and return their number."""
        return self._open.read_into(out)

    def peek(self, size: int = 0, /) -> bytes:
        """At least the next `size` bytes, if there are as many, without moving."""
        return self._open.next_bytes(max(size, _PEEK_BYTES), moves=False)

    def close(self) -> None:
        """Drop the cache, and let go of the file without closing it."""
        if hasattr(self, "_native"):
            self._native.close()
        super().close()

    def __reduce__(self) -> NoReturn:
        # A shallow copy would share the position, and close both when either is dropped.
        raise TypeError("a FileReader cannot be copied or pickled: pass its File instead")
