"""An asyncio task has let go of its memory when it ends."""

import asyncio
import concurrent.futures
import contextlib

import pytest

import headrace as hr
from samples import SAMPLE


@pytest.fixture
def stalled(server):
    """A file whose reads get no answer until the server is released."""
    url = server.put("sample", SAMPLE)
    with hr.open(url, size=len(SAMPLE), stall_timeout=30, attempts=1) as file:
        server.fault("hold", times=None)
        yield file
        file.discard()


def run(main):
    asyncio.run(asyncio.wait_for(main(), 20))


async def cancel(task, rounds):
    for _ in range(rounds):
        await asyncio.sleep(0)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


def assert_let_go(future, out):
    assert future.done()
    out.clear()
    with pytest.raises(concurrent.futures.CancelledError):
        future.result()


@pytest.mark.parametrize("rounds", [0, 1, 3])
@pytest.mark.parametrize("start", [asyncio.create_task, asyncio.ensure_future, asyncio.gather])
def test_however_early_it_is_cancelled(stalled, start, rounds):
    async def main():
        future = stalled.read_async(out := bytearray(100))
        await cancel(start(future), rounds)
        assert_let_go(future, out)

    run(main)


@pytest.mark.parametrize("seconds", [0, 0.01])
def test_a_timeout(stalled, seconds):
    async def main():
        future = stalled.read_async(out := bytearray(100))
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(future, seconds)
        assert_let_go(future, out)

    run(main)


@pytest.mark.parametrize("rounds", [0, 2])
def test_gather_ends_after_all_of_its_transfers(stalled, tmp_path, rounds):
    async def main():
        for _ in range(5):
            out, data = bytearray(100), bytearray(32 << 20)
            with hr.open(tmp_path / "out", "w") as file:
                futures = stalled.read_async(out), file.write_async(data)
                await cancel(asyncio.gather(*futures), rounds)
                assert all(future.done() for future in futures)
                out.clear(), data.clear()

    run(main)


def test_the_end_of_the_loop_cancels_a_task_that_never_ran(stalled):
    future = stalled.read_async(out := bytearray(100))

    async def main():
        tasks.append(asyncio.create_task(future))

    tasks = []
    asyncio.run(main())
    assert_let_go(future, out)


def test_several_tasks_may_run_one_future(server, stalled):
    async def main():
        future = stalled.read_async(out := bytearray(100))
        tasks = [asyncio.create_task(future) for _ in range(3)]
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(asyncio.shield(future), 0.01)
        assert "Future" in repr(tasks[0])
        server.release()
        assert await asyncio.gather(*tasks) == [100] * 3
        assert out == SAMPLE[:100]

    run(main)


def test_a_task_raises_the_transfers_error(tmp_path):
    async def main():
        with pytest.raises(FileNotFoundError):
            await asyncio.create_task(hr.Batch().read(tmp_path / "no", bytearray(1)).submit())

    run(main)


def test_a_task_waits_for_a_transfer_in_a_stream(gpu, file):
    stream = gpu.stream()

    async def main():
        gate = gpu.gate(stream)
        future = file.read_async(out := bytearray(100), 0, stream)
        asyncio.get_running_loop().call_later(0.05, gate.open)
        await cancel(asyncio.create_task(future), 0)
        assert (future.done(), out) == (True, SAMPLE[:100])

    run(main)


def test_closing_it_as_a_coroutine_stops_it(stalled):
    future = stalled.read_async(out := bytearray(100))
    future.close()
    assert_let_go(future, out)
