"""What `framework` and `device` ask for: who allocates a tensor, and what then happens to it."""

import importlib
import re
from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple

from headrace import _frameworks, _plain_arrays
from headrace.compat.safetensors._format import SafetensorError, require_str

_DEVICE = re.compile(r"cpu|mps|(cuda|musa|npu|xpu|xla|mlu|hpu)(:\d+)?")


class Target(NamedTuple):
    framework: str
    device: str
    finish: Callable[[Any], Any] = lambda tensor: tensor


def target_for(framework: str, device: object) -> Target:
    require_str(framework, "framework")
    place = _checked(device)
    if framework in _frameworks.TorchMaker.spellings:
        return _for_torch(place)
    is_jax = framework in _frameworks.JaxMaker.spellings
    if not is_jax and framework not in _frameworks.NumPyMaker.spellings:
        raise SafetensorError(f"framework {framework!r} is invalid: use 'pt', 'np' or 'flax'")
    if place != "cpu":
        raise SafetensorError(f"device {place!r} is not supported for framework {framework!r}")
    if is_jax:
        # Programs rely on JAX's own choices: its default device, no commitment to that, 32 bits.
        return Target("numpy", "cpu", importlib.import_module("jax.numpy").asarray)
    return Target("numpy", "cpu")


def _checked(device: object) -> str | int:
    if device is None:
        return "cpu"
    if isinstance(device, Integral) and int(device) >= 0:
        return int(device)
    name = _name_of(device) if _plain_arrays.is_a(device, "torch", "device") else device
    if isinstance(name, str) and _DEVICE.fullmatch(name):
        return name
    raise SafetensorError(f"device {device!r} is invalid")


def _name_of(device: Any) -> str:
    """To torch, "cuda" is the current device, where to safetensors it is the first."""
    if device.type == "cuda" and device.index is None:
        return f"cuda:{importlib.import_module('torch').cuda.current_device()}"
    return "cpu" if device.type == "cpu" else str(device)


def _for_torch(place: str | int) -> Target:
    if place == "cpu":
        return Target("torch", "cpu")
    kind, _, number = ("cuda", "", place) if isinstance(place, int) else place.partition(":")
    if kind == "cuda" and importlib.import_module("torch").version.cuda:
        return Target("torch", f"cuda:{number or 0}")
    return Target("torch", "cpu", lambda tensor: tensor.to(place))
