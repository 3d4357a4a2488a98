"""How the ranks of one call agree that a collective is safe, and learn of each other's failures.

Collectives run on the caller's group and thread. A second NCCL communicator on another thread could
deadlock with the caller's, and a new group would need ranks that are not in this one. So before
each collective the ranks meet in the group's store, where a rank can wait and give up without harm.
A meeting passes only if every rank is inside the call, and has started as many collectives as the
others. Ours therefore have the same place among the caller's on all ranks.

The key `met` counts the meetings that have passed. It changes only by compare-and-set, to the next
count or to "N over", so all ranks agree whether a meeting passed, and after "over" none does.
"""

import atexit
import json
import os
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
import torch.distributed as dist

from headrace._group import errors
from headrace._group.collectives import Collectives, drain, empty, poll
from headrace._group.presence import Presence, Status
from headrace._group.processes import Process

# A rank that takes no tensor for so long may have left its loop, or may be waiting for the others.
PATIENCE_SECONDS = 10.0
# Rank 0 may hold the store, and exit on return. The others need a few looks to read the outcome.
_LINGER_SECONDS = 2.0
_TOKEN_BYTES = 16
_LENGTH_BYTES = 8
# Room for a token and a `Process` as JSON, in which a host's name has at most 64 escaped bytes.
_INTRODUCTION_BYTES = 512


class ApartError(Exception):
    """No further meeting will pass, although nothing has failed. Each rank reads for itself."""


