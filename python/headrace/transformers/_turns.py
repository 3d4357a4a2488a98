"""Keeps two threads from building models at once, while their files and weights move side by side.

While transformers builds a model, it replaces torch's default type and its own `tie_weights` for
the whole process. Two such builds can leave a model untied, and both replaced for good.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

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
    """Lets the others go on meanwhile."""
    had_turn = _release()
    try:
        yield
    finally:
        if had_turn:
            _lock.acquire()


def _release() -> bool:
    try:
        _lock.release()
    except RuntimeError:  # The thread has yielded already, or Ctrl-C has ended its wait.
        return False
    return True


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)
