"""What a snapshot needs from the frameworks: their current streams, their pools, compact views."""

import contextlib
import functools
import sys
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from headrace import _core, _frameworks, _pools
from headrace._plain_arrays import is_a

# A view is copied with the gaps between its elements, unless that takes this many times its bytes.
_MOST_SPREAD = 2


def check_kind(kind: object) -> None:
    if kind not in ("host", "device"):
        raise ValueError(f"snapshot must be 'host' or 'device', not {kind!r}")


def take(
    snapshot: _core.Snapshot, kind: str, arrays: Collection[Any] = (), stream: object = None
) -> None:
    """Copy the sources as they are now. `arrays` are those that are not torch's storages."""
    streams = _pools.torch_streams()
    allocate = None
    if kind == "device":
        # Only a pool whose current stream the snapshot waits for has memory that is ready.
        pools = {device: "torch" for device, _ in streams}
        pools |= {each.device.id: "cupy" for each in arrays if is_a(each, "cupy", "ndarray")}
        allocate = functools.partial(_allocate, pools)
    snapshot.take(streams, stream, allocate, at_once=not _have_known_streams(arrays))


def reach(shape: Sequence[int], strides: Sequence[int]) -> int:
    """The distance from the lowest element to the highest, in the unit of the strides."""
    return sum((extent - 1) * abs(stride) for extent, stride in zip(shape, strides, strict=True))


def compact(array: Any) -> Any:
    """The array or, if it is mostly gaps, a copy that its framework makes in its current stream.

    A copy on the host waits for no stream, so memory that one may be filling stays as it is.
    """
    if is_a(array, "torch", "Tensor"):
        spread = not array.is_contiguous() and _is_spread(array, array.stride(), array.numel())
        if spread and (not array.is_cpu or _core.is_pageable(array.data_ptr())):
            with _out_of_memory_as_usual():
                return array.detach().contiguous()
    elif is_a(array, "cupy", "ndarray"):
        if _is_spread(array, array.strides, array.nbytes):
            with array.device:
                return array.copy()
    elif is_a(array, "numpy", "ndarray"):
        spread = _is_spread(array, array.strides, array.nbytes)
        if spread and _core.is_pageable(array.ctypes.data):
            return array.copy()
    return array


def _is_spread(array: Any, strides: Sequence[int], size: int) -> bool:
    """`size` is in the unit of the strides."""
    return size != 0 and reach(array.shape, strides) >= _MOST_SPREAD * size


def _have_known_streams(arrays: Collection[Any]) -> bool:
    """JAX and the other producers of DLPack tell no stream that could be held back."""
    known = (("torch", "Tensor"), ("cupy", "ndarray"), ("numpy", "ndarray"))
    of_each_type = {type(array): array for array in arrays}.values()
    return all(
        isinstance(array, _core.Buffer | bytes | bytearray | memoryview)
        or any(is_a(array, *name) for name in known)
        for array in of_each_type
    )


def _allocate(pools: dict[int, str], device: int, size: int) -> object:
    if device not in pools:
        return None
    with _out_of_memory_as_usual():
        return _frameworks.maker(pools[device], f"cuda:{device}").empty((size,), "uint8")


@contextlib.contextmanager
def _out_of_memory_as_usual() -> Iterator[None]:
    """torch's error for a full GPU is no MemoryError."""
    try:
        yield
    except getattr(sys.modules.get("torch.cuda"), "OutOfMemoryError", ()) as error:
        raise MemoryError(f"cannot take a snapshot: {error}") from None
