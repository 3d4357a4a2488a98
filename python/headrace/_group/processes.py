"""Telling a rank that has died from one that is only slow, which its own machine can do."""

import os
import socket
from pathlib import Path
from typing import NamedTuple

# Among the fields of /proc/PID/stat that follow the program's name.
_STATE, _START_TIME = 0, 19


class Process(NamedTuple):
    host: str
    pid: int
    start_time: str | None

    @classmethod
    def own(cls) -> "Process":
        return cls(socket.gethostname(), os.getpid(), _start_time(os.getpid()))

    def is_visible(self) -> bool:
        """Whether it runs, and this process can see that. It cannot into another container."""
        is_near = self.host == socket.gethostname() and self.start_time is not None
        return is_near and not self.has_ended()

    def has_ended(self) -> bool:
        """For one that was visible."""
        return _start_time(self.pid) != self.start_time


def _start_time(pid: int) -> str | None:
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return None
    return None if fields[_STATE] in b"ZX" else fields[_START_TIME].decode()
