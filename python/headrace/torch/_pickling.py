"""Pickling an object as `torch.save` does, while its storages stay where they are."""

import copyreg
import functools
import importlib
import io
import pickle
import zipfile
from collections import OrderedDict
from types import FunctionType, NoneType
from typing import Any, NamedTuple, SupportsIndex

import torch

from headrace import _core

_PROTOCOL = 2  # torch's default, and the only one that its restricted unpickler knows in full.


class Pickled(NamedTuple):
    pickle: bytes
    storages: list[torch.UntypedStorage]
    """Each once, on the host or a GPU, in the order of their keys."""


def pickled(obj: object) -> Pickled:
    """What `torch.save` would write. It waits for no stream, and raises what that would."""
    return _in_place(obj) if _knows_this_torch() else _through_torch(obj)


def bytes_of(storage: torch.UntypedStorage) -> torch.Tensor:
    """A tensor of uint8 over all of a storage."""
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def torch_config() -> Any:
    """Imported on use, so that a torch from before these settings can still load."""
    return importlib.import_module("torch.utils.serialization.config")


@functools.cache
def is_reachable(device: torch.device) -> bool:
    """Whether Headrace can move its memory. ROCm's devices also go by the name of CUDA."""
    return device.type == "cpu" or (device.type == "cuda" and not torch.version.hip)


class _Reference(tuple[Any, ...]):
    """Stands for a storage, and holds its persistent ID."""

    __slots__ = ()


class _NoHooks:
    """Is pickled just as an empty OrderedDict is, which takes several times as long."""

    __slots__ = ()

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return OrderedDict, ()


# Nearly all that a pickler meets is of these types, and a set is faster than `isinstance`.
_NEVER_STORAGES = frozenset(
    {int, bool, float, str, tuple, list, dict, OrderedDict, type, NoneType, FunctionType}
    | {torch.Tensor, torch.nn.Parameter, _NoHooks}
)


class _Form(NamedTuple):
    """What the pickles of all plain tensors of one kind and dtype share."""

    rebuild: Any
    last_arguments: tuple[Any, ...]
    storage_type: type
    storage_dtype: torch.dtype
    item_bytes: int


def _described(storage: Any) -> tuple[torch.UntypedStorage, type, torch.dtype]:
    """The storage itself, and the class and the dtype under which a pickle names it."""
    if not isinstance(storage, torch.TypedStorage):
        return storage, getattr(torch, type(storage).__name__), torch.uint8
    # The public ways to these warn of a deprecation.
    name = storage._pickle_storage_type()
    return storage._untyped_storage, getattr(torch, name), storage.dtype


