"""Arrays that lie in random ways in guarded memory of any kind, and what a cast must give."""

import numpy as np
import pytest

import headrace as hr
from npy_samples import pick

ml_dtypes = pytest.importorskip("ml_dtypes")

FLOATS = [np.dtype(each) for each in ("f8", "f4", "f2", ml_dtypes.bfloat16)]
INTEGERS = [np.dtype(kind + size) for kind in "iu" for size in "1248"]
GUARD = 0xA5


def cast(array, dtype):
    """As torch does it: the 16-bit floats are reached by way of float32."""
    if array.dtype.name == dtype.name:
        return array.astype(dtype)
    with np.errstate(all="ignore"):
        return (array.astype("f4") if dtype.itemsize == 2 else array).astype(dtype)


def without_nan_payloads(array):
    if array.dtype not in FLOATS:
        return array
    with np.errstate(all="ignore"):
        return np.where(np.isnan(array), np.array(np.nan, array.dtype), array)


def random_values(random, dtype, shape):
    """Any bits, or for floats also numbers that the narrower types can nearly hold."""
    if dtype in FLOATS and random.random() < 0.5:
        values = random.standard_normal(shape) * 10.0 ** random.integers(-8, 5, shape)
        with np.errstate(all="ignore"):
            return np.asarray(values).astype(dtype)
    data = bytearray(random.bytes(int(np.prod(shape)) * dtype.itemsize))
    return np.ndarray(shape, dtype, data)


class Placed:
    """`array` is for Headrace. `mirror` lies alike in host memory, and says what it should hold."""

    def __init__(self, random, shape, dtype, device, broadcast=False):
        strides, reach = [0] * len(shape), dtype.itemsize + pick(random, [0] * 7 + [1])
        plain = random.random() < 0.3
        for axis in range(len(shape))[::-1] if plain else random.permutation(len(shape)):
            step = reach if plain else reach * pick(random, [1, 1, 1, 2, 3])
            strides[axis] = step if plain else step * pick(random, [1, 1, 1, -1])
            if broadcast and random.random() < 0.1:
                strides[axis] = 0
            reach = step * max(shape[axis], 1) + pick(random, [0, 0, 0, 3]) * dtype.itemsize
        offset = pick(random, [0, 0, 16, 2, 1])
        size = offset + reach + 16
        offset += sum(-s * max(n - 1, 0) for n, s in zip(shape, strides, strict=True) if s < 0)
        self._expected = np.full(size, GUARD, np.uint8)
        self.mirror = np.ndarray(shape, dtype, self._expected, offset, strides)
        self._memory = hr.empty(size, device=device)
        self.upload()
        if device == "cpu":
            self.array = np.ndarray(shape, dtype, self._memory, offset, strides)
        else:
            self.array = OnGpu(self._memory.address + offset, self.mirror)

    def upload(self):
        hr.copy(self._memory, self._expected)

    def check(self, values, is_cast):
        """The elements are `values`, and no byte between or around them has changed."""
        found = np.frombuffer(bytearray(self._memory.to_bytes()), np.uint8)
        offset = self.mirror.ctypes.data - self._expected.ctypes.data
        layout = self.mirror.shape, self.mirror.dtype, found, offset, self.mirror.strides
        elements = np.ndarray(*layout)
        if is_cast:
            elements[...], values = without_nan_payloads(elements), without_nan_payloads(values)
        self.mirror[...] = values
        assert np.array_equal(found, self._expected), (self.mirror.shape, self.mirror.strides)


class OnGpu:
    """Describes itself as CuPy does, which names the types that NumPy lacks in `dtype`."""

    def __init__(self, address, like):
        self.dtype = like.dtype
        self.__cuda_array_interface__ = {
            "version": 3,
            "data": (address, False),
            "shape": like.shape,
            "strides": like.strides,
            "typestr": like.dtype.str,
        }
