"""An HTTP, WebHDFS and S3 server that records requests and misbehaves to order."""

import contextlib
import select
import socket
import threading
from urllib.parse import quote

from .answers import Store
from .exchange import Exchange
from .faults import Fault
from .ports import fresh_listener


def poll(sock, event, milliseconds):
    """Whether `event` or an error came in time. With None, there is no limit."""
    poller = select.poll()
    poller.register(sock, event)
    return bool(poller.poll(milliseconds))


class FaultyServer:
    """Serves a folder at two ports, which are two origins. The other is also the HDFS datanode.

    `/NAME` is a file, `/BUCKET/KEY` an S3 object and `/webhdfs/v1/NAME` the file in HDFS. It checks
    no signature.
    """

    def __init__(self, folder):
        self.store = Store(folder)
        self._lock = threading.Lock()
        self._released = threading.Event()
        self._open = {}
        self._accepted = self._waiting = 0
        self._listeners = {}
        for origin in ("main", "other"):
            self._listeners[origin] = fresh_listener()
            self._listeners[origin].setblocking(False)
        self.reset()
        self.port, self.other_port = (each.getsockname()[1] for each in self._listeners.values())
        self.url = f"http://127.0.0.1:{self.port}"
        self.other_url = f"http://127.0.0.1:{self.other_port}"
        self.hdfs_url = f"webhdfs://127.0.0.1:{self.port}"
        for origin in self._listeners:
            threading.Thread(target=self._listen, args=(origin,), daemon=True).start()

    def facts(self):
        return {"port": self.port, "other_port": self.other_port}

    def put(self, name, data):
        """Creates or replaces an object, and returns its HTTP URL."""
        self.store.publish(self.store.file(name), [bytes(data)])
        return f"{self.url}/{quote(name)}"

    def get(self, name):
        """An object's bytes, or None."""
        file = self.store.file(name)
        return file.read_bytes() if file.exists() else None

    def fault(self, kind, **options):
        """Adds a fault; see faults.py. Faults of different kinds can strike one request."""
        fault = Fault(kind, **options)
        with self._lock:
            self._faults.append(fault)

    def release(self):
        """Ends every `hold` and `stall`, also later ones, until `reset`."""
        self._released.set()

    def reset(self):
        """Forgets the faults and the record. Connections stay open.

        A transfer that fails hangs up on its other requests, which may not have been read yet. They
        are dropped, so that they neither enter the new record nor use up a later fault.
        """
        with self._lock:
            for origin in self._listeners:
                self._accept_waiting(origin)
            self._hung_up = {n for n, each in self._open.items() if poll(each, select.POLLRDHUP, 0)}
            self._released.set()
            self._released = threading.Event()
            self._faults, self._requests = [], []
            self._most_waiting = 0

    def requests(self, method=None):
        with self._lock:
            return [each for each in self._requests if method in (None, each.method)]

    def connections(self):
        """How many connections carried the recorded requests."""
        return len({each.connection for each in self.requests()})

    def most_at_once(self):
        """The most requests that were waiting together for their answer to start."""
        return self._most_waiting

    def uploads(self):
        """How many multipart uploads are neither completed nor aborted."""
        return len(self.store.uploads)

    def close(self):
        self.release()
        with self._lock:
            for each in (*self._listeners.values(), *self._open.values()):
                with contextlib.suppress(OSError):
                    each.shutdown(socket.SHUT_RDWR)

    def wait_for_release(self):
        self._released.wait()

    @contextlib.contextmanager
    def serving(self, request):
        """Records a request, and gives the options of each kind of fault that strikes it."""
        faults = {}
        with self._lock:
            if request.connection in self._hung_up:
                raise ConnectionAbortedError
            for fault in self._faults:
                if fault.kind not in faults and fault.strikes(request):
                    faults[fault.kind] = fault.options
            request.faults = list(faults)
            self._requests.append(request)
            self._waiting += 1
            self._most_waiting = max(self._most_waiting, self._waiting)
        try:
            yield faults
        finally:
            with self._lock:
                self._waiting -= 1

    def _listen(self, origin):
        with self._listeners[origin] as listener, contextlib.suppress(OSError):
            while poll(listener, select.POLLIN, None):
                with self._lock:
                    self._accept_waiting(origin)

    def _accept_waiting(self, origin):
        """Runs under the lock, so that `reset` finds each connection either waiting or open."""
        with contextlib.suppress(BlockingIOError):
            while True:
                connection, _ = self._listeners[origin].accept()
                self._accepted += 1
                self._open[self._accepted] = connection
                arguments = (connection, origin, self._accepted)
                threading.Thread(target=self._converse, args=arguments, daemon=True).start()

    def _converse(self, connection, origin, number):
        try:
            with contextlib.suppress(ConnectionError):
                Exchange(connection, self, origin, number)
        finally:
            with self._lock, connection, contextlib.suppress(OSError):
                del self._open[number]
                # A forked child may hold the descriptor too, so closing alone would end nothing.
                connection.shutdown(socket.SHUT_RDWR)
