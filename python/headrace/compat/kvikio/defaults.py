"""Settings of the whole process. Those for threads, tasks and requests change Headrace's own."""

from typing import Any, overload

import headrace as hr
from headrace.compat.kvikio import _settings

__all__ = ["ConfigContextManager", "get", "is_compat_mode_preferred", "set"]


class ConfigContextManager(_settings.Change):
    """Changes settings now, all or none. The end of a `with` block puts the old values back."""

    def __init__(self, config: dict[str, Any]) -> None:
        self._undo = _settings.change(config)


@overload
def set(config: dict[str, Any], /) -> ConfigContextManager: ...
@overload
def set(key: str, value: Any, /) -> ConfigContextManager: ...
def set(*config: Any) -> ConfigContextManager:
    """Change one setting or several. The change lasts, unless the call opens a `with` block."""
    return ConfigContextManager(_settings.as_mapping(config))


def get(config_name: str) -> Any:
    """Return a setting's value. Raises KeyError for an unknown name."""
    return _settings.get(config_name)


def is_compat_mode_preferred() -> bool:
    """Whether transfers will do without cuFile."""
    mode = get("compat_mode")
    if mode == _settings.CompatMode.AUTO:
        return not hr.gpudirect_storage().available
    return bool(mode == _settings.CompatMode.ON)
