"""A save that stays in the background for as long as a test wants, and so holds back later ones."""

import contextlib
import threading

from headrace import _background, _core, _snapshot


@contextlib.contextmanager
def slow_save(name="/held"):
    """Gives an event that ends the save, as leaving the block does."""
    release, nothing = threading.Event(), _core.Snapshot.of_storages([])
    future = _background.start(
        _core.Location(name),
        snapshot=nothing,
        take=lambda: _snapshot.take(nothing, "host"),
        write=lambda: release.wait(50),
    )
    try:
        yield release
    finally:
        release.set()
        future.result(50)