class Meetings:
    def __init__(self, group: Any) -> None:
        self.collectives = collectives = Collectives(group)
        self.rank, self.size = collectives.rank, collectives.size
        self.callers_run = False
        """Whether the callers' code runs between meetings, so that a rank may never come."""
        self._met = 0
        self._arrival: str | None = None
        self._process = os.getpid()
        self._has_left = False
        token, processes = self._introduce()
        # A wait of the caller's holds the group's own connection, and would silence this rank.
        self._store = dist.PrefixStore(f"headrace/{token}", group.get_group_store().clone())
        self._store.compare_set("met", "", "0")
        collectives.restart_count()
        self.presence = Presence(self._store, collectives, processes)
        atexit.register(self.leave)

    def meet(self, then: Callable[[], Any] = lambda: None) -> Any:
        """Waits for all ranks, and returns what `then` does. If it runs on one, it runs on all."""
        number = self._met
        with self.presence.busy():
            try:
                self._arrive_and_wait()
            except BaseException:
                self._end_meetings()
                if self._met > number:
                    then()
                raise
        if self._met == number:
            self.raise_failure()
            raise ApartError
        return then()

    def gather(self, everyones: torch.Tensor, own: torch.Tensor) -> None:
        """Returns when `everyones` holds each rank's `own`."""
        # The collective would queue behind the caller's work, which may need another rank's caller.
        drain(own.device)
        work = self.meet(lambda: self.collectives.start_gathering(everyones, own))
        with self.presence.busy():
            poll(lambda: self._has_ended(work))
            work.wait()

    def exchange(self, value: Any) -> list[Any]:
        """Each rank's value, by way of JSON. They may be larger than a store allows."""
        text = json.dumps(value).encode()
        lengths = self._gather_bytes(len(text).to_bytes(_LENGTH_BYTES, "little"), self.gather)
        longest = max(int.from_bytes(each, "little") for each in lengths)
        texts = self._gather_bytes(text.ljust(longest), self.gather)
        values = {each: json.loads(each) for each in set(texts)}
        return [values[each] for each in texts]

    def raise_failure(self) -> None:
        if self._store.check(["failure"]):
            raise errors.unpacked(self._store.get("failure"))

    def watch(self) -> list[Status]:
        """Raises if a rank has failed or died. It is cheap enough to call at any rate."""
        statuses = self.presence.look()
        if statuses:
            self.raise_failure()
            self.presence.require_alive()
        return statuses

    def require_own_process(self) -> None:
        if self._process != os.getpid():
            raise RuntimeError("a forked child cannot go on with an iterator that has a group")

    def part(self) -> None:
        """Has every rank read for itself from now on."""
        self._end_meetings()

    def wait_for_others(self) -> None:
        """After parting: stays to hear of a failure, while the others are making progress."""

        def all_are_done() -> bool:
            statuses = self.watch()
            return bool(statuses) and all(each.finished or self._is_held(each) for each in statuses)

        self.presence.finish()
        poll(all_are_done)
        self.raise_failure()

    def leave(self, error: BaseException | None = None, linger: bool = False) -> None:
        """Ends this rank's part. The last to leave removes the call's keys from the store."""
        if self._has_left or self._process != os.getpid():
            return
        self._has_left = True
        atexit.unregister(self.leave)
        self.presence.stop()
        with suppress(RuntimeError):  # If the store is gone, so is the need to tell anybody.
            if error is not None:
                self._store.compare_set("failure", "", errors.packed(error, self.rank))
            self._end_meetings()
            self.presence.finish()
            if self._store.add("left", 1) == self.size:
                for key in (*self.presence.keys, "failure", "left", "met"):
                    self._store.delete_key(key)
            elif linger and self.rank == 0:
                deadline = time.monotonic() + _LINGER_SECONDS
                poll(lambda: time.monotonic() > deadline or not self._store.check(["met"]))

    def _introduce(self) -> tuple[str, list[Process]]:
        """A token for this call's keys, and each rank's process.

        The call is a collective itself, so its first one needs no meeting.
        """

        def gather_at_once(everyones: torch.Tensor, own: torch.Tensor) -> None:
            work = self.collectives.start_gathering(everyones, own)
            poll(work.is_completed)
            work.wait()

        own = json.dumps([secrets.token_hex(_TOKEN_BYTES), Process.own()]).encode()
        texts = self._gather_bytes(own.ljust(_INTRODUCTION_BYTES), gather_at_once)
        tokens, processes = zip(*map(json.loads, texts), strict=True)
        return tokens[0], [Process(*each) for each in processes]

    def _gather_bytes(
        self, data: bytes, gather: Callable[[torch.Tensor, torch.Tensor], None]
    ) -> list[bytes]:
        device = self.collectives.device()
        own, everyones = empty(len(data), device), empty(len(data) * self.size, device)
        own.copy_(torch.frombuffer(bytearray(data), dtype=torch.uint8))
        gather(everyones, own)
        return [row.tobytes() for row in everyones.cpu().numpy().reshape(self.size, -1)]

    def _arrive_and_wait(self) -> None:
        start, waiting = time.monotonic(), str(self._met)
        # Ranks that have started different numbers of collectives never add up to the group.
        count = self.collectives.count() if self.callers_run else ""
        self._arrival = f"arrived/{waiting}/{count}"
        if self._store.add(self._arrival, 1) == self.size:
            self._store.delete_key(self._arrival)
            self._store.compare_set("met", waiting, str(self._met + 1))

        def is_decided() -> bool:
            if (state := self._store.get("met")) != waiting.encode():
                self._met = int(state.split()[0])
                return True
            statuses, waited = self.watch(), time.monotonic() - start
            if self.callers_run and any(self._is_held(each, waited) for each in statuses):
                # If the meeting has just passed, that rank may be ahead only by our collective.
                self._store.compare_set("met", waiting, f"{waiting} over")
            return False

        poll(is_decided)

    def _is_held(self, status: Status, waited: float = float("inf")) -> bool:
        """Whether that rank may not go on until this one has returned to its caller."""
        is_ahead = status.collectives > self.collectives.count()
        return is_ahead or min(status.away_seconds, waited) > PATIENCE_SECONDS

    def _end_meetings(self) -> None:
        """The meeting that this rank is at may have passed meanwhile, which `_met` then shows."""
        while True:
            state = self._store.compare_set("met", str(self._met), f"{self._met} over")
            self._met = int(state.split()[0])
            if state.endswith(b"over"):
                break
        if self._arrival is not None:
            self._store.delete_key(self._arrival)

    def _has_ended(self, work: Any) -> bool:
        if work.is_completed():
            return True
        try:
            if statuses := self.presence.look():  # It raises if the store's process has gone.
                self.presence.require_alive(finished_too=True)
                self._require_started(statuses)
        except RuntimeError:
            self.collectives.group.abort()  # NCCL's kernel would wait for that rank for ever.
            self.raise_failure()
            raise
        return False

    def _require_started(self, statuses: list[Status]) -> None:
        """A rank may have failed between the meeting and the start of its collective."""
        for rank, status in enumerate(statuses):
            if status.finished and status.collectives < self.collectives.count():
                raise RuntimeError(f"rank {rank} of the group has left before a collective")
