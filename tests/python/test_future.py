import asyncio
import concurrent.futures
import gc
import queue
import sys
import threading
import types
import warnings
import weakref

import numpy as np
import pytest

import headrace as hr
from producers import ArrayInterface
from samples import SAMPLE, eventually


@pytest.fixture
def held(gpu, file):
    """Starts reads of 100 bytes that stay pending until `gate` is opened."""
    stream = gpu.stream()
    array = ArrayInterface(gpu.allocate(100), 100, stream=stream)
    gate = gpu.gate(stream)
    yield types.SimpleNamespace(
        start=lambda: file.read_async(array), gate=gate, array=array, stream=stream
    )
    gate.open()


def test_done_turns_true_without_anyone_waiting(gpu, held):
    future = held.start()
    assert (future.done(), future.progress) == (False, (0, 100))
    assert repr(future) == "<headrace.Future pending, 0 of 100 bytes>"
    held.gate.open()
    assert eventually(future.done)
    assert gpu.download(held.array.address, 100) == SAMPLE[:100]
    assert future.result() == future.result(timeout=0) == 100
    assert not future.cancel()


def test_a_timeout_leaves_the_transfer_running(held):
    future = held.start()
    for timeout in (0.01, 0, -1):
        with pytest.raises(TimeoutError):
            future.result(timeout)
    assert not future.wait(0.01)
    with pytest.raises(ValueError, match="timeout"):
        future.result(float("nan"))
    threading.Timer(0.05, held.gate.open).start()
    assert future.result(float("inf")) == 100


def test_cancel(gpu, held):
    future = held.start()
    assert future.cancel()
    with pytest.raises(concurrent.futures.CancelledError):
        future.result()
    held.gate.open()
    assert gpu.download(held.array.address, 100) == bytes(100)


@pytest.mark.parametrize("call", ["read", "result", "report", "close", "sync", "copy", "free"])
def test_waits_release_the_gil(file, held, call):
    buffers = [hr.empty(8)]
    future = held.start()
    threading.Timer(0.05, held.gate.open).start()
    {
        "read": lambda: file.read(held.array),
        "result": future.result,
        "report": lambda: future.report,
        "close": file.close,
        "sync": file.sync,
        "copy": lambda: hr.copy(bytearray(100), held.array),
        "free": buffers.clear,
    }[call]()
    assert future.result() == 100
    held.gate.open()


def test_callbacks_get_the_future(held):
    calls = queue.Queue()
    future = held.start()
    future.add_done_callback(lambda done: calls.put((done, done.result())))
    assert calls.empty()
    held.gate.open()
    assert calls.get(timeout=20) == (future, 100)
    future.add_done_callback(lambda done: calls.put(threading.current_thread()))
    assert calls.get_nowait() is threading.current_thread()


def test_a_callback_outlives_the_futures_name_and_then_lets_go(held):
    results = queue.Queue()
    future = held.start()
    future.add_done_callback(lambda done: results.put(done.result()))
    alive = weakref.ref(future)
    del future
    held.gate.open()
    assert results.get(timeout=20) == 100
    assert eventually(lambda: alive() is None)


def test_a_callback_that_raises_is_reported_and_stops_no_other(held, monkeypatch):
    seen = queue.Queue()
    monkeypatch.setattr(sys, "unraisablehook", lambda details: seen.put(details.exc_type))
    future = held.start()
    future.add_done_callback(lambda done: 1 / 0)
    future.add_done_callback(lambda done: seen.put("next"))
    with pytest.raises(TypeError, match="callable"):
        future.add_done_callback(3)
    held.gate.open()
    assert [seen.get(timeout=20), seen.get(timeout=20)] == [ZeroDivisionError, "next"]


def test_dropping_everything_neither_waits_nor_loses_the_write(held, tmp_path):
    data = np.frombuffer(SAMPLE, "u1").copy()
    alive = weakref.ref(data)
    hr.open(tmp_path / "out", "w").write_async(data, after=held.stream)
    del data
    gc.collect()
    assert alive() is not None
    held.gate.open()
    assert eventually(lambda: alive() is None)
    assert (tmp_path / "out").read_bytes() == SAMPLE


def test_memory_cannot_be_resized_under_a_transfer(file, held):
    out = bytearray(10)
    future = file.read_async(out, after=held.stream)
    with pytest.raises(BufferError):
        out.clear()
    held.gate.open()
    future.result()
    out.clear()


def failing(tmp_path):
    return hr.Batch().read(tmp_path / "missing", bytearray(1)).submit()


@pytest.mark.parametrize("finished", [True, False])
def test_an_unseen_failure_is_a_warning(tmp_path, finished):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        future = failing(tmp_path)
        if finished:
            future.wait()
        del future
        assert eventually(lambda: caught)
    assert [warning.category for warning in caught] == [RuntimeWarning]
    assert str(tmp_path / "missing") in str(caught[0].message)


def test_seen_failures_and_cancellations_are_not(held, tmp_path):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with pytest.raises(FileNotFoundError):
            failing(tmp_path).result()
        future = held.start()
        assert future.cancel()
        future.wait()
        del future
        gc.collect()
    assert not caught


def test_awaiting_leaves_the_loop_running(held, tmp_path):
    async def main():
        asyncio.get_running_loop().call_later(0.05, held.gate.open)
        future = held.start()
        assert await asyncio.gather(future, held.start()) == [100, 100]
        assert await future == 100
        with pytest.raises(FileNotFoundError):
            await failing(tmp_path)

    asyncio.run(main())


def test_cancelling_the_task_cancels_the_transfer(held):
    future = held.start()

    async def main():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(future, 0.02)
        assert future.done()

    asyncio.run(main())
    with pytest.raises(concurrent.futures.CancelledError):
        future.result()


def test_cancelling_the_task_again_still_waits_for_the_transfer(tmp_path):
    data = np.ones(64 << 20, "u1")

    async def main(file):
        future = file.write_async(data)
        task = asyncio.ensure_future(future)
        while not task.done():
            await asyncio.sleep(0)
            task.cancel()
        assert future.done()

    with hr.open(tmp_path / "out", "w") as file:
        asyncio.run(main(file))


def test_await_works_in_an_exit_handler_that_runs_after_ours(python, tmp_path):
    code = """
        import asyncio, atexit, sys

        async def save():
            print(await hr.open(sys.argv[1], "w").write_async(bytes(32 << 20)))

        atexit.register(lambda: asyncio.run(save()))
        import headrace as hr
    """
    assert int(python(code, tmp_path / "out").stdout) == 32 << 20
