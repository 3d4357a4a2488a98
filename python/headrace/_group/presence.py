"""What the ranks of one call know of each other, through the group's store."""

import json
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

REPORT_SECONDS = 0.25
# So long without a report means death. It is far more than a live process holds the GIL for.
SILENCE_SECONDS = 30.0


class Status(NamedTuple):
    serial: int = 0
    away_seconds: float = 0
    """Since the rank last made progress, or waited for something that needs no caller to act."""
    collectives: int = 0
    """That it has started on the group, since the call began."""
    finished: bool = False


class Presence:
    """Reports this rank's status from a thread that uses only the store, and reads the others'."""

    def __init__(self, store: Any, rank: int, size: int, collectives: Callable[[], int]) -> None:
        self.keys = [f"status/{each}" for each in range(size)]
        self._store, self._rank, self._collectives = store, rank, collectives
        self._serial = 0
        self._last_active: float | None = time.monotonic()
        self._finished = False
        self._seen = [Status()] * size
        self._silent_seconds = [0.0] * size
        self._next_look = time.monotonic() + REPORT_SECONDS
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._keep_reporting, name="hr-group", daemon=True)
        self._report()
        self._thread.start()

    def note_progress(self) -> None:
        self._last_active = time.monotonic()

    @contextmanager
    def busy(self) -> Iterator[None]:
        """For a wait that ends whatever the callers do, so that the others may wait for it too."""
        self._last_active = None
        try:
            yield
        finally:
            self.note_progress()

    def finish(self) -> None:
        self._finished = True
        self._report()

    def stop(self) -> None:
        self._stopping.set()
        # The garbage collector may close an iterator on any thread.
        if self._thread is not threading.current_thread():
            self._thread.join()

    def look(self) -> list[Status]:
        """Everybody's status, or nothing if it is too soon for news."""
        if time.monotonic() < self._next_look:
            return []
        self._next_look = time.monotonic() + REPORT_SECONDS
        for rank, status in enumerate(self._fetch()):
            # Looks are counted, and not the clock, so that a pause of all ranks is no silence.
            is_silent = status == self._seen[rank] and rank != self._rank
            self._silent_seconds[rank] = (self._silent_seconds[rank] + REPORT_SECONDS) * is_silent
            self._seen[rank] = status
        return self._seen

    def require_alive(self, finished_too: bool = False) -> None:
        for rank, status in enumerate(self._seen):
            if self._silent_seconds[rank] > SILENCE_SECONDS and (
                finished_too or not status.finished
            ):
                raise RuntimeError(
                    f"rank {rank} of the group has given no sign of life for "
                    f"{SILENCE_SECONDS:g} seconds: its process may have been killed"
                )

    def _fetch(self) -> list[Status]:
        store = self._store
        # Getting a key that is not there would wait for it.
        if store.check(self.keys):
            texts = store.multi_get(self.keys)
        else:
            texts = [store.get(key) if store.check([key]) else "[]" for key in self.keys]
        return [Status(*json.loads(text)) for text in texts]

    def _report(self) -> None:
        self._serial += 1
        last_active = self._last_active
        away = 0 if last_active is None else time.monotonic() - last_active
        status = Status(self._serial, away, self._collectives(), self._finished)
        self._store.set(self.keys[self._rank], json.dumps(status))

    def _keep_reporting(self) -> None:
        with suppress(RuntimeError):  # The caller's thread finds for itself that the store is gone.
            while not self._stopping.wait(REPORT_SECONDS):
                self._report()
