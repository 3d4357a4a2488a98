"""The `KVIKIO_*` variables. Where Headrace's own variable is set too, that one wins."""

import enum
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import headrace as hr
from headrace.compat.kvikio import _settings

_LOG_LEVELS = {
    "trace": "debug",
    "debug": "debug",
    "info": "info",
    "warn": "warning",
    "error": "error",
    "critical": "error",
}


def _flag(text: str) -> bool:
    words = {"on": True, "true": True, "yes": True, "off": False, "false": False, "no": False}
    with suppress(ValueError):
        return words[text] if text in words else int(text) != 0
    raise ValueError("expected ON, TRUE, YES, 1 or their opposites")


def _mode(text: str) -> _settings.CompatMode:
    return _settings.CompatMode.AUTO if text == "auto" else _settings.CompatMode(_flag(text))


def _numbers(text: str) -> list[int]:
    return [int(word) for word in text.replace(",", " ").split()]


def _named(kind: type[enum.IntEnum]) -> Callable[[str], enum.IntEnum]:
    def parse(text: str) -> enum.IntEnum:
        if text.upper() not in kind.__members__:
            raise ValueError(f"expected {' or '.join(kind.__members__)}")
        return kind[text.upper()]

    return parse


_PARSERS: dict[str, Callable[[str], Any]] = {
    "compat_mode": _mode,
    "http_status_codes": _numbers,
    "auto_direct_io_read": _flag,
    "auto_direct_io_write": _flag,
    "remote_io_backend": _named(_settings.RemoteIOBackend),
    "remote_io_reactor_dispatch": _named(_settings.RemoteReactorDispatch),
}


def _read(name: str, parse: Callable[[str], Any], check: Callable[[Any, str], Any] | None) -> Any:
    """None if the variable is unset or empty."""
    variable = f"KVIKIO_{name.upper()}"
    if not (text := os.environ.get(variable, "").strip()):
        return None
    try:
        value = parse(text.lower())
        return check(value, "it") if check else value
    except (ValueError, OverflowError) as error:
        raise ValueError(f"bad value {text!r} for {variable}: {error}") from None


def _is_free(native_name: str) -> bool:
    return not os.environ.get(f"HEADRACE_{native_name.upper()}", "").strip()


def _read_settings() -> dict[str, Any]:
    found = {
        key: _read(key, _PARSERS.get(key, int), setting.check)
        for key, setting in _settings.SETTINGS.items()
    }
    if threads := _read("nthreads", int, _settings.SETTINGS["num_threads"].check):
        if found["num_threads"] not in (None, threads):
            raise ValueError("KVIKIO_NTHREADS and KVIKIO_NUM_THREADS disagree: set only one")
        found["num_threads"] = threads
    taken = {key for key, native in _settings.NATIVE.items() if not _is_free(native.name)}
    return {key: value for key, value in found.items() if value is not None and key not in taken}


def _read_log_level() -> str | None:
    verbose = _read("remote_verbose", _flag, None)
    level = "debug" if verbose else _read("log_level", _LOG_LEVELS.get, None)
    return level if _is_free("log_level") else None


def _log_to(path: str) -> None:
    def append(level: str, message: str) -> None:
        with open(path, "a", encoding="utf-8", errors="backslashreplace") as file:
            file.write(f"headrace: {level}: {message}\n")

    open(path, "a").close()  # So that a bad path fails now, and not at each message.
    hr.set_log_sink(append)


def apply_variables() -> None:
    settings, level = _read_settings(), _read_log_level()
    if level and (path := os.environ.get("KVIKIO_LOG_FILE")):
        _log_to(os.path.abspath(path))
    _settings.change(settings)
    if level:
        hr.config.set(log_level=level)
