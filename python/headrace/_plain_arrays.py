"""Telling the arrays whose memory is their value from those of which a file would hold a part."""

import sys
from typing import Any


def is_a(array: object, module: str, name: str) -> bool:
    """Whether it is of that class, without importing the module."""
    return isinstance(array, getattr(sys.modules.get(module), name, ()))


def refuse_mask(array: object, subject: str) -> None:
    """Raises ValueError, which calls the array `subject`, if it is a masked array."""
    if is_a(array, "numpy.ma", "MaskedArray"):
        raise ValueError(f"{subject} has a mask, which would be lost: use its data or filled()")


def require_plain(array: Any, subject: str) -> None:
    """Raises ValueError, which calls the array `subject`, unless it is only its elements."""
    refuse_mask(array, subject)
    if is_a(array, "torch", "Tensor") and (problem := _torch_problem(array)):
        raise ValueError(f"{subject} {problem}")
    if isinstance(array, list | tuple):
        for item in array:
            if not isinstance(item, int | float):
                require_plain(item, "an item")


def resolved(array: Any, after: object) -> Any:
    """The array, or a copy if it is one that torch has yet to conjugate or negate.

    The copy is made on torch's current stream. A call with `after` would not wait for that, so it
    gets the view, which it refuses.
    """
    if after is None and is_a(array, "torch", "Tensor") and (array.is_conj() or array.is_neg()):
        if array.is_cpu and array.is_pinned():
            sys.modules["torch"].cuda.current_stream().synchronize()  # It may be filling the view.
        return array.detach().resolve_conj().resolve_neg()
    return array


def _torch_problem(tensor: Any) -> str | None:
    torch = sys.modules["torch"]
    if torch.nn.parameter.is_lazy(tensor):
        return "belongs to a lazy module that has not run yet"
    if tensor.is_nested:
        return "is a nested tensor: use the tensors of its unbind()"
    if tensor.layout != torch.strided:
        return f"has the layout {tensor.layout}: use to_dense()"
    if tensor.is_quantized:
        return "is quantised, and the format has no scales: use dequantize()"
    if tensor.is_meta:
        return "is on the meta device, and so has no memory"
    if tensor.numel() and not _has_memory(tensor):
        return (
            f"is a {type(tensor).__name__} with no memory of its own: its storage was freed or "
            "shrunk, or it wraps other tensors, as a DTensor does its to_local()"
        )
    return None


def _has_memory(tensor: Any) -> bool:
    """Whether its storage reaches its last element. torch would copy it without asking that."""
    last = tensor.storage_offset()
    if tensor.is_contiguous():
        last += tensor.numel() - 1
    else:
        axes = zip(tensor.shape, tensor.stride(), strict=True)
        last += sum((extent - 1) * stride for extent, stride in axes)
    try:
        storage = tensor.untyped_storage()
        return bool(storage.data_ptr() and last * tensor.element_size() < storage.nbytes())
    except RuntimeError:
        return False
