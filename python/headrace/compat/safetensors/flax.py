"""`safetensors.flax`. Arrays pass through the host, and JAX puts them on its default device."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from headrace.compat.safetensors import _format, numpy, safe_open

__all__ = ["load", "load_file", "save", "save_file"]


def save(tensors: Mapping[str, jax.Array], metadata: Mapping[str, str] | None = None) -> bytes:
    """The bytes of a file that holds these arrays."""
    return numpy.save(_on_host(tensors), metadata)


def save_file(
    tensors: Mapping[str, jax.Array],
    filename: _format.Filename,
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Write the arrays to a file, which appears whole and synced or not at all."""
    numpy.save_file(_on_host(tensors), filename, metadata)


def load(data: bytes) -> dict[str, jax.Array]:
    """The arrays of a file that is in memory."""
    return {name: jax.numpy.asarray(array) for name, array in numpy.load(data).items()}


def load_file(filename: _format.Filename, *, backend: str = "mmap") -> dict[str, jax.Array]:
    """All the arrays of a file."""
    with safe_open(filename, "flax", backend=backend) as file:
        return file.get_tensors()


def _on_host(arrays: Mapping[str, jax.Array]) -> dict[str, Any]:
    return {name: np.asarray(array) for name, array in arrays.items()}
