"""Filling a view of some fields, such as `x[["a", "c"]]`, between which its other fields lie."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


@contextmanager
def sparing_gaps(out: Any) -> Iterator[Any]:
    """Gives an array whose elements may be overwritten whole, and whose values then are `out`'s."""
    dtype = getattr(out, "dtype", None)
    if not isinstance(dtype, np.dtype) or not _has_gaps(dtype) or _owns_gaps(out):
        yield out
        return
    if not isinstance(out, np.ndarray):
        raise ValueError("out is a view of some fields, and a load would overwrite the others")
    if not out.flags.writeable:
        raise ValueError("out is read-only")
    whole = np.empty(out.shape, dtype)
    yield whole
    _copy_fields(out, whole)


def _has_gaps(dtype: np.dtype[Any]) -> bool:
    dtype = dtype.base
    if dtype.names is None:
        return False
    fields = [dtype[name] for name in dtype.names]
    return sum(each.itemsize for each in fields) < dtype.itemsize or any(map(_has_gaps, fields))


def _owns_gaps(array: Any) -> bool:
    """Whether its memory was allocated for this very type, so that the gaps are only padding."""
    owner = array if getattr(array, "base", None) is None else array.base
    owns = getattr(getattr(owner, "flags", None), "owndata", False)
    return bool(owns and owner.dtype == array.dtype)


def _copy_fields(to: Any, source: Any) -> None:
    if not _has_gaps(to.dtype):
        to[...] = source
        return
    for name in to.dtype.names:
        _copy_fields(to[name], source[name])
