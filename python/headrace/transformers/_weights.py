"""A checkpoint's tensors as transformers sees them: named now, and read where they are to stay."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from headrace import _core
from headrace._checkpoint import Checkpoint, Reader, TensorInfo, open_safetensors
from headrace.torch._archive import open_state_dicts

# What is read ahead becomes part of the model, so a generous budget does not raise the peak.
_READ_AHEAD_BYTES = 1 << 30
_CAST_ON_THE_WAY = (torch.float64, torch.float32, torch.float16, torch.bfloat16)


def open_weights(locations: Sequence[_core.Location], first_name: str) -> "Weights | None":
    """None if only torch can read them. The first file's name tells the format of all."""

    def opened(some: Sequence[_core.Location]) -> Checkpoint | None:
        if first_name.endswith(".safetensors"):
            return open_safetensors(list(some))
        return open_state_dicts(list(some))

    try:
        checkpoints = [opened(locations)]
    except ValueError:
        if len(locations) == 1:
            raise
        checkpoints = []
    # Shards that repeat a name are no checkpoint to Headrace, while transformers takes the last.
    checkpoints = checkpoints or [opened([each]) for each in locations]
    found = [each for each in checkpoints if each is not None]
    return Weights(found) if len(found) == len(checkpoints) else None


class LazyTensor:
    """Stands where transformers expects a tensor or a slice of safetensors."""

    def __init__(
        self, weights: "Weights", checkpoint: Checkpoint, name: str, info: TensorInfo
    ) -> None:
        self.weights, self.checkpoint, self.name, self.info = weights, checkpoint, name, info

    @property
    def stored_dtype(self) -> Any:
        return getattr(torch, self.info.dtype, None)

    def is_floating_point(self) -> bool:
        return "float" in self.info.dtype

    def get_shape(self) -> list[int]:
        return list(self.info.shape)

    def __getitem__(self, slices: Any) -> Any:
        self.weights.went_through_host = True
        return self.checkpoint.load("cpu", "torch", [self.name])[self.name][slices]


@dataclass(eq=False)
class PlannedTensor:
    """A tensor with its final device and type. Calling it waits for it and gives it up."""

    source: LazyTensor
    device: str
    dtype: Any
    value: Any = None
    """Set if it was read before the others."""

    @property
    def cast(self) -> Any:
        """The type that Headrace casts to, if any. torch does the other casts afterwards."""
        both = (self.source.stored_dtype, self.dtype)
        return self.dtype if all(each in _CAST_ON_THE_WAY for each in both) else None

    def __call__(self) -> Any:
        return self.source.weights.take(self).to(dtype=self.dtype)

    def read_now(self) -> Any:
        name = self.source.name
        types = None if self.cast is None else {name: self.cast}
        return self.source.checkpoint.load(self.device, "torch", [name], dtype=types)[name]


class Weights:
    def __init__(self, checkpoints: Sequence[Checkpoint]) -> None:
        self.went_through_host = False
        self._checkpoints = checkpoints
        self._ties: Mapping[str, str] = {}
        self._read_early: set[str] = set()
        self._planned: dict[str, PlannedTensor] = {}
        self._by_parameter: dict[str, dict[str, list[PlannedTensor]]] = {}
        self._readers: dict[tuple[Checkpoint, str], Reader] = {}

    def lazy_tensors(self, ties: Mapping[str, str]) -> dict[str, LazyTensor]:
        """`ties` maps each parameter that the model may tie to the one that would replace it."""
        self._ties = dict(ties)
        return {
            name: LazyTensor(self, checkpoint, name, info)
            for checkpoint in self._checkpoints
            for name, info in checkpoint.info().tensors.items()
        }

    def meta_tensors(self) -> dict[str, Any]:
        return {
            name: torch.empty(lazy.info.shape, dtype=lazy.stored_dtype, device="meta")
            for name, lazy in self.lazy_tensors({}).items()
            if lazy.stored_dtype is not None
        }

    def plan(self, tensor: LazyTensor, device: Any, dtype: Any) -> PlannedTensor:
        planned = self._planned[tensor.name] = PlannedTensor(tensor, _device_name(device), dtype)
        return planned

    def place(self, tensor: PlannedTensor, parameter: str, part: str) -> None:
        """transformers fills one parameter at a time, and a fused one part by part."""
        self._by_parameter.setdefault(parameter, {}).setdefault(part, []).append(tensor)

    def take(self, tensor: PlannedTensor) -> Any:
        self._read_ties()
        if tensor.value is not None:
            value, tensor.value = tensor.value, None
            return value
        key = tensor.source.checkpoint, tensor.device
        if key not in self._readers:
            self._start_reader(*key)
        return self._readers[key].take(tensor.source.name, tensor.cast)

    def close(self) -> None:
        for reader in self._readers.values():
            reader.close()
        for held in (self._readers, self._planned, self._by_parameter):
            held.clear()
        self._checkpoints = ()

    def _start_reader(self, checkpoint: Checkpoint, device: str) -> None:
        groups = (group for parts in self._by_parameter.values() for group in parts.values())
        order = [tensor for group in groups for tensor in group] or self._planned.values()
        reader = checkpoint.reader(device, "torch", read_ahead_bytes=_READ_AHEAD_BYTES)
        self._readers[checkpoint, device] = reader
        reader.expect(
            [
                (each.source.name, each.cast, None)
                for each in order
                if (each.source.checkpoint, each.device) == (checkpoint, device)
                and each.source.name not in self._read_early
            ]
        )

    def _read_ties(self) -> None:
        """transformers would hold a stored copy until the end, when the model is at its largest."""
        ties, self._ties = self._ties, {}
        for names in ties.items():
            copy, kept = map(self._planned.get, names)
            if copy is None or kept is None or _form(copy) != _form(kept):
                continue
            self._read_early.update(names)
            if kept.value is None:
                kept.value = kept.read_now()
            copy.value = copy.read_now()
            if torch.equal(copy.value, kept.value):
                copy.value = kept.value


def _form(tensor: PlannedTensor) -> tuple[Any, ...]:
    return tensor.device, tensor.dtype, tensor.source.info.dtype, tensor.source.info.shape


def _device_name(device: Any) -> str:
    place = torch.device("cpu" if device is None else device)
    if place.type == "cpu":
        return "cpu"
    return f"cuda:{torch.cuda.current_device() if place.index is None else place.index}"
