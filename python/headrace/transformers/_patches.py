"""Wraps some of transformers' functions for as long as any call needs them, as it has no hooks."""

import functools
import importlib
import inspect
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol


@dataclass(frozen=True)
class Target:
    """A function of transformers, and the method of a handler that takes its calls."""

    module: str
    path: str
    method: str
    needed: tuple[str, ...]
    """The parameters that the method uses."""
    others: tuple[str, ...] | None = None
    """If given, the only further ones that it is known to be right for."""


class Original:
    """A call of a wrapped function, which a handler may look at and let go ahead."""

    def __init__(self, function: Callable[..., Any], bound: inspect.BoundArguments) -> None:
        self._function, self._bound = function, bound

    def __getitem__(self, name: str) -> Any:
        """An argument, or None if there is no such parameter."""
        if name in self._bound.arguments:
            return self._bound.arguments[name]
        parameter = self._bound.signature.parameters.get(name)
        return None if parameter is None else parameter.default

    def __call__(self, **changes: Any) -> Any:
        self._bound.arguments.update(changes)
        return self._function(*self._bound.args, **self._bound.kwargs)


class Handler(Protocol):
    targets: Sequence[Target]


class _Patch:
    def __init__(self, target: Target) -> None:
        """Raises ImportError, AttributeError or TypeError if the function is not as expected."""
        *outer, self._name = target.path.split(".")
        self._owner = functools.reduce(getattr, outer, importlib.import_module(target.module))
        self._found = inspect.getattr_static(self._owner, self._name)
        is_static = isinstance(self._found, staticmethod)
        function = self._found.__func__ if is_static else self._found
        signature = inspect.signature(function)
        names = signature.parameters.keys()
        if not names >= set(target.needed) or (
            target.others is not None and not names <= {*target.needed, *target.others}
        ):
            raise TypeError(f"{target.path} has other parameters")

        @functools.wraps(function)
        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            if _thread.handler is None or _patches.get(target) is not self:
                return function(*arguments, **keywords)
            original = Original(function, signature.bind(*arguments, **keywords))
            return getattr(_thread.handler, target.method)(original)

        self._installed = staticmethod(wrapper) if is_static else wrapper
        setattr(self._owner, self._name, self._installed)

    def remove(self) -> None:
        # If another library has wrapped it since, ours stays inside theirs and passes calls on.
        if inspect.getattr_static(self._owner, self._name) is self._installed:
            setattr(self._owner, self._name, self._found)


class _Thread(threading.local):
    handler: Handler | None = None


_thread = _Thread()
_lock = threading.Lock()
_patches: dict[Target, _Patch] = {}
_users = 0


@contextmanager
def handling(handler: Handler) -> Iterator[list[Target]]:
    """Sends this thread's calls, and no other's, to the handler. Gives the targets not found."""
    global _users
    outer = _thread.handler
    with _lock:
        _users += 1
    try:
        with _lock:
            missing = [target for target in handler.targets if not _install(target)]
        _thread.handler = handler
        yield missing
    finally:
        _thread.handler = outer
        with _lock:
            _users -= 1
            if _users == 0:
                _remove_all()


def _install(target: Target) -> bool:
    if target not in _patches:
        try:
            _patches[target] = _Patch(target)
        except (ImportError, AttributeError, TypeError):
            return False
    return True


def _remove_all() -> None:
    while _patches:
        _patches.popitem()[1].remove()


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_lock)
