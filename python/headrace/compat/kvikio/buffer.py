"""Registering memory."""

import threading
from typing import Any

import headrace as hr
from headrace.compat.kvikio._conventions import runtime_errors, view

__all__ = ["bounce_buffer_free", "memory_deregister", "memory_register"]

# Callers name a registration by any view of its memory. The keys are addresses, and never overlap.
_registrations: dict[range, hr.Registration] = {}
_lock = threading.Lock()


def _addresses(buf: Any) -> range:
    memory = view(buf)
    return range(memory.address, memory.address + memory.nbytes)


def _end_overlapping(addresses: range) -> None:
    for held in list(_registrations):
        if max(held.start, addresses.start) < min(held.stop, addresses.stop):
            _registrations.pop(held).close()


@runtime_errors
def memory_register(buf: Any) -> None:
    """As `headrace.register`. The buffer is kept alive until `memory_deregister`."""
    addresses = _addresses(buf)
    with _lock:
        if not addresses or any(addresses[0] in r and addresses[-1] in r for r in _registrations):
            return
        _end_overlapping(addresses)
        _registrations[addresses] = hr.register(view(buf))


@runtime_errors
def memory_deregister(buf: Any) -> None:
    """End the registrations that the buffer overlaps, if any."""
    with _lock:
        _end_overlapping(_addresses(buf))


def bounce_buffer_free() -> int:
    """Return 0, the bytes freed: staging memory is kept, and bounded by `staging_bytes`."""
    return 0
