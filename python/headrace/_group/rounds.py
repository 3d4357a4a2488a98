"""Reading this rank's shares ahead, and gathering everybody's."""

from collections import deque
from collections.abc import Sequence

import torch

from headrace import _core
from headrace._group.collectives import drain, empty
from headrace._group.meetings import Meetings
from headrace._group.schedule import Round

# While one share is gathered and placed, two more keep storage busy.
_SHARES_AT_ONCE = 3


class Rounds:
    """Takes the memory of one round and three shares, whatever the checkpoint's size."""

    def __init__(
        self,
        meetings: Meetings,
        plan: _core.LoadPlan,
        rounds: Sequence[Round],
        device: torch.device,
    ) -> None:
        self._meetings, self._plan = meetings, plan
        self._unread = deque(rounds)
        self._reading: deque[tuple[Round, torch.Tensor, int]] = deque()
        largest = max((each.share_bytes(meetings.size) for each in rounds), default=0)
        self._gathered = empty(largest * meetings.size, device)
        shares = [empty(largest, device) for _ in rounds[:_SHARES_AT_ONCE]]
        drain(device)  # Pooled memory may still be in use by what is queued.
        for share in shares:
            self._read_next(share)

    def gather_next(self) -> torch.Tensor:
        """The next round's bytes, which are valid until the next call."""
        meetings = self._meetings
        round_, share, reading = self._reading.popleft()
        with meetings.presence.busy():
            self._plan.wait(reading, lambda *_: meetings.watch())
        size = round_.share_bytes(meetings.size)
        gathered = self._gathered[: size * meetings.size]
        meetings.gather(gathered, share[:size])
        self._read_next(share)
        return gathered

    def _read_next(self, share: torch.Tensor) -> None:
        if self._unread:
            round_ = self._unread.popleft()
            ranges = list(round_.share(self._meetings.rank, self._meetings.size))
            self._reading.append((round_, share, self._plan.read_ranges(ranges, share)))
