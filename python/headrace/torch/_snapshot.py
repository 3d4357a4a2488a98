"""Copies of torch's tensors on the host, as they were at one moment."""

from collections.abc import Sequence

import torch

from headrace import _core, _plain_arrays, _snapshot


class TensorSnapshot:
    """Takes strided tensors from the host and from GPUs, which may change as soon as it is made.

    Its memory is kept for the next snapshot once it and its tensors are gone.
    """

    def __init__(self, tensors: Sequence[torch.Tensor], snapshot: str = "host") -> None:
        _snapshot.check_kind(snapshot)
        sources = [_source(tensor) for tensor in tensors]
        self._forms = [(tensor.dtype, tensor.shape, tensor.stride()) for tensor in sources]
        self._copies = _core.Snapshot.of_storages(
            [tensor.untyped_storage() for tensor in sources], [_range(tensor) for tensor in sources]
        )
        _snapshot.take(self._copies, snapshot)

    def wait(self) -> None:
        self._copies.wait()

    def done(self) -> bool:
        return self._copies.done()

    def tensors(self) -> list[torch.Tensor]:
        """On the host, each with a storage of its own. They hold their values after `wait`."""
        return [
            torch.frombuffer(buffer, dtype=dtype).as_strided(shape, strides)
            if buffer.nbytes
            else torch.empty(shape, dtype=dtype, device="cpu")
            for buffer, (dtype, shape, strides) in zip(
                self._copies.buffers(), self._forms, strict=True
            )
        ]


def _source(tensor: torch.Tensor) -> torch.Tensor:
    if not (tensor.is_cpu or (tensor.is_cuda and not torch.version.hip)):
        tensor = tensor.detach().cpu()
    if tensor.is_conj() or tensor.is_neg() or not tensor.is_contiguous():
        # torch would copy from a storage that has been freed.
        _plain_arrays.require_plain(tensor, "a tensor")
        tensor = _snapshot.compact(_plain_arrays.resolved(tensor, None))
    return tensor


def _range(tensor: torch.Tensor) -> tuple[int, int]:
    """The offset and the size of the bytes in its storage that hold its elements."""
    size = tensor.nbytes
    if size == 0:
        return 0, 0
    if not tensor.is_contiguous():
        size = (_snapshot.reach(tensor.shape, tensor.stride()) + 1) * tensor.itemsize
    return int(tensor.storage_offset()) * tensor.itemsize, size
