"""An HTTP server that takes only so many connections, and can hold bodies up."""

import contextlib
import re
import select
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler

from .faulty import poll
from .ports import fresh_listener


class CrowdedServer:
    """Serves `data` at every path. Beyond `slots` connections, the rest are "closed" or "queued".

    `hook` sees each request first, and returns True if it has answered. A body under `/held` stops
    half way until `release`. Only `hook` answers the methods that write.
    """

    def __init__(self, data, slots=10_000, the_rest="closed", delay=0.0):
        self.data, self.delay, self.hook = data, delay, lambda request: False
        self.requests, self.turned_away, self.holding, self.most_open = [], 0, 0, 0
        self._slots, self._queues = threading.Semaphore(slots), the_rest == "queued"
        self._lock, self._released, self._open = threading.Lock(), threading.Event(), set()
        self._listener = fresh_listener()
        self.port = self._listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        threading.Thread(target=self._accept, daemon=True).start()

    def release(self):
        self._released.set()

    def close(self):
        self.release()
        with self._lock:
            for each in (self._listener, *self._open):
                with contextlib.suppress(OSError):
                    each.shutdown(socket.SHUT_RDWR)

    def hold(self, connection):
        with self._lock:
            self.holding += 1
        while not self._released.is_set() and not poll(connection, select.POLLRDHUP, 100):
            pass
        with self._lock:
            self.holding -= 1

    def _accept(self):
        with self._listener, contextlib.suppress(OSError):
            while True:
                connection = self._listener.accept()[0]
                if self._slots.acquire(blocking=self._queues):
                    threading.Thread(target=self._converse, args=(connection,), daemon=True).start()
                else:
                    self.turned_away += 1
                    connection.close()

    def _converse(self, connection):
        with self._lock:
            self._open.add(connection)
            self.most_open = max(self.most_open, len(self._open))
        with contextlib.suppress(OSError):
            _Request(connection, ("127.0.0.1", 0), self)
        with self._lock, connection:
            self._open.remove(connection)
        self._slots.release()


class _Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def reply(self, status, length=0, **headers):
        self.send_response(status)
        for name, value in {**headers, "Content_Length": length}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        return True

    def _take_body(self):
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.server.hook(self)

    do_PUT = do_POST = do_DELETE = _take_body

    def do_GET(self):
        server = self.server
        server.requests.append((time.monotonic(), self.path, self.headers))
        if server.hook(self):
            return
        time.sleep(server.delay)
        first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        body = memoryview(server.data)[first : last + 1]
        span = f"bytes {first}-{first + len(body) - 1}/{len(server.data)}"
        self.reply(206, len(body), Content_Range=span)
        self.wfile.write(body[: len(body) // 2])
        if self.path.startswith("/held"):
            server.hold(self.connection)
        self.wfile.write(body[len(body) // 2 :])
