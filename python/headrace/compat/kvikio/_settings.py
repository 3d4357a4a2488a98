"""KvikIO's settings: their values, their checks, and the native ones that they stand for."""

import copy
import enum
import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import headrace as hr
from headrace.compat.kvikio._conventions import integer, positive, unsigned

_KiB, _MiB = 1 << 10, 1 << 20


class CompatMode(enum.IntEnum):
    """OFF insists on cuFile, ON rules it out, and AUTO uses it where it helps."""

    OFF = 0
    ON = 1
    AUTO = 2


class RemoteIOBackend(enum.IntEnum):
    """Has no effect, as Headrace has one transport."""

    EASY_THREADPOOL = 0
    MULTI_POLL = 1


class RemoteReactorDispatch(enum.IntEnum):
    """Has no effect, as Headrace spreads the requests itself."""

    PER_CHUNK = 0
    PER_PREAD = 1


def _one_of(kind: type[enum.IntEnum]) -> Callable[[Any, str], Any]:
    return lambda value, name: kind(integer(value, name))


def _flag(value: Any, name: str) -> bool:
    return bool(value)


def _seconds(value: Any, name: str) -> int:
    return positive(max(integer(value, name), 0), name)


def _statuses(value: Any, name: str) -> list[int]:
    if not isinstance(value, list | tuple):
        raise TypeError(f"{name} must be a list, not {type(value).__name__}")
    return [integer(status, f"each of {name}") for status in value]


class _Setting(NamedTuple):
    default: Any
    check: Callable[[Any, str], Any]


class _Native(NamedTuple):
    name: str
    least: int
    most: int

    def nearest(self, value: int) -> int:
        """Where KvikIO takes 0, it means no limit."""
        return min(max(value or self.most, self.least), self.most)


SETTINGS = {
    "compat_mode": _Setting(CompatMode.AUTO, _one_of(CompatMode)),
    # Not KvikIO's 1: a program that saves the value and sets it again would stay on one thread.
    "num_threads": _Setting(len(os.sched_getaffinity(0)), positive),
    "task_size": _Setting(4 * _MiB, positive),
    "gds_threshold": _Setting(16 * _KiB, unsigned),
    "bounce_buffer_size": _Setting(16 * _MiB, positive),
    "http_max_attempts": _Setting(3, positive),
    "http_status_codes": _Setting([429, 500, 502, 503, 504], _statuses),
    "http_timeout": _Setting(60, _seconds),
    "auto_direct_io_read": _Setting(False, _flag),
    "auto_direct_io_write": _Setting(True, _flag),
    "remote_io_backend": _Setting(RemoteIOBackend.EASY_THREADPOOL, _one_of(RemoteIOBackend)),
    "remote_io_num_reactors": _Setting(1, positive),
    "remote_io_reactor_dispatch": _Setting(
        RemoteReactorDispatch.PER_CHUNK, _one_of(RemoteReactorDispatch)
    ),
    "remote_io_max_concurrent_requests": _Setting(256, unsigned),
}
NATIVE = {
    "num_threads": _Native("threads", 1, 1024),
    "task_size": _Native("task_bytes", 64 * _KiB, 4 * _MiB),
    "remote_io_max_concurrent_requests": _Native("connections", 1, 4096),
}

# None stands for a setting that nobody has chosen.
_given: dict[str, Any] = dict.fromkeys(SETTINGS)


def _known(name: str) -> str:
    key = "num_threads" if name == "thread_pool_nthreads" else name
    if key not in SETTINGS:
        raise KeyError(f"there is no setting {name!r}: use one of {', '.join(SETTINGS)}")
    return key


def given(name: str) -> Any:
    """What the user chose, or None."""
    return _given[name]


def get(name: str) -> Any:
    key = _known(name)
    value = _given[key]
    if native := NATIVE.get(key):
        in_force = hr.config.get(native.name)
        if value is None or native.nearest(value) != in_force:
            value = in_force or None
    return copy.copy(SETTINGS[key].default if value is None else value)


def change(config: Mapping[str, Any]) -> Callable[[], None]:
    """Applies all or none, and returns what puts the old state back, automatic values included."""
    values = {_known(name): value for name, value in config.items()}
    values = {key: SETTINGS[key].check(value, key) for key, value in values.items()}
    native = hr.config.set(
        **{each.name: each.nearest(values[key]) for key, each in NATIVE.items() if key in values}
    )
    before = {key: _given[key] for key in values}
    _given.update(values)

    def undo() -> None:
        _given.update(before)
        native.__exit__(None, None, None)

    return undo


def as_mapping(arguments: tuple[Any, ...]) -> dict[str, Any]:
    """The two ways to call `set`."""
    match arguments:
        case (Mapping() as config,):
            return dict(config)
        case (str() as key, value):
            return {key: value}
    raise ValueError("set takes a dictionary, or a setting's name and its value")


class Change:
    """A change that has been made. The end of a `with` block puts the old values back."""

    _undo: Callable[[], None]

    def __enter__(self) -> None:
        return None

    def __exit__(self, type_unused: object, value: object, traceback_unused: object) -> None:
        self._undo()
