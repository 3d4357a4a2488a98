"""What the end of a file, or of a worker process, does about transfers in flight."""

import concurrent.futures
import os
import textwrap

import pytest

import headrace as hr
import headrace.compat.kvikio as kvikio
from samples import SAMPLE, MiB, eventually


def test_an_exception_cancels_the_files_reads(server):
    url, out = server.put("sample", SAMPLE), bytearray(100)
    with hr.open(url, size=len(SAMPLE), stall_timeout=20, attempts=1) as other:
        file = hr.open(url, size=len(SAMPLE), stall_timeout=20, attempts=1)
        asked = len(server.requests())
        server.fault("hold", times=None)
        futures = file.read_async(out), hr.Batch().read(file, bytearray(9)).submit()
        spared = other.read_async(bytearray(7))
        assert eventually(lambda: len(server.requests()) == asked + 3)
        with pytest.raises(KeyError), file:
            raise KeyError
        for future in futures:
            with pytest.raises(concurrent.futures.CancelledError):
                future.result(timeout=0)
        server.release()
        assert spared.result() == 7


def test_an_exception_cancels_the_kvikio_layers_reads(server):
    with kvikio.defaults.set({"http_timeout": 20, "http_max_attempts": 1}):
        file = kvikio.RemoteFile.open_http(server.put("sample", SAMPLE), nbytes=len(SAMPLE))
        server.fault("hold", times=None)
        future = file.pread(bytearray(100))
        with pytest.raises(KeyError), file:
            raise KeyError
    with pytest.raises(concurrent.futures.CancelledError):
        future.get()


def test_an_exception_cancels_a_cufiles_reads(gpu, path):
    out, file = hr.empty(100), kvikio.CuFile(path)
    gate = gpu.gate()
    future = file.pread(out)
    with pytest.raises(KeyError), file:
        raise KeyError
    gate.open()
    assert file.closed
    with pytest.raises(concurrent.futures.CancelledError):
        future.get()


LIMITED = """
import errno, resource, sys, pytest, headrace as hr, headrace.compat.kvikio as kvikio
resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))
path, too_much = sys.argv[1], bytes(2 << 20)
"""


def test_an_unseen_failed_write_is_raised_once(python, tmp_path):
    code = """
        for end in (hr.File.sync, hr.File.close, lambda file: file.__exit__(None, None, None)):
            file = hr.open(path, "w")
            future = file.write_async(too_much)
            with pytest.raises(OSError) as raised:
                end(file)
            assert raised.value.errno == errno.EFBIG
            file.close()
            del future

        with hr.open(path, "w") as file, pytest.raises(OSError):
            file.write_async(too_much).result()

        with pytest.raises(RuntimeError, match="too large"), kvikio.CuFile(path, "w") as file:
            future = file.pwrite(too_much)
        assert file.closed
    """
    python(LIMITED + textwrap.dedent(code), tmp_path / "out")


WORKERS = """
import concurrent.futures, multiprocessing, resource, sys, threading
if sys.argv[2] == "first":
    import headrace
kept = []

def write(name):
    import headrace as hr
    hr.open(name, "w").write_async(b"7" * (32 << 20))

def write_on_a_thread(name):
    threading.Timer(0.05, write, [name]).start()

def fail(name):
    import headrace as hr
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
    kept.append(hr.open(name + "-kept", "w").write_async(bytes(2 << 20)))
    hr.open(name + "-dropped", "w").write_async(bytes(2 << 20))

if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    workers = [context.Process(target=f, args=[f.__name__]) for f in (write_on_a_thread, fail)]
    for worker in workers:
        worker.start()
    with concurrent.futures.ProcessPoolExecutor(1, context) as executor:
        executor.submit(write, "executor").result()
    pool = context.Pool(1)
    pool.apply(write, ["pool"])
    pool.close()
    for worker in (*workers, pool):
        worker.join()
"""


@pytest.mark.parametrize("imported", ["first", "in the worker"])
@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_a_worker_finishes_its_writes_and_reports_failures(python, tmp_path, method, imported):
    (tmp_path / "workers.py").write_text(WORKERS)
    code = """
        import os, sys
        os.chdir(sys.argv[1])
        os.execv(sys.executable, [sys.executable, "workers.py", *sys.argv[2:]])
    """
    errors = python(code, tmp_path, method, imported, quiet=False).stderr
    for name in ("write_on_a_thread", "executor", "pool"):
        assert (tmp_path / name).read_bytes().count(b"7") == 32 * MiB, name
        os.unlink(tmp_path / name)
    assert (errors.count("fail-kept"), errors.count("fail-dropped")) == (1, 1), errors


def test_the_import_may_come_before_that_of_multiprocessing(python, tmp_path):
    code = """
        import sys, threading, headrace as hr
        assert "multiprocessing" not in sys.modules and threading.active_count() == 1
        import multiprocessing
        write = lambda: hr.open(sys.argv[1], "w").write_async(b"7" * (32 << 20))
        worker = multiprocessing.get_context("fork").Process(target=write)
        worker.start()
        worker.join()
    """
    python(code, tmp_path / "out")
    assert (tmp_path / "out").read_bytes().count(b"7") == 32 * MiB
