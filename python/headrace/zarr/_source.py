"""An array as zarr-python reads it."""

import errno
import importlib
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from json import JSONDecodeError
from typing import Any

import numpy as np

from headrace import _folders
from headrace._frameworks import Shape
from headrace._options import LocationOptions
from headrace.zarr._calls import Calls, HasEnded

Axis = int | range | tuple[int, ...]
"""What is taken of one dimension."""
Values = np.ndarray[Any, Any]

METADATA_KEYS = {2: ".zarray", 3: "zarr.json"}
_FORMATS = {key: number for number, key in METADATA_KEYS.items()}
_METADATA_NAME = re.compile(r"(?<![^/])(?:zarr\.json|\.zarray)(?=$|\?)")
_NO_PART_OF_THE_ENCODING = ("shape", "attributes", "dimension_names")


def shape_of(axes: Sequence[Axis]) -> Shape:
    return tuple(len(axis) for axis in axes if not isinstance(axis, int))


class _Damage(Exception):
    """An error that does not name its key yet, and the selection that the key is in."""

    def __init__(self, error: ValueError, axes: Sequence[Axis]) -> None:
        self.error, self.axes = error, axes


class Source:
    def __init__(self, location: Any, options: LocationOptions, refusal: str) -> None:
        """`refusal` is why the library cannot read it, with its name."""
        try:
            store = importlib.import_module("headrace.zarr._array_store").ArrayStore
        except ImportError as error:
            advice = "install zarr 3.1 or later to read it through that"
            raise ValueError(f"{refusal}; {advice}") from error
        named = _METADATA_NAME.search(os.fsdecode(location))
        folder = _METADATA_NAME.sub("", os.fsdecode(location)) or "."
        with _as_value_errors(f"{refusal}; nor can zarr-python read it"):
            array = _open(store(folder, True, **options), _FORMATS[named[0]] if named else None)
        fields = array.metadata.to_dict()
        codecs = [fields.get(key) for key in ("codecs", "compressor", "filters")]
        if "pickle" in repr(codecs).lower():
            raise ValueError(f"{refusal}; and unpickling its chunks could run any code")
        array.store.metadata_key = METADATA_KEYS[array.metadata.zarr_format]

        self.array, self.location = array, array.store._root
        self.dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
        self.chunks, self.shards = _grid_of(array)
        self._host = importlib.import_module("zarr.buffer.cpu").buffer_prototype
        self._calls = Calls()
        self._checked_metadata: bytes | None = None

    def run(self, calls: Sequence[Callable[[], Any]], has_ended: HasEnded) -> list[Any]:
        """Calls of `values` go through here, which also sees that the array is still the same."""
        try:
            return self._calls.run([self._require_same_array, *calls], has_ended)[1:]
        except _Damage as damage:
            error, axes = damage.error, damage.axes
        # zarr-python does not say which key it failed on, so they are read again one by one.
        for place in self._keys_in(axes):
            self._calls.run([partial(self._try_key, place)], has_ended)
        raise error

    def values(self, axes: Sequence[Axis]) -> Values:
        array = self.array
        read = array.get_orthogonal_selection if axes else array.get_basic_selection
        try:
            with _as_value_errors(f"cannot load '{self.location.name}' through zarr-python"):
                values = read(tuple(map(_index_of, axes)), prototype=self._host)
        except ValueError as error:
            raise _Damage(error, axes) from error
        kept = [axis for axis in axes if not isinstance(axis, int)]
        turned = tuple(number for number, axis in enumerate(kept) if _is_backwards(axis))
        values = np.asarray(values, array.dtype).reshape(shape_of(axes))
        return np.flip(values, turned) if turned else values

    def _keys_in(self, axes: Sequence[Axis]) -> Iterable[Shape]:
        """By their places in the grid."""
        if self.chunks is None:
            return ()
        touched = [
            sorted({index // length for index in ([axis] if isinstance(axis, int) else axis)})
            for axis, length in zip(axes, self.shards or self.chunks, strict=True)
        ]
        return itertools.product(*touched)

    def _try_key(self, place: Shape) -> None:
        folder = self.location.name.removesuffix("/")
        key = self.array.metadata.encode_chunk_key(place)
        with _as_value_errors(f"cannot load '{folder}/{key}' through zarr-python"):
            self.array.get_block_selection(place, prototype=self._host)

    def _require_same_array(self) -> None:
        old = self.array
        try:
            metadata = _folders.read_whole(self.location.child(old.store.metadata_key))
            if metadata == self._checked_metadata:
                return
            is_same = _still_describes(old, _open(old.store, old.metadata.zarr_format))
        # Whoever is in the middle of the metadata has yet to write a chunk for it.
        except (FileNotFoundError, EOFError, JSONDecodeError, UnicodeDecodeError):
            return
        except ValueError:  # Such as for a group.
            is_same = False
        except OSError as error:
            if error.errno == errno.ESTALE:
                return
            raise
        if not is_same:
            raise OSError(
                errno.ESTALE,
                f"cannot load '{self.location.name}': the array has been replaced or made smaller "
                "since it was opened: open it again",
            )
        self._checked_metadata = metadata


def _open(store: Any, zarr_format: int | None) -> Any:
    return importlib.import_module("zarr").open_array(store, mode="r", zarr_format=zarr_format)


def _grid_of(array: Any) -> tuple[Shape | None, Shape | None]:
    """The shapes of its chunks and of its shards."""
    try:
        return array.chunks, array.shards
    except NotImplementedError:  # They are not all alike.
        return None, None


def _still_describes(old: Any, now: Any) -> bool:
    if _encoding_of(now) != _encoding_of(old):
        return False
    return not any(np.less(now.shape, old.shape))


def _encoding_of(array: Any) -> str:
    """As text, in which a NaN equals itself."""
    fields = array.metadata.to_dict().items()
    return repr([field for field in fields if field[0] not in _NO_PART_OF_THE_ENCODING])


@contextmanager
def _as_value_errors(context: str) -> Iterator[None]:
    """Each codec has errors of its own for damage. Those of the store stay as they are."""
    try:
        yield
    except Exception as error:
        if isinstance(error, MemoryError) or isinstance(getattr(error, "errno", None), int):
            raise
        raise ValueError(f"{context}: {type(error).__name__}: {error}") from error


def _is_backwards(axis: Axis) -> bool:
    return isinstance(axis, range) and axis.step < 0


def _index_of(axis: Axis) -> Any:
    """zarr-python takes no negative step."""
    if not isinstance(axis, range):
        return axis if isinstance(axis, int) else np.array(axis)
    return slice(min(axis[0], axis[-1]), max(axis[0], axis[-1]) + 1, abs(axis.step))
