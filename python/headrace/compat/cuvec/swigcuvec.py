"""Arrays for extensions that SWIG wraps, whose `cuvec` is a `SwigCuVec<T>*` in C++."""

import math
import re
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from headrace.compat.cuvec import _arrays
from headrace.compat.cuvec._arrays import Shape, __author__, __date__, __version__, typecodes
from headrace.compat.cuvec.swvec import _CLASSES, _Raw

__all__ = [
    "RE_SWIG_TYPE",
    "SWIG_TYPES",
    "CuVec",
    "SWIGVector",
    "Shape",
    "__author__",
    "__date__",
    "__version__",
    "asarray",
    "copy",
    "cu_copy",
    "cu_zeros",
    "is_raw_cuvec",
    "is_raw_swvec",
    "ones",
    "ones_like",
    "retarray",
    "typecodes",
    "vec_types",
    "zeros",
    "zeros_like",
]

RE_SWIG_TYPE = re.compile(r"<SwigCuVec_(\w) at 0x[0-9a-f]+>")
"""Matches `str(raw)`, with the letter of its type as the group."""

SWIG_TYPES = {raw.__name__: code for code, raw in _CLASSES.items()}
"""The letter for each name of a raw vector's class."""


def is_raw_cuvec(arr: object) -> bool:
    """Whether this is a `SwigCuVec<T>*`, whichever module made it."""
    return isinstance(arr, _Raw)


def is_raw_swvec(arr: object) -> bool:
    """Whether this is a SWIGVector."""
    return isinstance(arr, SWIGVector)


class SWIGVector:
    """Owns a raw vector: a new one of zeros, or `cuvec`, which then decides type and shape."""

    def __init__(self, typechar: str | None, shape: Shape | None, cuvec: Any = None) -> None:
        if cuvec is None and typechar is not None and shape is not None:
            cuvec = _CLASSES[_arrays.code_of(typechar)]._new(shape)
        if not isinstance(cuvec, _Raw):
            raise TypeError("SWIGVector needs a raw vector, or a type's letter and a shape")
        cuvec._adopt()
        self.cuvec, self.typechar = cuvec, cuvec._code

    @classmethod
    def zeros(cls, shape: Shape, dtype: DTypeLike = "float32") -> "SWIGVector":
        """A vector of zeros."""
        return cls(_arrays.code_of(dtype), shape)

    @classmethod
    def copy(cls, arr: Any) -> "SWIGVector":
        """A vector with the values of `arr`."""
        return cls(None, None, cu_copy(arr).cuvec)

    @classmethod
    def is_instance(cls, arr: object) -> bool:
        """Whether `arr` is of this class."""
        return isinstance(arr, cls)

    is_raw_cuvec = staticmethod(is_raw_cuvec)

    @property
    def shape(self) -> tuple[int, ...]:
        """The extent of each dimension. Setting it cannot change the number of elements."""
        return self.cuvec.shape

    @shape.setter
    def shape(self, shape: Shape) -> None:
        self.cuvec._pointer.shape = np.asarray(self).reshape(shape).shape

    @property
    def address(self) -> int:
        """The address of the first element."""
        return self.cuvec._address()

    @property
    def __array_interface__(self) -> dict[str, Any]:
        dtype = _arrays.DTYPES[self.typechar]
        # The extension that made it may have set the members itself.
        if math.prod(self.shape) * dtype.itemsize > self.cuvec._pointer.nbytes:
            raise ValueError("the vector is smaller than its shape")
        # An empty vector has no address, and NumPy wants one.
        data = (self.address or id(self), False)
        return {"version": 3, "shape": self.shape, "typestr": dtype.str, "data": data}

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return CuVec(self).__cuda_array_interface__

    def __repr__(self) -> str:
        return f"SWIGVector({self.typechar!r}, {self.shape})"

    def __str__(self) -> str:
        # Callers compare this to learn whether two arrays share a vector.
        return f"<{self!r} at {self.address:#x}>"


vec_types = {dtype: partial(SWIGVector, code) for code, dtype in _arrays.DTYPES.items()}


class CuVec(_arrays.Array):
    """A NumPy array in a vector. Make one with `zeros`, `copy` or `asarray`."""

    @staticmethod
    def _allocate(shape: tuple[int, ...], code: str) -> SWIGVector:
        return SWIGVector(code, shape)

    @staticmethod
    def _holder_of(raw: object) -> SWIGVector | None:
        if is_raw_cuvec(raw):
            return SWIGVector(None, None, raw)
        return raw if isinstance(raw, SWIGVector) else None

    @property
    def swvec(self) -> Any:
        """The SWIGVector. A view has none."""
        return self._whole()

    _vec = swvec

    @property
    def cuvec(self) -> Any:
        """The raw vector, to give to an extension. A view has none."""
        return self.swvec.cuvec

    @property
    def shape(self) -> Any:
        """The extent of each dimension. Setting it also reshapes the vector."""
        return super().shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        vars(np.ndarray)["shape"].__set__(self, shape)
        self._reshaped()

    def resize(self, new_shape: Any, *more: int, refcheck: bool = True) -> None:  # type: ignore[override]
        """Give the array and its vector another shape with as many elements. Nothing moves."""
        super().resize(self.reshape(new_shape, *more).shape, refcheck=False)
        self._reshaped()

    def _reshaped(self) -> None:
        if hasattr(self, "swvec"):
            self.swvec.shape = self.shape


_make = _arrays.Makers(CuVec)
cu_zeros, cu_copy, copy = _make.cu_zeros, _make.cu_copy, _make.copy
zeros, ones, zeros_like, ones_like = _make.zeros, _make.ones, _make.zeros_like, _make.ones_like


def asarray(
    arr: Any,
    dtype: DTypeLike | None = None,
    order: _arrays.Order = None,
    ownership: str = "warning",
) -> CuVec:
    """As `copy`, but share a whole CuVec, or take over a raw vector, that has the type and order.

    `ownership` does nothing: taking over a vector that Python already owns is safe.
    """
    return _make.asarray(arr, dtype, order)


def retarray(raw: Any, out: CuVec | None = None) -> CuVec:
    """The result of a function that returns `raw`, and was given the vector of `out`, if any."""
    return asarray(raw) if out is None else out
