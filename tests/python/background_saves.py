"""A save that stays in the background for as long as a test wants, and so holds back later ones."""

import contextlib
import threading

from headrace import _background, _core, _snapshot


def start_slow_save():
    """Gives an event that ends the save, and its future."""
    release, nothing = threading.Event(), _core.Snapshot.of_storages([])
    future = _background.start(
        _core.Location("/held"),
        snapshot=nothing,
        take=lambda: _snapshot.take(nothing, "host"),
        write=lambda: release.wait(50),
    )
    return release, future


@contextlib.contextmanager
def slow_save():
    """Gives that event. Leaving the block ends the save too."""
    release, future = start_slow_save()
    try:
        yield release
    finally:
        release.set()
        future.result(50)
