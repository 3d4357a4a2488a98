"""Checking objects against their store's checksums, although no rank reads all of one."""

from collections.abc import Iterable, Sequence

from headrace import _core
from headrace._group.meetings import Meetings
from headrace._group.schedule import Stage


def checks_of(plan: _core.LoadPlan) -> list[str]:
    """For each file, a text that is equal on the ranks that check it alike. It is empty if none."""
    return [plan.unchecked(file)[0] for file in range(len(plan.file_versions()))]


class Checksums:
    """One rank checks a file after its last stage, by the CRCs of what all of them have read.

    Every rank adopts the others' CRCs after each stage. If the ranks part, it can therefore check
    what it was sent by a rank that has gone.
    """

    def __init__(
        self,
        meetings: Meetings,
        plan: _core.LoadPlan,
        stages: Sequence[Stage],
        checks: Sequence[Sequence[str]],
    ) -> None:
        """`checks` holds each rank's `checks_of`."""
        self._meetings, self._plan, self._stages = meetings, plan, stages
        own = checks[meetings.rank]
        self._partners = {
            file: [rank for rank, theirs in enumerate(checks) if theirs[file] == check]
            for file, check in enumerate(own)
            if check
        }
        last_stages = {file: index for index, stage in enumerate(stages) for file in stage.files}
        self._last_stages = {
            file: last_stages.get(file, len(stages) - 1)
            for file in range(len(own))
            if any(theirs[file] for theirs in checks)
        }

    def check(self, index: int) -> None:
        """All ranks call it once they have read that stage."""
        ending = self._ending(index)
        files = sorted({*ending, *self._stages[index].files & self._last_stages.keys()})
        if not files:
            return
        own_rank = self._meetings.rank
        sums = self._meetings.exchange([self._plan.unchecked(file)[1] for file in files])
        for at, file in enumerate(files):
            others = [rank for rank in self._partners.get(file, ()) if rank != own_rank]
            self._plan.adopt(file, [each for rank in others for each in sums[rank][at]])
        self._check(file for file in ending if self._checker(file) == own_rank)

    def forget(self, index: int) -> None:
        """Once every rank has passed that stage's `check`."""
        for file in self._ending(index):
            self._plan.forget_reads(file)

    def check_alone(self) -> None:
        """After the ranks have parted."""
        self._check(self._partners)

    def _ending(self, index: int) -> list[int]:
        return [file for file, last in self._last_stages.items() if last == index]

    def _checker(self, file: int) -> int | None:
        partners = self._partners.get(file)
        return partners[file % len(partners)] if partners else None

    def _check(self, files: Iterable[int]) -> None:
        with self._meetings.presence.busy():
            for file in files:
                self._meetings.watch()
                self._plan.check(file)
