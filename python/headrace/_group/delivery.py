"""One rank's side of a load that a group does together."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import torch

from headrace import _core
from headrace._group import versions
from headrace._group.boxes import box_of
from headrace._group.checksums import Checksums, checks_of
from headrace._group.collectives import drain
from headrace._group.meetings import ApartError, Meetings
from headrace._group.placing import place
from headrace._group.rounds import Rounds
from headrace._group.schedule import Round, Want, stages_of

_MiB = 1 << 20
# A share of this size takes far longer to read than a meeting does.
_SHARE_BYTES = 64 * _MiB
_SMALLEST_ROUND, _LARGEST_ROUND = 4 * _MiB, 512 * _MiB
# NumPy and CuPy raise the first for want of memory, and torch and JAX the second.
_MEMORY_ERRORS = (MemoryError, RuntimeError)


class Delivery:
    """Fills the plan's items stage by stage. With no `read_ahead_bytes` there is one stage."""

    def __init__(
        self,
        meetings: Meetings,
        checkpoint: _core.Checkpoint,
        plan: _core.LoadPlan,
        report: Callable[[int, int], object] | None,
        read_ahead_bytes: int | None = None,
    ) -> None:
        self._meetings, self._plan, self._report = meetings, plan, report
        self._read_ahead_bytes = read_ahead_bytes
        versions.require_same(meetings.exchange(versions.version_of(checkpoint, plan)))
        items = plan.items()
        self.names: list[str] = [name for name, *_ in items]
        self.boxes = [box_of(move) for *_, move in items]
        self._wants = [
            Want(tensor, file, *box.bounds(), box.cost(), nbytes)
            if nbytes
            else Want(tensor, file, 0, 0, 0, 0)
            for (_, tensor, file, nbytes, _), box in zip(items, self.boxes, strict=True)
        ]
        self._moved = self._told = 0
        self._total = sum(box.file_bytes for box in self.boxes)
        self._readings: dict[int, int] = {}

        ranks = self._exchange()
        # One stage is handed out while the next is read.
        budgets = [math.inf if each["ahead"] is None else each["ahead"] // 2 for each in ranks]
        round_bytes = min(
            _SHARE_BYTES * meetings.size, _LARGEST_ROUND, max(min(budgets), _SMALLEST_ROUND)
        )
        wants = [[Want(*want) for want in each["wants"]] for each in ranks]
        self.stages = stages_of(wants, budgets, meetings.rank, int(round_bytes))
        self._rounds: Rounds | None = Rounds(
            meetings,
            plan,
            [each for stage in self.stages for each in stage.rounds],
            meetings.collectives.device(prefer_gpu=all(each["gpu"] for each in ranks)),
        )
        self.checksums = Checksums(meetings, plan, self.stages, [each["checks"] for each in ranks])
        self._compare_ties([each["ties"] for each in ranks])
        meetings.meet()  # No rank changes a destination before all have passed their checks.

    def fill(self, index: int) -> None:
        """Returns when that stage is complete on every rank, so a failure comes to all alike."""
        stage = self.stages[index]
        if index not in self._readings:
            self._start_needed(index)
        self._read_ahead(index + 1)
        for each in stage.rounds:
            self._place(each)

        def on_progress(moved: int, _: int) -> None:
            self._meetings.watch()
            self.tell(self._moved + moved)

        with self._meetings.presence.busy():
            self._plan.wait(self._readings.pop(index), on_progress)
            self._plan.require_unchanged()
        self.checksums.check(index)
        self._moved += sum(self.boxes[number].file_bytes for number in stage.alone)
        self.tell(self._moved)
        self._meetings.meet()
        self.checksums.forget(index)

    def take(self, index: int) -> Iterator[tuple[str, Any]]:
        """Gives up the new tensors of a stage that has been filled."""
        for number in self.stages[index].wants:
            yield self.names[number], self._plan.take(number)

    def tell(self, moved: int) -> None:
        """Reports progress, which does not go back when a stage is given up and read again."""
        self._told = max(self._told, moved)
        if self._report is not None:
            self._report(self._told, self._total)

    def stop(self) -> None:
        """Ends all reading, and lets go of what has not been handed out."""
        self._plan.stop()
        self._rounds = None

    def _exchange(self) -> list[Any]:
        ranks = self._meetings.exchange(
            {
                "wants": self._wants,
                "ties": self._plan.ties(),
                "checks": checks_of(self._plan),
                "ahead": self._read_ahead_bytes,
                "gpu": self._plan.is_for_gpu,
            }
        )
        if len({each["ahead"] is None for each in ranks}) > 1:
            raise ValueError("if one rank of the group calls `iterate`, all of them must")
        return ranks

    def _compare_ties(self, ties: list[list[Any]]) -> None:
        """Of the ranks that tie the same parts of the same tensors, only the first reads them."""
        rank = self._meetings.rank
        for number, tie in enumerate(ties[rank]):
            if not any(tie in earlier for earlier in ties[:rank]):
                self._plan.compare_tie(number)

    def _start(self, index: int) -> None:
        stage = self.stages[index]
        self._plan.allocate(stage.wants)
        with self._meetings.presence.busy():
            self._readings[index] = self._plan.read(stage.alone)

    def _start_needed(self, index: int) -> None:
        try:
            self._start(index)
            return
        except _MEMORY_ERRORS:
            if self._read_ahead_bytes is None:
                raise
        # As without a group, only a tensor that does not fit by itself is an error.
        self.stop()
        largest = max(self.stages[index].wants, key=lambda number: self._wants[number].nbytes)
        self._plan.allocate([largest])
        self._meetings.part()
        raise ApartError

    def _read_ahead(self, index: int) -> None:
        if index == len(self.stages) or self._read_ahead_bytes is None:
            return
        held = self.stages[index - 1].wants[1:] + self.stages[index].wants
        if sum(self._wants[number].nbytes for number in held) <= self._read_ahead_bytes:
            with suppress(*_MEMORY_ERRORS):  # It is tried again when its turn comes.
                self._start(index)

    def _place(self, round_: Round) -> None:
        assert self._rounds is not None
        gathered = self._rounds.gather_next()
        copies = []
        devices: set[torch.device] = set()
        for _, start, end, at, takers in round_.segments:
            for number in takers:
                for box in self.boxes[number].within(start, end):
                    self._moved += box.file_bytes
                    if box.is_plain():
                        source = box.file_offset + at - start
                        copies.append((number, box.memory_offset, source, box.file_bytes))
                    else:
                        devices.add(place(box, gathered, at - start, self._plan.memory(number)))
        self._plan.copy_from(gathered, copies)
        for device in {*devices, gathered.device}:
            drain(device)
        self.tell(self._moved)
