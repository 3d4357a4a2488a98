"""What the bindings need from Python to keep a torch storage's memory, and to tell autograd."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

from headrace import _core

torch: Any = importlib.import_module("torch")


def sample_storages() -> tuple[Any, Any]:
    """One with a block of its own and one with another's, to check where torch has its fields."""
    foreign = torch.frombuffer(bytearray(24), dtype=torch.uint8).untyped_storage()
    return torch.UntypedStorage(40, device="cpu"), foreign


def is_in_shared_memory(storage: Any) -> bool:
    return bool(storage.device.type == "cpu" and storage.is_shared())


@functools.cache
def watch_hand_overs() -> None:
    """Two methods move a block to another owner, which must get it with its context."""
    for name, for_good in (("_share_cuda_", True), ("_swap_data_ptr_", False)):
        if method := getattr(torch.UntypedStorage, name, None):
            setattr(torch.UntypedStorage, name, _handing_over(method, for_good))


def _handing_over(method: Callable[..., Any], for_good: bool) -> Callable[..., Any]:
    @functools.wraps(method)
    def hand_over(*arguments: Any, **keywords: Any) -> Any:
        for argument in arguments:
            if isinstance(argument, torch.UntypedStorage):
                _core.torch_block_prepare_hand_over(argument, for_good)
        return method(*arguments, **keywords)

    return hand_over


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
