"""Headrace's plug-in for vLLM, which adds `--load-format headrace`.

Every vLLM process calls `register`, whether it uses that format or not. So this package lies
outside `headrace`, whose import loads a library and adds handlers for forks and for exit. Nor does
it import vLLM's loaders, which takes seconds, in a process that has no use for them.
"""

import importlib
import logging
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_LOADERS = "vllm.model_executor.model_loader"


def register() -> None:
    """Add the format now if vLLM has imported its loaders, and otherwise as soon as it has."""
    if _LOADERS in sys.modules:
        _add_format(sys.modules[_LOADERS])
    elif _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


def _add_format(loaders: ModuleType) -> None:
    # A vLLM that has changed what the loader builds on must still serve with its other formats.
    try:
        importlib.import_module("headrace_vllm.loader").add_to(loaders)
    except Exception as error:
        logging.getLogger(__name__).warning(
            "--load-format headrace is not available with this vLLM: %r", error
        )


class _NotifyingLoader:
    """Stands in for a module's own loader until the module is run."""

    def __init__(self, own: Any) -> None:
        self._own = own

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._own
        self._own.exec_module(module)
        _add_format(module)


class _Finder:
    """It stays on `sys.meta_path`, as removing it would make another thread's import skip one."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name != _LOADERS:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                spec.loader = _NotifyingLoader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


_FINDER = _Finder()
