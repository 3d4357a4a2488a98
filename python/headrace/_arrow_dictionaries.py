"""Finds the dictionaries in pyarrow's types and arrays."""

from contextlib import suppress
from typing import Any

import pyarrow as pa


def has_dictionary(type: Any) -> bool:
    """Whether the type is or holds one, at any depth."""
    if isinstance(type, pa.BaseExtensionType):
        return has_dictionary(type.storage_type)
    return pa.types.is_dictionary(type) or any(
        has_dictionary(type.field(index).type) for index in range(type.num_fields)
    )


class SameDictionaries:
    """Makes a dictionary that lies in the very memory of the last batch's the same object too.

    Arrow's writer otherwise compares all its values again for each batch. If the batches are
    `fleeting`, their source may fill that memory anew, so the writer gets a copy to keep.
    """

    def __init__(self, schema: Any, fleeting: bool = False) -> None:
        self._fleeting = fleeting
        self._columns = [at for at, field in enumerate(schema) if has_dictionary(field.type)]
        # By the place in the schema: the last dictionary, and what the writer got for it.
        self._last: dict[tuple[int, ...], tuple[Any, Any]] = {}

    def apply(self, batch: Any) -> Any:
        """A batch with the same buffers."""
        if not self._columns:
            return batch
        columns = batch.columns
        for index in self._columns:
            columns[index] = self._rebuilt(columns[index], (index,))
        return pa.RecordBatch.from_arrays(columns, schema=batch.schema)

    def _rebuilt(self, array: Any, path: tuple[int, ...]) -> Any:
        type = array.type
        if not has_dictionary(type):
            return array
        if isinstance(type, pa.BaseExtensionType):
            return pa.ExtensionArray.from_storage(type, self._rebuilt(array.storage, path))
        if pa.types.is_dictionary(type):
            buffers, values = array.indices.buffers(), self._dictionary_for(array, path)
            return pa.DictionaryArray.from_buffers(
                type, len(array), buffers, values, array.null_count, array.offset
            )
        if (children := _children(array)) is None:
            return array
        children = [self._rebuilt(child, (*path, at)) for at, child in enumerate(children)]
        buffers = array.buffers()[: type.num_buffers]
        return pa.Array.from_buffers(
            type, len(array), buffers, array.null_count, array.offset, children
        )

    def _dictionary_for(self, array: Any, path: tuple[int, ...]) -> Any:
        values = array.dictionary
        last, given = self._last.get(path, (None, None))
        unmoved = last is not None and _same_memory(values, last)
        if not unmoved or (self._fleeting and not _decodes_alike(array, given)):
            given = pa.concat_arrays([values]) if self._fleeting else values
            self._last[path] = values, given
        return given


def _decodes_alike(array: Any, values: Any) -> bool:
    """Whether the array's indices find the same in `values` as in its own dictionary."""
    own = array.dictionary
    if len(array) < len(own):
        with suppress(pa.ArrowNotImplementedError):
            own, values = own.take(array.indices), values.take(array.indices)
    return bool(own.equals(values))


def _children(array: Any) -> list[Any] | None:
    """Whole, as they lie under the array's offset. None if pyarrow gives them only cut to it."""
    if isinstance(array, pa.RunEndEncodedArray):
        return [array.run_ends, array.values]
    if not isinstance(array, pa.StructArray | pa.UnionArray):
        return [array.values]
    if array.offset != 0 and getattr(array.type, "mode", None) != "dense":
        return None
    return [array.field(index) for index in range(array.type.num_fields)]


def _same_memory(left: Any, right: Any) -> bool:
    if isinstance(left, pa.ExtensionArray):
        return _same_memory(left.storage, right.storage)
    if _extent(left) != _extent(right):
        return False
    if isinstance(left, pa.DictionaryArray):
        return _same_memory(left.dictionary, right.dictionary)
    if left.type.num_fields == 0:
        return True
    ours, theirs = _children(left), _children(right)
    return ours is not None and theirs is not None and all(map(_same_memory, ours, theirs))


def _extent(array: Any) -> tuple[object, ...]:
    return len(array), array.offset, [(b.address, b.size) if b else None for b in array.buffers()]
