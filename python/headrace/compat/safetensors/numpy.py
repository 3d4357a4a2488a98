"""`safetensors.numpy`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from headrace import _frameworks, _plain_arrays
from headrace.compat.safetensors import _format, safe_open

__all__ = ["load", "load_file", "save", "save_file"]

_Array = np.ndarray[Any, Any]


def save(tensor_dict: Mapping[str, _Array], metadata: Mapping[str, str] | None = None) -> bytes:
    """The bytes of a file that holds these arrays."""
    return _format.to_bytes(_stored(tensor_dict), metadata)


def save_file(
    tensor_dict: Mapping[str, _Array],
    filename: _format.Filename,
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Write the arrays to a file, which appears whole and synced or not at all."""
    _format.to_file(_stored(tensor_dict), filename, metadata)


def load(data: bytes) -> dict[str, _Array]:
    """The arrays of a file that is in memory."""
    maker = _frameworks.NumPyMaker("cpu")
    with _format.as_safetensor_error(ValueError):
        return {
            name: np.ndarray(tensor.shape, maker.numpy_dtype(tensor.dtype), bytearray(memory))
            for name, tensor, memory in _format.from_bytes(data)
        }


def load_file(filename: _format.Filename, *, backend: str = "mmap") -> dict[str, _Array]:
    """All the arrays of a file."""
    with safe_open(filename, "np", backend=backend) as file:
        return file.get_tensors()


def _stored(arrays: Mapping[str, _Array]) -> dict[str, _format.Stored]:
    stored = {}
    for name, array in arrays.items():
        _plain_arrays.refuse_mask(array, f"tensor {name!r}")
        dtype, shape = _format.described(array.dtype.name, array.shape)
        little = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
        memory = np.ascontiguousarray(array, little).reshape(-1).view(np.uint8)
        stored[name] = _format.Stored(dtype, shape, memory)
    return stored
