"""A loopback HTTP server with an object store's latency and speed per connection.

The object `/START/SIZE` is SIZE bytes of one file from START on, going round at the file's end.
"""

import json
import os
import re
import resource
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

DELAY_SECONDS = 0.030
_STEP_BYTES = 512 << 10
_STEP_SECONDS = 0.01
_REQUEST = re.compile(rb"(GET|HEAD) /(\d+)/(\d+) ")
_RANGE = re.compile(rb"\nrange: *bytes=(\d+)-(\d*)", re.IGNORECASE)


@dataclass(frozen=True)
class Limits:
    """Speeds are in bytes a second."""

    connection_speed: float = 100e6
    link_speed: float | None = None
    """For all connections together. They take turns, and no packet is lost."""
    connections: int | None = None
    the_rest: Literal["closed", "queued"] = "closed"


USUAL = Limits()


@contextmanager
def slow_server(path: Path, limits: Limits = USUAL) -> Iterator[str]:
    """Serves the file from a process for each core, and gives the server's URL."""
    os.environ["no_proxy"] = "127.0.0.1"
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
        command = [sys.executable, "-I", __file__, str(path), str(listener.fileno())]
        command.append(json.dumps(asdict(limits)))
        # Leaving the block closes the pipe, which ends every process.
        with subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()]):
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"


def _sleep_until(moment: float) -> None:
    if (left := moment - time.monotonic()) > 0:
        time.sleep(left)


class _Server:
    def __init__(self, path: str, limits: Limits) -> None:
        self._file, self._limits = os.open(path, os.O_RDONLY), limits
        self._slots = threading.Semaphore(limits.connections or sys.maxsize)
        self._link_lock, self._link_free = threading.Lock(), 0.0
        speed = min(limits.connection_speed, limits.link_speed or limits.connection_speed)
        self._step = min(_STEP_BYTES, int(speed * _STEP_SECONDS))

    def accept(self, listener: socket.socket) -> None:
        while True:
            connection = listener.accept()[0]
            if self._slots.acquire(blocking=self._limits.the_rest == "queued"):
                threading.Thread(target=self._converse, args=(connection,), daemon=True).start()
            else:
                connection.close()

    def _converse(self, connection: socket.socket) -> None:
        with connection, suppress(OSError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            head = b""
            while received := connection.recv(4096):
                head += received
                if head.endswith(b"\r\n\r\n"):
                    self._answer(connection, head)
                    head = b""
        self._slots.release()

    def _answer(self, connection: socket.socket, head: bytes) -> None:
        request = _REQUEST.match(head)
        if request is None:
            raise ConnectionAbortedError
        start, size = int(request[2]), int(request[3])
        first, end, status = 0, size, "200 OK"
        if wanted := _RANGE.search(head):
            first, end = int(wanted[1]), min(size, int(wanted[2] or size) + 1)
            status = f"206 Partial Content\r\nContent-Range: bytes {first}-{end - 1}/{size}"
        time.sleep(DELAY_SECONDS)
        fields = f'Content-Length: {end - first}\r\nAccept-Ranges: bytes\r\nETag: "{start}"'
        connection.sendall(f"HTTP/1.1 {status}\r\n{fields}\r\n\r\n".encode())
        if request[1] == b"GET":
            self._send_body(connection, start + first, end - first)

    def _send_body(self, connection: socket.socket, start: int, size: int) -> None:
        file_size, began, sent = os.fstat(self._file).st_size, time.monotonic(), 0
        while sent < size:
            position = (start + sent) % file_size
            step = min(self._step, size - sent, file_size - position)
            # A step leaves when its last byte is due, so that no body arrives early.
            due = began + (sent + step) / self._limits.connection_speed
            _sleep_until(max(due, self._book_link(step)))
            sent += os.sendfile(connection.fileno(), self._file, position, step)

    def _book_link(self, size: int) -> float:
        """When that many bytes will have crossed it."""
        if self._limits.link_speed is None:
            return 0.0
        with self._link_lock:
            start = max(self._link_free, time.monotonic())
            self._link_free = start + size / self._limits.link_speed
            return self._link_free


def _main(path: str, descriptor: str, limits_text: str) -> None:
    limits = Limits(**json.loads(limits_text))
    if limits.link_speed is None and limits.connections is None:  # Those are one process's to keep.
        for _ in range(len(os.sched_getaffinity(0)) - 1):
            if os.fork() == 0:
                break
    listener = socket.socket(fileno=int(descriptor))
    threading.Thread(target=_Server(path, limits).accept, args=(listener,), daemon=True).start()
    sys.stdin.read()


if __name__ == "__main__":
    _main(*sys.argv[1:])