class _Storages:
    """Those that one pickle names. It is apart from the pickler so that no cycle keeps them."""

    def __init__(self) -> None:
        self.found: list[torch.UntypedStorage] = []
        self._keys: dict[int, str] = {}
        self._dtypes: dict[int, torch.dtype] = {}
        self._tags: dict[torch.device, str] = {}
        self._forms: dict[tuple[int, torch.dtype], _Form] = {}

    def refer(
        self, storage: torch.UntypedStorage, kind: type, dtype: torch.dtype, count: int
    ) -> _Reference:
        device = storage.device
        tag = self._tags.get(device)
        if tag is None:
            tag = self._tags[device] = torch.serialization.location_tag(storage)
        address = 0 if tag == "meta" else storage.data_ptr()
        if address and self._dtypes.setdefault(address, dtype) is not dtype:
            raise RuntimeError(
                f"cannot save tensors that view the same data as {self._dtypes[address]} and as "
                f"{dtype}, which torch could not load: clone one of them"
            )
        key = self._keys.get(identity := storage._cdata)
        if key is None:
            key = self._keys[identity] = str(len(self.found))
            self.found.append(storage)
        return _Reference(("storage", kind, key, tag, count))

    def reduce(self, tensor: torch.Tensor) -> Any:
        """As `Tensor.__reduce_ex__`, in a fraction of the time once that has shown the way.

        The dispatch keys tell every kind of tensor from the others: by layout, device, lazy
        conjugation, and whatever a later torch may add.
        """
        kind = (torch._C._dispatch_keys(tensor).raw_repr(), tensor.dtype)
        form = self._forms.get(kind)
        if form is None or tensor.__dict__ or tensor._backward_hooks:
            return self._learn(kind, tensor)
        rebuild, last_arguments, storage_type, storage_dtype, item_bytes = form
        storage = tensor.untyped_storage()
        return rebuild, (
            self.refer(storage, storage_type, storage_dtype, storage.nbytes() // item_bytes),
            tensor.storage_offset(),
            tuple(tensor.shape),
            tensor.stride(),
            tensor.requires_grad,
            _NoHooks(),
            *last_arguments,
        )

    def _learn(self, kind: tuple[int, torch.dtype], tensor: torch.Tensor) -> Any:
        reduced: Any = tensor.__reduce_ex__(_PROTOCOL)
        rebuild, arguments = reduced[:2]
        last = {"_rebuild_tensor_v2": (), "_rebuild_tensor_v3": (tensor.dtype,)}
        if last.get(rebuild.__name__) == arguments[6:]:
            _, storage_type, dtype = _described(arguments[0])
            self._forms[kind] = _Form(rebuild, arguments[6:], storage_type, dtype, dtype.itemsize)
        return reduced


def _reduce_parameter(parameter: torch.nn.Parameter) -> Any:
    if parameter.__dict__:
        return parameter.__reduce_ex__(_PROTOCOL)
    return torch._utils._rebuild_parameter, (parameter.data, parameter.requires_grad, _NoHooks())


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, storages: _Storages) -> None:
        super().__init__(file, _PROTOCOL)
        self._storages = storages
        self.dispatch_table = {
            torch.Tensor: storages.reduce,
            torch.nn.Parameter: _reduce_parameter,
            **copyreg.dispatch_table,
        }

    def persistent_id(self, obj: Any) -> tuple[Any, ...] | None:
        if type(obj) in _NEVER_STORAGES:
            return None
        if type(obj) is _Reference:
            return tuple(obj)
        if not isinstance(obj, torch.TypedStorage) and not torch.is_storage(obj):
            return None
        storage, kind, dtype = _described(obj)
        count = obj._size() if isinstance(obj, torch.TypedStorage) else storage.nbytes()
        return tuple(self._storages.refer(storage, kind, dtype, count))


def _in_place(obj: object) -> Pickled:
    file, storages = io.BytesIO(), _Storages()
    _Pickler(file, storages).dump(obj)
    found = [each if is_reachable(each.device) else each.cpu() for each in storages.found]
    return Pickled(file.getvalue(), found)


def _saved_by_torch(obj: object) -> zipfile.ZipFile:
    file = io.BytesIO()
    # zipfile reads no record whose CRC was left out.
    with torch_config().patch({"save.compute_crc32": True}):
        torch.save(obj, file)
    return zipfile.ZipFile(file)


def _through_torch(obj: object) -> Pickled:
    """Needs none of torch's internals, but copies every storage to the host."""
    _core.note("torch.save: it made the pickle on the host, as this torch's internals are unknown")
    with _saved_by_torch(obj) as archive:
        count = sum(name.startswith("archive/data/") for name in archive.namelist())
        records = (archive.read(f"archive/data/{key}") for key in range(count))
        storages = [
            torch.UntypedStorage.from_buffer(record, dtype=torch.uint8) for record in records
        ]
        return Pickled(archive.read("archive/data.pkl"), storages)


@functools.cache
def _knows_this_torch() -> bool:
    """Whether `_in_place` gives the very pickle that `torch.save` does."""
    typed, untyped = (torch.empty(6, dtype=t, device="cpu") for t in (torch.float32, torch.uint16))
    sample = [
        typed,
        typed[1:].view(1, 5).t(),
        untyped,
        untyped[::2],
        torch.nn.Parameter(typed.clone()),
    ]
    try:
        with _saved_by_torch(sample) as archive:
            return _in_place(sample).pickle == archive.read("archive/data.pkl")
    except Exception:
        return False
