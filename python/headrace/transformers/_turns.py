"""Keeps two threads from building models at once, while their files and weights move side by side.

While transformers builds a model, it replaces torch's default type and its own `tie_weights` for
the whole process. Two such builds can leave a model untied, and both replaced for good.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_lock = threading.RLock()


@contextmanager
def taking() -> Iterator[None]:
    try:
        _lock.acquire()
        yield
    finally:
        _release()


@contextmanager
def yielding() -> Iterator[None]:
    """Lets the others go on meanwhile. Only for use inside `taking`."""
    _release()
    try:
        yield
    finally:
        _lock.acquire()


def _release() -> None:
    # The thread does not hold it if Ctrl-C has ended the wait for it, or after a fork.
    with suppress(RuntimeError):
        _lock.release()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)
