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
    """The array or, if it is mostly gaps, a copy that its framework makes in its current stream."""
    if is_a(array, "torch", "Tensor"):
        if (
            array.is_contiguous()
            or reach(array.shape, array.stride()) < _MOST_SPREAD * array.numel()
        ):
            return array
        with _out_of_memory_as_usual():
            return array.detach().contiguous()
    on_gpu = is_a(array, "cupy", "ndarray")
    if not (on_gpu or is_a(array, "numpy", "ndarray")) or array.size == 0:
        return array
    if reach(array.shape, array.strides) < _MOST_SPREAD * array.nbytes:
        return array
    with array.device if on_gpu else contextlib.nullcontext():
        return array.copy()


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
