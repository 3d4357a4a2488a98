"""The elements that a rank wants of a stored tensor, and those of them in a range of the file."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

# Storage gives a shorter gap along with its neighbours: a disk by reading ahead, and a server
# because one request is cheaper than two.
_WIDEST_GAP_READ = 64 << 10


class Box(NamedTuple):
    """A strided array in a file, and its place in memory. Offsets and strides are bytes.

    The file's strides are positive and descend, as a part of a row-major tensor's do.
    """

    shape: tuple[int, ...]
    file_offset: int
    file_strides: tuple[int, ...]
    memory_offset: int
    memory_strides: tuple[int, ...]
    element_size: int
    """In the file."""
    cast: tuple[str, str] | None
    rows: Any = None
    """For a gather, an array of indices into the first dimension in the file."""
    positions: Any = None
    """Where each of those rows goes, in the first dimension in memory."""

    @property
    def file_bytes(self) -> int:
        shape = self.shape if self.rows is None else (len(self.rows), *self.shape[1:])
        return math.prod(shape) * self.element_size

    def bounds(self) -> tuple[int, int]:
        """The range of the file from its first element to its last."""
        if self.rows is None:
            return self.file_offset, self.file_offset + self._extent(0)
        starts = self.file_offset + self.rows * self.file_strides[0]
        return int(starts.min()), int(starts.max()) + self._extent(1)

    def cost(self) -> int:
        """About how many bytes storage has to deliver for it."""
        cost = self.element_size
        for axis in reversed(range(self.rows is not None, len(self.shape))):
            length, stride = self.shape[axis], self.file_strides[axis]
            cost += (length - 1) * (stride if stride - cost <= _WIDEST_GAP_READ else cost)
        if self.rows is None:
            return cost
        steps = np.diff(np.unique(self.rows)) * self.file_strides[0]
        return cost + int(np.where(steps - cost <= _WIDEST_GAP_READ, steps, cost).sum())

    def is_plain(self) -> bool:
        """Whether it is one run of bytes, the same on both sides."""
        return (
            self.cast is None
            and self.rows is None
            and self.file_strides == self.memory_strides
            and self._extent(0) == self.file_bytes
        )

    def within(self, start: int, end: int) -> Iterator["Box"]:
        """Boxes that hold just its elements in that range, whose ends lie between elements."""
        low, high = self.bounds()
        if start <= low and high <= end:
            yield self
        elif low < end and start < high:
            yield from (self._cut if self.rows is None else self._cut_gather)(start, end)

    def _cut(self, start: int, end: int) -> Iterator["Box"]:
        length, stride = self.shape[0], self.file_strides[0]
        first = max(0, -((self.file_offset - start) // stride))
        stop = min(length, (end - self.file_offset - self._extent(1)) // stride + 1)
        if first < stop:
            yield self._moved(first, first)._replace(shape=(stop - first, *self.shape[1:]))
        for row in {first - 1, stop}:
            if 0 <= row < length:
                yield from self._row(row, row).within(start, end)

    def _cut_gather(self, start: int, end: int) -> Iterator["Box"]:
        lows = self.file_offset + self.rows * self.file_strides[0]
        highs = lows + self._extent(1)
        inside = (start <= lows) & (highs <= end)
        if inside.any():
            yield self._replace(rows=self.rows[inside], positions=self.positions[inside])
        cut = (lows < end) & (start < highs) & ~inside
        for row, position in zip(self.rows[cut], self.positions[cut], strict=True):
            yield from self._row(int(row), int(position)).within(start, end)

    def _extent(self, first_axis: int) -> int:
        axes = zip(self.shape[first_axis:], self.file_strides[first_axis:], strict=True)
        return self.element_size + sum((length - 1) * stride for length, stride in axes)

    def _moved(self, row: int, position: int) -> "Box":
        return self._replace(
            file_offset=self.file_offset + row * self.file_strides[0],
            memory_offset=self.memory_offset + position * self.memory_strides[0],
        )

    def _row(self, row: int, position: int) -> "Box":
        return self._moved(row, position)._replace(
            shape=self.shape[1:],
            file_strides=self.file_strides[1:],
            memory_strides=self.memory_strides[1:],
            rows=None,
            positions=None,
        )


def box_of(move: Sequence[Any]) -> Box:
    """From the form that `_core.LoadPlan` gives, in which the file's strides may be negative."""
    shape, file_offset, file_strides, memory_offset, memory_strides, size, cast, rows = move
    file_strides, memory_strides = list(file_strides), list(memory_strides)
    for axis, stride in enumerate(file_strides):
        if stride < 0:
            file_offset += (shape[axis] - 1) * stride
            memory_offset += (shape[axis] - 1) * memory_strides[axis]
            file_strides[axis], memory_strides[axis] = -stride, -memory_strides[axis]
    box = Box(
        tuple(shape),
        file_offset,
        tuple(file_strides),
        memory_offset,
        tuple(memory_strides),
        size,
        cast,
    )
    return box._replace(rows=np.array(rows), positions=np.arange(len(rows))) if rows else box
