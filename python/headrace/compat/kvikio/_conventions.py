"""How KvikIO takes its arguments, and which exceptions its callers expect."""

import functools
import operator
import os
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import headrace as hr
from headrace._core import InMemoryOrder
from headrace._types import Path

_P = ParamSpec("_P")
_T = TypeVar("_T")

_DLPACK_CUDA, _DLPACK_MANAGED = 2, 13


def runtime_errors(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Makes failures of storage RuntimeError, with the native exception as the cause."""

    @functools.wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        try:
            return function(*args, **kwargs)
        except (OSError, EOFError) as error:
            raise RuntimeError(getattr(error, "strerror", None) or str(error)) from error

    return call


def integer(value: Any, name: str) -> int:
    """Floats are cut, so that a size may be written as 1e6 or n / 2."""
    try:
        return int(value) if isinstance(value, float) else operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}") from None


def unsigned(value: Any, name: str) -> int:
    number = value if type(value) is int else integer(value, name)
    if not 0 <= number < 1 << 64:
        raise OverflowError(f"{name} must be from 0 to 2**64 - 1, not {number}")
    return number


def positive(value: Any, name: str) -> int:
    if (number := unsigned(value, name)) == 0:
        raise ValueError(f"{name} must be at least 1")
    return number


def native_mode(flags: str) -> str:
    """Letters after the first, such as "b", mean nothing."""
    text = str(flags)
    if not text.startswith(("r", "w")):
        advice = ": to append, write at the file's size with 'r+'" if text.startswith("a") else ""
        raise ValueError(f"flags must be 'r', 'r+', 'w' or 'w+', not {flags!r}{advice}")
    return text[0] + ("+" if "+" in text else "")


def local_path(file: Path) -> str:
    """A spelling that the native calls cannot take for a URL."""
    path = os.fsdecode(file)
    return os.path.join(".", path) if "://" in path else path


def descriptor_path(descriptor: int) -> str:
    return f"/proc/self/fd/{descriptor}"


def view(buf: Any) -> hr.Buffer:
    """KvikIO takes C- and Fortran-contiguous arrays, and moves their bytes as they lie."""
    return hr.view(InMemoryOrder(buf))


def length(buf: Any) -> int:
    if type(buf) in (bytes, bytearray):
        return len(buf)
    # A view would make the legacy stream wait for the array's, so it is the last resort.
    nbytes = getattr(buf, "nbytes", None)
    return nbytes if type(nbytes) is int else view(buf).nbytes


def extent(buf: Any, size: int | None, start: int = 0) -> int:
    """The bytes to move, which must lie inside the buffer from `start` on."""
    whole = length(buf)
    wanted = whole if size is None else unsigned(size, "size")
    if start + wanted > whole:
        raise ValueError(f"bytes [{start}, {start + wanted}) do not fit in a buffer of {whole}")
    return wanted


def on_device(buf: Any) -> bool:
    locate = getattr(buf, "__dlpack_device__", None)
    if locate is not None and locate()[0] in (_DLPACK_CUDA, _DLPACK_MANAGED):
        return True
    return hasattr(buf, "__cuda_array_interface__")
