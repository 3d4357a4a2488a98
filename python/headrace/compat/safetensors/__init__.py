"""The interface of safetensors 0.8. `.torch`, `.numpy` and `.flax` are as its modules are.

A file's name may also be any URL that `headrace.open` takes.
"""

from headrace.compat.safetensors._format import (
    SafetensorError,
    TensorSpec,
    deserialize,
    serialize,
    serialize_file,
)
from headrace.compat.safetensors._open import safe_open

__all__ = [
    "SafetensorError",
    "TensorSpec",
    "deserialize",
    "safe_open",
    "serialize",
    "serialize_file",
]

__version__ = "0.8.0"
