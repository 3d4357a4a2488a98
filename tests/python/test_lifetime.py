"""The start and end of the process, forks and signals. Each test runs an interpreter of its own."""

import textwrap

import pytest

from samples import SAMPLE

HELD = """
import os, signal, sys, threading, time, pytest, headrace as hr, producers, raw_cuda
gpu = raw_cuda.Gpu()
stream = gpu.stream()
array = producers.ArrayInterface(gpu.allocate(100), 100, stream=stream)
file = hr.open(sys.argv[1], "r+")
gate = gpu.gate(stream)
"""


def held(code):
    """Prefixes code with an `array` whose transfers stay pending until `gate` is opened."""
    return HELD + textwrap.dedent(code)


def test_importing_is_quiet(python, tmp_path):
    code = """
        import os, sys
        os.chdir(sys.argv[1])
        import headrace as hr
        hr.stats(), hr.config.get("threads")
        assert len(os.listdir("/proc/self/task")) == 1
        maps = open("/proc/self/maps").read()
        assert "libcuda" not in maps and "libcufile" not in maps
        assert not {"numpy", "torch", "cupy", "jax", "numba", "asyncio"} & set(sys.modules)
    """
    assert python(code, tmp_path).stdout == ""
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
def test_many_threads_make_the_first_call_at_once(python, path, request, device):
    if device != "cpu":
        request.getfixturevalue("gpu")
    code = """
        import sys, threading, headrace as hr
        from concurrent.futures import ThreadPoolExecutor
        from samples import SAMPLE
        barrier = threading.Barrier(16)
        def work(offset):
            barrier.wait()
            out = hr.empty(500_000, device=sys.argv[2])
            hr.open(sys.argv[1]).read_async(out, offset).result()
            return out == SAMPLE[offset : offset + 500_000]
        assert all(ThreadPoolExecutor(16).map(work, range(16)))
    """
    python(code, path, device)


@pytest.mark.usefixtures("numpy_dlpack")
def test_exit_with_everything_still_in_globals(python, path):
    code = """
        import sys, numpy as np, headrace as hr
        hr.config.set(log_level="debug")
        hr.set_log_sink(lambda level, message: None)
        report = hr.record().__enter__()
        file = hr.open(sys.argv[1])
        unfinished = hr.open(sys.argv[1] + ".atomic", "w", atomic=True)
        unfinished.write(b"x")
        view = np.from_dlpack(hr.view(bytearray(8)))
        batch = hr.Batch().read(file, view)
        futures = [file.read_async(np.empty(1 << 20, "u1")) for _ in range(100)]
        for future in futures:
            future.add_done_callback(lambda done: batch)
        hr.open(sys.argv[1] + ".copy", "w").write_async(open(sys.argv[1], "rb").read())
    """
    python(code, path)
    assert sorted(file.suffix for file in path.parent.iterdir()) == [".bin", ".copy"]
    assert path.with_suffix(".bin.copy").read_bytes() == SAMPLE


def test_exit_cancels_reads_that_wait_for_the_gpu(gpu, python, path):
    code = """
        import atexit, sys
        # Registered first, so it runs after Headrace's own handler.
        atexit.register(lambda: (print(future.done()), gate.open()))
    """
    rest = "buffer = hr.empty(8)\nfuture = file.read_async(array)"
    assert python(textwrap.dedent(code) + held(rest), path).stdout == "True\n"


@pytest.mark.parametrize("memory", ["bytearray(4096)", "DLPack(host.address, 4096, CPU)"])
@pytest.mark.parametrize("call", ["file.read(out)", "file.read_async(out).result()"])
def test_exit_while_daemon_threads_are_reading(python, path, call, memory):
    code = f"""
        import sys, threading, time, headrace as hr
        from concurrent.futures import CancelledError
        from producers import CPU, DLPack
        file, host = hr.open(sys.argv[1]), hr.empty(4096, device="cpu")
        def work(out):
            while True:
                try:
                    {call}
                except CancelledError:
                    pass
        for _ in range(4):
            threading.Thread(target=work, args=[{memory}], daemon=True).start()
        time.sleep(0.1)
    """
    python(code, path)


def test_exit_while_a_daemon_thread_raises_the_first_cancelled_error(python, path):
    code = """
        import sys, threading, time, headrace as hr
        importing = threading.Event()
        class SlowImport:
            def find_spec(self, name, *_):
                while name == "concurrent.futures":
                    importing.set()
                    time.sleep(0.001)
        class SlowExit:
            def __del__(self, sleep=time.sleep):
                sleep(0.1)
        def work():
            file, out = hr.open(sys.argv[1]), bytearray(1 << 20)
            while True:
                future = file.read_async(out)
                future.cancel()
                future.result()
        sys.modules.pop("concurrent.futures", None)
        sys.meta_path.insert(0, SlowImport())
        sys.lingering = SlowExit()
        threading.Thread(target=work, daemon=True).start()
        assert importing.wait(30)
    """
    python(code, path)


