"""Load and save checkpoints in the safetensors format, on the host or straight on a GPU.

A location is a file, a list of files, an `index.json` or a model folder, each given as a path, a
URL or an open File. Further keywords are those of `headrace.open`. A malformed checkpoint raises
ValueError, which names the file and the cause, before any tensor is read.

A folder stands for the checkpoint that transformers, diffusers or PEFT would load from it, and
`variant="fp16"` for the one named like `model.fp16.safetensors`.

`progress` is True for a bar on standard error, or a function of the bytes moved and their total.
"""

import os
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from types import EllipsisType
from typing import Any, NamedTuple, SupportsIndex

from headrace import _core, _plain_arrays, _progress, _types

__all__ = ["Info", "TensorInfo", "Unmatched", "info", "iterate", "load", "load_into", "save"]

_Location = _types.Path | _core.File
_Locations = _Location | Iterable[_Location]
_Slice = slice | SupportsIndex | EllipsisType | list[int] | range
_Slices = _Slice | tuple[_Slice, ...] | None


@dataclass(frozen=True)
class TensorInfo:
    """One stored tensor. `offset` counts from the start of `file`.

    A type that this release does not know has the header's word for it as its `dtype`.
    """

    dtype: str
    shape: tuple[int, ...]
    file: str
    offset: int
    nbytes: int


@dataclass(frozen=True)
class Info:
    """What the headers say. Where the files' metadata disagree, the first one counts."""

    files: list[str]
    metadata: dict[str, str]
    tensors: dict[str, TensorInfo]


class Unmatched(NamedTuple):
    """The destinations that nothing was stored for, and the stored tensors that had none."""

    missing: list[str]
    unexpected: list[str]


def info(location: _Locations, *, variant: str | None = None, **options: Any) -> Info:
    """The metadata, and each tensor's type, shape and place. Reads only the headers."""
    files, metadata, rows = _core.safetensors_info(_listed(location), options, variant)
    tensors = {
        name: TensorInfo(dtype, shape, files[file], offset, nbytes)
        for name, dtype, shape, file, offset, nbytes in rows
    }
    return Info(files, dict(metadata), tensors)


def load(
    location: _Locations,
    device: object = "cpu",
    framework: str | None = None,
    names: Iterable[str] | None = None,
    slices: Mapping[str, _Slices] | None = None,
    *,
    dtype: Any = None,
    variant: str | None = None,
    after: object = None,
    progress: bool | _progress.OnProgress = False,
    **options: Any,
) -> dict[str, Any]:
    """Load all the tensors, or those in `names`, in the order of the files.

    `framework` is "numpy", "torch", "cupy" or "jax", which then allocates them; None gives Buffers.
    `slices` maps a name to the part to load, as it would stand between an array's brackets.

    `dtype` casts all tensors of float64, float32, float16 and bfloat16 to one of these types, and
    raises if there are 8-bit or smaller floats too. A mapping from names to types casts just those.
    """
    with _progress.reporting(progress, "Loading") as report:
        loading = _loading(
            location, options, device, framework, names, slices, dtype, variant, after, report
        )
        return dict(loading.load())


def iterate(
    location: _Locations,
    device: object = "cpu",
    framework: str | None = None,
    names: Iterable[str] | None = None,
    slices: Mapping[str, _Slices] | None = None,
    *,
    dtype: Any = None,
    variant: str | None = None,
    read_ahead_bytes: int = _core.SAFETENSORS_READ_AHEAD,
    after: object = None,
    progress: bool | _progress.OnProgress = False,
    **options: Any,
) -> Generator[tuple[str, Any], None, None]:
    """As `load`, but yield each `(name, tensor)` while the next ones are being read.

    The tensors not yet asked for take at most `read_ahead_bytes`, and less once memory has run out.
    Those that were yielded stay valid. The headers are checked at once.
    """
    with ExitStack() as stack:
        report = stack.enter_context(_progress.reporting(progress, "Loading"))
        loading = _loading(
            location, options, device, framework, names, slices, dtype, variant, after, report
        )
        loading.iterate(read_ahead_bytes)
        return _drain(loading, stack.pop_all())


