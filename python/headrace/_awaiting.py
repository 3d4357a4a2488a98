"""`await future`. Imported on first use, as asyncio is slow to import."""

import asyncio
import contextlib

from headrace._core import Future

_LOOK_AGAIN_SECONDS = 0.25


async def _finish(future: Future) -> None:
    loop = asyncio.get_running_loop()
    woken = asyncio.Event()

    def wake(_: Future) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(woken.set)

    future.add_done_callback(wake)
    while not future.done():
        # Callbacks are held up by one that blocks, and no longer run at exit.
        timer = loop.call_later(_LOOK_AGAIN_SECONDS, woken.set)
        try:
            await woken.wait()
        finally:
            timer.cancel()
        woken.clear()


async def wait(future: Future) -> int:
    """Wait for the transfer without holding up the event loop, and return its result."""
    try:
        if not future.done():
            await _finish(future)
    except asyncio.CancelledError:
        # Whoever handles the cancellation may reuse the memory at once. Cancelling again ends only
        # the wait for a transfer that cannot be stopped, as its stream may never get there.
        stopping = future.cancel()
        while not future.done():
            with contextlib.suppress(*([asyncio.CancelledError] if stopping else [])):
                await _finish(future)
        raise
    return future.result()
