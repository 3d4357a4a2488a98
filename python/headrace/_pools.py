"""Keeping torch's and CuPy's pools from handing out memory that another stream still uses.

Memory that a transfer has used on a stream is reused only after the work that is queued on that
stream when the memory is freed. The stream is needed until then, so that holds only for one that
can be kept alive. Of a bare handle, only the transfer itself is waited for.
"""

import contextlib
import functools
import os
import sys
import weakref
from collections.abc import Iterable
from typing import Any

from headrace import _core
from headrace._plain_arrays import is_a

_LEGACY, _PER_THREAD = 1, 2
# Enough that streams seldom share one. It is prime, as handles are aligned addresses.
_FOLLOWERS = 7
# An array that lives long must not keep every stream that it has ever met.
_MOST_STREAMS = 8

_torch_streams: dict[int, Any] = {}
"""By handle, those of torch's own streams that have been seen. They are few, and last for ever."""
_owners: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()
"""By handle, the Headrace and CuPy objects whose end destroys a stream."""


def remember_stream(stream: Any, is_new: bool = False) -> None:
    """`is_new` says that it is a Headrace stream that wraps no other."""
    if is_new:
        _owners[stream.handle] = stream
    elif is_a(stream, "cupy.cuda", "Stream") and stream.ptr > _PER_THREAD:
        _owners[stream.ptr] = stream
    # torch gives a stream that it only borrows its handle for an ID.
    elif is_a(stream, "torch.cuda", "Stream") and stream.cuda_stream not in (0, stream.stream_id):
        _torch_streams[stream.cuda_stream] = stream


def note_stream(tensors: list[Any], arrays: list[Any], given: object, stream: _core.Stream) -> None:
    """Called when a transfer of these torch tensors and CuPy arrays is queued on `stream`."""
    remember_stream(given)
    if tensors:
        _record(tensors, stream)
    if arrays and (kept := _kept(stream)):
        for array in arrays:
            whole = array if array.base is None else array.base
            _Pending.of(whole, array.data.ptr, memory=array.data).add(kept)


def _record(tensors: list[Any], stream: _core.Stream) -> None:
    cuda, device = sys.modules["torch"].cuda, stream.context.device
    if stream.handle <= _LEGACY and stream.context == device.context:
        own = cuda.default_stream(device.number)
    else:
        if stream.handle not in _torch_streams:
            remember_stream(cuda.current_stream(device.number))
        own = _torch_streams.get(stream.handle)
    if own is not None:
        for tensor in tensors:
            tensor.record_stream(own)
        return

    # torch would crash if a recorded stream were destroyed, so it gets one that follows this one.
    follower, kept = _follow(stream), _kept(stream)
    for tensor in tensors:
        tensor.record_stream(follower)
        if kept:
            _Pending.of(tensor.untyped_storage(), tensor.data_ptr()).add(kept)


@functools.cache
def _follower(device: int, _number: int) -> tuple[_core.Stream, Any]:
    stream = _core.lasting_stream(device)
    return stream, sys.modules["torch"].cuda.ExternalStream(stream.handle, device)


def _follow(stream: _core.Stream) -> Any:
    """Returns a torch stream that lasts for ever, and waits for what is now queued on `stream`."""
    follower, for_torch = _follower(stream.context.device.number, stream.handle % _FOLLOWERS)
    reached = _core.Event(stream.context)
    reached.record(stream)
    follower.wait(reached)
    return for_torch


_Kept = tuple[_core.Stream, object]
"""A stream, and what keeps it from being destroyed."""


def _kept(stream: _core.Stream) -> _Kept | None:
    if stream.handle <= _LEGACY:
        return _core.Stream.legacy(stream.context), None
    owner = _torch_streams.get(stream.handle, _owners.get(stream.handle))
    # Not the caller's own wrapper, whose `release` would then wait for the array's end.
    return None if owner is None else (_core.Stream.wrap(stream.handle), owner)


class _Pending:
    """The streams that have used a torch storage or a CuPy array, until that is dropped."""

    def __init__(self, user: object, address: int, memory: object) -> None:
        self._key, self._is_torch = id(user), memory is None
        self._streams: dict[int, _Kept] = {}
        self._nothing = _core.Buffer.from_address(address, 1, memory).slice(0, 0)
        self._finalizer = weakref.finalize(user, self._end)
        self._finalizer.atexit = False

    @classmethod
    def of(cls, user: object, address: int, memory: object = None) -> "_Pending":
        """`memory` keeps CuPy's allocation out of its pool."""
        return _pending.get(id(user)) or _pending.setdefault(id(user), cls(user, address, memory))

    def add(self, kept: _Kept) -> None:
        self._streams.pop(kept[0].handle, None)
        self._streams[kept[0].handle] = kept
        for handle in list(self._streams)[:-_MOST_STREAMS]:
            if oldest := self._streams.pop(handle, None):
                self._outlast([oldest])

    def _end(self) -> None:
        _pending.pop(self._key, None)
        self._outlast(self._streams.values())

    def _outlast(self, streams: Iterable[_Kept]) -> None:
        for stream, _ in streams:
            # A stream that is being captured refuses, and after a fork or a fault nothing runs.
            with contextlib.suppress(ValueError, _core.CudaError):
                # A copy of no bytes keeps its memory's owner until the stream gets there.
                _core.copy(self._nothing, self._nothing, stream, after=_core.READY)
                if self._is_torch:
                    _follow(stream)


_pending: dict[int, _Pending] = {}


def torch_streams() -> list[tuple[int, int]]:
    """The devices that torch uses, and the handle of its current stream on each."""
    torch: Any = sys.modules.get("torch")
    count = torch.cuda.device_count() if torch and torch.cuda.is_initialized() else 0
    used = filter(torch._C._cuda_hasPrimaryContext, range(count)) if count else ()
    return [(device, torch.cuda.current_stream(device).cuda_stream) for device in used]


def copying_streams(array: Any) -> list[tuple[int, int]]:
    """The devices and handles of the current streams of whichever framework pinned the array."""
    while is_a(array, "numpy", "ndarray") or isinstance(array, memoryview):
        array = array.obj if isinstance(array, memoryview) else array.base
    if is_a(array, "torch", "Tensor"):
        return torch_streams()
    if is_a(array, "cupy.cuda", "PinnedMemoryPointer"):
        cuda = sys.modules["cupy.cuda"]
        per_thread = os.environ.get("CUPY_CUDA_PER_THREAD_DEFAULT_STREAM", "0") != "0"
        default = _PER_THREAD if per_thread else _LEGACY
        return [(cuda.runtime.getDevice(), cuda.get_current_stream().ptr or default)]
    return []
