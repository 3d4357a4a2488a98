"""Listening sockets whose ports this process has never used."""

import contextlib
import socket

_used = set()


def fresh_listener():
    """The library remembers what an origin can take, so no test may inherit another's."""
    with contextlib.ExitStack() as rejected:
        while True:
            listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
            if (port := listener.getsockname()[1]) not in _used:
                _used.add(port)
                return listener
            rejected.enter_context(listener)
