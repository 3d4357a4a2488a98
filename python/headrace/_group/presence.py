"""What the ranks of one call know of each other, through the group's store."""

import json
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from headrace._group.collectives import Collectives
from headrace._group.processes import Process

REPORT_SECONDS = 0.25


class Status(NamedTuple):
    serial: int = 0
    away_seconds: float = 0
    """Since the rank last made progress, or waited for something that needs no caller to act."""
    collectives: int = 0
    """That it has started on the group, since the call began."""
    finished: bool = False
    ended: Sequence[int] = ()
    """The ranks whose processes it knows to have ended."""


class Presence:
    """Reports this rank's status from a thread that uses only the store, and reads the others'.

    Silence is no proof of death, as a rank may hold the GIL or be stopped in a debugger. So a rank
    is given up only if its process is seen to have ended, or when the group's timeout has passed.
    """

    def __init__(self, store: Any, collectives: Collectives, processes: Sequence[Process]) -> None:
        size = collectives.size
        self.keys = [f"status/{each}" for each in range(size)]
        self._store, self._rank, self._collectives = store, collectives.rank, collectives
        self._visible = {rank: each for rank, each in enumerate(processes) if each.is_visible()}
        self._ended: frozenset[int] = frozenset()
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
        # This comes first, so that the last status of a rank that has ended is among those fetched.
        self._ended |= {
            rank
            for rank, process in self._visible.items()
            if self._silent_seconds[rank] and process.has_ended()
        }
        for rank, status in enumerate(self._fetch()):
            # Looks are counted, and not the clock, so that a pause of all ranks is no silence.
            is_silent = status == self._seen[rank] and rank != self._rank
            self._silent_seconds[rank] = (self._silent_seconds[rank] + REPORT_SECONDS) * is_silent
            self._seen[rank] = status
        return [
            status._replace(away_seconds=status.away_seconds + silence)
            for status, silence in zip(self._seen, self._silent_seconds, strict=True)
        ]

    def require_alive(self, finished_too: bool = False) -> None:
        ended = self._ended.union(*(status.ended for status in self._seen))
        timeout = self._collectives.timeout_seconds
        for rank, status in enumerate(self._seen):
            if status.finished and not finished_too:
                continue
            if rank in ended and self._silent_seconds[rank]:
                raise RuntimeError(f"the process of rank {rank} of the group has ended")
            if self._silent_seconds[rank] > timeout:
                raise RuntimeError(
                    f"rank {rank} of the group has given no sign of life within the group's "
                    f"timeout, {timeout:g} seconds"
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
        status = Status(
            self._serial, away, self._collectives.count(), self._finished, sorted(self._ended)
        )
        self._store.set(self.keys[self._rank], json.dumps(status))

    def _keep_reporting(self) -> None:
        with suppress(RuntimeError):  # The caller's thread finds for itself that the store is gone.
            while not self._stopping.wait(REPORT_SECONDS):
                self._report()
