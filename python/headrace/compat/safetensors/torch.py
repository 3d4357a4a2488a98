"""`safetensors.torch`. Tensors go between a file and a CUDA device with no copy on the host."""

from collections.abc import Mapping
from typing import Any

import torch

from headrace import _core, _frameworks, _plain_arrays
from headrace.compat.safetensors import _format, _sharing, safe_open
from headrace.compat.safetensors._sharing import storage_ptr, storage_size

__all__ = [
    "load",
    "load_file",
    "load_model",
    "save",
    "save_file",
    "save_model",
    "storage_ptr",
    "storage_size",
]


def save(tensors: dict[str, torch.Tensor], metadata: Mapping[str, str] | None = None) -> bytes:
    """The bytes of a file that holds these tensors, which must be contiguous and not overlap."""
    stored = {
        name: each._replace(memory=_as_memoryview(each.memory.cpu()))
        for name, each in _stored(tensors).items()
    }
    return _format.to_bytes(stored, metadata)


def save_file(
    tensors: dict[str, torch.Tensor],
    filename: _format.Filename,
    metadata: Mapping[str, str] | None = None,
) -> None:
    """As `save`, to a file, which appears whole and synced or not at all."""
    _format.to_file(_stored(tensors), filename, metadata)


def load(data: bytes) -> dict[str, torch.Tensor]:
    """The tensors of a file that is in memory, on the CPU."""
    maker = _frameworks.TorchMaker("cpu")
    tensors = {}
    for name, stored, memory in _format.from_bytes(data):
        with _format.as_safetensor_error(ValueError):
            tensor = tensors[name] = maker.empty(stored.shape, stored.dtype)
        if memory:
            _as_memoryview(_bytes_of(tensor))[:] = memory
    return tensors


def load_file(
    filename: _format.Filename, device: str | int = "cpu", *, backend: str = "mmap"
) -> dict[str, torch.Tensor]:
    """All the tensors of a file."""
    with safe_open(filename, "pt", device, backend=backend) as file:
        return file.get_tensors()


def save_model(
    model: torch.nn.Module,
    filename: _format.Filename,
    metadata: Mapping[str, str] | None = None,
    force_contiguous: bool = True,
) -> None:
    """Save a model's state, and shared tensors once. The metadata maps the other names to that."""
    state = model.state_dict()
    left_out = _sharing.stand_ins(state)
    tensors = {
        name: tensor.contiguous() if force_contiguous else tensor
        for name, tensor in state.items()
        if name not in left_out
    }
    save_file(tensors, filename, {**left_out, **(metadata or {})} if left_out else metadata)


def load_model(
    model: torch.nn.Module,
    filename: _format.Filename,
    strict: bool = True,
    device: str | int = "cpu",
    *,
    backend: str = "mmap",
) -> tuple[set[str], list[str]]:
    """Load what `save_model` saved, by way of `device`. Gives the missing and unexpected names."""
    tensors = load_file(filename, device, backend=backend)
    left_out = _sharing.stand_ins(model.state_dict(), tensors)
    result = model.load_state_dict(tensors, strict=False)
    absent = set(result.missing_keys)
    missing = absent - left_out.keys()
    unexpected = [*result.unexpected_keys, *(name for name in left_out if name not in absent)]
    if strict and (missing or unexpected):
        lines = [
            f"\n    {kind} key(s) in state_dict: "
            + ", ".join(f'"{name}"' for name in sorted(names))
            for kind, names in (("Missing", missing), ("Unexpected", unexpected))
            if names
        ]
        owner = type(model).__name__
        raise RuntimeError(f"Error(s) in loading state_dict for {owner}:{''.join(lines)}")
    return missing, unexpected


def _stored(tensors: dict[str, torch.Tensor]) -> dict[str, _format.Stored]:
    if not isinstance(tensors, dict):
        raise ValueError(f"tensors must be a dict, not {type(tensors).__name__}")
    for name, tensor in tensors.items():
        if not isinstance(tensor, torch.Tensor):
            raise ValueError(f"{name!r} must be a torch.Tensor, not {type(tensor).__name__}")
        if tensor.layout != torch.strided:
            raise ValueError(f"tensor {name!r} is sparse: use to_dense()")
    if shared := list(_sharing.overlapping(tensors)):
        raise RuntimeError(
            f"Some tensors share memory, and would not once they were loaded: {shared}. "
            "Use save_model, or clone them"
        )
    return {name: _describe(name, tensor) for name, tensor in tensors.items()}


def _describe(name: str, tensor: torch.Tensor) -> _format.Stored:
    if not tensor.is_contiguous():
        raise ValueError(f"tensor {name!r} is non contiguous: use contiguous()")
    dtype, shape = _format.described(str(tensor.dtype).removeprefix("torch."), tensor.shape)
    if not (tensor.is_cuda and torch.version.cuda):
        tensor = tensor.cpu()
    _plain_arrays.require_plain(tensor, f"tensor {name!r}")
    return _format.Stored(dtype, shape, _bytes_of(_plain_arrays.resolved(tensor, None)))


def _bytes_of(contiguous: torch.Tensor) -> torch.Tensor:
    return contiguous.detach().as_strided((contiguous.numel(),), (1,)).view(torch.uint8)


def _as_memoryview(on_host: torch.Tensor) -> memoryview:
    buffer: Any = _core.view(on_host)
    return memoryview(buffer)
