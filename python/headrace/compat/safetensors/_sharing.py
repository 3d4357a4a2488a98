"""Which of a state dict's torch tensors share memory, and which name stands for them in a file."""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping

import torch

from headrace import _snapshot


def storage_ptr(tensor: torch.Tensor) -> int:
    """The address of the tensor's storage, or 0 if it has none."""
    try:
        return int(tensor.untyped_storage().data_ptr())
    except RuntimeError:
        return 0


def storage_size(tensor: torch.Tensor) -> int:
    """The bytes of the tensor's storage."""
    return int(tensor.untyped_storage().nbytes())


def overlapping(tensors: Mapping[str, torch.Tensor]) -> Iterator[list[str]]:
    """Each set of several tensors whose bytes reach into one another's, with its names sorted."""
    by_storage = defaultdict(list)
    for name, tensor in tensors.items():
        if isinstance(tensor, torch.Tensor) and tensor.numel() and (address := storage_ptr(tensor)):
            by_storage[tensor.device, address].append((*_bounds(tensor), name))
    for spans in by_storage.values():
        sets: list[list[str]] = []
        reach = 0
        for start, end, name in sorted(spans):
            if start >= reach:
                sets.append([])
            sets[-1].append(name)
            reach = max(reach, end)
        yield from (sorted(names) for names in sets if len(names) > 1)


def stand_ins(tensors: Mapping[str, torch.Tensor], stored: Container[str] = ()) -> dict[str, str]:
    """For each name that a file leaves out, the one with its bytes, preferably in `stored`."""
    found = {}
    for names in overlapping(tensors):
        whole = [name for name in names if _covers_storage(tensors[name])]
        if not whole:
            raise RuntimeError(
                f"the tensors {names} share memory, and none of them covers all of it, so none can "
                "be stored for the others: clone them"
            )
        kept = next((name for name in whole if name in stored), whole[0])
        found.update({name: kept for name in names if name != kept})
    return found


def _bounds(tensor: torch.Tensor) -> tuple[int, int]:
    start = int(tensor.storage_offset())
    end = start + _snapshot.reach(tensor.shape, tensor.stride()) + 1
    return start * tensor.element_size(), end * tensor.element_size()


def _covers_storage(tensor: torch.Tensor) -> bool:
    size = storage_size(tensor)
    return tensor.nbytes == size and _bounds(tensor) == (0, size)