def load_into(
    location: _Locations,
    tensors: Mapping[str, Any] | Iterable[Sequence[Any]],
    slices: Mapping[str, _Slices] | None = None,
    strict: bool = True,
    *,
    cast: bool = False,
    variant: str | None = None,
    after: object = None,
    progress: bool | _progress.OnProgress = False,
    **options: Any,
) -> Unmatched:
    """Fill existing tensors, after checking every name, shape and type.

    `tensors` is a mapping such as a `state_dict()`, or a list of `(name, destination, slices)`.
    A destination may be transposed or otherwise strided. Of tied weights, one stored name is
    enough, and several must have the same values.
    With `cast`, float64, float32, float16 and bfloat16 may fill destinations of one another.
    With `strict`, a name on one side only raises ValueError; without, it is skipped and returned.
    """
    rows = _destinations(tensors, dict(_items(slices, "slices")))
    with _progress.reporting(progress, "Loading") as report:
        return Unmatched(
            *_core.safetensors_load_into(
                _listed(location), options, rows, bool(strict), bool(cast), variant, after, report
            )
        )


def save(
    tensors: Mapping[str, Any],
    location: _Location,
    metadata: Mapping[str, str] | None = None,
    *,
    shard_bytes: int | None = None,
    after: object = None,
    progress: bool | _progress.OnProgress = False,
    **options: Any,
) -> None:
    """Write tensors, from the host or a GPU, to a file or a model folder, and sync it.

    With `shard_bytes`, the location is a folder, which gets shards of about that size and an index.
    If the call fails or is killed, the location holds the old checkpoint or the new one.
    """
    if not isinstance(tensors, Mapping):
        raise TypeError(f"tensors must be a mapping, not {type(tensors).__name__}")
    rows = []
    for name, tensor in tensors.items():
        _plain_arrays.require_plain(tensor, f"tensor {name!r}")
        # NumPy's scalars do not all tell their type, as its arrays do.
        scalar = _plain_arrays.is_a(tensor, "numpy", "generic")
        rows.append((name, tensor.__array__() if scalar else _plain_arrays.resolved(tensor, after)))
    notes = _items(metadata, "metadata")
    with _progress.reporting(progress, "Saving") as report:
        _core.safetensors_save(rows, location, options, notes, shard_bytes, after, report)


def _listed(location: _Locations) -> list[Any]:
    if isinstance(location, str | bytes | os.PathLike) or not isinstance(location, Iterable):
        return [location]
    return list(location)


def _items(mapping: Mapping[str, Any] | None, argument: str) -> list[tuple[str, Any]]:
    if mapping is None:
        return []
    if not isinstance(mapping, Mapping):
        raise TypeError(f"{argument} must be a mapping, not {type(mapping).__name__}")
    return list(mapping.items())


def _loading(
    location: _Locations,
    options: dict[str, Any],
    device: object,
    framework: str | None,
    names: Iterable[str] | None,
    slices: Mapping[str, _Slices] | None,
    dtype: Any,
    variant: str | None,
    after: object,
    report: _progress.OnProgress | None,
) -> _core.SafetensorsLoading:
    if isinstance(names, str):
        raise TypeError("names must be a list of names, not one str")
    parts = _items(slices, "slices")
    types = dict(dtype) if isinstance(dtype, Mapping) else dtype
    return _core.SafetensorsLoading(
        _listed(location), options, device, framework, names, parts, types, variant, after, report
    )


def _drain(
    loading: _core.SafetensorsLoading, stack: ExitStack
) -> Generator[tuple[str, Any], None, None]:
    with stack, closing(loading):
        yield from iter(loading.next, None)


def _destinations(
    tensors: Mapping[str, Any] | Iterable[Sequence[Any]], slices: dict[Any, _Slices]
) -> list[tuple[str, Any, _Slices]]:
    rows: list[Any] = []
    for row in tensors.items() if isinstance(tensors, Mapping) else tensors:
        if not isinstance(row, tuple | list) or len(row) not in (2, 3):
            raise TypeError("tensors must be a mapping or a list of (name, destination, slices)")
        name, destination, own = row if len(row) == 3 else (*row, None)
        if own is not None and name in slices:
            raise ValueError(f"tensor {name!r} has slices both in its entry and in `slices`")
        if isinstance(tensors, Mapping) and str(name).rpartition(".")[2] == "_extra_state":
            raise ValueError(
                f"{name!r} is a module's extra state, which only load_state_dict() hands to it: "
                "pass that what `load` returns, or leave the entry out"
            )
        _plain_arrays.require_plain(destination, f"the destination of tensor {name!r}")
        rows.append((name, destination, slices.get(name) if own is None else own))
    if unknown := slices.keys() - {row[0] for row in rows}:
        raise ValueError(f"slices names tensors that have no destination: {sorted(unknown)}")
    return rows
