"""`await future`, and a future as a task. Imported on first use, as asyncio is slow to import."""

import asyncio
import contextlib
from collections.abc import Coroutine
from typing import Any

from headrace._core import Future, StreamFuture

_LOOK_AGAIN_SECONDS = 0.25

_suspended: dict[tuple[asyncio.Task[Any] | None, Future], Coroutine[Any, Any, int]] = {}
"""Several tasks may run one future, so each has a coroutine of its own."""
_just_cancelled: dict[asyncio.AbstractEventLoop, list[Future]] = {}
"""The transfers that were cancelled in each loop's current round."""


async def _finish(future: Future) -> None:
    if not future.done():
        await _until_done(future)
    future.wait()  # This is what lets go of host memory at once.


async def _until_done(future: Future) -> None:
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


async def _stop(future: Future) -> None:
    """Cancel the transfer and wait for it: whoever handles that may reuse the memory at once."""
    future.cancel()
    if isinstance(future, StreamFuture):
        # It cannot be stopped and its stream may never get there, so cancelling again ends this.
        await _finish(future)
        return
    # `gather` ends with the first of its tasks, so each waits for those cancelled together with it.
    loop = asyncio.get_running_loop()
    if loop not in _just_cancelled:
        loop.call_soon(_just_cancelled.pop, loop, None)
    together = _just_cancelled.setdefault(loop, [])
    together.append(future)
    with contextlib.suppress(asyncio.CancelledError):
        await asyncio.sleep(0)
    while together:
        last = together[-1]
        with contextlib.suppress(asyncio.CancelledError):
            await _finish(last)
            if together and together[-1] is last:
                together.pop()


async def wait(future: Future) -> int:
    """Wait for the transfer without holding up the event loop, and return its result."""
    try:
        await _finish(future)
    except asyncio.CancelledError:
        await _stop(future)
        raise
    return future.result()


async def _stop_and_raise(future: Future, error: BaseException) -> int:
    await _stop(future)
    raise error


def step(future: Future, error: BaseException | None) -> Any:
    """The future's `send`, or with an error its `throw`."""
    key = asyncio.current_task(), future
    coroutine = _suspended.pop(key, None)
    if coroutine is None:
        coroutine, error = wait(future) if error is None else _stop_and_raise(future, error), None
    awaited = coroutine.send(None) if error is None else coroutine.throw(error)
    _suspended[key] = coroutine
    return awaited
