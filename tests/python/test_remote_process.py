"""Forks, exits, signals and memory with remote files. Each test runs an interpreter of its own."""

import pytest

from samples import SAMPLE, MiB


@pytest.mark.parametrize("scheme", ["http", "s3"])
def test_a_file_opened_before_a_fork_serves_the_child(server, python, scheme):
    code = """
        import os, signal, sys, threading, warnings, headrace as hr
        from samples import SAMPLE
        warnings.simplefilter("ignore", DeprecationWarning)
        keys = lambda: hr.Credentials("a", "b")
        file = hr.open(sys.argv[1], endpoint=sys.argv[2], region="any", credentials=keys)
        stop = threading.Event()
        def read(offset):
            out = bytearray(100_000)
            file.read(out, offset)
            return out == SAMPLE[offset : offset + len(out)]
        def work():
            while not stop.is_set():
                assert read(0)
        threading.Thread(target=work).start()
        try:
            for offset in range(1, 6):
                if (child := os.fork()) == 0:
                    signal.alarm(20)
                    sys.exit(not read(offset))
                assert os.waitpid(child, 0)[1] == 0
        finally:
            stop.set()
    """
    url = server.put("bucket/key", SAMPLE)
    python(code, url if scheme == "http" else "s3://bucket/key", server.url)
    offsets = {}
    for request in server.requests():
        offsets.setdefault(request.connection, set()).add(request.first)
    assert all(len(each) == 1 for each in offsets.values()), "processes shared a connection"


def test_a_child_leaves_its_parents_upload_alone(server, python):
    code = """
        import os, sys, warnings, headrace as hr
        warnings.simplefilter("ignore", DeprecationWarning)
        file = hr.open("s3://bucket/key", "w", endpoint=sys.argv[1], region="any", anonymous=True)
        file.write(bytes(10 << 20))
        if (child := os.fork()) == 0:
            del file
            sys.exit()
        assert os.waitpid(child, 0)[1] == 0
        file.close()
    """
    python(code, server.url)
    assert len(server.get("bucket/key")) == 10 * MiB


@pytest.mark.parametrize("stuck_in", ["server", "callback"])
def test_exit_does_not_wait_for_a_read_that_is_stuck(server, python, stuck_in):
    code = """
        import sys, threading, time, headrace as hr
        def keys():
            if sys.argv[2] == "callback":
                threading.Event().wait()
            return hr.Credentials("a", "b")
        options = dict(endpoint=sys.argv[1], region="any", credentials=keys, stall_timeout=100)
        file = hr.open("s3://bucket/key", size=1000, **options)
        future = file.read_async(bytearray(1000))
        time.sleep(0.2)
    """
    server.put("bucket/key", bytes(1000))
    server.fault("stall")
    python(code, server.url, stuck_in, timeout=20, quiet=False)


@pytest.mark.parametrize("size", [None, 1000], ids=["open", "read"])
def test_ctrl_c_interrupts_a_wait_for_the_server(server, python, size):
    code = f"""
        import signal, sys, pytest, headrace as hr
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            hr.open(sys.argv[1], size={size}, stall_timeout=100).read(bytearray(1000))
    """
    server.fault("hold")
    python(code, server.put("sample", bytes(1000)), timeout=20)


def test_a_signal_handler_that_closes_a_closing_file_does_not_hang(server, python):
    code = """
        import signal, sys, pytest, headrace as hr
        file = hr.open("s3://bucket/key", "w", endpoint=sys.argv[1], region="any", anonymous=True)
        signal.signal(signal.SIGALRM, lambda *_: file.close())
        with pytest.raises(ValueError, match="middle of closing"):
            signal.setitimer(signal.ITIMER_REAL, 0.5)
            file.close()
        file.close()
    """
    server.fault("hold")
    python(code, server.url, timeout=20)


def test_many_threads_make_the_first_request_at_once(server, python):
    code = """
        import sys, threading, headrace as hr
        from concurrent.futures import ThreadPoolExecutor
        assert "libcurl" not in open("/proc/self/maps").read()
        barrier = threading.Barrier(16)
        def size(_):
            barrier.wait()
            return hr.open(sys.argv[1]).size
        assert list(ThreadPoolExecutor(16).map(size, range(16))) == [8] * 16
    """
    python(code, server.put("sample", b"contents"))


def test_hundreds_of_objects_fit_a_low_limit_on_descriptors(server, python):
    code = """
        import resource, sys, headrace as hr
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        batch = hr.Batch()
        for index in range(300):
            batch.read(f"{sys.argv[1]}?{index}", bytearray(8), attempts=1)
        assert batch.submit().result() == 2400
    """
    server.fault("delay", seconds=0.02, times=None)
    python(code, server.put("sample", b"contents"))


@pytest.mark.parametrize("direction", ["read", "write"])
def test_memory_does_not_grow_with_the_object(gpu, server, python, direction):
    code = """
        import re, sys, headrace as hr
        def peak():
            return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
        # Each request in flight has buffers of its own, and a busy server leaves more in flight.
        hr.config.set(staging_bytes="32MiB", connections=32)
        options = dict(endpoint=sys.argv[1], region="any", anonymous=True)
        memory = hr.empty(160 << 20)
        # The stand-in's device memory counts as the host's once it has been touched.
        with hr.open(sys.argv[3]) as file:
            file.read(memory)
        open("/proc/self/clear_refs", "w").write("5")
        before = peak()
        with hr.open("s3://bucket/key", sys.argv[2][0], **options) as file:
            assert getattr(file, sys.argv[2])(memory) == 160 << 20
        assert peak() - before < 64 << 20, peak() - before
        assert hr.stats().staging_bytes <= 32 << 20
    """
    server.put("bucket/key", b"")
    sparse = server.store.file("bucket/key")
    with sparse.open("r+b") as file:
        file.truncate(160 * MiB)
    python(code, server.url, direction, sparse)
    sparse.unlink()
