"""Who reads what, and when. Every rank works this out for itself, from what all of them want."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

# Ranks that would read under 2% more by themselves are spared the collective.
_LEAST_SAVING = 1.02
# A multiple of every element's size, so that a cut never splits one and all of them are aligned.
ALIGNMENT = 64


class Want(NamedTuple):
    """A part of a stored tensor that one rank loads."""

    tensor: int
    """The tensor's position in the checkpoint."""
    file: int
    start: int
    end: int
    cost: int
    """The bytes that storage would deliver to this rank alone."""
    nbytes: int
    """In memory."""


class Claim(NamedTuple):
    want: Want
    rank: int
    number: int
    """Its position among that rank's wants."""


class Segment(NamedTuple):
    """A range of a file, its place in a round, and this rank's wants that may have bytes in it."""

    file: int
    start: int
    end: int
    at: int
    takers: list[int]


@dataclass
class Round:
    """The bytes of one collective. Each rank reads an equal share of them."""

    segments: list[Segment] = field(default_factory=list)
    nbytes: int = 0

    def share_bytes(self, ranks: int) -> int:
        return _aligned(-(-self.nbytes // ranks))

    def share(self, rank: int, ranks: int) -> Iterator[tuple[int, int, int, int]]:
        """Its ranges: the file, the offset in that, the offset in the share, and the size."""
        size = self.share_bytes(ranks)
        for file, start, end, at, _ in self.segments:
            low, high = max(at, rank * size), min(at + end - start, (rank + 1) * size)
            if low < high:
                yield file, start + low - at, low - rank * size, high - low


@dataclass
class Stage:
    """The wants that are allocated together, and that no rank hands out until all have theirs."""

    wants: list[int] = field(default_factory=list)
    alone: list[int] = field(default_factory=list)
    """Those of them that this rank reads by itself."""
    rounds: list[Round] = field(default_factory=list)
    files: set[int] = field(default_factory=set)
    """Those that any rank reads for it."""

    def add_shared(self, claims: list[Claim], rank: int, round_bytes: int) -> None:
        takers = [claim.number for claim in claims if claim.rank == rank]
        start, end = _bounds(claims)
        while start < end:
            if not self.rounds or self.rounds[-1].nbytes == round_bytes:
                self.rounds.append(Round())
            last = self.rounds[-1]
            size = min(end - start, round_bytes - last.nbytes)
            last.segments.append(
                Segment(claims[0].want.file, start, start + size, last.nbytes, takers)
            )
            last.nbytes += _aligned(size)
            start += size


def stages_of(
    wants: Sequence[Sequence[Want]], budgets: Sequence[float], rank: int, round_bytes: int
) -> list[Stage]:
    """`wants` and `budgets` are by rank. A stage exceeds a budget only by being one large tensor.

    Ranks that want different tensors go through them side by side. A tensor that several want is in
    the same stage for all, so that they have been to the same meetings when they hand it out.
    """
    by_tensor: dict[int, list[Claim]] = defaultdict(list)
    for owner, own in enumerate(wants):
        for number, want in enumerate(own):
            by_tensor[want.tensor].append(Claim(want, owner, number))

    stages = [Stage()]
    current, filled = [0] * len(wants), [0] * len(wants)
    for _, claims in sorted(by_tensor.items()):
        index = max(
            current[owner] + (filled[owner] > 0 and filled[owner] + want.nbytes > budgets[owner])
            for want, owner, _ in claims
        )
        for want, owner, _ in claims:
            filled[owner] = want.nbytes + (filled[owner] if current[owner] == index else 0)
            current[owner] = index
        if index == len(stages):
            stages.append(Stage())
        stage = stages[index]
        stage.files.add(claims[0].want.file)
        stage.wants += [claim.number for claim in claims if claim.rank == rank]
        for overlapping in _overlapping(claims):
            if is_worth_sharing(overlapping):
                stage.add_shared(overlapping, rank, _aligned(round_bytes))
            else:
                stage.alone += [claim.number for claim in overlapping if claim.rank == rank]
    return stages


def is_worth_sharing(claims: list[Claim]) -> bool:
    start, end = _bounds(claims)
    has_several_ranks = any(claim.rank != claims[0].rank for claim in claims)
    return has_several_ranks and sum(c.want.cost for c in claims) > _LEAST_SAVING * (end - start)


def _overlapping(claims: list[Claim]) -> list[list[Claim]]:
    """Sorts one tensor's claims into lists whose ranges of the file share no byte."""
    lists: list[list[Claim]] = []
    end = 0
    for claim in sorted(claims):
        if claim.want.start >= end:
            lists.append([])
        lists[-1].append(claim)
        end = max(end, claim.want.end)
    return lists


def _bounds(claims: list[Claim]) -> tuple[int, int]:
    return claims[0].want.start, max(claim.want.end for claim in claims)


def _aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT
