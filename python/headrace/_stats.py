"""Counters of the whole process."""

from dataclasses import dataclass

from headrace import _core


@dataclass(frozen=True)
class Stats:
    """Counts since the process started. A forked child starts from zero."""

    transfers: int
    """Finished, in any way."""
    failed: int
    cancelled: int
    in_flight: int
    """Submitted and not yet finished."""
    bytes_read: int
    bytes_written: int
    routes: dict[str, int]
    """Bytes by route; only routes that moved some."""
    kernel_launches: int
    """Of the kernel that scatters and gathers small pieces."""
    staging_bytes: int
    """Staging memory that exists now."""
    staging_bytes_in_use: int
    threads: int
    """Worker threads that exist now."""
    bytes_to_warm: int
    """Read directly, and yet to be brought into the page cache."""
    bytes_warmed: int
    """Brought there in the background."""


def stats() -> Stats:
    """Return the counters as they are now. Starts no thread and touches no GPU."""
    return Stats(**_core.stats())
