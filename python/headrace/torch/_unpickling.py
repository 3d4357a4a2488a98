"""Running torch's restricted unpickler over storages that we fill, by its private names."""

import functools
import importlib
import inspect
import io
import pickle
from collections.abc import Callable, Iterable, Mapping
from types import SimpleNamespace
from typing import Any

torch: Any = importlib.import_module("torch")

# The pickle of one storage of one byte, whose record is data/0.
_SAMPLE = b"\x80\x02(U\x07storagectorch\nByteStorage\nU\x010U\x03cpuK\x01tQ."


class Records:
    """Stands in for torch's zip reader.

    `storages` has a flat tensor of bytes for each record that was read, and `places` the offset
    and the size of every record.
    """

    def __init__(
        self, pickled: bytes, storages: Mapping[str, Any], places: Mapping[str, tuple[int, int]]
    ) -> None:
        self._small = {"data.pkl": pickled, "byteorder": b"little"}
        self._storages = storages
        self._places = places

    def has_record(self, name: str) -> bool:
        return name in self._small

    def get_record(self, name: str) -> bytes:
        return self._small[name]

    def get_record_offset(self, name: str) -> int:
        return self._places[name][0]

    def get_storage_from_record(self, name: str, nbytes: int, _: object) -> Any:
        size = self._places[name][1]
        if nbytes != size:
            raise ValueError(f"record {name!r} has {size} bytes, but its pickle says {nbytes}")
        if name in self._storages:
            return self._storages[name]
        return torch.empty(size, dtype=torch.uint8, device="meta" if size else "cpu")

    def serialization_id(self) -> str:
        return ""


def unpickle(
    records: Records, map_location: Any, placed: Mapping[str, Any], encoding: str = "utf-8"
) -> Any:
    """`placed` has the storages whose sizes are checked and whose devices are final."""
    module = SimpleNamespace(Unpickler=_unpickler_over(dict(placed)))
    return torch.serialization._load(
        records, map_location, module, encoding=encoding, **_strictness()
    )


def _unpickler_over(placed: dict[str, Any]) -> type:
    """torch's own, spared the search for each storage's device, which takes a third of its time."""
    typed: dict[str, Any] = {}

    def find(ask_torch: Callable[[Any], Any], identity: Any) -> Any:
        _, kind, key, _, _ = identity
        if (tensor := placed.pop(f"data/{key}", None)) is not None:
            dtype = torch.uint8 if kind is torch.UntypedStorage else kind.dtype
            typed[key] = torch.TypedStorage(
                wrap_storage=tensor.untyped_storage(), dtype=dtype, _internal=True
            )
        return typed[key] if key in typed else ask_torch(identity)

    class Unpickler(torch._weights_only_unpickler.Unpickler):  # type: ignore[misc]
        persistent_load: Callable[[Any], Any]

        def load(self) -> Any:
            self.persistent_load = functools.partial(find, self.persistent_load)
            try:
                return super().load()
            finally:
                # A class lives until the next collection, and must not keep memory for that long.
                placed.clear()
                typed.clear()

    return Unpickler


def require_allowed(names: Iterable[bytes]) -> None:
    """Raises what the unpickler would on meeting these globals, but before anything is read."""
    for name in names:
        mention = io.BytesIO(pickle.GLOBAL + name + b"\n" + pickle.STOP)
        torch._weights_only_unpickler.load(mention)


def final_device(map_location: Any, saved_on: str) -> Any:
    """Where torch puts a storage, or None unless it leaves one alone that is there already."""
    if callable(map_location):
        return None
    restore = torch.serialization._get_restore_location(map_location)
    sample = restore(torch.UntypedStorage(0, device="cpu"), saved_on)
    kind = sample.device.type
    stays = kind == "meta" or (kind in ("cpu", "cuda") and restore(sample, saved_on) is sample)
    return sample.device if stays else None


def swaps_bytes_by_default() -> bool:
    serialization = torch.serialization
    return bool(serialization.get_default_load_endianness() is serialization.LoadEndianness.BIG)


def obstacle() -> str:
    """Why only torch.load will do now, or else nothing."""
    try:
        if torch._guards.detect_fake_mode(None) or torch.serialization._serialization_tls.skip_data:
            return "torch is set to load no values"
        if swaps_bytes_by_default():
            return "torch is set to assume a foreign byte order"
        _try_internals()
    except (AttributeError, TypeError, NotImplementedError):
        return f"torch {torch.__version__} does not unpickle as the known releases do"
    return ""


@functools.cache
def _strictness() -> dict[str, bool]:
    # Later releases validate sparse tensors only when they are told this.
    known = inspect.signature(torch.serialization._load).parameters
    return {"weights_only": True} if "weights_only" in known else {}


@functools.cache
def _try_internals() -> None:
    require_allowed([b"collections\nOrderedDict"])
    ours = torch.empty(1, dtype=torch.uint8, device=final_device(None, "cpu"))
    records = Records(_SAMPLE, {"data/0": ours}, {"data/0": (0, 1)})
    for placed in ({}, {"data/0": ours}):
        if unpickle(records, None, placed)._data_ptr() != ours.data_ptr():
            raise NotImplementedError