def test_a_later_exit_handler_can_still_write(python, tmp_path):
    code = """
        import atexit, sys
        atexit.register(lambda: hr.open(sys.argv[1], "w").write_async(b"late").result())
        import headrace as hr
    """
    python(code, tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == b"late"


def test_a_failure_still_unseen_at_exit_is_a_warning(python, tmp_path):
    code = """
        import sys, headrace as hr
        future = hr.Batch().read(sys.argv[1], bytearray(1)).submit()
        future.wait()
    """
    assert "RuntimeWarning" in python(code, tmp_path / "missing", quiet=False).stderr


def test_memory_may_hold_its_own_future(gpu, python, path):
    code = """
        import weakref
        from samples import eventually
        class Request(bytearray):
            pass
        out = Request(10)
        out.future = file.read_async(out, after=stream)
        alive = weakref.ref(out)
        del out
        gate.open()
        assert eventually(lambda: alive() is None)
    """
    python(held(code), path, timeout=30)


def test_fork_while_another_thread_reads(python, path):
    code = """
        import os, signal, sys, threading, warnings, headrace as hr
        from samples import SAMPLE
        warnings.simplefilter("ignore", DeprecationWarning)
        file, stop = hr.open(sys.argv[1]), threading.Event()
        def read():
            out = bytearray(len(SAMPLE))
            file.read(out), file.read_async(out).result()
            return out == SAMPLE
        def work():
            while not stop.is_set():
                assert read()
        threading.Thread(target=work).start()
        try:
            for _ in range(10):
                if (child := os.fork()) == 0:
                    signal.alarm(20)
                    sys.exit(not read())
                assert os.waitpid(child, 0)[1] == 0
        finally:
            stop.set()
    """
    python(code, path)


def test_a_child_cannot_use_the_parents_gpu_or_futures(gpu, python, path):
    code = """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        buffer, future = hr.empty(8), file.read_async(array)
        unfinished = hr.open(sys.argv[1] + ".atomic", "w", atomic=True)
        unfinished.write(b"parent")
        if (child := os.fork()) == 0:
            signal.alarm(20)
            for use in (lambda: file.read(array), lambda: file.read(buffer), lambda: hr.empty(1)):
                with pytest.raises(hr.CudaError, match="fork"):
                    use()
            with pytest.raises((ValueError, RuntimeError), match="fork"):
                future.result()
            assert "Future" in repr(future) and file.read(bytearray(5)) == 5
            del buffer, future, unfinished
            os._exit(0)
        status = os.waitpid(child, 0)[1]
        gate.open()
        assert (status, future.result()) == (0, 100)
        unfinished.close()
    """
    python(held(code), path)
    assert path.with_suffix(".bin.atomic").read_bytes() == b"parent"


@pytest.mark.parametrize("ending", ["", "del written, read", "os.kill(os.getpid(), signal.SIGINT)"])
def test_exit_with_transfers_queued_behind_a_kernel(gpu, python, path, ending):
    code = f"""
        import os, signal, sys, headrace as hr, raw_cuda
        signal.signal(signal.SIGINT, lambda *_: sys.exit(0))
        raw_cuda.warm_up()
        stream, buffer, file = hr.Stream(), hr.empty(100), hr.open(sys.argv[1], "w+")
        raw_cuda.slow_fill(buffer.address, 100, 7, stream.handle, 300)
        written, read = file.write_async(buffer, 0, stream), file.read_async(buffer, 0, stream)
        {ending}
    """
    python(code, path, timeout=30)
    assert path.read_bytes() == b"\x07" * 100


def test_exit_with_registrations_still_open(gpu, python, path):
    code = """
        import sys, headrace as hr
        file, pool = hr.open(sys.argv[1], route="mapped"), hr.RegisteredPool()
        hr.register(file), pool.empty(100)
        registration, buffer = hr.register(bytearray(100)), pool.empty(100, device="cpu")
    """
    python(code, path, timeout=30)


def test_ctrl_c_leaves_a_queued_transfer_in_its_stream(gpu, python, path):
    code = """
        from samples import SAMPLE
        signal.signal(signal.SIGINT, signal.default_int_handler)
        future = file.read_async(array, 0, stream)
        for wait in (future.check_bytes_done, future.result, file.sync):
            with pytest.raises(KeyboardInterrupt):
                threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
                wait()
        gate.open()
        assert future.check_bytes_done() == 100
        assert gpu.download(array.address, 100) == SAMPLE[:100]
    """
    python(held(code), path)


def test_ctrl_c_ends_every_wait(gpu, python, path):
    code = """
        signal.signal(signal.SIGINT, signal.default_int_handler)
        future, event = file.read_async(array), hr.Event()
        event.record(stream)
        waits = [lambda: file.read(array), lambda: file.write(array), future.result, future.wait,
                 lambda: future.result(60), lambda: future.report, file.sync, event.synchronize,
                 hr.Stream.wrap(stream).synchronize, lambda: hr.copy(bytearray(100), array)]
        for wait in waits:
            with pytest.raises(KeyboardInterrupt):
                threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
                wait()
        assert hr.stats().in_flight == 1
        gate.open()
        assert future.result() == 100
    """
    python(held(code), path)
    assert path.read_bytes() == SAMPLE
