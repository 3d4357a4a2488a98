"""Keeping a torch storage's memory for a transfer when Python resizes or shares that storage.

torch frees a storage's old block whatever refers to the storage. So while a block is in use here,
its storage object has `METHODS` in place of its own, which first give the block another owner.
"""

import enum
import functools
import importlib
from collections.abc import Callable
from typing import Any

from headrace import _core

torch: Any = importlib.import_module("torch")


class Fate(enum.IntEnum):
    """As `WatchedBlock::Fate` in the bindings."""

    IN_PLACE = 0
    DISCARDED = 1
    REPLACED = 2
    LOST = 3


def _resize(storage: Any, size: Any) -> Any:
    def resize() -> Any:
        return storage if size == storage.nbytes() else type(storage).resize_(storage, size)

    valid = isinstance(size, int) and size >= 0 and storage.resizable()
    if not (valid and _core.torch_block_is_watched(storage)):
        return type(storage).resize_(storage, size)
    return storage if size == storage.nbytes() else _keeping_block(storage, size, resize)


def _share(name: str, storage: Any) -> Any:
    def share() -> Any:
        return getattr(type(storage), name)(storage)

    moves = storage.device.type == "cpu" and not storage.is_shared()
    if not (moves and _core.torch_block_is_watched(storage)):
        return share()
    return _keeping_block(storage, storage.nbytes(), share)


def _keeping_block(storage: Any, size: int, change: Callable[[], Any]) -> Any:
    """Calls `change`, which leaves the storage with a new block of `size` bytes."""
    fate = Fate.REPLACED if size else Fate.DISCARDED
    if hasattr(storage, "_swap_data_ptr_"):
        _swap_for_a_copy(storage, size, fate)
        return change()
    keeper = _lazy_clone(storage) if _lazy_clones_survive_resizing() else None
    _core.torch_block_set_fate(storage, Fate.LOST if keeper is None else fate, keeper)
    try:
        return change()
    except BaseException:
        _core.torch_block_set_fate(storage, Fate.IN_PLACE, None)
        raise


def _swap_for_a_copy(storage: Any, size: int, fate: Fate) -> None:
    # `new` keeps the allocator, which may be that of pinned memory, but crashes if there is none.
    has_host_allocator = storage.device.type == "cpu" and storage.resizable()
    keeper = storage.new() if has_host_allocator else torch.UntypedStorage(0, device=storage.device)
    _core.torch_block_set_fate(storage, fate, keeper)
    keeper._swap_data_ptr_(storage)
    try:
        type(storage).resize_(storage, size)
    except BaseException:
        storage._swap_data_ptr_(keeper)
        _core.torch_block_set_fate(storage, Fate.IN_PLACE, None)
        raise
    if common := min(size, keeper.nbytes()):
        storage[:common].copy_(keeper[:common])


def _lazy_clone(storage: Any) -> Any:
    """A tensor that shares the block until one is written. None for pinned or foreign memory."""
    try:
        return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)._lazy_clone()
    except (AttributeError, RuntimeError):
        return None


@functools.cache
def _lazy_clones_survive_resizing() -> bool:
    """In some versions, a storage that is resized after a lazy clone can never be written again."""
    storage = torch.UntypedStorage(1, device="cpu")
    keeper = _lazy_clone(storage)
    try:
        storage.resize_(2).fill_(0)
    except RuntimeError:
        return False
    return keeper is not None


METHODS: dict[str, Callable[..., Any]] = {
    "resize_": _resize,
    "_share_fd_cpu_": functools.partial(_share, "_share_fd_cpu_"),
    "_share_filename_cpu_": functools.partial(_share, "_share_filename_cpu_"),
}


def _raise_each_version(tensors: tuple[Any, ...]) -> None:
    """For an older torch, by changing no elements in place."""
    for tensor in tensors:
        if not tensor.is_inference():
            tensor.detach().as_strided((0,), (1,)).zero_()


def _version_raiser() -> Callable[[tuple[Any, ...]], None]:
    # In recent versions it takes many tensors at once, and passes over inference tensors.
    try:
        direct: Callable[[tuple[Any, ...]], None] = torch.autograd.graph.increment_version
        direct(())
    except (AttributeError, RuntimeError, TypeError):
        return _raise_each_version
    return direct


raise_versions = _version_raiser()
