"""Loading what `torch.save` wrote."""

import io
import pickle
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from headrace import _core, _progress, _types
from headrace.torch import _unpickling

torch = _unpickling.torch


def load(
    location: _types.Path | _core.File,
    map_location: Any = None,
    *,
    progress: bool | _progress.OnProgress = False,
    **options: Any,
) -> Any:
    """What `torch.load(location, map_location, weights_only=True)` gives, from a path or a URL.

    A damaged file raises ValueError, and a pickle that names anything that torch does not allow
    raises `pickle.UnpicklingError`. Further keywords are those of `headrace.open`.
    """
    with _opened(location, options) as file, _progress.reporting(progress, "Loading") as report:
        return load_item(file, 0, None, map_location, report)


def load_item(
    file: _core.File,
    offset: int,
    length: int | None,
    map_location: Any = None,
    report: _progress.OnProgress | None = None,
) -> Any:
    """The same for an archive that lies in a part of a file, or without a length in all of it."""
    archive = _core.TorchArchive(file, offset, length)
    obstacle = archive.obstacle or _unpickling.obstacle()
    if not obstacle:
        return _load_archive(archive, map_location, report)
    _core.note(f"torch: torch.load read '{file.location}', because {obstacle}")
    with file.reader() as reader:
        reader.seek(offset)
        stream = reader if length is None else io.BytesIO(reader.read(length))
        with _naming(archive, map_location) as mapping:
            return torch.load(stream, mapping, weights_only=True, mmap=False)


@contextmanager
def _opened(location: _types.Path | _core.File, options: dict[str, Any]) -> Iterator[_core.File]:
    if not isinstance(location, _core.File):
        with _core.open(location, "r", **options) as file:
            yield file
    elif options:
        raise TypeError(f"an open File takes no options, but got {', '.join(options)}")
    else:
        yield location


def _load_archive(
    archive: _core.TorchArchive, map_location: Any, report: _progress.OnProgress | None
) -> Any:
    with _naming(archive, None):
        _unpickling.require_allowed(archive.globals())
    rows = archive.storages()
    places = {name: (offset, size) for name, _, offset, size in rows}
    targets = {tag: _unpickling.final_device(map_location, tag) for tag in {row[1] for row in rows}}
    # A storage that torch has yet to move is read to the host.
    words = {tag: str(target or "cpu") for tag, target in targets.items()}
    devices = {name: words[tag] for name, tag, _, size in rows if size and words[tag] != "meta"}
    # Unpickling can take as long as reading, so the two overlap where they safely can.
    overlaps = not archive.may_touch_values and None not in targets.values()
    results = []

    def unpickle(storages: Mapping[str, Any]) -> None:
        with _naming(archive, map_location) as mapping:
            records = _unpickling.Records(archive.pickle(), storages, places)
            results.append(_unpickling.unpickle(records, mapping, storages if overlaps else {}))
            _refuse_growth(storages, places)

    if overlaps:
        archive.load(devices, unpickle, report)
    else:
        unpickle(archive.load(devices, None, report))
    return results.pop()


def _refuse_growth(storages: Mapping[str, Any], places: Mapping[str, tuple[int, int]]) -> None:
    """torch enlarges a storage, with bytes that nobody wrote, for a tensor that does not fit."""
    for name, tensor in storages.items():
        if tensor.untyped_storage().nbytes() > places[name][1]:
            raise ValueError(f"a tensor does not fit into the {places[name][1]} bytes of {name!r}")


@contextmanager
def _naming(archive: _core.TorchArchive, map_location: Any) -> Iterator[Any]:
    """Blames the file for what unpickling raises, except inside the `map_location` it yields."""
    raised_by_caller = []

    def watched(storage: Any, saved_on: str) -> Any:
        try:
            return map_location(storage, saved_on)
        except Exception as error:
            raised_by_caller.append(id(error))
            raise

    try:
        yield watched if callable(map_location) else map_location
    except (OSError, MemoryError, Warning, torch.cuda.OutOfMemoryError):
        raise
    except pickle.UnpicklingError as error:
        raise pickle.UnpicklingError(f"cannot load {archive.title}: {error}") from None
    except Exception as error:
        if id(error) in raised_by_caller:
            raise
        raise ValueError(f"cannot load {archive.title}: {str(error) or repr(error)}") from error
